"""Sentencepiece models with non-default trainer options, which `--subwords` and `tokenize --model` accept."""

import io
import random

import pytest
import sentencepiece

from mmtk.text.batch_tokenizer import BatchTokenizer
from mmtk.text.subword_tokenizer import EOS, SubwordTokenizer

TEXT = ["a dog runs and a cat runs", "ein Hund\xa0läuft\tweg", "犬が走る 。", "aaa aa  banana <b> dog"] * 20
KEEPS_SPACES = {"model_type": "bpe", "remove_extra_whitespaces": False}
TRAINER_OPTIONS = {
    "unigram": {},
    "bpe": {"model_type": "bpe"},
    "word": {"model_type": "word"},
    "bytes and symbols": {"byte_fallback": True, "user_defined_symbols": ["<b>", "▁x▁"], "control_symbols": ["CTL"]},
    "no first space": {"add_dummy_prefix": False},
    "all spaces": KEEPS_SPACES,
    "all spaces, no first": KEEPS_SPACES | {"add_dummy_prefix": False},
    "phrases": KEEPS_SPACES | {"split_by_whitespace": False},
    "runs of spaces": KEEPS_SPACES | {"allow_whitespace_only_pieces": True},
    "space after": KEEPS_SPACES | {"treat_whitespace_as_suffix": True},
    "rules in": KEEPS_SPACES | {"normalization_rule_tsv": "61 20 64\t58\n"},
    "rules out": {"denormalization_rule_tsv": "61 20 64\t58\n"},
}


@pytest.fixture(scope="module", params=["subwords", "words", "characters", *TRAINER_OPTIONS])
def subwords(request, tmp_path_factory):
    if request.param not in TRAINER_OPTIONS:
        return SubwordTokenizer.train(TEXT, 330, units=request.param)
    options, model = dict(TRAINER_OPTIONS[request.param]), io.BytesIO()
    for key in options.keys() & {"normalization_rule_tsv", "denormalization_rule_tsv"}:
        (rules := tmp_path_factory.mktemp("rules") / "rules.tsv").write_text(options[key])
        options[key] = str(rules)
    size = 330 if "byte_fallback" in options else 70
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXT),
        model_writer=model,
        vocab_size=size,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return SubwordTokenizer(model.getvalue())


def generate_lines(fragments, separator):
    rng = random.Random(0)
    return [separator.join(rng.choices(fragments, k=rng.randint(0, 6))) for _ in range(1500)]


FRAGMENTS = ["a", "aa", "dog", "runs", "犬", "😀", "Ａ", "¨", "e\u0301", "\x01", "\t", "\u3000", "▁", "<b>", *" " * 12]


def test_batch_tokenizer_matches_sentencepiece(subwords):
    lines = [*generate_lines(FRAGMENTS, ""), "x" * 50]
    expected = [[*token_ids, EOS] for token_ids in subwords.encode(lines)]
    assert BatchTokenizer(subwords).encode(lines).to_lists() == expected


def test_detokenize_is_independent_of_batch_size(subwords):
    special_pieces = [
        "",
        "▁",
        "▁",
        "▁",
        "▁zebra",
        "😀",
        "\0",
        "<unk>",
        "<s>",
        "CTL",
        "<0x0A>",
        "<0x20>",
        "<0xC3>",
        "<0xA4>",
    ]
    lines = ["", *generate_lines([*subwords.get_text_pieces(), *special_pieces], " ")]
    assert subwords.detokenize(lines) == [subwords.detokenize([line])[0] for line in lines]
    assert subwords.detokenize([]) == subwords.tokenize([]) == []


@pytest.mark.parametrize("units", ["subwords", "words", "characters"])
def test_detokenize_inverts_tokenize(units):
    subwords, lines = SubwordTokenizer.train(TEXT, 330, units=units), ["", *generate_lines(FRAGMENTS, ""), *TEXT]
    assert subwords.detokenize(subwords.tokenize(lines)) == lines
