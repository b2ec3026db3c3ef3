"""The translation task: label-smoothed cross-entropy, with optional R-Drop."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from mmtk.models.seq2seq.base import Seq2SeqModel
from mmtk.models.seq2seq.packed_sequences import to_device
from mmtk.models.translation_model import TranslationModel
from mmtk.ops.cuda_graph import supports_cuda_graphs
from mmtk.ops.linear_cross_entropy import linear_cross_entropy
from mmtk.text.subword_tokenizer import PAD
from mmtk.training import distributed
from mmtk.training.cuda_graph_step import CudaGraphStep
from mmtk.training.nmt.config import NmtConfig
from mmtk.training.nmt.data.batch_builder import BatchBuilder, HostBatch, TranslationBatch
from mmtk.training.nmt.data.batch_sampler import PairBatch
from mmtk.training.nmt.validation import Validator
from mmtk.training.run_directory import RunContext
from mmtk.training.task import TrainingTask
from mmtk.training.train_state import Losses, TrainState

_EMA_DECAY = 0.9995
_MIN_DEV_VARIETY = 0.05


class TranslationTask(TrainingTask[HostBatch]):
    phase = "translation"
    dataset: BatchBuilder
    _synchronizes_with_device = False  # within a step, which prevents CUDA graph capture

    def __init__(
        self, model: TranslationModel, builder: BatchBuilder, dev: Validator | None, config: NmtConfig, run: RunContext
    ) -> None:
        self._model, self.dataset, self._validator = model, builder, dev
        self._config, self._run = config, run
        module = self._get_trained_module().to(run.device).train()
        for network in module.modules():
            if isinstance(network, Seq2SeqModel):
                network.activation_dtype = run.dtype
        # DistributedDataParallel runs host code between backward passes, so it cannot be captured.
        is_single_process = distributed.get_world_size() == 1
        can_capture = builder.has_few_shapes and not self._synchronizes_with_device and is_single_process
        self._train_state = self._build_train_state(module, _EMA_DECAY if config.average else None)
        self.train_states, self.schedule = {"translator": self._train_state}, config.schedule
        self.selection_metric = f"dev_{config.select_by}" if dev else None
        self.finish_cost = Validator.LENGTH_TUNING_COST if dev and config.tune_lengths else 0
        self._step: Callable[[list[TranslationBatch]], Losses] = self._update
        if can_capture and supports_cuda_graphs(run.device):
            self._step = CudaGraphStep(self._update, run.device)

    def step(self, batches: Sequence[HostBatch]) -> Losses:
        return self._step(list(map(self.dataset.add_image_features, batches)))

    def validate(self) -> dict[str, float]:
        return self._validator.validate(copy_for_inference(self._export_model)) if self._validator else {}

    def get_selection_score(self, metrics: Mapping[str, float]) -> float | None:
        score = super().get_selection_score(metrics)
        return 1 / score if score and self._config.select_by == "perplexity" else score

    def has_collapsed(self, metrics: Mapping[str, float]) -> bool:
        return metrics["dev_variety"] < _MIN_DEV_VARIETY

    def save(self, directory: Path) -> None:
        self._export_model.save(directory)

    def finish(self, directory: Path) -> None:
        if self._validator and self._config.tune_lengths:
            self._validator.tune_length_settings(directory, self._model)

    def _get_trained_module(self) -> nn.Module:
        return self._model.network

    @property
    def _export_model(self) -> TranslationModel:
        ema_network: Any = self._train_state.ema_model
        return replace(self._model, network=ema_network)

    def _build_train_state(self, network: nn.Module, ema_decay: float | None) -> TrainState:
        return TrainState(
            network,
            learning_rate=self._config.learning_rate,
            betas=(0.9, self._config.beta2),
            weight_decay=self._config.weight_decay,
            max_grad_norm=1.0,
            ema_decay=ema_decay,
        )

    def _update(self, batches: list[TranslationBatch]) -> Losses:
        return self._train_state.update(self._compute_losses, [to_device(batch, self._run.device) for batch in batches])

    def _compute_losses(self, batch: TranslationBatch) -> Losses:
        states = self._model.network(batch.source, batch.pairs.decoder_input)
        loss, cross_entropy, token_count = self._compute_loss_sums(self._model.network, states, batch.pairs)
        return {"loss": loss / token_count, "cross_entropy": cross_entropy / token_count}

    def _compute_loss_sums(
        self, network: Seq2SeqModel[Any], states: Tensor, pairs: PairBatch
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The summed loss, the summed cross-entropy and the token count, for `states` [num_tokens, hidden_size]."""
        config, pass_count = self._config, self.dataset.forward_pass_count
        pass_states = states[:, None] if pass_count == 1 else functional.embedding(pairs.label_rows, states)
        sums = linear_cross_entropy(
            pass_states, network.lm_head.weight, pairs.labels, config.label_smoothing, config.rdrop
        )
        return *sums, (pairs.labels != PAD).sum() * pass_count


def copy_for_inference(model: TranslationModel) -> TranslationModel:
    """A `Translator` prepares its network for inference in place, so it needs a copy."""
    return replace(model, network=copy.deepcopy(model.network))
