"""Transformer sublayers. Activations are [num_tokens, hidden_size], with a batch's sentences packed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmtk.ops.add_norm import add_norm
from mmtk.ops.int8_linear import PackedWeight, int8_linear, pack_weight

Attend = Callable[[Tensor], Tensor]


class ResidualState(NamedTuple):
    """The residual stream and its last branch, which the next `AddLayerNorm` adds in one fused op."""

    branch: Tensor
    residual: Tensor | None = None


class FastModule(nn.Module):
    """A module with low call overhead, which runs no forward hooks.

    A decoding step makes about 50 module calls, which on a CPU can cost as much as its arithmetic.
    """

    def __init_subclass__(cls) -> None:
        cls.__call__ = cls.forward  # type: ignore[method-assign]

    def prepare_for_inference(self, dtype: torch.dtype) -> None:
        """Copies submodules and parameters to plain attributes, which bypass the slow `nn.Module.__getattr__`."""
        vars(self).update(self._modules, **self._parameters)


class Linear(FastModule):
    """A linear layer without bias. `weight` stays float32; the product uses the input's or the prepared dtype."""

    def __init__(self, in_features: int, out_features: int, relu: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(out_features, in_features))
        self.relu = relu
        self._prepared_weight: PackedWeight | Tensor | None = None

    def prepare_for_inference(self, dtype: torch.dtype) -> None:
        super().prepare_for_inference(dtype)
        self._prepared_weight = pack_weight(self.weight) if dtype == torch.int8 else self.weight.detach().to(dtype)

    @property
    def is_int8(self) -> bool:
        return isinstance(self._prepared_weight, PackedWeight)

    def forward(self, inputs: Tensor) -> Tensor:
        prepared = self._prepared_weight
        if isinstance(prepared, PackedWeight):
            return int8_linear(inputs, prepared, self.relu)
        outputs = functional.linear(inputs, self.weight.to(inputs.dtype) if prepared is None else prepared)
        return outputs.relu_() if self.relu else outputs


@contextmanager
def cache_weight_casts(network: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Casts each `Linear` weight once, for a training loop over time steps that would cast it at every step."""
    layers = [layer for layer in network.modules() if isinstance(layer, Linear) and layer._prepared_weight is None]
    for layer in layers:
        vars(layer)["_prepared_weight"] = layer.weight.to(dtype)
    try:
        yield
    finally:
        for layer in layers:
            vars(layer)["_prepared_weight"] = None


class AddLayerNorm(FastModule):
    """Residual addition and layer norm between two sublayers. With `post_norm`, the output is also the residual."""

    def __init__(self, hidden_size: int, dropout: float, post_norm: bool) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(hidden_size)), nn.Parameter(torch.zeros(hidden_size))
        self.dropout, self.post_norm = dropout, post_norm

    def forward(self, stream: ResidualState) -> tuple[Tensor, Tensor]:
        """Returns the next sublayer's input, and the residual that its output will be added to."""
        total, normed = add_norm(*stream, self.weight, self.bias, self.dropout if self.training else 0.0)
        return normed, normed.float() if self.post_norm else total


class Attention(FastModule):
    """An attention sublayer. The caller's `attend` runs over whole sentences or for one decoding step."""

    def __init__(self, norm: AddLayerNorm, hidden_size: int, projected_size: int) -> None:
        super().__init__()
        self.norm = norm
        self.in_proj, self.out_proj = Linear(hidden_size, projected_size), Linear(hidden_size, hidden_size)

    def forward(self, stream: ResidualState, attend: Attend) -> ResidualState:
        normed, residual = self.norm(stream)
        return ResidualState(self.compute_branch(normed, attend), residual)

    def compute_branch(self, normed: Tensor, attend: Attend) -> Tensor:
        return self.out_proj(attend(self.in_proj(normed)))


class SelfAttention(Attention):
    """`attend` receives each token's concatenated query, key and value."""

    def __init__(self, norm: AddLayerNorm, hidden_size: int) -> None:
        super().__init__(norm, hidden_size, 3 * hidden_size)


class CrossAttention(Attention):
    """`attend` receives the queries. `kv_proj` maps source, image or BERT features to keys and values."""

    def __init__(self, norm: AddLayerNorm, hidden_size: int, kv_input_size: int | None = None) -> None:
        super().__init__(norm, hidden_size, hidden_size)
        self.kv_proj = Linear(kv_input_size or hidden_size, 2 * hidden_size)


class BertFusionAttention(CrossAttention):
    """Attention to BERT, averaged with another attention sublayer whose norm and residual it shares."""

    def __init__(self, hidden_size: int, bert_feature_dim: int, drop_net: float) -> None:
        super().__init__(None, hidden_size, bert_feature_dim)  # type: ignore[arg-type]
        self.drop_net = drop_net

    def fuse(self, base: Attention, stream: ResidualState, attend: Attend, attend_to_bert: Attend) -> ResidualState:
        normed, residual = base.norm(stream)
        if not (self.training and self.drop_net):
            branch = base.compute_branch(normed, attend).lerp(self.compute_branch(normed, attend_to_bert), 0.5)
            return ResidualState(branch, residual)
        # Drop-net: each branch is used alone in drop_net / 2 of the batches.
        sample = torch.rand((), device=normed.device)
        bert_weight = ((sample < self.drop_net / 2).float() + (sample < 1 - self.drop_net / 2).float()) / 2
        if _can_skip_branch(normed) and bert_weight != 0.5:
            branch = self.compute_branch(normed, attend_to_bert) if bert_weight else base.compute_branch(normed, attend)
            return ResidualState(branch, residual)
        branches = base.compute_branch(normed, attend), self.compute_branch(normed, attend_to_bert)
        return ResidualState(torch.lerp(*branches, bert_weight.to(normed.dtype)), residual)


def _can_skip_branch(states: Tensor) -> bool:
    """A CUDA graph cannot branch, and distributed processes must all compute the same set of gradients."""
    return states.is_cpu and not torch.distributed.is_initialized()


class FeedForward(FastModule):
    def __init__(self, norm: AddLayerNorm, hidden_size: int, inner_size: int) -> None:
        super().__init__()
        self.norm = norm
        self.up_proj, self.down_proj = Linear(hidden_size, inner_size, relu=True), Linear(inner_size, hidden_size)

    def forward(self, stream: ResidualState) -> ResidualState:
        normed, residual = self.norm(stream)
        return ResidualState(self.down_proj(self.up_proj(normed)), residual)


def build_sinusoidal_positions(max_positions: int, hidden_size: int) -> Tensor:
    frequencies = 10_000 ** -torch.linspace(0, 1, hidden_size // 2)
    angles = torch.outer(torch.arange(max_positions), frequencies)
    return torch.cat([angles.sin(), angles.cos()], 1)
