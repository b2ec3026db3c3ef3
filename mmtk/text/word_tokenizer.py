"""Word tokenization and detokenization: Moses's rules, or fugashi for Japanese."""

import re
from collections.abc import Callable
from functools import partial

from mmtk.errors import UsageError
from mmtk.text.normalization import normalize_nfc
from mmtk.text.scripts import CJK_SYMBOLS, KANJI

# Country codes that are often typed for a language, and would silently get the English rules.
_MISTAKEN_CODES = {"jp": "ja", "cn": "zh", "cz": "cs", "dk": "da", "gr": "el"}
# A space belongs only between Latin words, and not inside a number such as 3.11.
_ADDED_SPACE = re.compile(r"(?<=[^!-\u024f]) | (?=[^!-\u024f])|(?<=\d) (?=[.,:] \d)|(?<=\d [.,:]) (?=\d)")
_SPACE_BESIDE_CHINESE = re.compile(f"(?<=[{CJK_SYMBOLS}{KANJI}]) | (?=[{CJK_SYMBOLS}{KANJI}])")
# MeCab is quadratic in a run of one script, and fails on very long input. Split at a sentence end if there is one.
_MECAB_MAX_LENGTH = 2000
_MECAB_CHUNK = re.compile(r".{1,N}\Z|.{1,N}[。．！？\s]|.{N}".replace("N", str(_MECAB_MAX_LENGTH)), re.DOTALL)


def build_word_tokenizer(
    language: str, *, escape: bool = False, normalize_punctuation: bool = False
) -> Callable[[str], str]:
    """Returns a function that puts one space between the words of a line. The two options apply to Moses only."""
    language = _parse_language_code(language)
    if language == "ja":
        if escape or normalize_punctuation:
            raise UsageError("--escape and --normalize-punctuation are Moses options, which --lang ja does not support")
        import fugashi
        import unidic_lite

        # The path is explicit, because fugashi would prefer the full UniDic if that were installed.
        tagger = fugashi.GenericTagger(f'-Owakati -d "{unidic_lite.DICDIR}" -r "{unidic_lite.DICDIR}/mecabrc"')
        return lambda line: segment_in_chunks(tagger.parse, normalize_nfc(line))

    from sacremoses import MosesPunctNormalizer

    from mmtk.text.moses import UnicodeMosesTokenizer

    split = partial(UnicodeMosesTokenizer(language).tokenize, escape=escape, return_str=True)
    normalize = MosesPunctNormalizer(language).normalize if normalize_punctuation else str
    return lambda line: split(normalize(normalize_nfc(line)))


def build_word_detokenizer(language: str) -> Callable[[str], str]:
    """Returns an approximate inverse of the function from `build_word_tokenizer`."""
    language = _parse_language_code(language)
    if language == "ja":
        return lambda line: _ADDED_SPACE.sub("", " ".join(normalize_nfc(line).split()))

    from sacremoses import MosesDetokenizer

    from mmtk.text.punctuation import join_with_punctuation

    detokenizer = MosesDetokenizer(language)
    join = partial(join_with_punctuation, lambda line: detokenizer.detokenize(line.split()), language)
    if language in ("zh", "yue"):
        return lambda line: _SPACE_BESIDE_CHINESE.sub("", join(normalize_nfc(line)))
    return lambda line: join(normalize_nfc(line))


def segment_in_chunks(mecab: Callable[[str], str], line: str) -> str:
    """Runs a MeCab tokenizer on a line of any length."""
    if len(line) <= _MECAB_MAX_LENGTH and line.isprintable():  # so it has no white space that MeCab takes for a word
        return mecab(line).strip()
    return " ".join(word for chunk in _MECAB_CHUNK.findall(line) for word in mecab(chunk).split())


def _parse_language_code(language: str) -> str:
    code = re.split("[-_]", language.lower())[0]
    if code in _MISTAKEN_CODES or not re.fullmatch("[a-z]{2}|yue|mni|tdt", code):
        example = _MISTAKEN_CODES.get(code, "en, de or ja")
        raise UsageError(f"--lang {language} is not a two-letter language code; use one such as {example}")
    return code
