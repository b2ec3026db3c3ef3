import pytest

from mmtk.cli.app import run

RAW, TOKENIZED = "A dog runs, and a cat sleeps.", "A dog runs , and a cat sleeps ."


@pytest.fixture
def run_score(tmp_path, monkeypatch, capfd):
    """Writes each keyword's lines to the file of that name, scores `hyp` against `ref`, and returns standard error."""
    monkeypatch.chdir(tmp_path)

    def run_command(*options, **files):
        for name, lines in files.items():
            (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        run(["score", "hyp", "--ref", "ref", *options])
        return capfd.readouterr().err

    return run_command


@pytest.mark.parametrize("options", [(), ("--tokenizer", "none")])
@pytest.mark.parametrize(
    ("raw", "tokenized"), [(RAW, TOKENIZED), ("Yes, sir", "Yes , sir"), ("犬が走る。", "犬 が 走る 。")]
)
def test_score_warns_if_one_side_is_tokenized(run_score, raw, tokenized, options):
    (warning,) = run_score(*options, hyp=[tokenized], ref=[raw]).splitlines()
    assert warning.startswith("hyp has tokenized punctuation and ref does not") and "forgot to detokenize" in warning
    assert run_score(*options, hyp=[raw], ref=[tokenized]).startswith("ref has tokenized punctuation and hyp does not")


def test_score_warns_of_a_tokenized_nbest_list(run_score):
    assert "hyp has tokenized" in run_score(hyp=[f'{{"hypotheses": [{{"text": "{TOKENIZED}"}}]}}'], ref=[RAW])


def test_score_warns_of_100_tokenized_lines_unless_a_tokenizer_is_given(run_score):
    assert "100 lines end in a tokenized period" in run_score(hyp=[TOKENIZED] * 100, ref=[TOKENIZED] * 100)
    assert run_score("--tokenizer", "none") == ""
    assert run_score(hyp=[TOKENIZED] * 99, ref=[TOKENIZED] * 99) == ""


@pytest.mark.parametrize(
    "hypotheses", [[RAW, RAW, TOKENIZED], ["Ça va ?", "Oui !", "Bien, merci."], ["no punctuation"] * 3]
)
def test_score_is_silent_on_raw_text(run_score, hypotheses):
    assert run_score(hyp=hypotheses, ref=[RAW] * 3) == ""


def test_score_counts_ignored_lines_in_one_message(run_score):
    files = {"hyp": "abcd", "ref": ["a", "b", "", "d"], "second": ["", " ", "", "d"], "src": "wxyw"}
    assert run_score("--ref", "second", "--src", "src", "--metric", "ribes", **files) == (
        "score: lines read: 4; blank references ignored: 2; lines without a reference, left out of ribes: 1; "
        "hypotheses ignored for repeating an earlier line's source: 1\n"
    )
