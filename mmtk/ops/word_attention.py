"""Every pixel attends to the words of its caption in each language, and is concatenated with the context vectors."""

from typing import Any

import torch
from torch import Tensor

from mmtk.ops.native import Kernel
from mmtk.ops.self_check import CheckInputs

_MAX_WORDS, _MAX_CHANNELS, _PIXEL_CHUNK_SIZE = 48, 48, 256  # as in csrc/attention/word_attention.h


def word_attention(image_features: Tensor, word_features: Tensor, attention_mask: Tensor) -> Tensor:
    """Returns [batch, num_pixels, (1 + languages) * channels]: the image features, then each language's context.

    image_features: [batch, num_pixels, channels]
    word_features: [batch, languages, token_count, channels], both keys and values; scores are unscaled
    attention_mask: [batch, languages, token_count] bool, with at least one true value per caption
    """
    token_count, channels = word_features.shape[2:]
    is_supported = token_count <= _MAX_WORDS and channels <= _MAX_CHANNELS and channels % 8 == 0
    is_supported_dtype = not image_features.is_cuda or image_features.dtype != torch.float32
    if is_supported and is_supported_dtype and KERNEL.is_available_for(image_features):
        return KERNEL.op(image_features.contiguous(), word_features.contiguous(), attention_mask.contiguous())
    return word_attention_reference(image_features, word_features, attention_mask)


def word_attention_reference(image_features: Tensor, word_features: Tensor, attention_mask: Tensor) -> Tensor:
    contexts = [
        # With the pixels last, a CPU's softmax vectorizes.
        torch.baddbmm(mask[:, :, None].to(keys.dtype).log(), keys, image_features.mT).softmax(1).mT @ keys
        for keys, mask in zip(word_features.unbind(1), attention_mask.unbind(1), strict=True)
    ]
    return torch.cat([image_features, *contexts], 2)


def _fake_backward(
    grad_output: Tensor, image_features: Tensor, word_features: Tensor, attention_mask: Tensor
) -> tuple[Tensor, Tensor]:
    chunk_count = (image_features.shape[1] + _PIXEL_CHUNK_SIZE - 1) // _PIXEL_CHUNK_SIZE
    sums_shape = (word_features.shape[0], chunk_count, *word_features.shape[1:])
    return torch.empty_like(image_features), word_features.new_empty(sums_shape, dtype=torch.float32)


def _backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
    grad_image_features, partial_sums = BACKWARD.op(grad_output.contiguous(), *ctx.saved_tensors)
    return grad_image_features, partial_sums.sum(1).to(grad_image_features.dtype), None


KERNEL = Kernel(
    "word_attention(Tensor image_features, Tensor word_features, Tensor attention_mask) -> Tensor",
    lambda image_features, word_features, attention_mask: image_features.new_empty(
        *image_features.shape[:2], (1 + word_features.shape[1]) * image_features.shape[2]
    ),
)
BACKWARD = Kernel(
    "word_attention_backward(Tensor grad_output, Tensor image_features, Tensor word_features,"
    " Tensor attention_mask) -> (Tensor, Tensor)",
    _fake_backward,
)
KERNEL.register_backward(_backward, lambda ctx, inputs, output: ctx.save_for_backward(*inputs))


@KERNEL.register_check(needs_16_bits=True)
def _check_word_attention(case: CheckInputs) -> list[Tensor]:
    inputs = [case.draw(2, 20, 16), case.draw(2, 2, 5, 16)]
    run: Any = KERNEL.op if case.is_kernel else word_attention_reference
    return case.add_gradients([run(*inputs, case.upload(torch.arange(20).view(2, 2, 5) % 3 > 0))], inputs)
