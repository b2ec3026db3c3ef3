"""Distinguishes katakana transliterations of Latin words from translations."""

import re
import unicodedata
from functools import lru_cache

from rapidfuzz.distance import Indel

from mmtk.text.kana import normalize_kana, to_romaji
from mmtk.text.scripts import has_unspaced_script

MAX_WORD_CHARACTERS = 200  # an edit distance takes quadratic time
_KATAKANA_WORD = re.compile("[ァ-ヺ][ァ-ヾ゠= ]*")
_WORD_SEPARATOR = re.compile("[・゠= ]+")
_LATIN_LETTER = re.compile("[A-Za-zÀ-ž]")
_ACCENT_OR_APOSTROPHE = re.compile("[\u0300-\u036f'’]")
_PLAIN_LETTERS = str.maketrans("øłđıæœðþ", "oldieedt")


class _RewriteRules:
    """Rewrites a word in one pass. At each position the first matching pattern applies."""

    def __init__(self, *rules: tuple[str, str]) -> None:
        self._pattern = re.compile("|".join(f"({pattern})" for pattern, _ in rules))
        self._replacements = ["", *(replacement for _, replacement in rules)]

    def __call__(self, word: str) -> str:
        return self._pattern.sub(lambda match: self._replacements[match.lastindex or 0], word)


_ROMAJI_RULES = _RewriteRules(("t?ch|sh", "s"), ("(?<=[td])o(?!-)", ""))  # ト and ド also stand for a bare t and d
_ENGLISH_RULES = _RewriteRules(
    (r"\bk(?=n)|\bw(?=r)|\bp(?=s)|(?<=[iu])gh|(?<=m)b\b|(?<=[aeiou])[hw](?![aeiouy])|(?<=w)h", ""),  # silent
    (r"(?<=[aeiouy])r+(?:e\b|(?![aeiouyr]))", ""),  # car, care: the r only lengthens the vowel
    ("ch(?=[lrn])", "k"),
    ("t?ch|sh|th|c(?=[eiy])|t(?=i[ao]|ur)", "s"),
    ("ph", "f"),
    ("d?g(?=[eiy])", "j"),
    (r"(?<=[a-z][^aeiou ])e(?=s?\b)", ""),  # cake, cakes
    ("x", "ks"),
)
_CONTINENTAL_RULES = _RewriteRules(
    ("t?sch|sh|[cs]z|c(?=[eiy])", "s"),
    ("[ck]h(?![eiy])", "h"),
    ("ch", "k"),
    (r"ph|v\b", "f"),
    ("(?<=[tdgzrb])h", ""),
    ("x", "ks"),
    ("j", "y"),
    ("w", "v"),
)
# Merges letters that Japanese or Latin spelling does not distinguish.
_EQUIVALENT_LETTERS = str.maketrans("lvfcqjzmyw", "rbhkkssniu")
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")
_REPEAT = re.compile(r"(.)(?=\1)")
_VOWEL = re.compile("[aeio]")


@lru_cache(maxsize=1)  # two rules call this for each record
def order_katakana_and_latin(first: str, second: str) -> tuple[str, str] | None:
    """Returns (katakana, latin) with normalized widths, or None unless the sides are one word of each script."""
    if max(len(first), len(second)) > MAX_WORD_CHARACTERS:
        return None
    if not has_unspaced_script(first):
        first, second = second, first
    katakana, latin = normalize_kana(first).strip(), second if second.isascii() else normalize_kana(second)
    if _KATAKANA_WORD.fullmatch(katakana) and _LATIN_LETTER.search(latin) and not has_unspaced_script(latin):
        return katakana, latin.strip()
    return None


def compute_letter_distance(katakana: str, latin: str) -> int:
    """Edit distance between the romaji and the lowercased word, with a substitution cost of 2."""
    return Indel.distance(_romanize(katakana), latin.lower())


def compute_phonetic_similarity(katakana: str, latin: str) -> float:
    """Similarity in [0, 1], the maximum over an English and a continental pronunciation of `latin`."""
    key = _make_phonetic_key(_ROMAJI_RULES(_romanize(katakana)))
    letters = _ACCENT_OR_APOSTROPHE.sub("", unicodedata.normalize("NFKD", latin.casefold())).translate(_PLAIN_LETTERS)
    pronunciations = _ENGLISH_RULES(letters), _CONTINENTAL_RULES(letters)
    return max(_compute_similarity(key, _make_phonetic_key(word)) for word in pronunciations)


def _romanize(katakana: str) -> str:
    return to_romaji(_WORD_SEPARATOR.sub(" ", katakana))


def _make_phonetic_key(word: str) -> str:
    """Also removes u, which katakana inserts after most consonants that have no vowel."""
    return _REPEAT.sub("", _NON_ALPHANUMERIC.sub("", word).translate(_EQUIVALENT_LETTERS)).replace("u", "")


def _compute_similarity(first: str, second: str) -> float:
    """Spelling predicts vowels poorly, so half of the score uses only consonants."""
    consonants = _VOWEL.sub("", first), _VOWEL.sub("", second)
    return (Indel.normalized_similarity(first, second) + Indel.normalized_similarity(*consonants)) / 2
