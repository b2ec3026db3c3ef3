"""Adversarial translation (Shirai et al.): likelihood training, plus a sentence discriminator's generator loss."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmtk.models.seq2seq.base import MAX_POSITIONS
from mmtk.models.seq2seq.layers import cache_weight_casts
from mmtk.models.seq2seq.packed_sequences import PackedSequences, to_device
from mmtk.models.seq2seq.sentence_discriminator import SentenceDiscriminator
from mmtk.models.translation_model import TranslationModel
from mmtk.search.beam_search import SearchConstraints, beam_search
from mmtk.search.config import Decoding
from mmtk.text.subword_tokenizer import PAD
from mmtk.training.nmt.config import NmtConfig
from mmtk.training.nmt.data.batch_builder import BatchBuilder, TranslationBatch
from mmtk.training.nmt.translation_task import TranslationTask
from mmtk.training.nmt.validation import Validator
from mmtk.training.run_directory import RunContext
from mmtk.training.train_state import Losses

_GREEDY = Decoding(beam=1, length_penalty=1.0)
_ROW_MULTIPLE = 64


class _GeneratedBatch(NamedTuple):
    batch: TranslationBatch
    generated: PackedSequences  # greedy translations of `batch`


class AdversarialTranslationTask(TranslationTask):
    _synchronizes_with_device = True

    def __init__(
        self, model: TranslationModel, builder: BatchBuilder, dev: Validator | None, config: NmtConfig, run: RunContext
    ) -> None:
        super().__init__(model, builder, dev, config, run)
        sizes = len(model.subwords), config.layers, config.hidden_size
        self._discriminator = SentenceDiscriminator(*sizes, config.init_range, run.dtype).to(run.device)
        self.train_states["discriminator"] = self._build_train_state(self._discriminator, None)

    def _update(self, batches: list[TranslationBatch]) -> Losses:
        """Section 3.2's three updates."""
        batches = [to_device(batch, self._run.device) for batch in batches]
        likelihood_losses = self._train_state.update(self._compute_losses, batches)
        fake_batches = [_GeneratedBatch(batch, self._translate(batch)) for batch in batches]
        d_losses = self.train_states["discriminator"].update(self._compute_discriminator_losses, fake_batches)
        g_losses = self._train_state.auxiliary_step(self._compute_generator_losses, fake_batches)
        return likelihood_losses | {"discriminator": d_losses["loss"], "adversarial": g_losses["loss"]}

    @torch.no_grad()
    def _translate(self, batch: TranslationBatch) -> PackedSequences:
        network, lengths = self._model.network, batch.pairs.target.offsets.cu_seqlens.diff().cpu().numpy()
        max_lengths = np.minimum(lengths.astype(np.int64) * 3 // 2 + 2, MAX_POSITIONS)
        with cache_weight_casts(network.eval(), network.activation_dtype):
            result = beam_search(network, batch.source, SearchConstraints(max_lengths), _GREEDY, self._run.device)
        network.train()
        is_token = (result.tokens[:, 0] != PAD) & (lengths[:, None] > 0)
        tokens = result.tokens[:, 0][is_token]
        row_count = (len(tokens) // _ROW_MULTIPLE + 1) * _ROW_MULTIPLE
        token_counts = is_token.sum(1)
        generated = PackedSequences.pack(tokens, token_counts, row_count, max(1, token_counts.max()))
        return to_device(generated, self._run.device)

    def _compute_discriminator_losses(self, fake_batch: _GeneratedBatch) -> Losses:
        """Equation 4."""
        batch, generated = fake_batch
        real_logits, fake_logits = self._discriminator(batch.pairs.target), self._discriminator(generated)
        return {"loss": _average_over_pairs(F.softplus(-real_logits) + F.softplus(fake_logits), batch)}

    def _compute_generator_losses(self, fake_batch: _GeneratedBatch) -> Losses:
        """Equations 6 and 7: each generated token's embedding is scaled by the sigmoid of that token's logit alone."""
        network, (batch, generated) = self._model.network, fake_batch
        states = network(batch.source, generated.shift_right()).float()
        scores = (states * F.embedding(generated.tokens, network.lm_head.weight)).sum(1)
        fake_logits = self._discriminator(generated, scores.sigmoid())
        return {"loss": _average_over_pairs(F.softplus(-fake_logits), batch)}


def _average_over_pairs(losses: Tensor, batch: TranslationBatch) -> Tensor:
    is_pair = batch.pairs.target.offsets.cu_seqlens.diff() > 0
    return (losses * is_pair).sum() / is_pair.sum()
