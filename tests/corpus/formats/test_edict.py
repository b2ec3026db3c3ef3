import pytest

from mmtk.corpus.encodings import EncodedPath
from mmtk.corpus.formats.edict import read_edict_batches
from mmtk.errors import MmtkError


def read_edict(path, **options):
    return (record for batch in read_edict_batches(path, **options) for record in batch)


@pytest.fixture
def parse_dictionary(tmp_path):
    def run(text):
        (tmp_path / "dictionary").write_text(text, encoding="utf-8")
        return [tuple(record.values()) for record in read_edict(tmp_path / "dictionary")]

    return run


@pytest.mark.parametrize(
    ("entry", "records"),
    [
        ("　？？？ /EDICT, a dictionary/Created: 2021-02-03/", []),
        ("ア [あ] /", []),
        ("メス /(n) knife (dut: mes)/small  knife/(P)/", [("knife", "メス"), ("small knife", "メス")]),
        ("ネット /(n,vs) (1) (comp) net(work)/(n) (2) net (of hair (or/and silk))/", [("net", "ネット")]),
        ('シャツ /a (white) "shirt" (x), long/sad :-(/(P)/', [('a "shirt", long', "シャツ"), ("sad :-(", "シャツ")]),
        ("犬 [いぬ] /(n) dog/", [("dog", "犬", "いぬ")]),
        ("キー(P);キイ(ik) /(n) {comp} key (See 鍵・1)/(P)/EntL1000010X/", [("key", "キー"), ("key", "キイ")]),
        ("犬(P);狗 [く(狗);いぬ(P)] /dog/EntL1/", [("dog", "犬", "いぬ"), ("dog", "狗", "く")]),
    ],
)
def test_read_edict_parses_entries(parse_dictionary, entry, records):
    assert parse_dictionary(entry + "\n") == records


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (
            "グラス;ガラス /(n) (1) (グラス only) drinking cup/(2) (ガラス only) window pane/",
            [("drinking cup", "グラス"), ("window pane", "ガラス")],
        ),
        (
            "ア;イ;ウ /(n) (1) (ア, イ only) one/first/(n) {comp} (2) two/EntL1X/",
            [(gloss, word) for word in "アイ" for gloss in ("one", "first", "two")] + [("two", "ウ")],
        ),
        (
            "犬;狗 [いぬ;けん(犬)] /(n) (1) dog/(2) (けん only) hound/",
            [("dog", "犬", "いぬ"), ("hound", "犬", "けん"), ("dog", "狗", "いぬ")],
        ),
        ("ア;イ /(n) club (members only)/", [("club", "ア"), ("club", "イ")]),
    ],
)
def test_read_edict_applies_sense_restrictions(parse_dictionary, entry, expected):
    assert parse_dictionary(entry + "\n") == expected


def test_read_edict_puts_english_column_first(parse_dictionary):
    text = "katakana\tEnglish\nキー\tkey\n\nnet (work) \tネット\t\n"
    assert parse_dictionary(text) == [("key", "キー"), ("net (work)", "ネット")]


@pytest.mark.parametrize("line", ["キー /(n) ke", "key キー", "key\tキー\t3", "key\t"])
def test_read_edict_reports_invalid_line(parse_dictionary, line):
    with pytest.raises(MmtkError, match="line 2: expected an entry"):
        parse_dictionary(f"犬 /dog/\n{line}\n")


def test_read_edict_rejects_cr_line_endings(parse_dictionary):
    with pytest.raises(MmtkError, match="CR alone"):
        parse_dictionary("　？？？ /EDICT/\r犬 /dog/\r")


def test_read_edict_reads_real_compdic(corpus_directory):
    path = corpus_directory / "katakana/edict/compdic.eucjp"
    with pytest.raises(MmtkError, match="--encoding"):
        next(read_edict(path))
    records = list(read_edict(EncodedPath(path, encoding="euc-jp")))
    assert {"src": "download", "tgt": "ダウンロード"} in records
    assert len(records) > 15_107 and not any("(" in record["src"] for record in records)
