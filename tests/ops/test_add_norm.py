import pytest
import torch

from mmtk.ops import add_norm as ops

KERNEL = ops.KERNEL


def make_inputs(rows, hidden_size, dtype, device):
    branch, residual = (
        torch.randn(rows, hidden_size, device=device).to(dtype),
        torch.randn(rows, hidden_size, device=device) + 3,
    )
    return [tensor.requires_grad_() for tensor in (branch, residual, *torch.randn(2, hidden_size, device=device))]


def compute_gradients(outputs, leaves):
    torch.manual_seed(1)
    return torch.autograd.grad(outputs, leaves, [torch.randn(output.shape).to(output) for output in outputs])


@pytest.mark.parametrize("has_residual", [True, False])
@pytest.mark.parametrize(("rows", "hidden_size"), [(1, 3), (37, 128), (17, 50), (5, 516), (3, 200), (18, 512)])
def test_add_norm_matches_reference(device, dtype, assert_near, rows, hidden_size, has_residual):
    arguments = make_inputs(rows, hidden_size, dtype, device)
    arguments[1] = arguments[1] if has_residual else None
    leaves = [tensor for tensor in arguments if tensor is not None]
    actual, expected = ops.add_norm(*arguments), ops.add_norm_reference(*arguments)
    for actual_tensor, expected_tensor in zip(
        (*actual, *compute_gradients(actual, leaves)), (*expected, *compute_gradients(expected, leaves)), strict=True
    ):
        assert actual_tensor.dtype == expected_tensor.dtype
        assert_near(actual_tensor, expected_tensor, dtype)


@pytest.mark.parametrize("hidden_size", [50, 128])
def test_add_norm_backward_uses_forward_dropout_mask(device, assert_near, hidden_size):
    branch, residual, weight, bias = leaves = make_inputs(40, hidden_size, torch.float32, device)
    actual = ops.add_norm(*leaves, dropout=0.25)
    keep_mask = (actual[0] != residual).detach()
    expected = ops.add_norm_reference(branch * keep_mask / 0.75, residual, weight, bias)
    for actual_tensor, expected_tensor in zip(
        (*actual, *compute_gradients(actual, leaves)), (*expected, *compute_gradients(expected, leaves)), strict=True
    ):
        assert_near(actual_tensor, expected_tensor, torch.float32)


def test_dropout_masks_are_seeded_and_independent(device):
    ones = torch.ones(200, 128, device=device)

    def get_drop_mask(seed):
        torch.manual_seed(seed)
        return (ops.add_norm(ones, None, ones[0], ones[0], dropout=0.3)[0] == 0).float()

    first, second = get_drop_mask(1), get_drop_mask(2)
    assert torch.equal(first, get_drop_mask(1))
    assert first.mean().item() == pytest.approx(0.3, abs=0.012)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):
        assert (first * other).mean().item() == pytest.approx(0.09, abs=0.008)


def test_add_norm_rejects_invalid_arguments(device):
    branch, residual, weight, bias = make_inputs(3, 8, torch.float32, device)
    with pytest.raises(RuntimeError, match=r"expected weight of shape \[8\], got \[7\]"):
        KERNEL.op(branch, residual, weight[1:], bias, 0.0, None)
    with pytest.raises(RuntimeError, match=r"got 0\.1 and no seed"):
        KERNEL.op(branch, residual, weight, bias, 0.1, None)


def test_add_norm_passes_opcheck(device):
    torch.library.opcheck(
        KERNEL.op, (*make_inputs(19, 8, torch.float32, device), 0.2, torch.tensor([5], device=device))
    )
