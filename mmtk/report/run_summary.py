"""Summarizes the current contents of a bt-iterate run directory or a single model directory."""

from pathlib import Path
from typing import NamedTuple

from mmtk.backtranslation.results import BEST, Result, read_results
from mmtk.errors import MmtkError
from mmtk.models.storage.model_directory import CONFIG, GENERATOR, LOG, TRANSLATOR, read_config
from mmtk.stage_names import get_stage_sort_key, is_main_stage
from mmtk.training.run_directory import RESUME


class StageModel(NamedTuple):
    stage: str
    kind: str
    directory: Path
    is_unfinished: bool = False

    @property
    def is_saved(self) -> bool:
        return (self.directory / CONFIG).is_file()


class RunSummary(NamedTuple):
    results: list[Result]
    trained_models: list[StageModel]  # in stage order
    generators: list[StageModel]  # after --init, the first is the earlier run's, and may no longer exist
    multimodal_model: StageModel | None  # the translator whose attention is shown
    triplets_path: Path | None


def summarize_run(directory: Path) -> RunSummary:
    if (directory / CONFIG).is_file() or (directory / LOG).is_file():
        kind = read_config(directory)["kind"] if (directory / CONFIG).is_file() else "model"
        model = StageModel(directory.resolve().name, kind, directory, is_unfinished=not (directory / CONFIG).is_file())
        return RunSummary([], [model], [model] * (kind == GENERATOR), model if _is_multimodal(model) else None, None)
    results = read_results(directory) if directory.is_dir() else []
    trained = _find_trained_models(directory, results)
    if not (results or trained or (directory / RESUME).is_dir()):
        reason = "it is neither a model nor a run" if directory.is_dir() else "there is no such directory"
        raise MmtkError(f"{directory}: cannot report, as {reason}; pass the --out of a training command")
    inherited = [
        StageModel(row.stage, GENERATOR, directory / row.generator)
        for row in results[:1]
        if row.generator and all(model.stage != row.stage for model in trained)
    ]
    generators = inherited + [model for model in trained if model.kind == GENERATOR and model.is_saved]
    best_name = next((f"{row.stage} (best)" for row in results if row.best), BEST)
    # In ascending priority: baseline and ablation stages, main stages, the best stage.
    ranked = sorted(trained, key=lambda model: is_main_stage(model.stage))
    ranked.append(StageModel(best_name, TRANSLATOR, directory / BEST))
    triplets_paths = directory.glob("*/triplets.jsonl")
    first_path = min(triplets_paths, key=lambda path: get_stage_sort_key(path.parent.name), default=None)
    return RunSummary(results, trained, generators, next(filter(_is_multimodal, reversed(ranked)), None), first_path)


def _find_trained_models(directory: Path, results: list[Result]) -> list[StageModel]:
    scored_stages = {row.stage for row in results}
    models = []
    for pattern in (f"*/{TRANSLATOR}", f"*/{GENERATOR}", f"no-pictures/*/{TRANSLATOR}"):
        for path in filter(Path.is_dir, directory.glob(pattern)):
            stage = path.parent.relative_to(directory)
            models.append(StageModel(stage.as_posix(), path.name, path, stage.parts[0] not in scored_stages))
    return sorted(models, key=lambda model: get_stage_sort_key(model.stage))


def _is_multimodal(model: StageModel) -> bool:
    return model.kind == TRANSLATOR and model.is_saved and bool(read_config(model.directory).get("image_encoder"))
