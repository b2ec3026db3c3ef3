import json
import random

import pytest

from mmtk import MmtkError, Reranker, Translator
from mmtk.cli.app import run
from mmtk.search.segmentation import Hypothesis

# l and r map to the same kana, so back-transliteration into English is ambiguous.
SYLLABLES = {"ka": "カ", "mi": "ミ", "to": "ト", "su": "ス", "ra": "ラ", "la": "ラ", "no": "ノ"}


@pytest.fixture(scope="module")
def train_on_syllables(train_tiny_model, tmp_path_factory):
    rng = random.Random(0)
    words = [rng.choices(list(SYLLABLES), k=rng.randint(1, 3)) for _ in range(1500)]
    pairs = [{"src": "".join(word).title(), "tgt": "".join(map(SYLLABLES.get, word))} for word in words]
    defaults = {
        "preset": "transliterate-lstm",
        "hidden_size": 64,
        "batch_tokens": None,
        "learning_rate": 0.015,
        "dropout": 0.0,
    }
    return lambda steps, **options: train_tiny_model(
        pairs, tmp_path_factory.mktemp("kana"), steps, pairs[:30], **defaults | options
    )


@pytest.fixture(scope="module")
def model(train_on_syllables):
    return train_on_syllables(300, romaji=True, joint=True, joint_weight=0.0)


@pytest.fixture(scope="module")
def backward_model(train_on_syllables):
    return train_on_syllables(150, backwards=True)


def test_romaji_model_accepts_any_kana_form_and_outputs_katakana(model):
    lines = ["kami", "KAMI  Tosu", "", "007", "(Ｎｏｒａ)"]
    assert Translator(model).translate(lines) == ["カミ", "カミ・トス", "", "007", "(ノラ)"]
    assert Translator(model / "reverse").translate(["カミ", "ｶﾐ･ﾄｽ", "かみ　とす"]) == ["Kami", *["Kami Tosu"] * 2]


def test_nbest_of_several_words_ranks_their_combinations(model):
    results = Translator(model / "reverse").hypotheses(["カラ・ラミ"], nbest=4)[0]
    assert {hypothesis.text for hypothesis in results} == {
        f"{a} {b}" for a in ("Kara", "Kala") for b in ("Rami", "Lami")
    }
    assert [hypothesis.score for hypothesis in results] == sorted(
        (hypothesis.score for hypothesis in results), reverse=True
    )


@pytest.mark.parametrize("words", ["kala\n", "kara\n", "kara\t1\nKala\t900\n"])
def test_word_list_selects_between_spellings(model, tmp_path, words):
    (tmp_path / "words").write_text(words)
    (tmp_path / "in").write_text("カラ\n")
    options = ["--word-list", tmp_path / "words", "--rerank", model, "--nbest", 2, "-o", tmp_path / "out"]
    run(["translate", *map(str, [model / "reverse", tmp_path / "in", *options])])
    results = [hypothesis["text"] for hypothesis in json.loads((tmp_path / "out").read_text())["hypotheses"]]
    assert results == (["Kara", "Kala"] if words == "kara\n" else ["Kala", "Kara"])


@pytest.mark.parametrize("name", ["Kara Rami", "Kara Lami", "Kala Rami", "Kala Lami"])
def test_word_list_matches_names_across_separately_searched_words(model, name):
    reranker = Reranker(word_counts={name: 1, "Tosu": 1})
    assert Translator(model / "reverse", reranker=reranker).translate("カラ・ラミ") == name


def test_score_matches_search_score_for_names(model):
    translator, lines = Translator(model / "reverse", precision="fp32"), ["カラ・ラミ", "カミ", "(カミ), トス。"]
    best = [results[0] for results in translator.hypotheses(lines)]
    pairs = translator.score(lines, [hypothesis.text for hypothesis in best])
    assert [pair.score for pair in pairs] == pytest.approx([hypothesis.score for hypothesis in best], abs=1e-4)
    assert [pair.pieces for pair in pairs] == [10, 5, 10]


