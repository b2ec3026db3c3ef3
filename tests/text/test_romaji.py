import random
import re
import unicodedata

import pytest

from mmtk.corpus.lines import read_lines
from mmtk.text.kana import _KATAKANA
from mmtk.text.romaji import deromanize, romanize

ROUND_TRIP_CASES = {
    "オートマトン リテラシー": "o-tomaton riterashi-",
    "パーティー ウェブ ジェット シェア デュアル フュージョン トゥール": "pa-ti- webu jetto shea dyuaru fyu-jon tu-ru",
    "コンヤク コニャク コンニャク": "kon'yaku konyaku konnyaku",
    "マッチ ベッド キャッシュ ヴァイオリン": "matchi beddo kyasshu vaiorin",
    "アッ ウッーウ": "a' u'-u",
    "ジョン・スミス 1-2": "jon・sumisu 1-2",
    "": "",
}


@pytest.mark.parametrize(("katakana", "romaji"), ROUND_TRIP_CASES.items())
def test_romanize_and_deromanize_are_inverses(katakana, romaji):
    assert romanize([katakana]) == [romaji]
    assert deromanize([romaji]) == [katakana]


@pytest.mark.parametrize(
    ("text", "romaji"),
    [
        ("ｺﾝﾋﾟｭｰﾀｰ", "konpyu-ta-"),
        ("カ\u3099 カ゛", "ga ga"),
        ("ア😀イ", "a😀i"),
        ("きょう いすゞ", "kyou isuzu"),
        ("東京の学校、恋愛。", "toukyounogakkou,ren'ai."),
        ("人々", "hitobito"),
        ("犬😀猫 𠮷イ", "inu😀neko 𠮷i"),
        ("葛\U000e0100城", "katsuragi"),
        ("Ｂ５ café ½ 한글 it's", "B5 café ½ 한글 it's"),
    ],
)
def test_romanize_handles_variant_spellings(text, romaji):
    assert romanize([text]) == [romaji]


def test_deromanize_accepts_variant_spellings():
    assert deromanize(["Tōkyō", "shimbun", "macchi", "kon’ya"]) == ["トーキョー", "シンブン", "マッチ", "コンヤ"]


def test_romanize_treats_lines_independently():
    lines = ["アッ", "タン", "ア", "ャ", "犬", "々", "ヽ", ""]
    assert romanize(lines) == [romanize([line])[0] for line in lines]


def test_romanize_round_trips_random_words():
    rng = random.Random(0)
    syllables = list(_KATAKANA.values())
    words = ["".join(rng.choices(syllables + list("ンッー") * 30, k=6)) for _ in range(10_000)]
    words = [rng.choice(syllables) + word for word in words]
    assert deromanize(romanize(words)) == words
    hiragana = ["".join(chr(ord(kana) - 0x60) if kana != "ー" else kana for kana in word) for word in words]
    assert romanize(hiragana) == romanize([unicodedata.normalize("NFD", word) for word in words]) == romanize(words)


def test_romanize_round_trips_edict_headwords(corpus_directory):
    headwords = [line.split(" ")[0] for line in read_lines(corpus_directory / "katakana/edict/edict_katakana.utf8")]
    romaji = romanize(headwords)
    assert not re.search("[ァ-ヺー]", "".join(romaji))
    assert sum(map(str.__eq__, headwords, deromanize(romaji))) >= 0.995 * len(headwords)
