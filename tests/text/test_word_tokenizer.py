import pytest

from mmtk.errors import UsageError
from mmtk.text.word_tokenizer import build_word_detokenizer, build_word_tokenizer


@pytest.mark.parametrize(
    ("language", "text", "words"),
    [
        ("en", 'Mr. Lee\'s dog & I said "hi".', 'Mr. Lee \'s dog & I said " hi " .'),
        ("de-DE", "Am 3. Mai läuft er, bzw. geht.", "Am 3. Mai läuft er , bzw. geht ."),
        ("ja", "私は犬が好きです。", "私 は 犬 が 好き です 。"),
        ("ja", "New Yorkで3.5キロ（約）", "New York で 3 . 5 キロ （ 約 ）"),
        ("ja", "", ""),
    ],
)
def test_detokenizer_inverts_tokenizer(language, text, words):
    assert build_word_tokenizer(language)(text) == words
    assert build_word_detokenizer(language)(words) == text


def test_tokenizer_applies_moses_options():
    assert build_word_tokenizer("en", escape=True, normalize_punctuation=True)("“it’s”") == "&quot; it &apos;s &quot;"


def test_tokenizer_composes_accents_but_keeps_compatibility_ideographs():
    assert build_word_tokenizer("de")("la\u0308uft") == "läuft"
    assert build_word_tokenizer("ja")("\ufa19カ\u3099").replace(" ", "") == "\ufa19ガ"


def test_tokenizer_chunks_long_japanese_line_at_sentence_ends():
    assert (
        build_word_tokenizer("ja")("私は犬が好きです。" * 1000).split()
        == ["私", "は", "犬", "が", "好き", "です", "。"] * 1000
    )
    assert build_word_tokenizer("ja")("ア" * 5000).replace(" ", "") == "ア" * 5000


@pytest.mark.parametrize(("language", "hint"), [("jp", "such as ja"), ("german", "such as en")])
def test_tokenizer_rejects_invalid_language_code(language, hint):
    with pytest.raises(UsageError, match=hint):
        build_word_tokenizer(language)


@pytest.mark.parametrize("escape", [False, True])
@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "“Come here!” he said."),
        ("en", "She’s reading."),
        ("en", "“He said ‘it’s the dogs’ and left,” O’Brien wrote (“twice”)."),
        ("en", "The dogs’ bowls date from the ’90s, and I’m goin’ to Hawai’i."),
        ("en", 'It ends here.” Then “another” and a "straight" one…'),
        ("en", "Sie rief »Halt!« und ging."),
        ("de", "Sie rief »Halt!« und ging."),
        ("de", "„Wie geht’s?“, fragte er, „sag ‚ja‘ zum „Open“-Schild.“"),
        ("de", "Wie geht's Hans’ Hund? Er sagte «gut» und „danke\" dazu."),
        ("de", "Das war das Ende.« Dann ging er."),
        ("es", "Dijo: «¿Qué es “eso”?», y se fue."),
        ("fr", "L’homme dit « qu’il vient » aujourd’hui."),
        ("it", "Un po’ di «vino» dell’anno."),
        ("pl", "Powiedział „tak” i wyszedł."),
        ("ru", "Он сказал: «Это „книга“», и ушёл."),
        ("sv", "Han sa ”hej” och »nej» igen."),
        ("tr", "Paris’te ve İzmir'de."),
        ("uk", "Це м’яч."),
        ("ar", "مرحبا، كيف حالك؟"),
        ("hi", "वह किताब पढ़ती है।"),
        ("zh", "他说：“你好，世界。”然后走了。"),
    ],
)
def test_detokenizer_restores_typographic_punctuation(language, text, escape):
    words = build_word_tokenizer(language, escape=escape)(text)
    assert words != text
    assert build_word_detokenizer(language)(words) == text


@pytest.mark.parametrize(
    ("language", "word"),
    [
        ("th", "น้ำดื่ม"),
        ("fa", "می\u200cخواهم"),
        ("en", "น้ำดื่ม"),
        ("lo", "ນ້ຳດື່ມ"),
        ("km", "ខ្ញុំ"),
        ("my", "မြန်မာ့"),
        ("si", "ශ්\u200dරී"),
        ("yo", "Ọ̀yọ́"),
        ("ru", "за́мок"),
        ("de", "Silben\xadtrennung"),
        ("ka", "ᲗᲑᲘᲚᲘᲡᲘ"),
        ("en", "👩🏽\u200d🔬"),
        ("en", "❤\ufe0f"),
        ("en", "🇯🇵"),
    ],
)
def test_tokenizer_keeps_marks_and_joiners_in_their_word(language, word):
    assert build_word_tokenizer(language)(f"({word}), {word}!") == f"( {word} ) , {word} !"
