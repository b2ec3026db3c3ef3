"""Normalizes orthographic variants of katakana words.

Word-internal vowel length, ッ and voicing distinguish words, so they are preserved.
"""

import re

from mmtk.text.kana import HIRAGANA_TO_KATAKANA, normalize_kana

_SEPARATOR = re.compile("(?<=[ァ-ヺー])[ ・·=゠]+(?=[ァ-ヺ])")
_VARIANTS = {
    "ヴァ": "バ", "ヴィ": "ビ", "ヴェ": "ベ", "ヴォ": "ボ", "ヴャ": "ビャ", "ヴュ": "ビュ", "ヴョ": "ビョ", "ヴ": "ブ",
    "ウィ": "ウイ", "ウェ": "ウエ", "ウォ": "ウオ", "イェ": "イエ",
    "クァ": "クア", "クィ": "クイ", "クェ": "クエ", "クォ": "クオ", "グァ": "グア",
    "ヂ": "ジ", "ヅ": "ズ", "ヰ": "イ", "ヱ": "エ",
}  # fmt: skip
_VARIANT = re.compile("|".join(_VARIANTS))
_GLIDE = re.compile("(?<=[ァ-ヺー]イ)ア")
_LONG_E = re.compile("(?<=[エケゲセゼテデネヘベペメレェ])イ")
_FINAL_LONG_O = re.compile("(?<=[オコゴソゾトドノホボポモヨロォョ])ウ(?![ァ-ヺー])")
_WORD = re.compile("[ァ-ヺー]+")
_MORA = re.compile("[^ァィゥェォャュョ]")
_ENDS_IN_A_OR_I = "アカガサザタダナハバパマヤラワァャイキギシジチニヒビピミリィ"
_MIN_MORAE = 3  # in shorter words the final ー is never omitted: マナー is not マナ
# Longer words whose meaning changes with a final ー, such as ドラマ (drama) and ドラマー (drummer).
_EXCEPTIONS = re.compile(
    "アーチ|アタッカ|アバタ|アフタ|アングラ|アングリ|インキ|エッジ|エンペラ|キャッチ|サンバ|サンマ|ジョッキ|タイガ|テンパ"
    "|トロリ|ドラマ|ハイカ|ハッカ|バタリ|バッタ|マイカ|ラッパ|リンガ"
)


def fold_variants(text: str) -> str:
    """Returns a key that is equal for variants. It may not be a real spelling."""
    text = _SEPARATOR.sub("", normalize_kana(text).translate(HIRAGANA_TO_KATAKANA))
    text = _GLIDE.sub("ヤ", _VARIANT.sub(lambda match: _VARIANTS[match[0]], text))
    text = _FINAL_LONG_O.sub("ー", _LONG_E.sub("ー", text))
    return _WORD.sub(lambda word: _strip_final_long_vowel(word[0]), text)


def _strip_final_long_vowel(word: str) -> str:
    stem = word.removesuffix("ー")
    is_long = len(_MORA.findall(stem)) >= _MIN_MORAE
    return stem if is_long and stem[-1] in _ENDS_IN_A_OR_I and not _EXCEPTIONS.fullmatch(stem) else word
