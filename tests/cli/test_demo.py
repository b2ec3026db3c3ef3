def test_demo_runs_offline_and_recovers_colors_from_images(run_cli, tmp_path):
    result = run_cli("demo", tmp_path / "my demo", env={"HF_HUB_OFFLINE": "1"})
    for command in ("ingest", "train-nmt", "pseudo-triplet", "train-t2i", "bt-iterate", "translate", "score"):
        assert f"$ mmtk {command} " in result.stderr
    references = (tmp_path / "my demo/world/test.de").read_text().splitlines()

    def compute_accuracy(name):
        lines = (tmp_path / "my demo" / name).read_text().splitlines()
        return sum(map(str.__eq__, lines, references)) / len(references)

    # No test source names its color, so chance accuracy is 25%.
    assert compute_accuracy("multimodal.de") >= 0.8
    for control in ("text-only.de", "shuffled.de", "no-generator.de"):
        assert 0.12 < compute_accuracy(control) < 0.38
    assert (tmp_path / "my demo/report.html").exists()
    assert "multimodal.de" in result.stdout


def test_demo_rejects_nonempty_directory(run_cli, tmp_path):
    (tmp_path / "test.jsonl").write_text("mine")
    assert run_cli("demo", tmp_path, check=False).returncode == 1
    assert [path.name for path in tmp_path.iterdir()] == ["test.jsonl"]
