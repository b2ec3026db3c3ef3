import json

import pytest
import sacrebleu

from mmtk import MmtkError, score
from mmtk.metrics.katakana_variants import fold_variants
from mmtk.metrics.nbest import read_hypotheses

NBEST = [["a", "x"], ["x", "b"], ["x", "y", "z", "c"], []]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [("accuracy", 25), ("top-1", 25), ("top-3", 50), ("top-4", 75), ("mrr", 175 / 4), ("cer", 75)],
)
def test_exact_match_metrics_score_ranked_candidates(metric, expected):
    assert score(NBEST, [*"abcd"], metric).score == expected


@pytest.mark.parametrize("metric", ["top-0", "top-K", "top-", "top-1.5"])
def test_top_k_requires_positive_integer(metric):
    with pytest.raises(MmtkError, match="top-5"):
        score(["a"], ["a"], metric)


def test_cer_uses_closest_non_blank_reference():
    references = [["abcd", "", "xy"], ["zbcdef", "long", "xyzw"]]
    assert score(["abce", "l", "xyz"], references, "cer").score == 100 * (1 + 3 + 1) / (4 + 4 + 4)


def test_equal_sources_pool_references_and_count_once():
    result = score(["y", "no", "y", "y"], ["x", "b", "y", ""], "accuracy", sources=["a", "b", "a ", "a"])
    assert result.score == 50 and result.signature.startswith("nrefs:var|") and "|src:pooled" in result.signature


@pytest.mark.parametrize("metric", ["bleu", "chrf", "ter"])
def test_pooled_references_match_sacrebleu_variable_references(metric):
    hypotheses, references = ["a b c d e", "f g h i"], ["a b c x", "f g h i j", "y b c d e z"]
    expected = getattr(sacrebleu, metric.upper())().corpus_score(hypotheses, [references[:2], [references[2], None]])
    assert score([*hypotheses, "ignored"], references, metric, sources=[*"sts"]).score == expected.score


@pytest.mark.parametrize(
    "spellings",
    [
        "コンピュータ,コンピューター,ｺﾝﾋﾟｭｰﾀｰ,こんぴゅーた",
        "メモリ,メモリー",
        "ジョン・スミス,ジョンスミス,ジョン＝スミス,ジョン　スミス",
        "コンピューター・ゲーム,コンピューターゲーム",
        "ヴァイオリン,バイオリン,ウ\u3099ァイオリン",
        "インタヴュー,インタビュー",
        "ウィンドウ,ウインドー",
        "ウェイター,ウエーター,ウェータ",
        "プレイヤー,プレーヤ,プレイアー",
        "ダイヤル,ダイアル",
    ],
)
def test_fold_variants_merges_variants(spellings):
    assert len(set(map(fold_variants, spellings.split(",")))) == 1


@pytest.mark.parametrize(
    "words",
    [
        "ビル,ビール,ピル",
        "マナ,マナー",
        "ドラマ,ドラマー",
        "バレエ,バレー",
        "ボウル,ボール",
        "バグ,バッグ",
        "ファン,フアン",
        "a b,ab",
        "ア,ー",
    ],
)
def test_fold_variants_separates_distinct_words(words):
    assert len(set(map(fold_variants, words.split(",")))) == len(words.split(","))


def test_forgive_variants_appears_in_signature():
    strict, forgiving = (score(["サーバ"], ["サーバー"], "cer", forgive_variants=enabled) for enabled in (False, True))
    assert (strict.score, forgiving.score) == (25, 0)
    assert "variants" in forgiving.signature and "variants" not in strict.signature


NBEST_LINE = json.dumps({"hypotheses": [{"score": -1, "text": "a"}, {"text": "b", "score": -2}]})


def test_read_hypotheses_skips_blank_lines():
    assert read_hypotheses([NBEST_LINE, "", '{"hypotheses": []}', " "], "file") == [["a", "b"], []]


@pytest.mark.parametrize(
    "lines",
    [
        ['{"text": "a"}'],
        ['{"hypotheses": ["a"]}'],
        ['{"hypotheses": ""}'],
        ['{"hypotheses": [{"text": 1}]}'],
        ['"hypotheses"'],
        ['{"hypotheses":' + "[" * 100_000],
        [NBEST_LINE, "A dog."],
    ],
)
def test_read_hypotheses_keeps_json_like_text(lines):
    assert read_hypotheses(lines, "file") == lines


def test_read_hypotheses_rejects_truncated_list():
    with pytest.raises(MmtkError, match="file, line 3: not"):
        read_hypotheses([NBEST_LINE, NBEST_LINE, NBEST_LINE[:-5]], "file")
