import json
import shutil
from pathlib import Path

import pytest
import torch

from mmtk import MmtkError, Translator
from mmtk.backtranslation import config, stages
from mmtk.backtranslation.algorithm import run_back_translation
from mmtk.backtranslation.config import BtOverrides, IterationConfig
from mmtk.backtranslation.results import format_results_table, read_final_models, read_results
from mmtk.backtranslation.stage_evaluator import StageEvaluator
from mmtk.cli.app import run
from mmtk.models.gan.inference import ImageGenerator
from mmtk.models.storage.model_directory import hash_weights, read_config
from mmtk.training.config import Budget, RuntimeConfig
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.run_directory import read_log
from mmtk.training.t2i.tasks import GanTask

OPTIONS = BtOverrides(preset="tiny", image_encoder="small", image_size=32)


@pytest.fixture(scope="module")
def corpora(toy_pairs, colored_triplets):
    record_lists = toy_pairs(8), colored_triplets, toy_pairs(3, seed=1)
    return stages.Corpora(*(RecordDataset("records", records.copy) for records in record_lists))


def run_iteration(corpora, run_directory, rounds=2, steps=2, options=OPTIONS, init=None, control=False):
    return run_back_translation(
        corpora,
        run_directory,
        options,
        RuntimeConfig(Budget(steps), device="cpu"),
        IterationConfig(rounds, init, control),
    )


@pytest.fixture(scope="module")
def finished_run(corpora, tmp_path_factory):
    run_iteration(corpora, run_directory := tmp_path_factory.mktemp("bt") / "run")
    return run_directory


def read_provenance(model, role):
    return json.loads((model / "resume/run.json").read_text())[role]


def read_all_weights(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("model.safetensors")}


def test_each_model_trains_on_previous_round_output(finished_run):
    for previous_stage, stage in [("initial", "round-1"), ("round-1", "round-2")]:
        translator, generator = (
            hash_weights(finished_run / previous_stage / model) for model in ("translator", "generator")
        )
        assert read_provenance(finished_run / stage / "translator", "init") == translator
        assert read_provenance(finished_run / stage / "translator", "generator") == generator
        assert read_provenance(finished_run / stage / "generator", "init") == generator
        triplets = RecordDataset.from_records(finished_run / stage / "triplets.jsonl", require=[])
        captions = [[record[key] for record in triplets] for key in ("src", "image", "tgt")]
        assert captions[2] == Translator(finished_run / previous_stage / "translator", device="cpu").translate(
            *captions[:2]
        )
        assert read_provenance(finished_run / stage / "generator", "train") == triplets.fingerprint


def test_initial_triplets_use_text_only_translations(finished_run, colored_triplets):
    sources = [record["src"] for record in colored_triplets]
    translations = [
        json.loads(line)["tgt"] for line in (finished_run / "initial/triplets.jsonl").read_text().split("\n")[:-1]
    ]
    assert translations == Translator(finished_run / "text-only/translator").translate(sources)


@pytest.mark.parametrize(("text_only", "best"), [(25.0, "round-1"), (30.0, "round-1"), (40.0, "text-only")])
def test_best_model_by_dev_bleu_may_be_text_only(corpora, finished_run, tmp_path, monkeypatch, text_only, best):
    scores = iter([text_only, 10.0, 30.0, 20.0])
    monkeypatch.setattr(StageEvaluator, "_compute_scores", lambda self, translations: [next(scores), None])
    results = run_iteration(corpora, run_directory := shutil.copytree(finished_run, tmp_path / "run"))
    assert [row.stage for row in results if row.best] == [best]
    assert hash_weights(run_directory / "best") == hash_weights(run_directory / best / "translator")
    assert hash_weights(read_final_models(run_directory)[0]) == hash_weights(run_directory / "round-1/translator")
    assert Translator(run_directory / "best").translate("one.") is not None
    assert read_all_weights(run_directory / "round-2") == read_all_weights(finished_run / "round-2")


def test_bt_iterate_keeps_user_files_in_best(corpora, finished_run, tmp_path):
    best = shutil.copytree(finished_run, tmp_path / "run") / "best"
    (best / "outputs").mkdir()
    for name in ("test.de", "outputs/config.json"):
        (best / name).write_text(name)
    (best / "latest").symlink_to("test.de")
    (best / "critics.safetensors").touch()  # a model file that the new best model lacks
    run_iteration(corpora, best.parent)
    assert [(best / name).read_text() for name in ("latest", "outputs/config.json")] == [
        "test.de",
        "outputs/config.json",
    ]
    assert (best / "latest").is_symlink() and not (best / "critics.safetensors").exists()
    assert hash_weights(best) == hash_weights(finished_run / "best")


