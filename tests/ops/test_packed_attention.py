import numpy as np
import pytest
import torch
from torch.nn import functional

from mmtk.models.seq2seq.packed_sequences import compute_sequence_offsets, to_device
from mmtk.ops import packed_attention as ops

KERNEL = ops.KERNEL
LENGTHS, KEY_LENGTHS, PADDING = [5, 1, 16, 0, 35, 17], [49, 3, 0, 7, 16, 33], 19


@pytest.fixture(autouse=True)
def _skip_without_bfloat16(request):
    if "cuda" in request.node.name and torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no bfloat16")


def make_inputs(kind, num_heads, head_dim, dtype, device):
    def rows(lengths, parts):
        return (
            torch.randn(sum(lengths) + PADDING, parts * num_heads * head_dim, device=device).to(dtype).requires_grad_()
        )

    query_offsets, key_offsets = (
        to_device(compute_sequence_offsets(np.array(lengths)), device) for lengths in (LENGTHS, KEY_LENGTHS)
    )
    if kind == "cross":
        return rows(LENGTHS, 1), rows(KEY_LENGTHS, 2), query_offsets, key_offsets, num_heads, False
    return rows(LENGTHS, 3), None, query_offsets, query_offsets, num_heads, kind == "causal"


def run_kernel(queries, key_values, query_offsets, key_offsets, num_heads, causal):
    return KERNEL.op(queries, key_values, query_offsets.cu_seqlens, key_offsets.cu_seqlens, num_heads, causal)[0]


@pytest.mark.parametrize("kind", ["self", "causal", "cross"])
@pytest.mark.parametrize(("num_heads", "head_dim"), [(2, 32), (2, 64), (3, 8), (1, 40)])
def test_packed_attention_matches_reference(device, is_cuda_kernel, dtype, assert_near, kind, num_heads, head_dim):
    if is_cuda_kernel and dtype == torch.float32:
        pytest.skip("tensor cores multiply 16-bit numbers")
    queries, key_values, *rest = make_inputs(kind, num_heads, head_dim, dtype, device)
    leaves = [tensor for tensor in (queries, key_values) if tensor is not None]
    actual = run_kernel(queries, key_values, *rest)
    expected = ops.packed_attention_reference(
        queries.float(), None if key_values is None else key_values.float(), *rest
    )
    assert_near(actual, expected, dtype)
    assert not actual[-PADDING:].any()
    gradient = torch.randn_like(actual)
    for actual_tensor, expected_tensor in zip(
        *(torch.autograd.grad(output, leaves, gradient) for output in (actual, expected)), strict=True
    ):
        assert_near(actual_tensor, expected_tensor, dtype)


@pytest.mark.parametrize("causal", [False, True])
def test_reference_matches_per_sentence_sdpa(causal):
    projected, _, query_offsets, _, num_heads, _ = make_inputs("self", 2, 8, torch.float32, "cpu")
    actual = ops.packed_attention_reference(projected, None, query_offsets, query_offsets, num_heads, causal)
    for rows, output in zip(projected[:-PADDING].split(LENGTHS), actual[:-PADDING].split(LENGTHS), strict=True):
        parts = rows.unflatten(1, (3, num_heads, -1)).permute(1, 2, 0, 3)
        expected = functional.scaled_dot_product_attention(*parts, is_causal=causal)
        torch.testing.assert_close(output, expected.transpose(0, 1).flatten(1))


def test_attention_weights_reproduce_output():
    queries, key_values, query_offsets, key_offsets, num_heads, _ = make_inputs("cross", 1, 8, torch.float32, "cpu")
    weights = ops.compute_attention_weights(queries, key_values, query_offsets, key_offsets, num_heads)[: LENGTHS[0]]
    expected = ops.packed_attention_reference(queries, key_values, query_offsets, key_offsets, num_heads)[: LENGTHS[0]]
    torch.testing.assert_close(weights @ key_values[: KEY_LENGTHS[0], 8:], expected)


@pytest.mark.parametrize("causal", [False, True])
def test_long_sequences_go_to_sdpa(device, monkeypatch, assert_near, causal):
    monkeypatch.setattr(KERNEL, "op", None)
    lengths = [300, 140]
    packing = to_device(compute_sequence_offsets(np.array(lengths)), device)
    projected = torch.randn(sum(lengths), 48, device=device).bfloat16()
    actual = ops.packed_attention(projected, None, packing, packing, 2, causal)
    for rows, output in zip(projected.float().split(lengths), actual.split(lengths), strict=True):
        queries, keys, values = rows.unflatten(1, (3, 2, 8)).permute(1, 2, 0, 3)
        scores = queries @ keys.mT / 8**0.5
        if causal:
            scores += torch.full_like(scores, -torch.inf).triu(1)
        assert_near(output, (scores.softmax(2) @ values).transpose(0, 1).flatten(1), torch.bfloat16)


def test_packed_attention_rejects_invalid_arguments(device):
    queries, key_values, query_offsets, key_offsets, num_heads, _ = make_inputs("cross", 2, 8, torch.bfloat16, device)
    with pytest.raises(RuntimeError, match="expected key_cu_seqlens of shape"):
        KERNEL.op(queries, key_values, query_offsets.cu_seqlens, key_offsets.cu_seqlens[1:], num_heads, False)
    with pytest.raises(RuntimeError, match="expected key_values of dtype"):
        KERNEL.op(queries, key_values.float(), query_offsets.cu_seqlens, key_offsets.cu_seqlens, num_heads, False)


@pytest.mark.parametrize("kind", ["causal", "cross"])
def test_packed_attention_passes_opcheck(device, kind):
    queries, key_values, query_offsets, key_offsets, num_heads, causal = make_inputs(kind, 2, 8, torch.bfloat16, device)
    torch.library.opcheck(
        KERNEL.op, (queries, key_values, query_offsets.cu_seqlens, key_offsets.cu_seqlens, num_heads, causal)
    )
