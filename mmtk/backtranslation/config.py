"""The presets of bt-iterate. Does not import torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from mmtk.training.nmt.config import ImageEncoderName, ImageSize, NmtConfig, SourceMasking
from mmtk.training.schema import UNSET, Flag, Settings, declare_preset_flag
from mmtk.training.t2i.config import MatchingEncoderName, MatchingWeight, T2iConfig


@dataclass(frozen=True)
class BtConfig:
    rounds: int
    # When no budget is given. The text-only translator and the initial generator keep their own presets' epochs.
    initial_epochs: int
    retraining_epochs: int
    # Departures from the thesis: the multimodal translator starts from the text-only one rather than from scratch,
    # always trains on the real pairs and the translated captions together, and has to beat the text-only one.
    warm_starts: bool


_DEFAULT = BtConfig(rounds=3, initial_epochs=5, retraining_epochs=5, warm_starts=True)
PRESETS = {"tiny": _DEFAULT, "thesis": BtConfig(rounds=15, initial_epochs=25, retraining_epochs=15, warm_starts=False)}


class BtOverrides(Settings):
    preset: Annotated[
        str | None, declare_preset_flag(*PRESETS, help="Of both models. [default: as train-nmt and train-t2i choose]")
    ] = None
    no_generator: Annotated[bool, Flag("--no-generator", "Generate no images: the rounds use only real ones.")] = False
    image_encoder: ImageEncoderName = UNSET
    image_size: ImageSize = UNSET
    source_masking: SourceMasking = UNSET
    matching_encoder: MatchingEncoderName = UNSET
    matching_weight: MatchingWeight = UNSET

    def resolve_config(self) -> BtConfig:
        return PRESETS[self.preset] if self.preset else _DEFAULT

    def get_translator_overrides(self, inherits_encoder: bool = False) -> NmtConfig:
        return NmtConfig.from_options(
            preset=self.preset,
            image_encoder=None if inherits_encoder else self.image_encoder,
            image_size=self.image_size,
            source_masking=self.source_masking,
        )

    def get_generator_overrides(self) -> T2iConfig:
        return T2iConfig.from_options(
            preset=self.preset, matching_weight=self.matching_weight, matching_encoder=self.matching_encoder
        )


@dataclass(frozen=True)
class IterationConfig:
    """Unlike `BtOverrides`, `rounds` and `text_control` may change when a run is resumed."""

    rounds: int | None = None
    init: Path | None = None
    text_control: bool = False
