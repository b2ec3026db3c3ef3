"""A translator: its network, and the tokenizer and encoders for raw text and images."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch

from mmtk.models.bert_encoder import BertEncoder
from mmtk.models.seq2seq.base import MAX_POSITIONS, Seq2SeqModel
from mmtk.models.seq2seq.lstm_seq2seq import LstmConfig, LstmSeq2Seq
from mmtk.models.seq2seq.transformer import Transformer, TransformerConfig
from mmtk.models.storage.model_directory import CONFIG, TRANSLATOR, WEIGHTS, read_config, wrap_load_errors, write_model
from mmtk.models.storage.validation import load_network, load_subwords, parse_config, validate_value
from mmtk.models.vision.image_encoder import IMAGE_ENCODER_WEIGHTS, ImageEncoder
from mmtk.text.languages import LANGUAGE_CODE
from mmtk.text.sentence_processor import SentenceProcessor
from mmtk.text.subword_tokenizer import SubwordTokenizer
from mmtk.text.transliteration_processor import TransliterationProcessor

_STATISTICS_RANGES = {"max_source_length": (1, MAX_POSITIONS // 2), "length_ratio": (0.001, MAX_POSITIONS)}
_GENERATION_RANGES = {"beam": (1, 64), "length_penalty": (0, 10), "min_length": (0, 1.5)}
_IMAGE_SIZE_RANGE = (32, 1024)
MIN_LENGTH_MARGIN = 10


@dataclass(frozen=True)
class CorpusStatistics:
    """Properties of the training text."""

    max_source_length: int  # in tokens; a longer line is translated in segments
    length_ratio: float  # target tokens per source token
    spaced_target: bool  # whether a space goes between two target sentences
    single_sentences: bool  # whether nearly every source was a single sentence


@dataclass(frozen=True)
class GenerationConfig:
    """The model's default search settings."""

    beam: int = 5
    length_penalty: float = 1.0
    min_length: float = 0.0


@dataclass(frozen=True)
class LengthMargins:
    """By how many tokens training targets exceeded `compute_base_limits`. Older models get the defaults."""

    usual: int = MIN_LENGTH_MARGIN  # covers 99.9% of the pairs
    maximum: int = 256  # covers all pairs, since training skips longer targets


def compute_base_limits(source_lengths: np.ndarray, length_ratio: float) -> np.ndarray:
    """Twice the expected target length or twice the source's, whichever is longer."""
    return (2 * max(1.0, length_ratio) * source_lengths).astype(np.int64)


