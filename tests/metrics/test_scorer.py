import math

import pytest
import sacrebleu

from mmtk import MmtkError, score
from mmtk.corpus.lines import read_lines
from mmtk.metrics import Scorer, Settings

HYPOTHESES = ["The dog bit the man.", "It wasn't surprising. ", "", "A Cat sat, &quot;here&quot;."]
REFERENCES = [
    ["The dog had bit the man.", "It was not unexpected.", "Hi.", 'a cat sat, "here".'],
    ["A dog bit a man.", "No one was surprised.", None, "The cat sat here."],
]


@pytest.mark.parametrize(
    ("metric", "settings", "reference_metric"),
    [
        ("bleu", {}, sacrebleu.BLEU()),
        ("bleu", {"lowercase": True, "tokenizer": "intl"}, sacrebleu.BLEU(lowercase=True, tokenize="intl")),
        ("chrf", {"lowercase": True}, sacrebleu.CHRF(lowercase=True)),
        ("chrf", {"chrf_eps_smoothing": True}, sacrebleu.CHRF(eps_smoothing=True)),
        ("ter", {}, sacrebleu.TER()),
        ("ter", {"case_sensitive": True}, sacrebleu.TER(case_sensitive=True)),
    ],
)
def test_score_and_signature_match_sacrebleu(metric, settings, reference_metric):
    actual = score(HYPOTHESES, REFERENCES, metric, **settings)
    assert actual.score == reference_metric.corpus_score(HYPOTHESES, REFERENCES).score
    assert actual.signature == str(reference_metric.get_signature())


def test_sentence_bleu_uses_effective_order_without_changing_corpus_bleu():
    scorer = Scorer(["a dog"], "bleu", Settings())
    [sentence] = scorer.sentences(["a dog"])
    assert sentence.score == 100 and "eff:yes" in sentence.signature
    assert scorer.corpus(["a dog"]).score == 0


@pytest.mark.parametrize(("metric", "expected"), [("bleu", 100), ("ter", 0), ("ribes", 1)])
def test_score_selects_mecab_for_japanese(metric, expected):
    result = score(["私は犬が好きです。"], ["私は犬が好きです。"], metric)
    assert result.score == expected and "tok:ja-mecab" in result.signature


@pytest.mark.parametrize("missing", ["", " \t", None])
@pytest.mark.parametrize("metric", ["bleu", "chrf", "ter", "ribes", "accuracy", "cer"])
def test_score_ignores_a_missing_reference(metric, missing):
    hypotheses, reference = ["two men sit on"], "two men sit on a long wooden bench in the park"
    expected = score(hypotheses, [reference], metric)
    assert score(hypotheses, [[reference], [missing]], metric) == expected
    assert score(hypotheses, [[missing], [reference]], metric) == expected
    assert metric != "bleu" or round(expected.score, 2) == 17.38


def test_score_takes_a_line_without_any_reference_as_empty():
    hypotheses, expected = ["a b", "c d e f"], score(["a b", "c d e f"], ["", "c d e f"])
    assert score(hypotheses, [None, "c d e f"]) == expected
    assert score(hypotheses, [[None, "c d e f"], ["", None]]) == expected


@pytest.mark.parametrize(("metric", "expected"), [("bleu", 100), ("ter", 0), ("ribes", 1)])
@pytest.mark.parametrize(
    ("line", "tokenizer"),
    [
        ("ฉันชอบกินข้าวผัดมาก", "char"),
        ("ຂ້ອຍມັກກິນເຂົ້າ", "char"),
        ("ខ្ញុំចូលចិត្តញ៉ាំបាយ", "char"),
        ("ကျွန်တော်ထမင်းစားတယ်", "char"),
        ("ང་ཁ་ལག་ཟ་གི་ཡོད།", "char"),
        ("ꦲꦏꦸꦩꦔꦤ꧀ꦱꦼꦒ", "char"),
        ("我今天想去商店買菜。", "zh"),
    ],
)
def test_score_splits_scripts_without_spaces(line, tokenizer, metric, expected):
    result = score([line], [line], metric)
    assert result.score == expected and f"tok:{tokenizer}" in result.signature


def test_score_uses_zh_for_one_chinese_sentence():
    assert round(score(["我今天想去商店买菜。"], ["我今天想去公园散步。"]).score, 2) == 41.11


def test_ter_counts_japanese_words():
    assert score(["私は猫が好きです。"], ["私は犬が好きです。"], "ter").score == pytest.approx(100 / 7)


