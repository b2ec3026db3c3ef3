"""Scores each stage and the controls, and keeps the best model so far."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from mmtk.backtranslation.results import BEST, MASKED_FRACTION, Result, read_results, select_best, write_results
from mmtk.backtranslation.stages import Corpora
from mmtk.files import atomic_directory
from mmtk.model_files import MODEL_ENTRIES, copy_model
from mmtk.search.image_shuffling import shuffle_images
from mmtk.stage_names import ROUND, TEXT_ONLY, get_stage_kind, is_main_stage, is_multimodal_stage
from mmtk.training import distributed
from mmtk.training.nmt.validation import Validator
from mmtk.training.run_directory import RunContext

_ImageMode = Literal["true", "shuffled", "none"]
# [dev, test]; None for a set that is not scored.
_Translations = list[list[str] | None]


class StageEvaluator:
    def __init__(self, corpora: Corpora, run: RunContext, allows_text_only_best: bool) -> None:
        datasets = corpora.dev, corpora.test
        self._validators = [Validator(dataset, dataset.name, run.device) if dataset else None for dataset in datasets]
        self._run, self._allows_text_only_best = run, allows_text_only_best
        self._rows: list[Result] = []
        self._translations: dict[str, _Translations] = {}
        stored = distributed.run_on_main_process(lambda: read_results(run.directory))
        self._stored_stage_count = sum(is_main_stage(row.stage) for row in stored)
        self.previous_round_count = sum(get_stage_kind(row.stage) == ROUND for row in stored)

    def add_stage(self, stage: str, translator: Path, generator: Path | None = None) -> None:
        distributed.run_on_main_process(
            lambda: self._add_result(stage, translator, generator, self._translate(translator))
        )

    def add_best_without_images(self, translators: Sequence[Path]) -> None:
        def add_best() -> None:
            candidates = {path: self._translate(path, "none") for path in translators}
            best = max(reversed(candidates), key=lambda path: self._compute_scores(candidates[path])[0] or 0)
            self._add_result("no-pictures", best, None, candidates[best], against=self._select_best_multimodal().stage)

        distributed.run_on_main_process(add_best)

    def run_ablations(self) -> list[Result]:
        return distributed.run_on_main_process(self._evaluate_ablations)

    def _evaluate_ablations(self) -> list[Result]:
        """A score that does not drop when the images are shuffled does not depend on them."""
        best = self._select_best_multimodal()
        translator = self._run.directory / best.translator
        if any(map(_has_images, self._validators)):
            self._add_result("shuffled", translator, None, self._translate(translator, "shuffled"), against=best.stage)
            self._add_result("masked", translator, None, self._translate(translator, mask=MASKED_FRACTION), against="")
            shuffled = self._translate(translator, "shuffled", MASKED_FRACTION)
            self._add_result("masked-shuffled", translator, None, shuffled, against="masked")
        if any(row.stage == TEXT_ONLY and (row.dev_bleu or 0) > (best.dev_bleu or 0) for row in self._rows):
            message = f"{self._run.directory}: on the dev set no multimodal model beats text-only/translator"
            suffix = f", so that is {BEST}; the best multimodal one is {best.translator}"
            self._run.log_message(message + suffix if self._allows_text_only_best else message)
        return self._rows

    def _select_best_multimodal(self) -> Result:
        return select_best([row for row in self._rows if is_multimodal_stage(row.stage)])

    def _translate(self, model: Path, image_mode: _ImageMode = "true", mask: float = 0.0) -> _Translations:
        """An ablation (shuffled images or `mask`) is run only on a set that has images."""
        assert self._validators[0]
        translator = self._validators[0].build_translator(model)
        translations: _Translations = []
        for validator in self._validators:
            if not validator or ((image_mode == "shuffled" or mask) and not _has_images(validator)):
                translations.append(None)
                continue
            images = None if image_mode == "none" else validator.image_paths
            if image_mode == "shuffled":
                images = shuffle_images(validator.image_paths, self._run.runtime.seed)
            translations.append(translator.translate(validator.sources, images, mask=mask))
        return translations

    def _compute_scores(self, translations: _Translations) -> list[float | None]:
        pairs = zip(self._validators, translations, strict=True)
        return [validator.scorer.corpus(lines).score if validator and lines else None for validator, lines in pairs]

    def _add_result(
        self, stage: str, translator: Path, generator: Path | None, outputs: _Translations, against: str | None = None
    ) -> None:
        """Compares with the stage `against`: the first row if None, and no row if empty."""
        directory, (dev, test) = self._run.directory, self._compute_scores(outputs)
        paths = os.path.relpath(translator, directory), os.path.relpath(generator, directory) if generator else None
        dev_interval, test_interval = [
            validator.scorer.interval(lines) if validator and lines else None
            for validator, lines in zip(self._validators, outputs, strict=True)
        ]
        row = Result(stage, dev, test, *paths, False, dev_interval, test_interval)
        if baseline := self._rows[0].stage if against is None and self._rows else against:
            baseline_outputs = self._translations[baseline]
            for validator, lines, baseline_lines in zip(self._validators, outputs, baseline_outputs, strict=True):
                if validator and lines and baseline_lines:
                    row = row._replace(p_value=validator.scorer.p_value(lines, baseline_lines), against=baseline)
        self._translations[stage] = outputs
        self._rows.append(row)
        if is_main_stage(row.stage):
            self._run.log_message(f"{directory}: {stage} has dev BLEU {dev:.2f}")
        self._save_results(changes_best=is_main_stage(row.stage))

    def _save_results(self, changes_best: bool) -> None:
        directory, stages = self._run.directory, [row for row in self._rows if is_main_stage(row.stage)]
        eligible = [row for row in stages if is_multimodal_stage(row.stage) or self._allows_text_only_best]
        best = select_best(eligible) if eligible else None
        self._rows = [row._replace(best=row is best) for row in self._rows]
        # A resumed run evaluates its finished stages again; keep the stored results until it has repeated them all.
        if len(stages) < self._stored_stage_count:
            return
        if best and changes_best:
            with atomic_directory(directory / BEST, MODEL_ENTRIES) as temporary:
                copy_model(directory / best.translator, temporary)
        write_results(directory, self._rows)


def _has_images(validator: Validator | None) -> bool:
    return validator is not None and len(set(filter(None, validator.image_paths))) > 1
