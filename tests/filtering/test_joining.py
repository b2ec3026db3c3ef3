import pytest

from mmtk.filtering.joining import join_sentences


@pytest.mark.parametrize(
    ("sentences", "joined"),
    [
        (["A dog. ", "", " A cat."], "A dog. A cat."),
        (["犬です。", "猫です。"], "犬です。猫です。"),
        (["好きですか?", "Pythonは楽しい"], "好きですか?Pythonは楽しい"),
        (["使うのはPython", "Javaではない"], "使うのはPython Javaではない"),
        (["はい そうです", "違います"], "はい そうです違います"),
        (["犬 です 。", "猫 です 。"], "犬 です 。 猫 です 。"),
        (["犬 が 好き", "猫 も"], "犬 が 好き 猫 も"),
        (["His name was 雪舟", "He painted."], "His name was 雪舟 He painted."),
        (["", ""], ""),
    ],
)
def test_join_sentences_spaces_by_script(sentences, joined):
    assert join_sentences(sentences) == joined


def test_join_stops_at_change_of_document_image_or_sides(run_filter):
    records = [
        {"src": "a", "doc": 1, "id": 1},
        {"src": "b", "doc": 1, "id": 2},
        {"src": "c", "doc": 2},
        {"src": "d", "doc": 2, "image": "/1.jpg"},
        {"src": "e", "doc": 2, "image": "/1.jpg"},
        {"src": "f", "doc": 2, "image": "/2.jpg"},
        {"src": "g", "tgt": "G", "doc": 2, "image": "/2.jpg"},
    ]
    joined = run_filter(records, join=3)
    assert [record["src"] for record in joined] == ["a b", "c", "d e", "f", "g"]
    assert joined[0] == {"src": "a b", "doc": 1, "id": 1}


def test_join_stops_at_dropped_record_and_max_length(run_filter):
    pairs = [(text, text.upper()) for text in ["a", "a", "b", "c", "d d", "e e", "f"]]
    joined = run_filter(pairs, join=2, dedupe=True, max_length=3)
    assert joined == [(text, text.upper()) for text in ["a", "b c", "d d", "e e f"]]
    assert str(run_filter.report) == "read 7; dropped 0 too long, 1 repeated; joined 6 into 4; kept 4"


def test_join_continues_across_batches(run_filter):
    joined = run_filter([("a", "b")] * 4502, join=3)
    assert joined == [("a a a", "b b b")] * 1500 + [("a a", "b b")]
