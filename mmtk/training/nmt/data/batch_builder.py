"""Assembles translation batches: sentence pairs, source masking, image features and BERT hidden states."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch.nn import functional

from mmtk.models.seq2seq.packed_sequences import EncoderInput, PackedFeatures, compute_sequence_offsets
from mmtk.text.masking import WordMasker
from mmtk.text.subword_tokenizer import SubwordTokenizer
from mmtk.training.nmt.config import NmtConfig
from mmtk.training.nmt.data.batch_sampler import BucketBatchSampler, PackedBatchSampler, PairBatch
from mmtk.training.nmt.data.bert_feature_cache import BertFeatureCache
from mmtk.training.nmt.data.image_features import ImageBatchSpec, ImageFeatureProvider
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus

_IMAGE_BUCKET_COUNT = 8  # the number of distinct image counts that batches are padded to
_BERT_BUCKET_COUNT = 8  # BERT states are padded to a multiple of (source rows // this)


class TranslationBatch(NamedTuple):
    pairs: PairBatch
    reverse: PairBatch | None  # the same pairs with source and target swapped, in joint training
    bert_features: PackedFeatures | None
    image_features: PackedFeatures | None = None

    @property
    def source(self) -> EncoderInput:
        return EncoderInput(self.pairs.source, self.image_features, self.bert_features)


HostBatch = tuple[TranslationBatch, ImageBatchSpec | None]


class BatchBuilder:
    def __init__(
        self,
        corpus: TokenizedCorpus,
        tokenizer: SubwordTokenizer,
        config: NmtConfig,
        image_provider: ImageFeatureProvider | None,
        bert: BertFeatureCache | None,
    ) -> None:
        self._corpus, self._config, self._image_provider, self._bert = corpus, config, image_provider, bert
        self.forward_pass_count = 2 if config.rdrop else 1
        sampler_type = BucketBatchSampler if config.lstm else PackedBatchSampler
        self._sampler = sampler_type(corpus, config.batch_tokens, config.batch_sentences, self.forward_pass_count)
        self.has_few_shapes = sampler_type is PackedBatchSampler
        self._masker = WordMasker(tokenizer) if config.source_masking else None

    def sample_epoch(self, rng: np.random.Generator) -> Sequence[np.ndarray]:
        return self._sampler.sample_epoch(rng)

    def load_batch(self, examples: np.ndarray, rng: np.random.Generator) -> HostBatch:
        """The host-side part of a batch. `add_image_features` completes it on the device."""
        image_spec, source = self._image_provider.build_spec(examples, rng) if self._image_provider else None, None
        if self._masker:
            is_masked = rng.random(len(examples)) < self._config.source_masking
            is_masked &= image_spec.has_image if image_spec else True
            probabilities = np.repeat(is_masked * rng.random(len(examples)), self._corpus.source.lengths[examples])
            source = self._masker.mask_random_words(self._corpus.source.gather(examples), probabilities, rng)
        pairs = self._sampler.build_batch(examples, source)
        reverse = self._sampler.swap_direction(pairs) if self._config.joint else None
        bert_features = self._pack_bert_features(self._bert, examples, pairs) if self._bert else None
        return TranslationBatch(pairs, reverse, bert_features), image_spec

    def add_image_features(self, host_batch: HostBatch) -> TranslationBatch:
        batch, image_spec = host_batch
        if not (image_spec and self._image_provider):
            return batch
        features = self._image_provider.compute_features(image_spec).repeat(self.forward_pass_count, 1, 1)
        multiple = -(-self._sampler.sentence_count * self.forward_pass_count // _IMAGE_BUCKET_COUNT)
        padding = -len(features) % multiple if len(features) else multiple
        padded = functional.pad(features, (0, 0, 0, 0, 0, padding))
        has_image = self._sampler.expand_to_batch(image_spec.has_image)
        return batch._replace(image_features=PackedFeatures.from_images(padded, has_image))

    def _pack_bert_features(self, bert: BertFeatureCache, examples: np.ndarray, pairs: PairBatch) -> PackedFeatures:
        states, lengths = bert.gather(np.tile(examples, self.forward_pass_count)), bert.lengths[examples]
        max_seqlen = self._sampler.round_up_lengths([int(lengths.max()), pairs.source.offsets.max_seqlen])[0]
        padding = -len(states) % (len(pairs.source.tokens) // _BERT_BUCKET_COUNT)
        offsets = compute_sequence_offsets(self._sampler.expand_to_batch(lengths), max_seqlen)
        return PackedFeatures(functional.pad(states, (0, 0, 0, padding)), offsets)
