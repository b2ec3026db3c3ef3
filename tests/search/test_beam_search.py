"""Beam search on a stub model whose output distribution can be enumerated."""

import itertools
import random
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from mmtk.search.beam_search import SearchConstraints, beam_search
from mmtk.search.config import Decoding
from mmtk.search.ensemble import Ensemble
from mmtk.text.subword_tokenizer import BOS, EOS

TOKEN_IDS = (4, 5, 6)


class StubDecoder:
    """Returns random logits that are determined by the sentence and all generated tokens."""

    def __init__(self, seed=0):
        self.seed, self.rows_by_step = seed, []

    def compute_logits(self, sentence, generated):
        return torch.from_numpy(np.random.default_rng([self.seed, sentence, *generated]).normal(0, 1.5, 7)).float()

    def init_decoder_state(self, source, steps, slots):
        return StubState((sentence, ()) for sentence in source)

    def decode_step(self, tokens, state):
        self.rows_by_step.append(len(tokens))
        state[:] = [
            (sentence, (*generated, token)) for (sentence, generated), token in zip(state, tokens.tolist(), strict=True)
        ]
        return torch.stack([self.compute_logits(*row) for row in state])

    def supports_graph_capture(self):
        return False


class StubState(list):
    def reorder_state(self, rows, sentences=None):
        self[:] = [self[row] for row in rows.tolist()]


@pytest.fixture(params=["native", "reference"], autouse=True)
def _select_implementation(request, reference_only):
    with reference_only() if request.param == "reference" else nullcontext():
        yield


def compute_probabilities(models, sentence, generated):
    return sum(model.compute_logits(sentence, (BOS, *generated)).softmax(0) for model in models) / len(models)


def compute_score(models, sentence, token_ids, length_penalty):
    tokens = (*token_ids, EOS)
    total = sum(
        compute_probabilities(models, sentence, tokens[:length])[token].log() for length, token in enumerate(tokens)
    )
    return float(total) / len(tokens) ** length_penalty


def search_exhaustively(models, sentence, max_length, length_penalty, is_allowed=lambda token_ids: True):
    scored = []
    for token_ids in itertools.chain.from_iterable(
        itertools.product(TOKEN_IDS, repeat=length) for length in range(1, max_length)
    ):
        if is_allowed(token_ids):
            scored.append((compute_score(models, sentence, token_ids, length_penalty), list(token_ids)))
    return sorted(scored, reverse=True)


def has_no_repeat(token_ids, size):
    ngrams = [tuple(token_ids[start : start + size]) for start in range(len(token_ids) - size + 1)]
    return len(ngrams) == len(set(ngrams))


def run_search(model, source, max_lengths, prefixes=None, uniform_samples=None, **decoding):
    constraints = SearchConstraints(np.array(max_lengths), prefixes, uniform_samples)
    results = beam_search(model, source, constraints, Decoding(**decoding).with_defaults(5, 1.0), torch.device("cpu"))
    return [
        [(score, row[row > EOS].tolist()) for row, score in zip(tokens, scores, strict=True)]
        for tokens, scores in zip(*results, strict=True)
    ]


def assert_same_hypotheses(actual, expected):
    assert [token_ids for _, token_ids in actual] == [token_ids for _, token_ids in expected]
    assert [score for score, _ in actual] == pytest.approx([score for score, _ in expected], abs=1e-5)


@pytest.mark.parametrize("length_penalty", [0.0, 0.6, 1.0, 2.0])
@pytest.mark.parametrize("nbest", [1, 3])
def test_wide_beam_matches_exhaustive_search(length_penalty, nbest):
    stub, max_lengths = StubDecoder(), [4, 2, 4, 3, 4, 4]
    for sentence, results in enumerate(
        run_search(stub, range(6), max_lengths, beam=64, nbest=nbest, length_penalty=length_penalty)
    ):
        assert_same_hypotheses(
            results, search_exhaustively([stub], sentence, max_lengths[sentence], length_penalty)[:nbest]
        )


def test_ensemble_searches_mean_probability():
    stubs = [StubDecoder(1), StubDecoder(2)]
    results = run_search(Ensemble(stubs), [[0], [0]], [4], beam=64, nbest=4)[0]
    assert_same_hypotheses(results, search_exhaustively(stubs, 0, 4, 1.0)[:4])


@pytest.mark.parametrize("size", [1, 2])
def test_ngram_blocking_matches_exhaustive_search(size):
    for sentence, results in enumerate(
        run_search(StubDecoder(), range(3), [4] * 3, beam=64, nbest=12, no_repeat_ngram=size)
    ):
        assert_same_hypotheses(
            results,
            search_exhaustively([StubDecoder()], sentence, 4, 1.0, lambda token_ids: has_no_repeat(token_ids, size))[
                :12
            ],
        )


