import pytest
import torch

from mmtk.ops import word_attention

KERNEL = word_attention.KERNEL


def make_inputs(device, pixel_count, lengths, token_count, channels):
    """Word 1 is also masked, so that a kernel that treats the mask as a length fails."""
    indices = torch.arange(token_count, device=device)
    attention_mask = (indices < torch.tensor(lengths, device=device)[..., None]) & (indices != 1)
    word_features = torch.randn(*attention_mask.shape, channels, device=device) / channels**0.25
    return torch.randn(len(lengths), pixel_count, channels, device=device), word_features, attention_mask


def run_forward_backward(attend, image_features, word_features, attention_mask):
    image_features, word_features = image_features.detach().requires_grad_(), word_features.detach().requires_grad_()
    output = attend(image_features, word_features, attention_mask)
    grad_output = (
        torch.arange(output.numel(), device=output.device).sin().bfloat16().view(output.shape).to(output.dtype)
    )
    return output, *torch.autograd.grad(output, [image_features, word_features], grad_output)


def test_reference_applies_per_caption_masks():
    image_features, word_features, attention_mask = make_inputs("cpu", 9, [[3, 6], [5, 1]], 6, 8)
    for row, output in enumerate(
        word_attention.word_attention_reference(image_features, word_features, attention_mask)
    ):
        captions = [word_features[row, language, attention_mask[row, language]] for language in range(2)]
        contexts = [(image_features[row] @ caption.T).softmax(1) @ caption for caption in captions]
        torch.testing.assert_close(output, torch.cat([image_features[row], *contexts], 1))


@pytest.mark.parametrize(
    "case",
    [(275, [[48, 1], [17, 33]], 48, 48), (64, [[16], [5], [32]], 32, 16), (7, [[3, 5]], 5, 8), (33, [[19, 4]], 21, 24)],
    ids=str,
)
def test_word_attention_matches_reference(device, dtype, is_cuda_kernel, case, assert_near):
    if is_cuda_kernel and dtype == torch.float32:
        pytest.skip("the CUDA kernel is 16-bit only")
    image_features, word_features, attention_mask = make_inputs(device, *case)
    image_features, word_features = image_features.to(dtype), word_features.to(dtype)
    actual = run_forward_backward(KERNEL.op, image_features, word_features, attention_mask)
    expected = run_forward_backward(
        word_attention.word_attention_reference, image_features.float(), word_features.float(), attention_mask
    )
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert_near(actual_tensor, expected_tensor, dtype)
    assert (
        torch.equal(actual[0][..., : image_features.shape[2]], image_features) and not actual[2][~attention_mask].any()
    )
    assert all(
        map(
            torch.equal,
            actual,
            run_forward_backward(word_attention.word_attention, image_features, word_features, attention_mask),
        )
    )


def test_word_attention_handles_large_scores_and_padding_values(device, assert_near):
    image_features, word_features, attention_mask = make_inputs(device, 20, [[4, 9]], 20, 16)
    image_features, word_features = (
        (200 * image_features).bfloat16(),
        word_features.masked_fill(~attention_mask[..., None], 1e4).bfloat16(),
    )
    expected = word_attention.word_attention_reference(image_features.float(), word_features.float(), attention_mask)
    assert_near(KERNEL.op(image_features, word_features, attention_mask)[..., 16:], expected[..., 16:], torch.bfloat16)


@pytest.mark.parametrize(("token_count", "channels"), [(49, 16), (5, 56), (5, 12)])
def test_word_attention_falls_back_for_unsupported_sizes(device, token_count, channels):
    inputs = make_inputs(device, 5, [[token_count]], token_count, channels)
    with pytest.raises(RuntimeError, match="48"):
        KERNEL.op(*inputs)
    assert torch.equal(word_attention.word_attention(*inputs), word_attention.word_attention_reference(*inputs))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda p, w, m: (p.transpose(0, 1), w, m), "contiguous"),
        (lambda p, w, m: (p, w[:1], m), "expected word_features of shape"),
        (lambda p, w, m: (p, w.half(), m), "expected word_features of dtype"),
        (lambda p, w, m: (p, w, m[..., :2].contiguous()), "expected attention_mask of shape"),
        (lambda p, w, m: (p, w[:, :0], m[:, :0]), "at least 1 language"),
    ],
)
def test_word_attention_rejects_invalid_arguments(device, corrupt, message):
    with pytest.raises(RuntimeError, match=message):
        KERNEL.op(*corrupt(*make_inputs(device, 2, [[3], [3]], 3, 8)))


def test_word_attention_passes_opcheck(device):
    image_features, word_features, attention_mask = make_inputs(device, 300, [[3, 5]], 5, 8)
    image_features, word_features = image_features.bfloat16(), word_features.bfloat16()
    torch.library.opcheck(
        word_attention.BACKWARD.op,
        (KERNEL.op(image_features, word_features, attention_mask), image_features, word_features, attention_mask),
    )
    torch.library.opcheck(KERNEL.op, (image_features.requires_grad_(), word_features.requires_grad_(), attention_mask))
