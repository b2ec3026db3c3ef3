"""Evaluates a translator on held-out pairs, with the same search as `mmtk translate`."""

import functools
import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch

from mmtk.corpus.records import Record
from mmtk.errors import MmtkError
from mmtk.metrics import Scorer, Settings
from mmtk.models.storage.model_directory import WEIGHTS, read_tensors
from mmtk.models.translation_model import TranslationModel
from mmtk.progress import log_message
from mmtk.search.translator import Translator
from mmtk.text.sentence_processor import clean_target
from mmtk.training.config import RELATIVE_SCORE_TOLERANCE

# In order of preference: the first value that scores within the tolerance of the best is chosen.
_LENGTH_PENALTIES, _MIN_LENGTHS = (1.0, 1.4, 0.6, 1.8, 2.4), (0.0, 0.8, 0.9, 1.0, 1.1)
_MIN_OUTPUT_LENGTH_RATIO = 0.97  # output characters per reference character
_MAX_CROSS_ENTROPY = 50.0  # keeps a diverged model's perplexity finite


class Validator:
    LENGTH_TUNING_COST = len(_LENGTH_PENALTIES) + len(_MIN_LENGTHS) - 1  # at most, in validations

    def __init__(self, data: Iterable[Record], name: str, device: torch.device, select_by: str = "bleu") -> None:
        self._records, self._name, self._device, self._select_by = list(data), name, device, select_by
        self.sources = [record["src"] for record in self._records]
        self._targets = [clean_target(record["tgt"]) for record in self._records]
        self.image_paths = [record.get("image") for record in self._records]
        if not any(target.strip() for target in self._targets):
            raise MmtkError(f"{name}: every target is empty; provide reference translations")
        self._metric = "accuracy" if select_by == "accuracy" else "bleu"
        self.scorer = Scorer([self._targets], self._metric, Settings(lowercase=self._metric == "accuracy"))

    def swap_direction(self) -> "Validator":
        records = ({"src": record["tgt"], "tgt": record["src"]} for record in self._records)
        return Validator(records, self._name, self._device, self._select_by)

    def build_translator(self, model: TranslationModel | Path) -> Translator:
        return Translator(model, device=str(self._device), caches=True)

    def validate(self, model: TranslationModel) -> dict[str, float]:
        """`dev_variety` is the ratio of distinct translations to distinct references."""
        translator = self.build_translator(model)
        translations = translator.translate(self.sources, self.image_paths)
        metrics = {
            f"dev_{self._metric}": self._score(translations),
            "dev_variety": len(set(translations)) / len(set(self._targets)),
        }
        if self._select_by == "perplexity":
            pairs = translator.score(self.sources, self._targets, self.image_paths)
            cross_entropy = -sum(pair.log_probability for pair in pairs) / sum(pair.pieces for pair in pairs)
            metrics["dev_perplexity"] = math.exp(min(cross_entropy, _MAX_CROSS_ENTROPY))
        return metrics

    def tune_length_settings(self, directory: Path, trained: TranslationModel) -> None:
        """Tunes and saves the length penalty and, if the output is still short, a minimum length.

        The weights are read from `directory`; `trained` supplies the frozen encoders.
        """
        model = replace(trained, network=type(trained.network)(trained.network.config))
        model.network.load_state_dict(read_tensors(directory / WEIGHTS))
        translator = self.build_translator(model)

        @functools.cache
        def translate(penalty: float, min_length: float) -> list[str]:
            return translator.translate(self.sources, self.image_paths, length_penalty=penalty, min_length=min_length)

        def select_best(candidates: list[tuple[float, float]]) -> tuple[float, float, float]:
            scores = {candidate: self._score(translate(*candidate)) for candidate in candidates}
            threshold = max(scores.values()) * (1 - RELATIVE_SCORE_TOLERANCE)
            return next((*candidate, score) for candidate, score in scores.items() if score >= threshold)

        penalty, min_length, score = select_best([(value, 0.0) for value in _LENGTH_PENALTIES])
        if sum(map(len, translate(penalty, min_length))) < _MIN_OUTPUT_LENGTH_RATIO * sum(map(len, self._targets)):
            penalty, min_length, score = select_best([(penalty, value) for value in _MIN_LENGTHS])
        generation_config = replace(model.generation_config, length_penalty=penalty, min_length=min_length)
        replace(model, generation_config=generation_config).save(directory)
        choice = f"length penalty {penalty}" + f" and minimum length {min_length}" * bool(min_length)
        log_message(f"{directory}: dev {self._metric.replace('bleu', 'BLEU')} {score:.2f}, with {choice}")

    def _score(self, translations: list[str]) -> float:
        return self.scorer.corpus(translations).score