def test_export_for_sharing_excludes_training_data(finished_run, colored_triplets, tmp_path):
    generator, output_directory = finished_run / "initial/generator", tmp_path / "public"
    arguments = ["export", str(generator), "--format", "mmtk", "--out", str(output_directory)]
    run(arguments)
    names = {path.name for path in output_directory.iterdir()}
    assert names == {"config.json", "model.safetensors", "critics.safetensors", "subwords.model", "log.jsonl"}
    image_directory = str(Path(colored_triplets[0]["image"]).parent).encode()
    assert image_directory in (generator / "samples/captions.jsonl").read_bytes()
    assert not any(image_directory in path.read_bytes() for path in output_directory.iterdir())
    actual, expected = (
        ImageGenerator.load(model, torch.device("cpu")).generate_images(["one."], ["eins."], [1])
        for model in (output_directory, generator)
    )
    assert actual.equal(expected)
    with pytest.raises(MmtkError, match="not empty"):
        run(arguments)


def test_controls_can_be_added_to_finished_run(corpora, finished_run, tmp_path):
    run_directory = shutil.copytree(finished_run, tmp_path / "run")
    results = run_iteration(corpora._replace(test=corpora.captions), run_directory, control=True)
    best = max(reversed(results[1:4]), key=lambda row: row.dev_bleu).stage
    assert {row.stage: row.against for row in results} == {
        "text-only": None,
        **dict.fromkeys(["initial", "round-1", "round-2"], "text-only"),
        **dict.fromkeys(["no-pictures", "shuffled"], best),
        "masked": None,
        "masked-shuffled": "masked",
    }
    assert all(row.test_interval[0] <= row.test_bleu <= row.test_interval[1] for row in results)
    assert [row.dev_bleu for row in results[-3:]] == [None] * 3  # the dev set has no images
    assert format_results_table(read_results(run_directory)) == format_results_table(results)
    for stage in ("initial", "round-2"):
        control, multimodal = run_directory / "no-pictures" / stage / "translator", run_directory / stage / "translator"
        assert not read_config(control)["image_encoder"]
        assert read_log(control)[-1]["step"] == read_log(multimodal)[-1]["step"]
        assert read_provenance(control, "data").split(",")[0] == read_provenance(multimodal, "data").split(",")[0]


def test_imagine_generates_missing_image_from_source_and_draft(
    multimodal_model, toy_model, finished_run, colored_triplets, monkeypatch
):
    calls = []

    def generate_blue_images(self, sources, targets, seeds):
        calls.append((sources, targets))
        return torch.tensor([0.0, 0.0, 1.0]).view(1, 3, 1, 1).expand(len(seeds), 3, 40, 40)

    generator, red = finished_run / "initial/generator", colored_triplets[0]["image"]
    translator = Translator(multimodal_model, imagine=generator)
    assert translator.translate(["one.", "two."])[1] == translator.translate("two.")
    monkeypatch.setattr(ImageGenerator, "generate_images", generate_blue_images)
    actual = translator.translate(["one.", "", "one.", "two."], [None, None, red, None])
    assert actual == ["eins blau.", "", "eins rot.", "zwei blau."]
    assert calls == [(["one.", "two."], Translator(multimodal_model).translate(["one.", "two."], beam=1))]
    with pytest.raises(MmtkError, match="--imagine requires a multimodal model"):
        Translator(toy_model, imagine=generator)


def test_resumed_run_with_more_rounds_matches_uninterrupted_run(corpora, finished_run, tmp_path, before_step):
    before_step(GanTask, 3)
    with pytest.raises(SystemExit):
        run_iteration(corpora, tmp_path / "run", rounds=1)
    run_iteration(corpora, tmp_path / "run", rounds=2)
    assert read_all_weights(tmp_path / "run") == read_all_weights(finished_run)


def test_larger_budget_extends_only_last_stage(corpora, finished_run, tmp_path):
    results = run_iteration(
        corpora, run_directory := shutil.copytree(finished_run, tmp_path / "run"), rounds=0, steps=3
    )
    assert results[-1].stage == "round-2"
    assert [read_log(run_directory / "round-2" / model)[-1]["step"] for model in ("translator", "generator")] == [3, 3]
    for stage in ("text-only", "initial", "round-1"):
        assert read_all_weights(run_directory / stage) == read_all_weights(finished_run / stage)


def test_invalid_options_are_rejected_before_training(corpora, finished_run, tmp_path):
    for overrides, init, flag in [
        (BtOverrides(matching_encoder="smal"), None, "--matching-encoder"),
        (BtOverrides(image_size=96), finished_run, "--picture-size"),
    ]:
        with pytest.raises(MmtkError, match=flag):
            run_iteration(corpora, tmp_path / "run", options=OPTIONS | overrides, init=init)
        assert not (tmp_path / "run").exists()