@pytest.mark.parametrize(("prefix", "name"), [("Kala L", "Kala Lami"), ("Ka R", "Ka Rami"), ("Kar", "Kara ")])
def test_prefix_spans_several_words_of_a_name(model, prefix, name):
    (results,) = Translator(model / "reverse").hypotheses(["カラ・ラミ"], prefixes=[prefix], nbest=3)
    assert results[0].text.startswith(name)
    assert all(hypothesis.text.startswith(prefix) and hypothesis.text.count(" ") == 1 for hypothesis in results)


def test_reranker_prefers_hypothesis_that_reverse_model_scores_higher(model):
    reverse = Translator(model)
    (results,) = Reranker(reverse, reverse_weight=0.5)(["カミ"], [[Hypothesis("Tosu", -1.0), Hypothesis("Kami", -2.0)]])
    assert results[0] == ("Kami", pytest.approx(-2 + 0.5 * reverse.score(["Kami"], ["カミ"])[0].score), None)


def test_mismatched_directions_are_rejected(model, train_tiny_model, tmp_path):
    with pytest.raises(MmtkError, match="cannot ensemble"):
        Translator([model, model / "reverse"])
    with pytest.raises(MmtkError, match="--swap"):
        train_tiny_model(
            [{"src": "カミ", "tgt": "kami"}], tmp_path / "model", 1, inherited={"init": model}, preset=None
        )
    with pytest.raises(MmtkError, match="same direction"):
        Translator(model, reranker=Reranker(Translator(model)))
    with pytest.raises(MmtkError, match="opposite direction"):
        Translator(model, reranker=Reranker(agree_with=[Translator(model / "reverse")]))


def test_backward_model_decodes_in_reverse_and_outputs_normal_order(backward_model):
    (results,) = Translator(backward_model).hypotheses(["Kamito Nora"], attention=True)[0]
    assert results.text == "カミト・ノラ"
    assert ["".join(results.attention[0][side]) for side in ("source", "target")] == ["otimak</s>", "トミカ</s>"]


def test_agreement_averages_scores_across_token_units(model, backward_model, tmp_path):
    (tmp_path / "in").write_text("kamito\n")
    options = ["--agree-with", backward_model, "--nbest", 10, "-o", tmp_path / "out"]
    run(["translate", *map(str, [model, tmp_path / "in", *options])])
    results = {
        hypothesis["text"]: hypothesis["score"]
        for hypothesis in json.loads((tmp_path / "out").read_text())["hypotheses"]
    }
    hypotheses = Translator(model).hypotheses(["kamito"], beam=10, nbest=10)[0]
    backward_scores = Translator(backward_model).score(
        ["kamito"] * len(hypotheses), [hypothesis.text for hypothesis in hypotheses]
    )
    means = {
        hypothesis.text: (hypothesis.score + pair.score) / 2
        for hypothesis, pair in zip(hypotheses, backward_scores, strict=True)
    }
    assert results == pytest.approx(means)
    assert list(results) == sorted(means, key=means.get, reverse=True) != list(means)


def test_backward_model_rejects_unsupported_uses(model, backward_model, train_tiny_model, toy_pairs, tmp_path):
    with pytest.raises(MmtkError, match=r"output orders differ.*--agree-with"):
        Translator([model, backward_model])
    with pytest.raises(MmtkError, match="does not support a prefix"):
        Translator(backward_model).translate(["kami"], prefixes=["カ"])
    with pytest.raises(MmtkError, match="for a transliterator"):
        train_tiny_model(toy_pairs(3), tmp_path / "sentences", 1, backwards=True)
    pairs = [{"src": "kami", "tgt": "カミ"}]
    with pytest.raises(MmtkError, match="omit --backwards"):
        train_tiny_model(pairs, tmp_path / "reversed", 1, inherited={"init": model}, preset=None, backwards=True)
    fine_tuned = train_tiny_model(pairs, tmp_path / "tuned", 1, inherited={"init": backward_model}, preset=None)
    assert Translator(fine_tuned).translate("kamito") == "カミト"