@pytest.mark.parametrize(
    ("reference", "tokenizer"),
    [
        ("The word 犬 (いぬ) is how one says dog.", "13a"),
        ("The word ไทย is how one says Thai.", "13a"),
        ("나는 오늘 學校에 간다.", "13a"),
        ("我喜欢狗和猫。" * 30 + "ねこ", "zh"),
    ],
)
def test_score_does_not_select_mecab_for_other_text(reference, tokenizer):
    assert f"tok:{tokenizer}|" in score([reference], [reference]).signature


def test_score_does_not_warn_of_tokenized_input(caplog):
    lines = ["a dog runs on grass ."] * 200
    assert score(lines, lines).score == 100
    assert not caplog.records


@pytest.mark.parametrize(
    ("hypothesis", "reference", "expected"),
    [
        ("A b", "a B", 1),
        ("c b a", "a b c", 0),
        ("b a c x", "a b c d e", 2 / 3 * 0.75**0.25 * math.exp(-0.25) ** 0.1),
        ("a x", "a", 0.5**0.25),
        ("a", "a b", 0),
        ("", "a b", 0),
    ],
)
def test_ribes_scores_single_sentence(hypothesis, reference, expected):
    assert score([hypothesis], [reference], "ribes").score == pytest.approx(expected)


def test_ribes_uses_best_reference_and_skips_blank_lines():
    assert score(["a b", "c d", ""], [["a b", "d c", ""], ["b a", "c d", ""]], "ribes").score == 1


def test_accuracy_normalizes_whitespace_and_optionally_case():
    hypotheses, references = ["a  b ", "C", "", "d"], [["a b", "c", "x", "e"], ["", "", "", "d"]]
    assert score(hypotheses, references, "accuracy").score == 50
    assert score(hypotheses, references, "accuracy", lowercase=True).score == 75


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        ((["a"], ["a", "b"]), {}, "has 1 line but the reference has 2"),
        ((["a"], [["a"], ["a", "b"]]), {}, "reference 2 has 2"),
        (([], []), {}, "empty"),
        ((["a"], ["a"], "meteor"), {}, "choose from bleu"),
        ((["a"], ["a"]), {"tokenizer": "moses"}, "choose from .*13a"),
        ((["a " * 3000], ["a"], "ter"), {}, "line 1 of the translation .* too many for TER"),
    ],
)
def test_score_rejects_invalid_input(arguments, settings, message):
    with pytest.raises(MmtkError, match=message):
        score(*arguments, **settings)


@pytest.mark.parametrize(
    ("hypothesis", "reference", "settings", "published"),
    [
        ("wmt17/hyp.LIUM-NMT.de", "wmt17/ref.de", {}, "26.60"),
        ("wmt17/hyp.online-B.de", "wmt17/ref.de", {}, "26.65"),
        ("wmt17/hyp.FBK.de", "wmt17/ref.de", {}, "26.33"),
        ("wmt17/hyp.LIUM-NMT.de", "wmt17/ref.de", {"tokenizer": "intl"}, "26.89"),
        ("wmt17/hyp.FBK.de", "wmt17/ref.de", {"metric": "chrf", "chrf_eps_smoothing": True}, "54.7152"),
        ("kftt/hyp.ja", "kftt/ref.ja", {}, "14.48"),
        ("kftt/hyp.ja", "kftt/ref.ja", {"metric": "ribes"}, "0.682211"),
    ],
)
def test_score_matches_published_values(corpus_directory, hypothesis, reference, settings, published):
    result = score(
        *(list(read_lines(corpus_directory / "scoring" / name)) for name in (hypothesis, reference)), **settings
    )
    assert f"{result.score:.{len(published.partition('.')[2])}f}" == published


@pytest.mark.parametrize(
    ("column", "settings"),
    [
        (0, {}),
        (1, {"case_sensitive": True}),
        (2, {"ribes_alpha": 0.5, "ribes_beta": 0.5}),
        (3, {"ribes_alpha": 0, "ribes_beta": 0}),
    ],
)
def test_sentence_ribes_matches_official_scorer(corpus_directory, column, settings):
    hypotheses, references, table = (
        list(read_lines(corpus_directory / "scoring/kftt" / name))
        for name in ("hyp.tok.ja", "ref.tok.ja", "ribes_sentence.tsv")
    )
    scores = Scorer(references, "ribes", Settings("none", **settings)).sentences(hypotheses)
    assert [f"{result.score:.6f}" for result in scores] == [row.split("\t")[column] for row in table[1:]]
