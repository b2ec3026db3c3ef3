import numpy as np
import pytest

from mmtk import MmtkError
from mmtk.image_metrics.r_precision import RetrievalTask

NAMES = [str(number) for number in range(150)]


def test_r_precision_counts_hits_misses_and_ties():
    task, vectors = RetrievalTask(NAMES, NAMES), np.eye(150)
    assert task.compute_score(vectors, vectors, "").score == 100
    assert task.compute_score(vectors, np.ones((150, 150)), "").score == 0
    score = task.compute_score(vectors, vectors * np.repeat([1, -1], [60, 90])[:, None], "")
    assert score.interval[0] < score.score == 40 < score.interval[1] and "|rivals:99|" in score.signature


def test_r_precision_of_random_vectors_is_one_percent():
    names, rng = list(map(str, range(4000))), np.random.default_rng(0)
    assert RetrievalTask(names, names).compute_score(*rng.normal(size=(2, 4000, 32)), "").score == pytest.approx(
        1, abs=0.5
    )


def test_distractors_exclude_captions_of_same_image():
    task = RetrievalTask(["a dog", "a puppy", "A  Dog", "a cat"], ["1", "1", "2", "3"])
    score = task.compute_score(np.array([[1, 0, 0], [0.5, 1, 0], [1, 0, 0], [0, 0, 1]]), np.eye(3)[[0, 0, 2]], "")
    assert score.score == 100 and "|rivals:1|" in score.signature


def test_retrieval_task_rejects_single_caption():
    with pytest.raises(MmtkError, match="other captions"):
        RetrievalTask(["a", "a"], ["1", "2"])
