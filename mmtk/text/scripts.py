"""The character classes of Chinese, Japanese and Korean, and whether a text puts spaces between its words."""

import re

# The contents of regular expression character classes.
KANJI = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
KANA = "ぁ-ヺｦ-ﾝ"
CJK_SYMBOLS = "\u3001-\u33ff\uff01-\uff60"  # punctuation, phonetic scripts and fullwidth forms
FIRST_CJK_CHARACTER = "\u2e80"  # all of the above, and Hangul syllables, have higher code points
_CJK_RUN = re.compile(f"[{KANA}{KANJI}]+")
_NON_CJK_WORD = re.compile(rf"[^\W\d_ー々{KANA}{KANJI}]+")


def has_unspaced_script(text: str) -> bool:
    return not text.isascii() and _CJK_RUN.search(text) is not None


def is_segmented(text: str) -> bool:
    """Whether Japanese or Chinese text is already tokenized. Its words average under two characters."""
    return " 。" in text or " 、" in text or 4 * text.strip().count(" ") >= len(text)


def uses_spaces(text: str) -> bool:
    """False for untokenized Japanese or Chinese, even with a few English words. True for English that quotes kanji."""
    if not has_unspaced_script(text) or is_segmented(text):
        return True
    return len("".join(_CJK_RUN.findall(text))) < len(_NON_CJK_WORD.findall(text))