def test_images_are_regenerated_every_epoch_and_never_written(
    train_tiny_model, finished_run, toy_pairs, tmp_path, monkeypatch
):
    generate_images, generated = ImageGenerator.generate_images, []

    def record_call(self, sources, targets, seeds):
        generated.append((sources, targets, generate_images(self, sources, targets, seeds)))
        return generated[-1][2]

    monkeypatch.setattr(ImageGenerator, "generate_images", record_call)
    inherited = {"init": finished_run / "initial/translator", "generator": finished_run / "initial/generator"}
    train_tiny_model(
        pairs := toy_pairs(1), tmp_path / "model", 2, inherited=inherited, image_size=32, image_dropout=0.0
    )
    assert [call[:2] for call in generated] == [([pairs[0]["src"]], [pairs[0]["tgt"]])] * 2
    assert not generated[0][2].equal(generated[1][2])
    assert not list(tmp_path.rglob("*.png")) + list(finished_run.glob("*/translator/**/*.png"))


def test_init_skips_to_rounds_and_true_triplets_fine_tune(corpora, finished_run, tmp_path):
    results = run_iteration(corpora._replace(triplets=corpora.captions), tmp_path / "run", rounds=1, init=finished_run)
    assert [row.stage for row in results] == ["initial", "round-1", "true-triplets"]
    assert read_provenance(tmp_path / "run/round-1/translator", "generator") == hash_weights(
        finished_run / "round-2/generator"
    )
    assert read_provenance(tmp_path / "run/true-triplets/translator", "init") == hash_weights(
        read_final_models(finished_run)[0]
    )
    with pytest.raises(MmtkError, match="no bt-iterate run"):
        run_iteration(corpora, tmp_path / "other", init=tmp_path)


def test_thesis_preset_trains_multimodal_model_from_scratch(corpora, tmp_path, monkeypatch):
    monkeypatch.setitem(config.PRESETS, "tiny", config.PRESETS["thesis"])
    run_iteration(corpora, run_directory := tmp_path / "run", rounds=1)
    assert read_provenance(run_directory / "initial/translator", "init") is None
    assert read_provenance(run_directory / "initial/translator", "data").startswith("6 records")
    assert read_provenance(run_directory / "round-1/translator", "data") == corpora.pairs.fingerprint
    assert (run_directory / "best/subwords.model").read_bytes() == (
        run_directory / "text-only/translator/subwords.model"
    ).read_bytes()


def test_missing_image_is_reported_before_training(corpora, tmp_path):
    captions = RecordDataset("records", lambda: [{"src": "one.", "image": str(tmp_path / "gone.png")}])
    with pytest.raises(MmtkError, match=r"gone\.png"):
        run_iteration(corpora._replace(captions=captions), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_bt_iterate_runs_as_two_processes(corpora, write_records, torchrun, tmp_path):
    files = [
        f"--{role}={write_records(tmp_path / role, getattr(corpora, role))}" for role in ("pairs", "captions", "dev")
    ]
    options = [
        "--preset=tiny",
        "--picture-encoder=small",
        "--picture-size=32",
        "--rounds=1",
        "--max-steps=2",
        "--device=cpu",
    ]
    table = torchrun("bt-iterate", *files, f"--test={tmp_path / 'dev'}", "--out", tmp_path / "run", *options).stdout
    assert [line.split()[0] for line in table.splitlines()] == ["model", "text-only", "initial", "round-1"]
    assert read_config(tmp_path / "run/round-1/translator")["image_encoder"]


def test_pseudo_triplet_adds_missing_fields_and_keeps_others(run_cli, toy_model, finished_run, tmp_path):
    def run_pseudo_triplet(model, records):
        text = "".join(json.dumps(record) + "\n" for record in records)
        return list(map(json.loads, run_cli("pseudo-triplet", model, stdin=text, cwd=tmp_path).stdout.splitlines()))

    records = [{"src": "one.", "id": 7}, {"src": "two.", "tgt": "mine", "image": "/photo.jpg"}, {"src": "one."}]
    translated = run_pseudo_triplet(toy_model, records)
    assert translated == [records[0] | {"tgt": "eins."}, records[1], records[2] | {"tgt": "eins."}]
    generated = run_pseudo_triplet(finished_run / "initial/generator", translated)
    assert generated[1] == records[1]
    assert {Path(generated[row].pop("image")) for row in (0, 2)} == set((tmp_path / "pictures").iterdir())
    assert len(list((tmp_path / "pictures").iterdir())) == 2
    assert generated == translated
