"""Converts kana to Hepburn romaji and back, character by character, with ー as a hyphen."""

import re
import unicodedata

# Maps each consonant to its kana before a, i, u, e and o. A dot means that there is none.
_KANA_BY_CONSONANT = {
    "": "ア イ ウ エ オ",
    "k": "カ キ ク ケ コ",
    "g": "ガ ギ グ ゲ ゴ",
    "s": "サ スィ ス セ ソ",
    "z": "ザ ズィ ズ ゼ ゾ",
    "t": "タ ティ トゥ テ ト",
    "d": "ダ ディ ドゥ デ ド",
    "n": "ナ ニ ヌ ネ ノ",
    "h": "ハ ヒ . ヘ ホ",
    "b": "バ ビ ブ ベ ボ",
    "p": "パ ピ プ ペ ポ",
    "m": "マ ミ ム メ モ",
    "y": "ヤ . ユ イェ ヨ",
    "r": "ラ リ ル レ ロ",
    "w": "ワ ウィ . ウェ ウォ",
    "f": "ファ フィ フ フェ フォ",
    "v": "ヴァ ヴィ ヴ ヴェ ヴォ",
    "sh": "シャ シ シュ シェ ショ",
    "j": "ジャ ジ ジュ ジェ ジョ",
    "ch": "チャ チ チュ チェ チョ",
    "ts": "ツァ ツィ ツ ツェ ツォ",
    "kw": "クァ クィ . クェ クォ",
    "gw": "グァ グィ . グェ グォ",
    "sw": "スァ . . スェ スォ",
    **{
        f"{consonant}y": f"{kana}ャ . {kana}ュ {kana}ェ {kana}ョ"
        for consonant, kana in zip("kgnhbpmr", "キギニヒビピミリ", strict=True)
    },
    **{f"{consonant}y": f"{kana}ャ . {kana}ュ . {kana}ョ" for consonant, kana in zip("tdfv", "テデフヴ", strict=True)},
}
_KATAKANA = {
    consonant + vowel: kana
    for consonant, row in _KANA_BY_CONSONANT.items()
    for vowel, kana in zip("aiueo", row.split(), strict=True)
    if kana != "."
}
# Kana with the same romaji as another kana, which the round trip yields instead.
_HOMOPHONES = {
    "ヂ": "ji", "ヂャ": "ja", "ヂュ": "ju", "ヂェ": "je", "ヂョ": "jo", "ヅ": "zu", "ヰ": "i", "ヱ": "e", "ヲ": "wo",
    "ァ": "a", "ィ": "i", "ゥ": "u", "ェ": "e", "ォ": "o", "ャ": "ya", "ュ": "yu", "ョ": "yo", "ヮ": "wa",
    "ヵ": "ka", "ヶ": "ke", "クヮ": "kwa", "グヮ": "gwa", "ヷ": "va", "ヸ": "vi", "ヹ": "ve", "ヺ": "vo",
}  # fmt: skip
_ROMAJI = {kana: romaji for romaji, kana in _KATAKANA.items()} | _HOMOPHONES

_WIDTH_VARIANTS = re.compile("[\u3000\uff01-\uff9f]+")
_SPACING_MARK = re.compile("(?<=[ぁ-ヺ])[゛゜]")
HIRAGANA_TO_KATAKANA = {
    code: code + ord("ア") - ord("あ") for code in [*range(ord("ぁ"), ord("ゖ") + 1), ord("ゝ"), ord("ゞ")]
}
_ITERATION_MARKS = re.compile("([ァ-ヺ])([ヽヾ]+)")
_DIGRAPH = re.compile("[ァ-ヺ][ァィゥェォャュョヮ]")
_ROMAJI_TABLE = str.maketrans(
    {kana: romaji for kana, romaji in _ROMAJI.items() if len(kana) == 1}
    | {"ー": "-", "。": ".", "、": ",", "「": '"', "」": '"', "\u3099": "", "\u309a": ""}
)
_N_BEFORE_VOWEL = re.compile("ン(?=[aiueoyッ])")
# A doubled m or n would be read as ン.
_GEMINATION = re.compile("ッ([bcdfghjkprstvwyz])")

_LONG_VOWELS = str.maketrans({mark: f"{vowel}-" for mark, vowel in zip("āīūēōâîûêô", "aiueo" * 2, strict=True)})
_ROMAJI_WORD = re.compile("[a-z][a-z'’-]*")
_ROMAJI_UNIT = re.compile(
    "|".join(sorted(_KATAKANA, key=len, reverse=True))
    + r"|(?P<moraic>n['’]?|m(?=[bmp]))|(?P<stop>(?P<doubled>[bcdfghjkprstvwyz])(?=(?P=doubled))|t(?=ch)|['’])|-"
)


def normalize_kana(text: str) -> str:
    """Converts kana to fullwidth with composed voicing marks, and Latin letters, digits and spaces to halfwidth."""
    text = _WIDTH_VARIANTS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
    text = _SPACING_MARK.sub(lambda mark: unicodedata.normalize("NFKC", mark[0]).strip(), text)
    return unicodedata.normalize("NFC", text)


def to_romaji(text: str) -> str:
    """Converts the kana of normalized text to Hepburn. A ッ with no consonant to double becomes an apostrophe."""
    text = _ITERATION_MARKS.sub(_expand_iteration_marks, text.translate(HIRAGANA_TO_KATAKANA))
    text = _DIGRAPH.sub(lambda pair: _ROMAJI.get(pair[0], pair[0]), text).translate(_ROMAJI_TABLE)
    text = _N_BEFORE_VOWEL.sub("n'", text).replace("ン", "n")
    return _GEMINATION.sub(r"\1\1", text.replace("ッch", "tch")).replace("ッ", "'")


def to_katakana(text: str) -> str:
    """Inverts `to_romaji`. Also accepts capitals, macrons and m for ン; letters that match no kana are unchanged."""
    text = normalize_kana(text).lower().translate(_LONG_VOWELS)
    return _ROMAJI_WORD.sub(lambda word: _ROMAJI_UNIT.sub(_convert_unit, word[0]), text)


def _expand_iteration_marks(match: re.Match[str]) -> str:
    unvoiced = unicodedata.normalize("NFD", match[1])[0]
    return match[1] + unicodedata.normalize("NFC", match[2].replace("ヽ", unvoiced).replace("ヾ", unvoiced + "\u3099"))


def _convert_unit(unit: re.Match[str]) -> str:
    return _KATAKANA.get(unit[0]) or ("ン" if unit["moraic"] else "ッ" if unit["stop"] else "ー")
