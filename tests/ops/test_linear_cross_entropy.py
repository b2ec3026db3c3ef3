import pytest
import torch
from torch.nn import functional

from mmtk.ops import linear_cross_entropy as ops

KERNEL = ops.KERNEL


def make_inputs(vocab_size, rdrop, dtype, device):
    hidden_states = torch.randn(9, 2 if rdrop else 1, 16, device=device).to(dtype).requires_grad_()
    labels = torch.tensor([1, vocab_size - 1, 0, 3, 4, 0, vocab_size // 2, 2, 1], device=device)
    return hidden_states, (torch.randn(vocab_size, 16, device=device) / 2).requires_grad_(), labels


@pytest.mark.parametrize(("label_smoothing", "rdrop"), [(0.0, 0.0), (0.1, 0.0), (0.1, 3.0)])
@pytest.mark.parametrize("vocab_size", [5, 333, 4104])
def test_linear_cross_entropy_matches_reference(
    device, dtype, assert_near, monkeypatch, vocab_size, label_smoothing, rdrop
):
    monkeypatch.setattr(ops, "_CPU_CHUNK_SIZE", 4 * vocab_size)
    hidden_states, weight, labels = make_inputs(vocab_size, rdrop, dtype, device)
    actual = ops.linear_cross_entropy(hidden_states, weight, labels, label_smoothing, rdrop)
    expected = ops.linear_cross_entropy_reference(hidden_states, weight, labels, label_smoothing, rdrop)
    gradients = [torch.autograd.grad(losses[0] / 7, (hidden_states, weight)) for losses in (actual, expected)]
    for actual_tensor, expected_tensor in zip((*actual, *gradients[0]), (*expected, *gradients[1]), strict=True):
        assert_near(actual_tensor, expected_tensor, dtype)


def test_reference_matches_cross_entropy_plus_kl():
    hidden_states, weight, labels = make_inputs(20, 3.0, torch.float32, "cpu")
    first, second = (hidden_states @ weight.T).log_softmax(2)[labels != 0].unbind(1)
    expected = sum(
        functional.cross_entropy(log_probabilities, labels[labels != 0], reduction="sum", label_smoothing=0.1)
        + 1.5 * functional.kl_div(log_probabilities, other_log_probabilities, reduction="sum", log_target=True)
        for log_probabilities, other_log_probabilities in ((first, second), (second, first))
    )
    torch.testing.assert_close(ops.linear_cross_entropy_reference(hidden_states, weight, labels, 0.1, 3.0)[0], expected)


def test_linear_cross_entropy_propagates_nan(device):
    hidden_states, weight, labels = make_inputs(40, 0.0, torch.float32, device)
    weight.data[17, 0] = torch.nan
    assert ops.linear_cross_entropy(hidden_states, weight, labels, 0.0)[0].isnan()


def test_rdrop_requires_two_passes(device):
    with pytest.raises(RuntimeError, match="expected logits of shape"):
        KERNEL.op(torch.zeros(2, 1, 8, device=device), torch.ones(2, dtype=torch.int64, device=device), 0.1, 1.0)


def test_cross_entropy_passes_opcheck(device):
    torch.library.opcheck(KERNEL.op, (torch.randn(3, 2, 9, device=device), torch.arange(3, device=device), 0.1, 1.0))
