"""Japanese text to Hepburn romaji, and romaji to katakana."""

from collections.abc import Sequence

from mmtk.text import kana, kanji

# A batch is converted as one string, because per-call overhead dominates on short words.


def romanize(lines: Sequence[str]) -> list[str]:
    return kana.to_romaji(kanji.to_kana(kana.normalize_kana("\n".join([*lines, ""])))).split("\n")[:-1]


def deromanize(lines: Sequence[str]) -> list[str]:
    return kana.to_katakana("\n".join([*lines, ""])).split("\n")[:-1]
