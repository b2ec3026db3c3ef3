"""Joint training of both directions, with an L2 penalty between their encoders' final states (Kato and Fujii)."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from mmtk.models.seq2seq.packed_sequences import EncoderInput, PackedSequences, to_device
from mmtk.models.translation_model import TranslationModel
from mmtk.text.subword_tokenizer import EOS
from mmtk.training.nmt.config import NmtConfig
from mmtk.training.nmt.data.batch_builder import BatchBuilder, TranslationBatch
from mmtk.training.nmt.data.tokenized_corpus import MAX_SENTENCE_LENGTH
from mmtk.training.nmt.translation_task import TranslationTask, copy_for_inference
from mmtk.training.nmt.validation import Validator
from mmtk.training.run_directory import RunContext
from mmtk.training.train_state import Losses

REVERSE = "reverse"  # the reverse model's subdirectory
_ENCODING_BATCH_SIZE = 256


class JointTranslationTask(TranslationTask):
    def __init__(
        self,
        models: tuple[TranslationModel, TranslationModel],
        batches: BatchBuilder,
        validator: Validator | None,
        config: NmtConfig,
        run: RunContext,
    ) -> None:
        self._reverse_model, self._reverse_validator = models[1], validator and validator.swap_direction()
        super().__init__(models[0], batches, validator, config, run)
        self.finish_cost *= 2

    def validate(self) -> dict[str, float]:
        if not (self._validator and self._reverse_validator):
            return {}
        reverse_metrics = self._reverse_validator.validate(copy_for_inference(self._reverse_export_model))
        states = self._encode_final_states(self._export_model, self._validator)
        differences = states - self._encode_final_states(self._reverse_export_model, self._reverse_validator)
        metrics = super().validate() | {f"{name}_{REVERSE}": value for name, value in reverse_metrics.items()}
        return metrics | {"dev_distance": differences.norm(dim=1).mean().item()}

    def get_selection_score(self, metrics: Mapping[str, float]) -> float | None:
        """Both models are selected at the same step, by the mean of their metrics."""
        if not (name := self.selection_metric):
            return None
        return super().get_selection_score({name: fmean([metrics[name], metrics[f"{name}_{REVERSE}"]])})

    def save(self, directory: Path) -> None:
        self._reverse_export_model.save(directory / REVERSE)
        super().save(directory)

    def finish(self, directory: Path) -> None:
        super().finish(directory)
        if self._reverse_validator and self._config.tune_lengths:
            self._reverse_validator.tune_length_settings(directory / REVERSE, self._reverse_model)

    def _get_trained_module(self) -> nn.Module:
        return nn.ModuleList([self._model.network, self._reverse_model.network])

    @property
    def _export_model(self) -> TranslationModel:
        ema_networks: Any = self._train_state.ema_model
        return replace(self._model, network=ema_networks[0])

    @property
    def _reverse_export_model(self) -> TranslationModel:
        ema_networks: Any = self._train_state.ema_model
        return replace(self._reverse_model, network=ema_networks[1])

    def _compute_losses(self, batch: TranslationBatch) -> Losses:
        """Equation 6, summed over the batch's pairs and divided by its tokens."""
        assert batch.reverse
        sums, final_states = [], []
        for network, pairs in ((self._model.network, batch.pairs), (self._reverse_model.network, batch.reverse)):
            encoded = network.encode(EncoderInput(pairs.source))
            states = network.decode(encoded, pairs.decoder_input)
            sums.append(torch.stack(self._compute_loss_sums(network, states, pairs)))
            final_states.append(network.get_final_states(encoded).float())
        loss, cross_entropy, token_count = sums[0] + sums[1]
        is_pair = batch.pairs.source.offsets.cu_seqlens.diff() > 0
        squared_distances = (final_states[0] - final_states[1]).square().sum(1) * is_pair
        return {
            "loss": (loss + self._config.joint_weight * squared_distances.sum()) / token_count,
            "cross_entropy": cross_entropy / token_count,
            "distance": squared_distances.detach().sqrt().sum() / is_pair.sum(),
        }

    @torch.no_grad()
    def _encode_final_states(self, model: TranslationModel, validator: Validator) -> Tensor:
        network = copy_for_inference(model).network.prepare_for_inference(torch.float32)
        encoded = model.subwords.encode(list(map(model.text_processor.preprocess_source, validator.sources)))
        sentences = [[*token_ids[: MAX_SENTENCE_LENGTH - 1], EOS] for token_ids in encoded]
        batches = map(list, itertools.batched(sentences, _ENCODING_BATCH_SIZE))
        sources = (to_device(EncoderInput(PackedSequences.from_lists(batch)), self._run.device) for batch in batches)
        return torch.cat([network.get_final_states(network.encode(source)) for source in sources])
