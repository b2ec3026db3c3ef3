"""What a run inherits from other models, and which options conflict with that."""

from pathlib import Path
from typing import NamedTuple

from mmtk.errors import MmtkError, UsageError
from mmtk.models.seq2seq.lstm_seq2seq import LstmConfig
from mmtk.models.storage.model_directory import hash_file, hash_weights
from mmtk.models.translation_model import TranslationModel
from mmtk.text.subword_tokenizer import EOS, SubwordTokenizer
from mmtk.training.nmt.config import NmtConfig
from mmtk.training.nmt.presets import SIZE_PRESETS, apply_preset


class WarmStartPaths(NamedTuple):
    init: Path | None = None  # a translator to fine-tune
    generator: Path | None = None  # generates an image for each pair that has none
    subwords: Path | None = None  # a tokenizer to use instead of training one

    def compute_digests(self) -> dict[str, str | None]:
        return {
            "init": hash_weights(self.init) if self.init else None,
            "generator": hash_weights(self.generator) if self.generator else None,
            "subwords": hash_file(self.subwords) if self.subwords else None,
        }


def resolve_overrides(options: NmtConfig, init_model: TranslationModel | None, init_path: Path | None) -> NmtConfig:
    """A fine-tuned model keeps its architecture, tokenizer, BERT, image encoder and transliteration settings."""
    overrides = apply_preset(options)
    if not init_model:
        return overrides
    stored = init_model.network.config
    inherited = NmtConfig(layers=stored.layers, hidden_size=stored.hidden_size)
    if isinstance(stored, LstmConfig):
        inherited |= NmtConfig(
            lstm=stored.attention, bidirectional=stored.bidirectional, reverse_source=stored.reverse_source
        )
    else:
        inherited |= NmtConfig(
            lstm=None, feed_forward_size=stored.feed_forward_size, heads=stored.heads, post_norm=stored.post_norm
        )
    required = inherited if options.preset in SIZE_PRESETS else NmtConfig(lstm=inherited.lstm)
    if options.preset and required.find_conflicts(overrides):
        raise MmtkError(f"{init_path}: the architecture differs from that of --preset {options.preset}; omit --preset")
    if encoder := init_model.image_encoder:
        inherited |= NmtConfig(image_encoder=encoder.architecture, image_size=encoder.size)
    if init_model.bert:
        inherited |= NmtConfig(bert=init_model.bert.name)
    if transliterator := init_model.transliteration:
        inherited |= NmtConfig(transliterates=True, romaji=transliterator.romaji)
    inherited |= NmtConfig(backwards=init_model.writes_backwards)
    if conflicts := inherited.find_conflicts(options):
        flag = NmtConfig.FLAGS[conflicts[0]].name
        raise UsageError(f"--init keeps the {flag[2:].replace('-', ' ')} setting of {init_path}; omit {flag}")
    return overrides | inherited


def load_given_tokenizer(
    options: NmtConfig, init_model: TranslationModel | None, paths: WarmStartPaths
) -> SubwordTokenizer | None:
    tokenizer = SubwordTokenizer.load(paths.subwords) if paths.subwords else init_model.subwords if init_model else None
    if tokenizer is None:
        return None
    if init_model and tokenizer.get_vocabulary() != init_model.subwords.get_vocabulary():
        raise UsageError(f"--init keeps the subwords of {paths.init}; omit --subwords")
    has_units = "units" in vars(options)
    if has_units or options.vocab_size not in (None, len(tokenizer)):
        origin, option = paths.subwords or paths.init, "--units" if has_units else "--vocab-size"
        raise UsageError(f"the {len(tokenizer):,} subwords of {origin} are kept; omit {option}")
    if tokenizer.get_vocabulary()[: EOS + 1] != ["<pad>", "<unk>", "<s>", "</s>"]:
        raise MmtkError(f"{paths.subwords}: the special tokens are not mmtk's; use `mmtk tokenize --learn`")
    return tokenizer
