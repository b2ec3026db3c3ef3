import pytest
import torch

from mmtk.ops import int8_linear as ops

KERNEL = ops.KERNEL


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize(
    ("rows", "in_features", "out_features"), [(1, 1, 1), (5, 128, 1000), (101, 37, 70), (64, 1024, 256)]
)
def test_int8_linear_matches_reference_and_approximates_float_product(
    device, assert_near, rows, in_features, out_features, relu
):
    inputs, weight = torch.randn(rows, in_features), torch.randn(out_features, in_features)
    packed = ops.pack_weight(weight)
    actual, exact = ops.int8_linear(inputs, packed, relu), inputs @ weight.T
    # A value that lies halfway between two integers may round either way.
    differences = (actual - ops.int8_linear_reference(inputs, packed, relu)).abs().amax(1)
    assert (differences < 1e-4).float().mean() > 0.9
    assert_near(actual, exact.relu() if relu else exact, torch.bfloat16)


def test_int8_linear_16_bit_inputs_match_float32(device, dtype, assert_near):
    inputs, packed = torch.randn(13, 50).to(dtype), ops.pack_weight(torch.randn(70, 50))
    assert_near(ops.int8_linear(inputs, packed), ops.int8_linear(inputs.float(), packed), dtype)


def test_int8_linear_does_not_saturate(device):
    signs = torch.tensor([[1.0], [-1.0], [0.0]]).expand(3, 64).contiguous()
    torch.testing.assert_close(ops.int8_linear(signs, ops.pack_weight(signs)), signs @ signs.T)


def test_int8_linear_is_batch_invariant(device):
    inputs, packed = torch.randn(70, 96), ops.pack_weight(torch.randn(130, 96))
    unbatched = torch.cat([ops.int8_linear(row[None], packed) for row in inputs])
    assert torch.equal(ops.int8_linear(inputs, packed), unbatched)


def test_int8_linear_rejects_mismatched_in_features(device):
    with pytest.raises(RuntimeError, match="expected weights of shape"):
        ops.int8_linear(torch.randn(2, 32), ops.pack_weight(torch.randn(4, 16)))


def test_int8_linear_passes_opcheck(device):
    torch.library.opcheck(KERNEL.op, (torch.randn(3, 10), *ops.pack_weight(torch.randn(7, 10)), True))
