import pytest

from mmtk.text.transliteration_processor import TransliterationProcessor

NAMES = [("John", "ジョン"), ("Mary", "メアリー"), ("José", "ホセ"), ("O'Neill", "オニール")]
INTO_KANA = TransliterationProcessor.fit(NAMES, False)
FROM_KANA = TransliterationProcessor.fit([pair[::-1] for pair in NAMES], False)
PHRASES = TransliterationProcessor.fit([*NAMES, ("ice cream", "アイスクリーム"), ("CD-ROM", "シーディーロム")], False)


@pytest.mark.parametrize(
    ("processor", "line", "words", "separators"),
    [
        (INTO_KANA, " ＪＯＨＮ ", ["john"], ["", ""]),
        (INTO_KANA, "Mary-Jane  O’Neill", ["mary", "jane", "o'neill"], ["", "・", "・", ""]),
        (INTO_KANA, "(John), 007 東京", ["john"], ["(", "), 007 東京"]),
        (INTO_KANA, "Jose\u0301", ["josé"], ["", ""]),
        (INTO_KANA, "ジョン 1", [], ["ジョン 1"]),
        (INTO_KANA, "", [], [""]),
        (INTO_KANA, "a" * 100, ["a" * 64, "a" * 36], ["", "", ""]),
        (INTO_KANA, "'John O'Neill'", ["john", "o'neill"], ["'", "・", "'"]),
        (INTO_KANA, "‘John’", ["john"], ["‘", "’"]),
        (INTO_KANA, "Lil’", ["lil'"], ["", ""]),
        (PHRASES, "cd-rom drive, ice cream", ["cd-rom", "drive", "ice cream"], ["", "・", ", ", ""]),
        (PHRASES, "Ice  Cream!", ["ice cream"], ["", "!"]),
        (PHRASES, "cd-rom - ", ["cd-rom"], ["", " -"]),
        (FROM_KANA, "ｼﾞｮﾝ･ｽﾐｽ", ["ジョン", "スミス"], ["", " ", ""]),
        (FROM_KANA, "じょん　めありー", ["ジョン", "メアリー"], ["", " ", ""]),
        (FROM_KANA, "ジャン＝ポ-ル", ["ジャン", "ポール"], ["", " ", ""]),
        (FROM_KANA, "シ\u3099ョン", ["ジョン"], ["", ""]),
    ],
)
def test_split_words_returns_words_and_separators(processor, line, words, separators):
    assert processor.split_words(line) == (words, separators)


def test_preprocess_source_strips_only_unseen_accents():
    assert INTO_KANA.preprocess_source("Jöhné") == "johné"


def test_postprocess_target_restores_training_capitalization():
    assert FROM_KANA.postprocess_target("mary-jane smith") == "Mary-Jane Smith"
    assert TransliterationProcessor.fit([("ジョン", "john")], False).postprocess_target("john") == "john"


def test_romaji_conversion_is_internal_to_processor():
    into_kana = TransliterationProcessor.fit(NAMES, True)
    from_kana = TransliterationProcessor.fit([pair[::-1] for pair in NAMES], True)
    assert into_kana.preprocess_target("メアリー") == from_kana.preprocess_source("めありー") == "meari-"
    assert into_kana.postprocess_target("meari-") == "メアリー"
