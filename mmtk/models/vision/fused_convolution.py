"""A frozen convolution whose bias, shortcut and ReLU are fused into it or into one epilogue kernel."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.ops.batch_norm import BatchNormEpilogue, add_bias


class FusedConvolution(nn.Module):
    """Uses "same" padding. Expects channels-last input of the weight's dtype."""

    weight: Tensor
    bias: Tensor
    _float_bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, stride: int = 1, relu: bool = True) -> None:
        super().__init__()
        self.register_buffer("weight", weight.contiguous(memory_format=torch.channels_last))
        self.register_buffer("bias", bias)
        self.register_buffer("_float_bias", bias.float(), persistent=False)
        self._relu = relu
        self._geometry = ([weight.shape[-1] // 2] * 2, [stride] * 2, [1, 1], 1)  # padding, stride, dilation, groups
        self._packed_weight: Tensor | None = None

    def forward(self, features: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """A shortcut is added before the ReLU, and may be overwritten."""
        if features.is_cpu and features.dtype == torch.bfloat16 and _onednn_has_bfloat16():
            return self._forward_onednn(features, shortcut)
        padding, stride, _, _ = self._geometry
        convolved = F.conv2d(features, self.weight, None, stride, padding)
        epilogue = BatchNormEpilogue(negative_slope=0.0 if self._relu else 1.0)
        return add_bias(convolved, self._float_bias, epilogue, shortcut)

    def _forward_onednn(self, features: Tensor, shortcut: Tensor | None) -> Tensor:
        """The oneDNN calls that torch.compile would emit. `F.conv2d` would reorder the weights on every call."""
        onednn = torch.ops.mkldnn
        if self._packed_weight is None:
            self._packed_weight = onednn._reorder_convolution_weight(self.weight, *self._geometry, list(features.shape))
        convolution = (self._packed_weight, self.bias, *self._geometry)
        if shortcut is None:
            return onednn._convolution_pointwise(features, *convolution, "relu" if self._relu else "none", [], "")
        activation = "relu" if self._relu else None
        return onednn._convolution_pointwise_.binary(shortcut, features, *convolution, "add", 1.0, activation, [], "")


def _onednn_has_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
