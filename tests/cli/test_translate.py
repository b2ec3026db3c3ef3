import json
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import pytest

from mmtk import MmtkError
from mmtk.cli.app import run
from mmtk.corpus.records import read_records
from mmtk.errors import UsageError


@pytest.fixture
def translate_to_json(tmp_path):
    """Translates records in this process, and parses the JSON output."""

    def translate(model, records, *options):
        (tmp_path / "in").write_text(records)
        run(["translate", *map(str, [model, tmp_path / "in", "--out", tmp_path / "out", *options])])
        return list(map(json.loads, (tmp_path / "out").read_bytes().splitlines()))

    return translate


def test_translate_writes_one_line_per_input_line(run_cli, toy_model):
    text = "\ufefffive twelve.\r\n\r\none\u2028two\x0cthree\x85four\rsix.\r\n   \r\nnine."
    output = run_cli("translate", toy_model, stdin=text, env={"LC_ALL": "C"}).stdout
    assert output == "fünf zwölf.\n\neins zwei drei vier sechs.\n\nneun.\n"


def test_translate_rejects_records_as_plain_lines(translate_to_json, toy_model, tmp_path):
    with pytest.raises(MmtkError, match=r"contains records.*add --records"):
        translate_to_json(toy_model, '{"src": "one."}\n')
    with pytest.raises(MmtkError, match="contains records"):
        run(["train-nmt", *map(str, ["--src", tmp_path / "in", "--tgt", tmp_path / "in", "--out", tmp_path / "model"])])
    assert len(translate_to_json(toy_model, '{"colour": "red"}\n{one}\n', "--nbest", 1)) == 2


def test_translate_streams_output_and_exits_silently_on_closed_pipe(toy_model):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "mmtk", "translate", toy_model], bufsize=0, **pipes) as process:
        try:
            for source, expected in ((b"one.\n", b"eins.\n"), (b"two.\n", b"zwei.\n")):
                process.stdin.write(source)
                assert ThreadPoolExecutor(1).submit(process.stdout.readline).result(120) == expected
            process.stdout.close()
            process.stdin.write(b"three.\n")
            assert process.wait(120) == 141
            assert process.stderr.read() == b""
        finally:
            process.kill()


def test_translate_writes_nbest_and_attention_for_records(translate_to_json, multimodal_model, colored_triplets):
    records = f'{json.dumps(colored_triplets[0])}\n\n{{"src": "two.", "prefix": "acht"}}\n'
    lines = translate_to_json(multimodal_model, records, "--records", "--nbest", 2, "--attention")
    with_image, empty, forced = (line["hypotheses"] for line in lines)
    assert [len(with_image), with_image[0]["text"]] == [2, "eins rot."]
    assert with_image[0]["score"] > with_image[1]["score"]
    assert with_image[0]["attention"][0]["regions"]
    assert empty == [{"text": "", "score": 0.0}]
    assert all(hypothesis["text"].startswith("acht") for hypothesis in forced)


def test_rescore_ranks_correct_translation_higher(translate_to_json, toy_model):
    records = '{"src": "one.", "tgt": "eins."}\n{"src": "one.", "tgt": "zwei."}\n'
    right, wrong = translate_to_json(toy_model, records, "--rescore")
    assert 0 > right["log_probability"] > wrong["log_probability"]


def test_translate_warns_once_about_reference_kernels(run_cli, toy_model):
    result = run_cli("translate", toy_model, stdin="one.\n", env={"MMTK_NATIVE": "0"})
    assert result.stdout == "eins.\n"
    assert result.stderr.count("slow reference") == 1


@pytest.mark.parametrize("options", [["--nbest", 0], ["--top-k", 5], ["--rescore", "--beam", 2]], ids=str)
def test_translate_rejects_invalid_options(run_cli, toy_model, options):
    assert run_cli("translate", toy_model, *options, check=False).returncode == 2


def test_info_reports_native_kernels(run_cli):
    assert json.loads(run_cli("info", "--format", "jsonl").stdout)["native"]["cpu"] is True
    assert "CPU kernels: no" in run_cli("info", env={"MMTK_NATIVE": "0"}).stdout


@pytest.mark.parametrize("command", ["translate --records", "translate --rescore", "pseudo-triplet"])
def test_records_without_image_are_counted(multimodal_model, toy_model, colored_triplets, tmp_path, capsys, command):
    image, target = colored_triplets[0]["image"], "eins." if "--rescore" in command else ""
    records = [json.dumps({"src": "one.", "tgt": target, key: image}) for key in ("img", "image", "img")]
    (tmp_path / "in").write_text("\n\n".join(records))
    expected = f'{command.split()[0]}: records without an "image", read as text alone: 2\n'
    for model, errors in ((multimodal_model, expected), (toy_model, "")):
        run([*command.split(), str(model), str(tmp_path / "in")])
        assert capsys.readouterr().err == errors


@pytest.mark.parametrize("options", [[], ["--records", "--pictures", "none"]], ids=str)
def test_explicitly_omitted_images_are_not_counted(multimodal_model, tmp_path, capsys, options):
    (tmp_path / "in").write_text('{"src": "one."}' if options else "one.")
    run(["translate", str(multimodal_model), str(tmp_path / "in"), *options])
    assert capsys.readouterr().err == ""


def test_shuffled_images_require_multimodal_model(translate_to_json, toy_model, colored_triplets):
    with pytest.raises(UsageError, match="--pictures shuffled requires a multimodal model"):
        translate_to_json(
            toy_model, "\n".join(map(json.dumps, colored_triplets)), "--records", "--pictures", "shuffled"
        )


def test_sampled_pseudo_triplets_are_valid_text(toy_model, toy_pairs, write_records, tmp_path):
    path = write_records(tmp_path / "in", [{"src": record["src"]} for record in toy_pairs(100)])
    run(["pseudo-triplet", *map(str, [toy_model, path, "--sample", "--temperature", 100, "-o", tmp_path / "out"])])
    text = "".join(record["tgt"] for record in read_records(tmp_path / "out", require=["tgt"]))
    assert len(set(text)) > 80 and "\ufffd" not in text and "Cc" not in map(unicodedata.category, text)
