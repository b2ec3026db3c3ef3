"""Builds a translator's initial model: its network, its frozen encoders and its corpus statistics."""

from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import torch

from mmtk.devices import get_compute_dtype
from mmtk.errors import MmtkError
from mmtk.models.bert_encoder import BERT, BertEncoder
from mmtk.models.seq2seq.base import Seq2SeqModel
from mmtk.models.seq2seq.lstm_seq2seq import LstmConfig, LstmSeq2Seq
from mmtk.models.seq2seq.transformer import Transformer, TransformerConfig
from mmtk.models.translation_model import (
    MIN_LENGTH_MARGIN,
    CorpusStatistics,
    GenerationConfig,
    LengthMargins,
    TranslationModel,
    compute_base_limits,
)
from mmtk.models.vision.image_encoder import IMAGE_ENCODER_WEIGHTS, ImageEncoder
from mmtk.search.engine import choose_dtype
from mmtk.text.subword_tokenizer import SubwordTokenizer
from mmtk.text.transliteration_processor import TransliterationProcessor
from mmtk.training import distributed
from mmtk.training.nmt.config import NmtConfig
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.run_directory import RunContext

_MIN_SOURCE_LENGTH_LIMIT = 32  # tokens; shorter lines are never split
_UNIGRAM_SAMPLE_SIZE = 200_000


def _build_network(
    config: NmtConfig, corpus: TokenizedCorpus, vocabulary_size: int, image_feature_dim: int, bert_feature_dim: int
) -> Seq2SeqModel[Any]:
    if config.lstm:
        lstm_config = LstmConfig(
            vocabulary_size,
            layers=config.layers,
            hidden_size=config.hidden_size,
            attention=config.lstm,
            bidirectional=config.bidirectional,
            reverse_source=config.reverse_source,
            bert_feature_dim=bert_feature_dim,
        )
        sampled_tokens = corpus.target.values[:: 1 + len(corpus) // _UNIGRAM_SAMPLE_SIZE]
        token_counts = np.bincount(sampled_tokens, minlength=vocabulary_size)
        return LstmSeq2Seq(lstm_config, config.dropout).initialize(config.init_range, torch.from_numpy(token_counts))
    transformer_config = TransformerConfig(
        vocabulary_size,
        layers=config.layers,
        hidden_size=config.hidden_size,
        feed_forward_size=config.feed_forward_size,
        heads=config.heads,
        post_norm=config.post_norm,
        image_feature_dim=image_feature_dim,
        bert_feature_dim=bert_feature_dim,
    )
    return Transformer(transformer_config, config.dropout, config.drop_net).initialize()


def prepare_image_encoder(config: NmtConfig, init_model: TranslationModel | None, run: RunContext) -> ImageEncoder:
    """Saves the encoder in the run directory on first use, and always loads it from there."""

    def save_once() -> None:
        if not (run.directory / IMAGE_ENCODER_WEIGHTS).exists():
            inherited = init_model and init_model.image_encoder
            (inherited or ImageEncoder.create(config.image_encoder, config.image_size)).save(run.directory)

    distributed.run_on_main_process(save_once)
    architecture = ImageEncoder.get_architecture(config.image_encoder)
    encoder = ImageEncoder.load(run.directory, architecture, config.image_size)
    return encoder.to_device(run.device, get_compute_dtype(run.device))


def prepare_bert(name: str, init_model: TranslationModel | None, run: RunContext) -> BertEncoder:
    """Saved like the image encoder. It runs in the dtype that it will have at inference."""

    def save_once() -> None:
        if not (run.directory / BERT).exists():
            ((init_model and init_model.bert) or BertEncoder.fetch(name)).save(run.directory)

    distributed.run_on_main_process(save_once)
    return BertEncoder.load(run.directory, name).to_device(run.device, choose_dtype("auto", run.device))


def build_model(
    config: NmtConfig,
    corpus: TokenizedCorpus,
    tokenizer: SubwordTokenizer,
    init_model: TranslationModel | None,
    image_encoder: ImageEncoder | None = None,
    bert: BertEncoder | None = None,
) -> TranslationModel:
    """A model with the statistics of `corpus`. It inherits `init_model`'s weights and length settings."""
    feature_dims = image_encoder.feature_dim if image_encoder else 0, bert.feature_dim if bert else 0
    network = _build_network(config, corpus, len(tokenizer), *feature_dims)
    max_source_length = max(int(np.quantile(corpus.source.lengths, 0.999)), _MIN_SOURCE_LENGTH_LIMIT)
    length_ratio, length_penalty = round(corpus.length_ratio, 3), config.length_penalty
    if init_model:
        # It lacks at most the image and BERT attention weights.
        network.load_state_dict(network.state_dict() | init_model.network.state_dict())
        max_source_length = max(max_source_length, init_model.statistics.max_source_length)
        length_penalty = init_model.generation_config.length_penalty
    statistics = CorpusStatistics(max_source_length, length_ratio, corpus.spaced_target, corpus.single_sentences)
    generation_config = GenerationConfig(config.beam, length_penalty)
    model = TranslationModel(network, tokenizer, statistics, generation_config, image_encoder, bert)
    return replace(model, length_margins=measure_length_margins(corpus, length_ratio, init_model))


def measure_length_margins(
    corpus: TokenizedCorpus, length_ratio: float, init_model: TranslationModel | None
) -> LengthMargins:
    """One more than the excess, since a translation that ends exactly at its limit counts as truncated."""
    margins = corpus.target.lengths - compute_base_limits(corpus.source.lengths, length_ratio) + 1
    inherited = init_model.length_margins if init_model else LengthMargins(MIN_LENGTH_MARGIN, MIN_LENGTH_MARGIN)
    usual = int(np.quantile(margins, 0.999, method="higher"))
    return LengthMargins(max(usual, inherited.usual), max(int(margins.max()), inherited.maximum))


def fit_transliteration_processor(
    data: RecordDataset, config: NmtConfig, init_model: TranslationModel | None, reverse: bool = False
) -> TransliterationProcessor | None:
    """None unless `config` is a transliterator's."""
    if not config.transliterates:
        return None
    get_pair = itemgetter("tgt", "src") if reverse else itemgetter("src", "tgt")
    transliterator = TransliterationProcessor.fit(map(get_pair, data), config.romaji, config.backwards)
    if config.romaji and not any(transliterator.direction):
        raise MmtkError(f"{data.name}: neither side is in kana; omit --romaji")
    if not (init_model and init_model.transliteration):
        return transliterator
    if init_model.direction != transliterator.direction:
        raise MmtkError(f"{data.name}: the direction is opposite to --init's; reverse it with `mmtk ingest --swap`")
    return replace(
        transliterator, alphabet="".join(sorted({*transliterator.alphabet, *init_model.transliteration.alphabet}))
    )
