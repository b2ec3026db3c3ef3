import json

import pytest


@pytest.fixture
def run_score(run_cli, tmp_path):
    files = {"ref": "one two three four five\n", "other": "five four three two one\n", "long": "a\nb\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return lambda *arguments, **options: run_cli("score", "--ref", "ref", *arguments, cwd=tmp_path, **options)


def test_score_ignores_bom(run_score):
    assert run_score(stdin="\ufeffone two three four five\r\n").stdout.startswith("bleu 100.00 nrefs:1|")


def test_score_formats_multiple_files_as_table(run_score):
    lines = run_score("ref", "other", "--metric", "accuracy", "--metric", "RIBES").stdout.split("\n")
    assert lines[:4] == ["file   accuracy   ribes", "ref      100.00  1.0000", "other      0.00  0.0000", ""]
    assert lines[5].startswith("ribes: nrefs:1|case:lc|")


def test_score_writes_json_with_two_references(run_score):
    result = run_score("--ref", "other", "--lowercase", "--format", "jsonl", stdin="Five Four Three Two One")
    row = json.loads(result.stdout)
    assert row.pop("signature").startswith("nrefs:2|case:lc|")
    assert row == {"file": "-", "metric": "bleu", "score": 100}


def test_score_writes_sentence_scores(run_score):
    row = json.loads(run_score("other", "--sentences", "--metric", "ter", "--format", "jsonl").stdout)
    assert (row["file"], row["line"], row["score"]) == ("other", 1, 80)


def test_score_rejects_file_with_different_line_count(run_score):
    result = run_score("other", "long", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "long has 2 lines but ref has 1" in result.stderr


def test_score_normalizes_nfd_file_but_not_mixed_file(run_score, tmp_path):
    (tmp_path / "ref").write_text("läuft für\n")
    decomposed, mixed = (
        run_score("--metric", "accuracy", stdin=f"la\u0308uft {word}") for word in ("fu\u0308r", "für")
    )
    assert decomposed.stdout.startswith("accuracy 100.00") and "converted to NFC for scoring" in decomposed.stderr
    assert mixed.stdout.startswith("accuracy 0.00") and "standard input, line 1: decomposed accents" in mixed.stderr
    (tmp_path / "ref").write_text("la\u0308uft\nfür\n")
    assert run_score("--metric", "accuracy", stdin="la\u0308uft\nfur\n").stdout.startswith("accuracy 50.00")


def test_score_reads_matching_side_of_records(run_score, tmp_path):
    (tmp_path / "ref").write_text('{"src": "x", "tgt": "a"}\n\n{"tgt": "b", "src": "x"}\n{"src": "y", "tgt": "c"}\n')
    assert run_score("--src", "ref", "--metric", "accuracy", stdin="b\n\nb\nc\n").stdout.startswith("accuracy 100.00")
    assert run_score("--metric", "accuracy", stdin="b\n\nb\nc\n").stdout.startswith("accuracy 75.00")
    (tmp_path / "ref").write_text('{"src": "x"}\n')
    assert 'line 1: the record has no "tgt"' in run_score(stdin="a\n", check=False).stderr


def test_score_writes_intervals_and_p_values(run_score):
    arguments = ("ref", "other", "--metric", "accuracy", "--confidence", "--paired")
    *table, _, signature = run_score(*arguments).stdout.splitlines()
    assert table == [
        "file                  accuracy       p",
        "ref    100.00 [100.00, 100.00]       -",
        "other        0.00 [0.00, 0.00]  1.0000",  # one line cannot be significant
    ]
    assert signature.endswith("|bs:1000|ar:10000|seed:12345")
    baseline, system = map(json.loads, run_score(*arguments, "--format", "jsonl").stdout.splitlines())
    assert "p_value" not in baseline and (system["interval"], system["p_value"]) == ([0, 0], 1)


def test_score_pools_references_for_nbest(run_cli, tmp_path):
    (tmp_path / "src").write_text("server\nserver\nbeer\n")
    (tmp_path / "ref").write_text("サーヴァー\nサーバル\nビール\n", "utf-8")
    candidate_lists = [["サーバ"], ["サーバ"], ["ビル", "ビール"]]
    nbest = "".join(
        json.dumps({"hypotheses": [{"text": t, "score": 0} for t in texts]}) + "\n" for texts in candidate_lists
    )
    options = "--ref ref --src src --metric mrr --metric top-5 --forgive-variants --sentences"
    result = run_cli("score", *options.split(), stdin=nbest, cwd=tmp_path)
    assert result.stdout.split("\n")[1:4] == ["-:1        100.00  100.00", "-:3         50.00  100.00", ""]
    assert "no line has more than 2 candidates" in result.stderr


def test_score_escapes_file_name_that_is_not_utf8(run_cli, tmp_path):
    for name in ("ref", "h\udce4"):
        (tmp_path / name).write_text("one\n")
    result = run_cli("score", "ref", "h\udce4", "--ref", "ref", "--metric", "accuracy", cwd=tmp_path)
    assert result.stdout.splitlines()[2].split() == ["h\\udce4", "100.00"]


def test_contrast_compares_perplexity_and_counts_tie_as_wrong(run_cli, write_records, tmp_path):
    files = {"right": [(-6, 6), (-6, 6), (-2, 2), (-4, 2)], "wrong": [(-4, 2), (-4, 2), (-3, 3), (-6, 6)]}
    for name, pairs in files.items():
        write_records(tmp_path / name, [{"score": 0, "log_probability": p, "pieces": n} for p, n in pairs])
    options = "right wrong --contrast wrong --contrast right --paired --confidence --format jsonl"
    first, second = map(json.loads, run_cli("score", *options.split(), cwd=tmp_path).stdout.splitlines())
    assert (first["metric"], first["score"], second["score"], second["p_value"]) == ("contrast", 50, 25, 1)
    assert first["interval"] == [0, 100]
    result = run_cli("score", "--contrast", "wrong", stdin='{"score": -1}', cwd=tmp_path, check=False)
    assert result.returncode == 1 and "record 1: needs" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("other --paired", "at least two"),
        ("other --sentences --confidence", "whole files"),
        ("other --forgive-variants", "choose one with --metric"),
        ("other --contrast other", "drop --ref"),
    ],
)
def test_score_rejects_incompatible_options(run_score, arguments, message):
    result = run_score(*arguments.split(), check=False)
    assert result.returncode == 2 and message in result.stderr
