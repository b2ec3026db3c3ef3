import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from mmtk.ops import batch_norm, upsample
from mmtk.ops.batch_norm import GATED, PLAIN, BatchNormEpilogue

KERNEL = batch_norm.KERNEL


def make_random_norm(channels, device, dimensions=4, **options):
    norm = (nn.BatchNorm2d if dimensions == 4 else nn.BatchNorm1d)(channels, device=device, **options)
    for tensor in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(tensor)
    return norm


def run_forward_backward(block, inputs, norm):
    """The output, every gradient and the running statistics."""
    inputs, norm = [tensor.detach().requires_grad_() for tensor in inputs], copy.deepcopy(norm)
    output = block(*inputs, norm)
    grad_output = (
        torch.arange(output.numel(), device=output.device).sin().bfloat16().view(output.shape).to(output.dtype)
    )
    return output, *torch.autograd.grad(output, [*inputs, *norm.parameters()], grad_output), *norm.buffers()


def make_arguments(rows, **overrides):
    """Returns KERNEL's positional arguments, with `overrides` applied."""
    weight, bias, mean, variance = torch.rand(4, 8, device=rows.device).unbind()
    batches = torch.tensor(0, device=rows.device)
    named = {"input": rows, "shortcut": None, "weight": weight, "bias": bias, "gated": True, "negative_slope": 1.0}
    named |= {"groups": 1, "mean": mean.clone()}
    return tuple(
        (named | {"variance": variance.clone(), "batches": batches, "momentum": 1.0, "eps": 1e-5} | overrides).values()
    )


GATED_SHAPES = [(2, 96, 5, 7), (3, 2, 1, 3), (3, 38, 19, 21), (1, 16, 27, 19), (6, 520), (5, 134), (2, 2, 260, 70)]
CASES = [
    *((GATED, shape) for shape in GATED_SHAPES),
    (BatchNormEpilogue(gated=True, groups=2), (4, 8, 5, 5)),
    *((PLAIN, shape) for shape in [(2, 144, 17, 19), (3, 5, 4, 4)]),
    (BatchNormEpilogue(negative_slope=0.2), (2, 520, 2, 2)),
    (BatchNormEpilogue(negative_slope=0.2, groups=2), (4, 24, 17, 16)),
    (BatchNormEpilogue(negative_slope=0.2, groups=3), (6, 19, 4, 4)),
]


@pytest.mark.parametrize(("epilogue", "shape"), CASES, ids=str)
def test_batch_norm_matches_reference(device, dtype, epilogue, shape, assert_near):
    # The mean grows with the batch index, so statistics computed across groups would fail the test.
    features = 2 * torch.randn(shape, device=device) + torch.arange(shape[0], device=device).view(
        -1, *[1] * len(shape[1:])
    )
    inputs = [tensor.to(dtype) for tensor in [features, *[torch.randn_like(features)] * (epilogue == PLAIN)]]
    norm = make_random_norm(shape[1], device, len(shape))

    def run_op(op, inputs):
        return run_forward_backward(lambda features, *rest: op(features, rest[-1], epilogue, *rest[:-1]), inputs, norm)

    actual = run_op(batch_norm.batch_norm, inputs)
    expected = run_op(batch_norm.batch_norm_reference, [tensor.float() for tensor in inputs])
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert_near(actual_tensor, expected_tensor, dtype if actual_tensor.dtype == dtype else torch.float32)
    assert all(map(torch.equal, actual, run_op(batch_norm.batch_norm, inputs)))


