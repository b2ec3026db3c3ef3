import pytest
import torch

from mmtk.ops import beam_step as ops
from mmtk.text.subword_tokenizer import EOS

KERNEL = ops.KERNEL


def make_beams(beam_size, num_return_sequences, device, max_lengths=(6, 3, 7, 7)):
    return ops.Beams.initialize(
        torch.tensor(max_lengths, device=device), max(max_lengths), beam_size, num_return_sequences
    )


def sort_finished(beams):
    scores, order = beams.finished_scores.sort(dim=1, descending=True)
    return scores, beams.finished_sequences.take_along_dim(order[..., None], 1) * (scores > -torch.inf)[..., None]


@pytest.mark.parametrize(
    ("vocab_size", "beam_size", "num_return_sequences", "length_penalty", "no_repeat_ngram_size", "has_forced_tokens"),
    [
        (50, 1, 1, 1.0, 0, False),
        (2200, 3, 1, 1.0, 0, False),
        (333, 5, 5, 0.0, 0, True),
        (8, 3, 2, 0.6, 2, False),
        (7, 2, 2, 2.0, 1, False),
        (6, 9, 4, 1.0, 3, True),
        (10_600, 2, 1, 1.0, 1, False),
        (1200, 17, 2, 1.0, 0, False),
    ],
)
def test_beam_step_matches_reference(
    device, vocab_size, beam_size, num_return_sequences, length_penalty, no_repeat_ngram_size, has_forced_tokens
):
    actual_beams, expected_beams = (
        make_beams(beam_size, num_return_sequences, device),
        make_beams(beam_size, num_return_sequences, device),
    )
    active_indices = torch.arange(4, device=device)
    for step in range(7):
        if step == 4:
            active_indices = active_indices[[3, 0, 1]]  # one sentence is removed, and a finished one remains
        logits = torch.randn(len(active_indices) * (beam_size if step else 1), vocab_size, device=device) * 2
        logits[:, EOS] += step * vocab_size**0.1 / 2
        forced_tokens = torch.tensor([-1, 5, -1, 4], device=device) if has_forced_tokens and step < 2 else None
        actual = KERNEL.op(logits, active_indices, forced_tokens, *actual_beams, length_penalty, no_repeat_ngram_size)
        expected = ops.beam_step_reference(
            logits, active_indices, forced_tokens, expected_beams, length_penalty, no_repeat_ngram_size
        )
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(
            (actual_beams.status, actual_beams.scores), (expected_beams.status, expected_beams.scores)
        )
        torch.testing.assert_close(sort_finished(actual_beams), sort_finished(expected_beams))
        is_active = (actual_beams.scores > -torch.inf)[..., None]
        assert torch.equal(actual_beams.sequences * is_active, expected_beams.sequences * is_active)
    assert actual_beams.status[active_indices, ops.DONE].all()


def test_beam_step_breaks_ties_by_lower_token_id(device, dtype):
    beams = make_beams(3, 1, device, max_lengths=[5])
    tokens, _ = ops.beam_step(
        torch.zeros(1, 4000, dtype=dtype, device=device), torch.arange(1, device=device), None, beams, 1.0, 0
    )
    assert tokens.tolist() == [4, 5, 6]
    torch.testing.assert_close(beams.scores.cpu(), -torch.full((1, 3), 4000.0).log())


def test_beam_step_stops_when_no_active_beam_can_improve(device):
    beams, active_indices = make_beams(3, 1, device, max_lengths=[30]), torch.arange(1, device=device)
    ops.beam_step(torch.tensor([[0, 0, 0, 0, 20.0, 1, 2]], device=device), active_indices, None, beams, 1.0, 0)
    second = torch.tensor([[0, 0, 0, 20.0, 3, 1, 2], [0, 0, 0, -9, 1, 2, 3], [0, 0, 0, -9, 1, 2, 3]], device=device)
    ops.beam_step(second, active_indices, None, beams, 1.0, 0)
    assert beams.status[0].tolist() == [2, 30, 1, 1, 1]


def test_beam_step_continues_while_top_beam_is_unfinished(device):
    beams, active_indices = make_beams(2, 1, device, max_lengths=[30]), torch.arange(1, device=device)
    peaked_logits = torch.tensor([[0, 0, 0, 5, 12.0, 0]], device=device)
    for rows in (1, 2, 2, 2):
        ops.beam_step(peaked_logits.repeat(rows, 1), active_indices, None, beams, 1.0, 0)
    assert beams.status[0].tolist() == [4, 30, 3, 0, 0]


def test_beam_step_stops_on_nan_logits(device):
    beams = make_beams(2, 1, device, max_lengths=[5])
    ops.beam_step(torch.full((1, 9), torch.nan, device=device), torch.arange(1, device=device), None, beams, 1.0, 0)
    assert beams.status[0, ops.DONE]
    assert beams.finished_scores[0, 0] == -torch.inf


def test_beam_step_rejects_invalid_arguments(device):
    active_indices = torch.arange(4, device=device)
    with pytest.raises(RuntimeError, match="expected logits with 4 or 8 rows, got 7"):
        KERNEL.op(torch.zeros(7, 9, device=device), active_indices, None, *make_beams(2, 1, device), 1.0, 0)
    with pytest.raises(RuntimeError, match="beam_size <= 64, got 1 and 65"):
        KERNEL.op(torch.zeros(4, 9, device=device), active_indices, None, *make_beams(65, 1, device), 1.0, 0)


def test_beam_step_passes_opcheck(device):
    logits, active_indices = torch.randn(4, 9, device=device), torch.arange(4, device=device)
    torch.library.opcheck(KERNEL.op, (logits, active_indices, None, *make_beams(2, 1, device), 1.0, 0))
