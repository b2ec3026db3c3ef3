"""Chooses a translator's hyperparameters from the data and the budget. Does not import torch."""

import math
from typing import NamedTuple

from mmtk.training.config import Budget
from mmtk.training.nmt.config import NmtConfig
from mmtk.training.nmt.presets import BASE, SMALL, TINY

_TRANSLITERATION_DEFAULTS = NmtConfig(select_by="accuracy", length_penalty=0.0, tune_lengths=False)


class TrainingResources(NamedTuple):
    tokens: int  # on the target side of the corpus
    vocabulary_size: int
    budget: Budget
    batches_per_step: int
    on_gpu: bool
    macs_per_second: float  # approximate multiply-accumulates, summed over all processes
    is_fine_tuning: bool
    has_images: bool = False


def choose_vocabulary_size(overrides: NmtConfig, characters: int) -> int:
    """About one subword per 400 characters of both sides, so that most subwords are frequent."""
    target_size = max(characters // 400 // 64 * 64, 1024) if overrides.units == "subwords" else math.inf
    return overrides.vocab_size or int(min(target_size, 32_000))


def choose_hyperparameters(overrides: NmtConfig, resources: TrainingResources) -> NmtConfig:
    """Fills in the fields that `overrides` leaves unset. Regularization depends on the expected number of epochs."""
    config = _TRANSLITERATION_DEFAULTS | overrides if overrides.transliterates else overrides
    config = NmtConfig(source_masking=0.3 if resources.has_images and not overrides.bert else 0.0) | config
    # On names, a tiny model's dev accuracy stops rising after about 30 epochs.
    token_budget = 60e6 if resources.on_gpu else 12e6 if overrides.transliterates else 20e6
    config = NmtConfig(epochs=min(max(token_budget / resources.tokens, 10), 150)) | config
    config = (SMALL | NmtConfig(layers=2) if config.lstm else _choose_model_size(config, resources)) | config
    epochs = _estimate_epochs(config, resources)
    is_wide = config.hidden_size >= SMALL.hidden_size
    if config.transliterates and not config.lstm:  # the vocabulary is small and every token is frequent
        config = NmtConfig(rdrop=2.0 if epochs >= 100 else 0.0, dropout=0.2 if epochs >= 60 else 0.1) | config
    config = NmtConfig(rdrop=0.0 if epochs < 50 else 5.0 if is_wide and epochs >= 80 else 3.0) | config
    if config.rdrop and resources.budget.minutes:
        epochs /= 2
    defaults = NmtConfig(
        dropout=_choose_dropout(epochs, is_wide or not config.rdrop, resources),
        batch_tokens=_choose_batch_tokens(epochs * resources.tokens, resources),
        learning_rate=round(0.5 / config.hidden_size * (0.3 if resources.is_fine_tuning else 1), 5),
        warmup=100 if resources.is_fine_tuning else 600,
    )
    return defaults | config


def _choose_model_size(config: NmtConfig, resources: TrainingResources) -> NmtConfig:
    """The largest model size for which both the corpus and the budget suffice."""
    for size, min_tokens in ((BASE, 10e6), (SMALL, 300e3)):
        is_affordable = resources.on_gpu or resources.budget.minutes
        training_tokens = _estimate_epochs(size | config, resources) * resources.tokens
        if is_affordable and resources.tokens >= min_tokens and training_tokens >= 100 * min_tokens:
            return size
    return TINY


def _estimate_epochs(config: NmtConfig, resources: TrainingResources) -> float:
    budget, limits = resources.budget.with_default_epochs(config.epochs), []
    if budget.epochs:
        limits.append(budget.epochs)
    if budget.steps:
        batch_tokens = config.batch_tokens or _choose_batch_tokens(math.inf, resources)
        limits.append(budget.steps * batch_tokens * resources.batches_per_step / resources.tokens)
    if budget.minutes:
        hidden_size, layers = config.hidden_size, config.layers
        layer_columns = 16 * hidden_size if config.lstm else 12 * hidden_size + 4 * config.feed_forward_size
        weight_count = (layers * layer_columns + resources.vocabulary_size) * hidden_size * (1 + config.joint)
        limits.append(60 * budget.minutes * resources.macs_per_second / (3 * weight_count) / resources.tokens)
    return min(limits)


def _choose_dropout(epochs: float, overfits_easily: bool, resources: TrainingResources) -> float:
    if epochs >= 80 and overfits_easily:
        return 0.3
    if epochs >= 20 or resources.is_fine_tuning:  # a pretrained model has already been trained for many epochs
        return 0.2
    return 0.1 if epochs >= 8 else 0.05


def _choose_batch_tokens(training_tokens: float, resources: TrainingResources) -> int:
    """Small enough to give thousands of steps and several to an epoch; large enough to keep the device busy."""
    target_size = min(training_tokens / 5000 / resources.batches_per_step, resources.tokens / 16)
    min_tokens, max_tokens = (2048, 8192) if resources.on_gpu else (1024, 4096)
    return int(min(max(target_size, min_tokens), max_tokens)) // 256 * 256
