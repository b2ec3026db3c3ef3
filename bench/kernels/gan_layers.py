"""The GAN's fused batch norms and word attention, forward and backward, against PyTorch baselines."""

from collections.abc import Callable
from functools import partial

import torch
from timing import DEVICE, DTYPE, ON_GPU, compare, print_header
from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.ops import batch_norm, word_attention
from mmtk.ops.batch_norm import GATED, PLAIN, BatchNormEpilogue

# The last stage of `thesis`, or of `tiny`.
BATCH_SIZE, CHANNELS, IMAGE_SIZE, DISCRIMINATOR_CHANNELS, TOKEN_COUNT = (
    (32, 48, 128, 192, 48) if ON_GPU else (16, 16, 32, 32, 32)
)


def make_random(*shape: int) -> Tensor:
    return torch.randn(shape, device=DEVICE, dtype=DTYPE)


def forward_backward(op: Callable[[], Tensor], inputs: list[Tensor], grad_output: Tensor) -> Callable[[], object]:
    return lambda: torch.autograd.grad(op(), inputs, grad_output)


def compare_forward_backward(
    case: str, run_mmtk: Callable, baselines: dict[str, Callable], arguments: tuple, inputs: list[Tensor]
) -> None:
    if ON_GPU:
        baselines = baselines | {
            f"{name}, compiled": torch.compile(baseline, dynamic=False) for name, baseline in baselines.items()
        }
    with torch.no_grad():
        grad_output = torch.randn_like(run_mmtk(*arguments))
    functions = {
        name: forward_backward(partial(baseline, *arguments), inputs, grad_output)
        for name, baseline in baselines.items()
    }
    compare(case, forward_backward(partial(run_mmtk, *arguments), inputs, grad_output), functions)


def benchmark_batch_norm(name: str, epilogue: BatchNormEpilogue, channels: int, size: int) -> None:
    maps = [
        make_random(epilogue.groups * BATCH_SIZE, size, size, channels).movedim(3, 1)
        for _ in range(1 + (epilogue == PLAIN))
    ]
    features, *shortcut = (tensor.requires_grad_() for tensor in maps)
    norm = nn.BatchNorm2d(channels, device=DEVICE)
    compare_forward_backward(
        f"batch norm and {name}, {len(features)} x {channels} channels at {size} px",
        batch_norm.batch_norm,
        {"eager": batch_norm.batch_norm_reference},
        (features, norm, epilogue, *shortcut),
        [*maps, *norm.parameters()],
    )


def attend_with_sdpa(image_features: Tensor, word_features: Tensor, attention_mask: Tensor) -> Tensor:
    contexts = [
        F.scaled_dot_product_attention(image_features[:, None], keys, keys, mask[:, None], scale=1.0)[:, 0]
        for keys, mask in zip(word_features.split(1, 1), attention_mask.split(1, 1), strict=True)
    ]
    return torch.cat([image_features, *contexts], 2)


def benchmark_word_attention() -> None:
    image_features, word_features = (
        make_random(BATCH_SIZE, IMAGE_SIZE**2, CHANNELS).requires_grad_(),
        make_random(BATCH_SIZE, 2, TOKEN_COUNT, CHANNELS).requires_grad_(),
    )
    attention_mask = torch.arange(TOKEN_COUNT, device=DEVICE) < torch.randint(8, 24, (BATCH_SIZE, 2, 1), device=DEVICE)
    compare_forward_backward(
        f"word attention, {BATCH_SIZE} x {IMAGE_SIZE**2:,} pixels x {CHANNELS} channels, 2 captions of 8 to 23 tokens",
        word_attention.word_attention,
        {"eager": word_attention.word_attention_reference, "SDPA": attend_with_sdpa},
        (image_features, word_features, attention_mask),
        [image_features, word_features],
    )


def main() -> None:
    torch.manual_seed(0)
    print_header()
    benchmark_batch_norm("GLU", GATED, 6 * CHANNELS, IMAGE_SIZE)
    benchmark_batch_norm("shortcut", PLAIN, 3 * CHANNELS, IMAGE_SIZE)
    benchmark_batch_norm(
        "LeakyReLU, real and fake",
        BatchNormEpilogue(negative_slope=0.2, groups=2),
        DISCRIMINATOR_CHANNELS,
        IMAGE_SIZE // 2,
    )
    benchmark_word_attention()


if __name__ == "__main__":
    main()
