"""Selects and loads sacreBLEU's tokenizers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from mmtk.errors import MmtkError, UsageError
from mmtk.text.scripts import KANA, KANJI
from mmtk.text.word_tokenizer import segment_in_chunks

_SAMPLE_LINES = 2000
_CHUNK_CACHE_SIZE = 1 << 17
_MAX_UNCHUNKED_CHARACTERS = 2000
# Line_Break=SA is Thai, Lao, Khmer, Myanmar and the Tai scripts.
_OTHER_UNSPACED = r"\p{Line_Break=SA}" + "".join(
    rf"\p{{Script={script}}}" for script in ("Tibetan", "Javanese", "Balinese", "Buginese", "Batak", "Yi", "Bopomofo")
)
_MAX_KANA_FRACTION_IN_CHINESE = 0.05  # Chinese may quote a name in kana
_PLAIN_WORD = re.compile(" ?([A-Za-zÀ-ÖØ-öø-ž]+)([.,]?) ?")


@dataclass(frozen=True)
class Tokenizer:
    name: str  # as it appears in signatures
    split: Callable[[str], list[str]]

    def split_and_lower(self, line: str) -> list[str]:
        return list(map(str.lower, self.split(line)))


def choose_tokenizer(references: Sequence[Sequence[str]]) -> str | None:
    """Returns a tokenizer name if the references are mostly in a script without spaces, otherwise None."""
    sample = " ".join(map(" ".join, references[:: len(references) // _SAMPLE_LINES + 1]))
    if not re.search("[^\0-\u0dff\u1e00-\u3040]", sample):  # avoids compiling the patterns below for other text
        return None
    import regex

    kana_count, han_count, other_count = (
        sum(map(len, regex.findall(f"[{script}]+", sample))) for script in (KANA, KANJI, _OTHER_UNSPACED)
    )
    spaced_words = regex.findall(
        rf"[[\p{{L}}\p{{M}}]--[{KANA}{KANJI}{_OTHER_UNSPACED}\u3000-\u30ff\uff00-\uffef]]+", sample, regex.V1
    )
    if kana_count + han_count + other_count <= len(spaced_words):
        return None
    if other_count > kana_count + han_count:
        return "char"
    return "ja-mecab" if kana_count > _MAX_KANA_FRACTION_IN_CHINESE * (kana_count + han_count) else "zh"


def load_tokenizer(name: str) -> Tokenizer:
    from sacrebleu.metrics import BLEU

    if name not in BLEU.TOKENIZERS:
        raise UsageError(f"unknown tokenizer {name!r}; choose from {', '.join(BLEU.TOKENIZERS)}")
    try:
        split = BLEU(tokenize=name).tokenizer
    except (ImportError, RuntimeError) as error:  # sacreBLEU's message names the package to install
        raise MmtkError(f"cannot load the tokenizer {name}: {' '.join(str(error).split())}") from error
    return Tokenizer(split.signature(), _make_splitter(name, split))


def _make_splitter(name: str, tokenize: Callable[[str], str]) -> Callable[[str], list[str]]:
    """sacreBLEU's rules are slow, so where they allow it, lines are split into chunks whose tokens are cached."""
    if name.endswith("mecab"):
        return lambda line: (
            tokenize(line) if len(line) <= _MAX_UNCHUNKED_CHARACTERS else segment_in_chunks(tokenize, line)
        ).split()
    if name not in _CHUNKERS:
        return lambda line: tokenize(line.rstrip()).split()

    @lru_cache(_CHUNK_CACHE_SIZE)
    def split(chunk: str) -> list[str]:
        match = name != "zh" and _PLAIN_WORD.fullmatch(chunk)
        return list(filter(None, match.groups())) if match else tokenize(chunk).split()

    split_chunks = _CHUNKERS[name]
    return lambda line: list(chain.from_iterable(map(split, split_chunks(line.rstrip()))))


def _chunk_for_13a(line: str) -> list[str]:
    """No rule matches across a space, but one matches across a line feed."""
    return [line] if "\n" in line else line.split()


def _chunk_for_intl(line: str) -> list[str]:
    """The rules distinguish a space from the end of the line, so both adjacent chunks keep it."""
    return [line] if "\n" in line else line.replace(" ", " \n ").split("\n")


def _chunk_for_zh(line: str) -> list[str]:
    """Each ideograph is a token. Context matters only if a digit is adjacent to a period or comma."""
    return [line] if re.search(r"\d[.,]|[.,]\d", line) else re.findall("[一-龥]|[^一-龥]+", line)


_CHUNKERS = {"13a": _chunk_for_13a, "intl": _chunk_for_intl, "zh": _chunk_for_zh}