@dataclass
class TranslationModel:
    network: Seq2SeqModel[Any]
    subwords: SubwordTokenizer
    statistics: CorpusStatistics
    generation_config: GenerationConfig
    image_encoder: ImageEncoder | None = None
    bert: BertEncoder | None = None
    transliteration: TransliterationProcessor | None = None  # set for a transliteration model
    length_margins: LengthMargins = LengthMargins()
    source_language: str | None = None
    target_language: str | None = None

    @property
    def text_processor(self) -> TransliterationProcessor | SentenceProcessor:
        statistics = self.statistics
        return self.transliteration or SentenceProcessor(
            statistics.max_source_length, statistics.single_sentences, statistics.spaced_target, self.source_language
        )

    @property
    def direction(self) -> tuple[bool, bool] | None:
        """Set only for a transliteration model, whose two directions share a vocabulary."""
        return self.transliteration.direction if self.transliteration else None

    @property
    def writes_backwards(self) -> bool:
        return bool(self.transliteration and self.transliteration.backwards)

    @classmethod
    def load(cls, model_directory: Path) -> Self:
        config = read_config(model_directory, TRANSLATOR)
        with wrap_load_errors(model_directory):
            architecture = _parse_network_config(config)
            subwords = load_subwords(model_directory, architecture.vocabulary_size)
            network = load_network(lambda: _build_network(architecture), model_directory / WEIGHTS, architecture.layers)
            statistics = parse_config(CorpusStatistics, config["statistics"], **_STATISTICS_RANGES)
            generation_config = parse_config(GenerationConfig, config["generation"], **_GENERATION_RANGES)
            model = cls(network, subwords, statistics, generation_config)
            feature_dim = architecture.image_feature_dim if isinstance(architecture, TransformerConfig) else 0
            if config["image_encoder"] or feature_dim:
                model.image_encoder = _load_image_encoder(model_directory, config["image_encoder"] or {}, feature_dim)
            if bert_dim := architecture.bert_feature_dim:
                if config["bert"] is None:
                    raise ValueError(f'"bert" in {CONFIG} is null, but "bert_feature_dim" is {bert_dim}')
                model.bert = BertEncoder.load(model_directory, **config["bert"])
                if model.bert.feature_dim != bert_dim:
                    raise ValueError(f"expected a BERT of size {bert_dim}, got {model.bert.feature_dim}")
            if config["transliteration"] is not None:
                model.transliteration = parse_config(TransliterationProcessor, config["transliteration"])
            # Optional keys, which releases that do not know them ignore.
            if "length_margins" in config:
                ranges = dict.fromkeys(("usual", "maximum"), (MIN_LENGTH_MARGIN, MAX_POSITIONS))
                model.length_margins = parse_config(LengthMargins, config["length_margins"], **ranges)
            model.source_language = _read_language(config, "source_language")
            model.target_language = _read_language(config, "target_language")
        return model

    def save(self, model_directory: Path) -> None:
        """Excludes the image encoder's and BERT's weights, which are frozen and written once."""
        write_model(model_directory, TRANSLATOR, self._build_config(), self.network.state_dict(), self.subwords)

    def _build_config(self) -> dict[str, Any]:
        encoder = self.image_encoder
        languages = {"source_language": self.source_language, "target_language": self.target_language}
        return {
            "lstm" if isinstance(self.network, LstmSeq2Seq) else "transformer": asdict(self.network.config),
            "image_encoder": encoder and {"architecture": encoder.architecture, "size": encoder.size},
            "bert": self.bert and {"name": self.bert.name},
            "transliteration": self.transliteration and asdict(self.transliteration),
            "statistics": asdict(self.statistics),
            "generation": asdict(self.generation_config),
            "length_margins": asdict(self.length_margins),
            **{key: code for key, code in languages.items() if code},
        }


def _read_language(config: dict[str, Any], key: str) -> str | None:
    code = config.get(key)
    if key in config and not (isinstance(code, str) and LANGUAGE_CODE.fullmatch(code)):
        raise ValueError(f'"{key}" in {CONFIG} is {code!r:.40}, not a language code')
    return code


def _parse_network_config(config: dict[str, Any]) -> LstmConfig | TransformerConfig:
    if "lstm" in config:
        return parse_config(LstmConfig, config["lstm"])
    architecture = parse_config(TransformerConfig, config["transformer"])
    if architecture.hidden_size % architecture.heads:
        raise ValueError(f"{architecture.heads} heads in {CONFIG} do not divide hidden_size {architecture.hidden_size}")
    return architecture


def _build_network(config: LstmConfig | TransformerConfig) -> Seq2SeqModel[Any]:
    return LstmSeq2Seq(config) if isinstance(config, LstmConfig) else Transformer(config)


def _load_image_encoder(model_directory: Path, config: dict[str, Any], feature_dim: int) -> ImageEncoder:
    validate_value("architecture", config["architecture"], Literal["resnet50", "small"])
    validate_value("size", config["size"], int, *_IMAGE_SIZE_RANGE)
    encoder = ImageEncoder.load(model_directory, **config)
    # The network takes its sizes from its weights, so only a forward pass validates them.
    with wrap_load_errors(model_directory, IMAGE_ENCODER_WEIGHTS), torch.no_grad():
        size = _IMAGE_SIZE_RANGE[0]
        features = encoder.network(torch.zeros(1, size, size, 3).movedim(3, 1))
        if features.shape[2] != feature_dim or not features.isfinite().all():
            raise ValueError(f"expected finite image features of size {feature_dim}")
    return encoder
