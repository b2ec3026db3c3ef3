import numpy as np
import pytest
import torch

from mmtk.image_metrics.distribution_metrics import compute_fid, compute_inception_score


def test_inception_score_ranges_from_one_to_class_count():
    same = compute_inception_score(torch.tensor([[3.0, 1, 0]] * 41), "")
    assert (same.score, same.deviation) == pytest.approx((1, 0))
    varied = compute_inception_score(50 * torch.eye(4).repeat(500, 1), "")
    assert 3.9 < varied.score < 4 and 0 < varied.deviation < 0.05
    # Sorted input is shuffled before it is split.
    assert compute_inception_score(50 * torch.eye(4).repeat_interleave(500, 0), "").score > 3.9


@pytest.mark.parametrize(("image_count", "splits", "split_size"), [(91, 10, 9), (25, 10, 2), (7, 3, 2), (3, 1, 3)])
def test_inception_score_uses_equal_splits(image_count, splits, split_size):
    score = compute_inception_score(50 * torch.eye(image_count), "")
    assert score.score == pytest.approx(split_size) and f"|splits:{splits}|" in score.signature
    assert score.deviation == (pytest.approx(0, abs=1e-9) if splits > 1 else None)


def test_inception_score_is_independent_of_global_rng():
    logits, state = torch.randn(40, 5), torch.get_rng_state()
    first = compute_inception_score(logits, "")
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert compute_inception_score(logits, "") == first


@pytest.mark.parametrize("image_count", [200, 6])
def test_fid_equals_frechet_distance(image_count):
    rng = np.random.default_rng(0)
    generated, real = rng.normal(size=(image_count, 20)), rng.normal(1, 2, size=(image_count + 3, 20))
    a, b = ((rows - rows.mean(0)) / np.sqrt(len(rows) - 1) for rows in (generated, real))
    covariance_term = np.square(a).sum() + np.square(b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc")
    expected = np.square(generated.mean(0) - real.mean(0)).sum() + covariance_term
    generated, real = torch.from_numpy(generated), torch.from_numpy(real)
    assert compute_fid(generated, real, "").score == pytest.approx(expected)
    assert 0 <= compute_fid(generated, generated, "").score < 1e-5