@pytest.mark.parametrize("shape", [(2, 6, 5, 3), (3, 8, 1, 1), (1, 3, 4, 9)], ids=str)
def test_upsample_block_matches_reference(device, shape, assert_near):
    features = torch.randn(shape, device=device).contiguous(memory_format=torch.channels_last)
    inputs, norm = [features, torch.randn(10, shape[1], 3, 3, device=device)], make_random_norm(10, device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        actual, expected = (
            run_forward_backward(block, inputs, norm)
            for block in (upsample.upsample_block, upsample.upsample_block_reference)
        )
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert_near(actual_tensor, expected_tensor, torch.float32)


def test_variance_is_accurate_with_large_mean_and_outlier_first_row(device):
    rows, variance = 1000 + 0.1 * torch.randn(3000, 8, device=device), torch.zeros(8, device=device)
    rows[0, :4] = 1010
    KERNEL.op(*make_arguments(rows, variance=variance))
    torch.testing.assert_close(variance.double(), rows.double().var(0), rtol=5e-3, atol=0)


@pytest.mark.parametrize("momentum", [0.1, None])
def test_running_statistics_match_torch_in_train_and_eval_mode(device, momentum, assert_near):
    norm = make_random_norm(8, device, momentum=momentum)
    reference_norm = copy.deepcopy(norm)
    for training in (True, True, False):
        features = torch.randn(2, 8, 3, 3, device=device)
        expected = F.glu(reference_norm.train(training)(features), 1)
        assert_near(batch_norm.batch_norm(features, norm.train(training), GATED), expected, torch.float32)
        assert_near(norm.running_var, reference_norm.running_var, torch.float32)


@pytest.mark.parametrize(("rows", "channels", "offset"), [(600, 24, 0), (7, 5, 0), (9, 8, 1), (0, 4, 0)])
def test_add_bias_with_saturated_gates_and_unaligned_input(device, dtype, rows, channels, offset, assert_near):
    storage = (60 * torch.randn(offset + rows * 2 * channels, device=device)).to(dtype)
    unaligned, bias = storage[offset:].view(rows, 2 * channels), torch.randn(2 * channels, device=device)
    assert_near(batch_norm.add_bias(unaligned, bias, GATED), F.glu(unaligned.float() + bias), dtype)
    features = unaligned.flip(1)
    total = features.float() + bias + unaligned.float()
    assert_near(
        batch_norm.add_bias(features, bias, BatchNormEpilogue(negative_slope=0), unaligned), total.relu(), dtype
    )
    assert_near(batch_norm.add_bias(features, bias, PLAIN), features.float() + bias, dtype)


def test_batch_norm_passes_opcheck(device):
    rows, weight, bias = (torch.randn(shape, device=device) for shape in [(8, 8), 8, 8])
    torch.library.opcheck(KERNEL.op, make_arguments(rows, groups=2))
    gated, statistics = KERNEL.op(*make_arguments(rows))
    torch.library.opcheck(batch_norm.BACKWARD.op, (gated, rows, weight, bias, statistics, *GATED))
    torch.library.opcheck(batch_norm.ADD_BIAS_KERNEL.op, (rows, rows, bias, False, 0.0))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda x: {"input": x[:, :7].contiguous()}, "even if gated"),
        (lambda x: {"input": x[:1]}, "more than 1 row per group, got 1"),
        (lambda x: {"input": x.T}, "contiguous"),
        (lambda x: {"input": x.double()}, "dtype"),
        (lambda x: {"input": x[0]}, "expected input of shape"),
        (lambda x: {"weight": x[0, :4]}, "expected weight of shape"),
        (lambda x: {"bias": x[0].bfloat16()}, "expected bias of dtype Float, got BFloat16"),
        (lambda x: {"mean": x[0, :4]}, "expected running_mean of shape"),
        (lambda x: {"groups": 3}, "divides the 8 rows, got 3"),
        (lambda x: {"groups": 0}, "divides the 8 rows, got 0"),
        (lambda x: {"negative_slope": 0.2}, "negative_slope 1 with a GLU, got 0.2"),
        (lambda x: {"shortcut": x}, "no shortcut"),
        (lambda x: {"shortcut": x[:4], "gated": False}, "expected shortcut of shape"),
        (lambda x: {"shortcut": x, "gated": False, "negative_slope": 0.2}, "negative_slope 1 with a shortcut, got 0.2"),
    ],
)
def test_batch_norm_rejects_invalid_arguments(device, corrupt, message):
    rows = torch.randn(8, 8, device=device)
    with pytest.raises(RuntimeError, match=message):
        KERNEL.op(*make_arguments(rows, **corrupt(rows)))
