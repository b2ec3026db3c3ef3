"""The generator's upsample block, forward and backward, against PyTorch baselines."""

from collections.abc import Callable

import torch
from timing import DEVICE, DTYPE, ON_GPU, compare, print_header
from torch import Tensor, nn

from mmtk.devices import autocast
from mmtk.ops import upsample

Block = Callable[[Tensor, Tensor, nn.BatchNorm2d], Tensor]
# Batch size, channels in and out, size: the last block of each later stage of `thesis`, or of each stage of `tiny`.
CASES = [(32, 144, 48, 64), (32, 144, 48, 128)] if ON_GPU else [(16, 32, 16, 16), (16, 48, 16, 32)]


def run_folded_block(features: Tensor, weight: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    return nn.functional.glu(norm(upsample.upsample_2x_convolution(features, upsample.fold_upsample_2x(weight))), 1)


def forward_backward(
    block: Block, batch_size: int, channels: int, out_channels: int, size: int
) -> Callable[[], object]:
    def make_random(*shape: int, dtype: torch.dtype = DTYPE) -> Tensor:
        return torch.randn(shape, device=DEVICE, dtype=dtype).contiguous(memory_format=torch.channels_last)

    features = make_random(batch_size, channels, size, size).requires_grad_()
    weight = make_random(2 * out_channels, channels, 3, 3, dtype=torch.float32).requires_grad_()
    norm, gradient = (
        nn.BatchNorm2d(2 * out_channels, device=DEVICE),
        make_random(batch_size, out_channels, 2 * size, 2 * size),
    )

    def run_block() -> object:
        with autocast(DEVICE, DTYPE):
            output = block(features, weight, norm)
        return torch.autograd.grad(output, [features, weight, *norm.parameters()], gradient)

    return run_block


def main() -> None:
    torch.backends.cudnn.benchmark = True
    baselines: dict[str, Block] = {"eager": upsample.upsample_block_reference, "folded": run_folded_block}
    if ON_GPU:
        baselines |= {
            f"{name} and compiled": torch.compile(baseline, dynamic=False) for name, baseline in baselines.items()
        }
    print_header()
    for case in CASES:
        compare(
            "batch {}, {} to {} channels, from {} px".format(*case),
            forward_backward(upsample.upsample_block, *case),
            {name: forward_backward(baseline, *case) for name, baseline in baselines.items()},
        )


if __name__ == "__main__":
    main()
