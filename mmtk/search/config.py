"""Decoding options. This module does not import torch."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from mmtk.errors import UsageError

MAX_BEAM_SIZE = 64  # as in csrc/beam/beam_step.h
MAX_TARGET_LENGTH = 1023  # MAX_POSITIONS, less one for EOS
RERANKING_BEAM_SIZE, REVERSE_WEIGHT, WORD_LIST_WEIGHT = 10, 0.1, 4.0


@dataclass(frozen=True)
class Decoding:
    beam: int | None = None  # None: the model's default, or `nbest` if that is larger
    nbest: int = 1
    length_penalty: float | None = None  # score = log probability / length ** length_penalty; None: model default
    no_repeat_ngram: int = 0
    sample: bool = False  # samples `nbest` translations instead of running beam search
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int = 1
    min_length: float | None = None  # a fraction of the length predicted from the source; None: model default
    mask: float = 0.0  # the probability of masking each source word
    mask_words: Collection[str] = ()  # source words that are always masked
    max_length: int | None = None  # tokens in the translation of one sentence; None: from the source and the model

    def __post_init__(self) -> None:
        ranges = {
            "--beam": (self.beam, 1, MAX_BEAM_SIZE),
            "--nbest": (self.nbest, 1, MAX_BEAM_SIZE),
            "--length-penalty": (self.length_penalty, 0, 10),
            "--min-length": (self.min_length, 0, 1.5),
            "--max-length": (self.max_length, 1, MAX_TARGET_LENGTH),
            "--mask": (self.mask, 0, 1),
        }
        for option, (value, minimum, maximum) in ranges.items():
            if value is not None and not minimum <= value <= maximum:
                raise UsageError(f"{option} must be from {minimum} to {maximum}, got {value}")
        if not self.sample and self.nbest > (self.beam or MAX_BEAM_SIZE):
            raise UsageError(f"--nbest {self.nbest} cannot exceed --beam {self.beam}; increase --beam")
        if (minimum := min(self.no_repeat_ngram, self.top_k, self.seed)) < 0:
            raise UsageError(f"--no-repeat-ngram, --top-k and --seed cannot be negative, got {minimum}")
        if isinstance(self.mask_words, str):
            raise UsageError("mask_words must be a list of words, not one string")
        if not 0.001 <= self.temperature < math.inf:
            raise UsageError(f"--temperature must be at least 0.001 and finite, got {self.temperature}")
        if not 0 < self.top_p <= 1:
            raise UsageError(f"--top-p must be above 0 and at most 1, got {self.top_p}")
        if not self.sample and (self.temperature, self.top_k, self.top_p) != (1, 0, 1):
            raise UsageError("--temperature, --top-k and --top-p require --sample")
        if self.sample and self.beam not in (None, 1):
            raise UsageError(f"--sample uses no beam, got --beam {self.beam}; for several samples pass --nbest")

    def with_defaults(self, beam: int, length_penalty: float, min_length: float = 0.0) -> Self:
        return replace(
            self,
            beam=self.beam or (1 if self.sample else max(beam, self.nbest)),
            length_penalty=length_penalty if self.length_penalty is None else self.length_penalty,
            min_length=(0.0 if self.sample else min_length) if self.min_length is None else self.min_length,
        )
