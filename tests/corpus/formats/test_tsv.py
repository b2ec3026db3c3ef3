import csv
import io
import json
import random
from pathlib import Path

import pytest

from mmtk.corpus.formats.tsv import read_tsv_columns
from mmtk.corpus.records import format_columns
from mmtk.errors import MmtkError

EXPECTED = [{"src": "A dog, running.", "tgt": "Ein Hund läuft."}, {"src": 'Say "hi".', "tgt": "Grüß."}]


@pytest.fixture
def parse_tsv(tmp_path):
    def save_and_read(text, **options):
        (tmp_path / "t.tsv").write_bytes(text.encode())
        tables = read_tsv_columns(tmp_path / "t.tsv", **options)
        return [json.loads(line) for table in tables for line in format_columns(table, Path("/p"))]

    return save_and_read


@pytest.mark.parametrize(
    "text",
    [
        'A dog, running.\tEin Hund läuft.\nSay "hi".\tGrüß.\n',
        '\ufeffsrc\ttgt\r\n\r\nA dog, running. \t Ein Hund la\u0308uft.\r\n\t\r\nSay "hi".\tGrüß.',
        'English\tGerman\nA dog, running.\tEin Hund läuft.\t\nSay "hi".\tGrüß.\t\n',
        'Target\tSource\nEin Hund läuft.\tA dog, running.\nGrüß.\tSay "hi".\n',
        '"A dog, running."\tEin Hund läuft.\n"Say ""hi""."\tGrüß.\n',
        '"en"\t"de"\n"A dog,\nrunning."\t"Ein Hund läuft."\n"Say ""hi""."\t"Grüß."\n',
    ],
)
def test_read_tsv_accepts_common_variants(parse_tsv, text):
    assert parse_tsv(text) == EXPECTED


@pytest.mark.parametrize(
    "rows",
    [
        [('"Stop," he said.', '"Halt", sagte er.')],
        [("One.", "Eins."), ('"Never closed', "Nie geschlossen"), ("Three.", "Drei.")],
        [('"A speech', "Eine Rede"), ('that goes on."', "die weitergeht.")],
        [('"Hello."', '"Hallo."'), ("Bye.", "Tschüss.")],
        [("source", "ソース"), ("target", "ターゲット")],
    ],
)
def test_read_tsv_does_not_mistake_text_for_quoting_or_header(parse_tsv, rows):
    assert parse_tsv("\n".join(map("\t".join, rows))) == [{"src": src, "tgt": tgt} for src, tgt in rows]


def test_read_tsv_requires_option_for_ambiguous_quotes(parse_tsv):
    text = 'a\tb\n"Yes, sir."\tJa.\n'
    with pytest.raises(MmtkError, match=r"line 2: .*--quoted"):
        parse_tsv(text)
    assert parse_tsv(text, quoted=True)[1]["src"] == "Yes, sir."
    assert parse_tsv(text, quoted=False)[1]["src"] == '"Yes, sir."'


@pytest.mark.parametrize(
    "header",
    ["en\tpl", "English\tPolish", "原文\t訳文", "sv\tfi", "en-US\tpt_BR", "eng_Latn\tzho_Hans", "src_text\ttgt_text"],
)
def test_read_tsv_skips_known_header(parse_tsv, header):
    assert parse_tsv(header + "\ndog\tpies\n") == [{"src": "dog", "tgt": "pies"}]


@pytest.mark.parametrize(
    "text",
    [
        "English\tSwahili\ndog\tmbwa\n",
        "English (US)\tPolish (PL)\nA dog.\tPies.\nA cat.\tKot.\n",
        "English sentence\tPolish translation text\nA dog.\tPies.\nA cat.\tKot.\n",
        "sentence1\tsentence2\nA dog.\tPies.\nA cat.\tKot.\n",
        "元\t先\n犬だ。\tA dog.\n猫だ。\tA cat.\n",
    ],
)
def test_read_tsv_requires_option_for_ambiguous_header(parse_tsv, text):
    with pytest.raises(MmtkError, match=r"line 1: .*--header"):
        parse_tsv(text)
    assert parse_tsv(text, header=True) == parse_tsv(text, header=False)[1:]


def test_read_tsv_maps_columns_to_keys(parse_tsv):
    assert parse_tsv("a\tb\tx.JPG") == parse_tsv("x.JPG\ta\tb") == [{"src": "a", "tgt": "b", "image": "/p/x.JPG"}]
    assert parse_tsv("7\ta\tb\tnews", columns="-,tgt,src,doc") == [{"src": "b", "tgt": "a", "doc": "news"}]
    assert parse_tsv("id\ten\tja\n7\ta\tb") == [{"id": "7", "src": "a", "tgt": "b"}]
    assert parse_tsv("en\tde", header=False) == [{"src": "en", "tgt": "de"}]
    assert parse_tsv("left\tright\na\tb", header=True) == [{"src": "a", "tgt": "b"}]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a\tb\n\nc\td\te\n", {}, "line 3: 3 cells where 2"),
        ('"a\n""b"""\t"c"\n"d"\n', {"quoted": True}, "line 3: 1 cell where 2"),
        ('a\tb\n"c\td\n', {"quoted": True}, "line 2: invalid quoted cell"),
        ("a,b\nc,d\n", {}, "line 1: no TAB"),
        ("My corpus\t\na\tb\n", {}, "line 1: one filled cell"),
        ("a\tb\tc\n", {}, "line 1: .*--columns"),
        ("en\tde\tfr\na\tb\tc\n", {}, "line 1: .*--columns"),
        ("a\tb\rc\td\r", {}, "CR alone"),
        ("a\tb\n", {"columns": "src,src"}, "no key twice"),
    ],
)
def test_read_tsv_reports_invalid_input(parse_tsv, text, options, message):
    with pytest.raises(MmtkError, match=message):
        parse_tsv(text, **options)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_read_tsv_reads_csv_writer_output_at_any_batch_size(parse_tsv, monkeypatch, quoting):
    rng = random.Random(0)
    for size in range(1, 40):
        monkeypatch.setattr("mmtk.corpus.formats.cells._BATCH_LINES", size)
        rows = [rng.choices(["a", "b c", "a", 'a "b" c', "a\tb", "a\nb"], k=2) for _ in range(30)]
        csv.writer(text := io.StringIO(), delimiter="\t", quoting=quoting).writerows(rows)
        content = text.getvalue().replace("\r\n", rng.choice(["\r\n", "\n\n"]))
        assert parse_tsv(content) == [
            {"src": src.replace("\n", " "), "tgt": tgt.replace("\n", " ")} for src, tgt in rows
        ]
        with pytest.raises(MmtkError, match=f"line {content.count(chr(10)) + 1}: 1 cell"):
            parse_tsv(content + "alone")


def test_read_tsv_rejects_oversized_quoted_row(parse_tsv):
    with pytest.raises(MmtkError, match=r"line 2: .*longer than 1,000,000"):
        parse_tsv("a\tb\n" + f'"{"x" * 9999}\n"\t' * 101, quoted=True)
