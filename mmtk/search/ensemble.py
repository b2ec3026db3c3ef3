"""Ensemble decoding by averaging the models' probabilities."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmtk.errors import MmtkError
from mmtk.models.translation_model import TranslationModel
from mmtk.search.beam_search import DecoderState, IncrementalDecoder


class _States(list[DecoderState]):
    def reorder_state(self, rows: Tensor, sentences: Tensor | None = None) -> None:
        for state in self:
            state.reorder_state(rows, sentences)


class Ensemble:
    """`source` is a list with one input per member. An ensemble of one model adds no overhead."""

    def __init__(self, members: Sequence[IncrementalDecoder]) -> None:
        self._members = members

    def init_decoder_state(self, source: Sequence[Any], steps: int, slots: int) -> _States:
        pairs = zip(self._members, source, strict=True)
        return _States(member.init_decoder_state(member_source, steps, slots) for member, member_source in pairs)

    def decode_step(self, tokens: Tensor, state: _States) -> Tensor:
        pairs = zip(self._members, state, strict=True)
        return average_logits([member.decode_step(tokens, member_state) for member, member_state in pairs])

    def supports_graph_capture(self) -> bool:
        return all(member.supports_graph_capture() for member in self._members)


def average_logits(logits: Sequence[Tensor]) -> Tensor:
    if len(logits) == 1:
        return logits[0]
    return torch.stack([member.float().log_softmax(1) for member in logits]).logsumexp(0) - math.log(len(logits))


def check_ensemble(models: Sequence[TranslationModel], names: Sequence[object]) -> None:
    for name, model in zip(names[1:], models[1:], strict=True):
        if mismatch := _find_ensemble_mismatch(model, models[0]):
            raise MmtkError(f"cannot ensemble {names[0]} and {name}: {mismatch}; see translate --agree-with")


def _find_ensemble_mismatch(model: TranslationModel, first: TranslationModel) -> str | None:
    if model.writes_backwards != first.writes_backwards:
        return "their output orders differ"
    if model.subwords.get_vocabulary() != first.subwords.get_vocabulary():
        return "their vocabularies differ"
    scripts = [
        (member.direction, member.transliteration and member.transliteration.romaji) for member in (model, first)
    ]
    return "their source or target scripts differ" if scripts[0] != scripts[1] else None