def test_prefix_search_matches_exhaustive_search():
    prefixes = np.array([[6, 4, -1, -1, -1], [-1] * 5])
    results = run_search(StubDecoder(), range(2), [5, 4], prefixes, beam=64, nbest=3)
    assert_same_hypotheses(
        results[0], search_exhaustively([StubDecoder()], 0, 5, 1.0, lambda token_ids: token_ids[:2] == (6, 4))[:3]
    )
    assert_same_hypotheses(results[1], search_exhaustively([StubDecoder()], 1, 4, 1.0)[:3])


@pytest.mark.parametrize("seed", range(25))
def test_beam_search_invariants_hold_in_any_batch(seed):
    rng = random.Random(seed)
    stubs = [StubDecoder(seed * 2 + member) for member in range(rng.randint(1, 2))]
    beam, penalty, ngram_size = rng.randint(1, 9), rng.uniform(0, 2), rng.choice([0, 0, 2, 3])
    decoding = {"beam": beam, "nbest": rng.randint(1, beam), "length_penalty": penalty, "no_repeat_ngram": ngram_size}
    max_lengths = [rng.randint(4, 12) for _ in range(rng.randint(2, 5))]
    prefix_lists = [rng.sample(TOKEN_IDS, rng.choice([0, 0, 1, 2])) for _ in max_lengths]

    def search_batch(sentences):
        batch_lengths = [max_lengths[sentence] for sentence in sentences]
        prefixes = np.array([(prefix_lists[sentence] + [-1] * 12)[: max(batch_lengths)] for sentence in sentences])
        return run_search(Ensemble(stubs), [sentences] * len(stubs), batch_lengths, prefixes, **decoding)

    for sentence, results in enumerate(search_batch(range(len(max_lengths)))):
        assert_same_hypotheses(results, search_batch([sentence])[0])
        finished = [(score, token_ids) for score, token_ids in results if score > -np.inf]
        expected = [(compute_score(stubs, sentence, token_ids, penalty), token_ids) for _, token_ids in finished]
        assert_same_hypotheses(finished, sorted(expected, reverse=True))
        assert 0 < len(finished) == len({tuple(token_ids) for _, token_ids in finished})
        for _, token_ids in finished:
            assert 0 < len(token_ids) < max_lengths[sentence] and set(token_ids) <= set(TOKEN_IDS)
            assert token_ids[: len(prefix_lists[sentence])] == prefix_lists[sentence]
            assert not ngram_size or has_no_repeat(token_ids, ngram_size)


def test_greedy_search_selects_argmax():
    for sentence, [(_, token_ids)] in enumerate(run_search(StubDecoder(), range(8), [30] * 8, beam=1)):
        for length, token in enumerate([*token_ids, EOS]):
            first_allowed = EOS if length else EOS + 1
            assert (
                token
                == first_allowed
                + compute_probabilities([StubDecoder()], sentence, token_ids[:length])[first_allowed:].argmax()
            )


def test_beam_search_starts_with_one_beam_and_drops_finished_sentences():
    stub = StubDecoder()
    run_search(stub, range(3), [2, 3, 3], beam=4, nbest=4)
    assert stub.rows_by_step == [3, 12, 8]


@pytest.mark.parametrize(
    ("settings", "candidate_count"),
    [({}, 3), ({"temperature": 3.0}, 3), ({"top_k": 2}, 2), ({"top_p": 1e-6}, 1), ({"top_p": 0.8}, None)],
    ids=str,
)
def test_sampling_matches_filtered_distribution(settings, candidate_count):
    sample_count = 500
    uniform_samples = np.linspace(0, 1, sample_count, endpoint=False, dtype=np.float32)[:, None].repeat(2, 1)
    counts = Counter(
        results[0][1][0]
        for results in run_search(
            StubDecoder(), [3] * sample_count, [2] * sample_count, None, uniform_samples, sample=True, **settings
        )
    )
    probabilities, order = (
        (StubDecoder().compute_logits(3, (BOS,))[EOS + 1 :] / settings.get("temperature", 1))
        .softmax(0)
        .sort(descending=True)
    )
    candidate_count = candidate_count or int((probabilities.cumsum(0) < settings["top_p"]).sum()) + 1
    expected = dict(
        zip(
            (order[:candidate_count] + EOS + 1).tolist(),
            (probabilities[:candidate_count] / probabilities[:candidate_count].sum()).tolist(),
            strict=True,
        )
    )
    assert {token: count / sample_count for token, count in counts.items()} == pytest.approx(
        expected, abs=2 / sample_count
    )
