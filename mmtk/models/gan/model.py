"""The GAN's stored networks: those for inference, and those that only the training losses need."""

from dataclasses import asdict
from pathlib import Path
from typing import Literal, Self

from torch import nn

from mmtk.corpus.records import SIDES
from mmtk.models.gan.config import GanConfig
from mmtk.models.gan.damsm_image_encoder import DamsmImageEncoder
from mmtk.models.gan.discriminator import Discriminator
from mmtk.models.gan.generator import Generator
from mmtk.models.gan.text_encoder import TextEncoders
from mmtk.models.storage.model_directory import (
    GENERATOR,
    WEIGHTS,
    read_config,
    wrap_load_errors,
    write_model,
    write_tensors,
)
from mmtk.models.storage.validation import load_network, load_subwords, parse_config, validate_value
from mmtk.text.subword_tokenizer import SubwordTokenizer

LOSS_NETWORK_WEIGHTS = "critics.safetensors"
_CONFIG_RANGES = {
    "languages": (1, 2),
    "max_tokens": (2, 1024),
    "text_dropout": (0, 1),
    "residual_blocks": (0, 64),
    "first_size": (8, 256),
    "stages": (1, 4),
}


def read_gan_config(model_directory: Path) -> GanConfig:
    stored_config = read_config(model_directory, GENERATOR)
    with wrap_load_errors(model_directory):
        config = parse_config(GanConfig, stored_config["gan"], **_CONFIG_RANGES)
        validate_value("matching_encoder", config.matching_encoder, Literal["inception", "small"])
        validate_value("preset", stored_config["preset"], str)
        if config.first_size.bit_count() > 1:
            raise ValueError(f'"first_size" is {config.first_size}, not a power of 2')
    return config


def get_caption_keys(languages: int) -> tuple[str, ...]:
    return SIDES[:languages]


class TextToImageModel(nn.Module):
    def __init__(
        self, config: GanConfig, subwords: SubwordTokenizer, text_encoders: TextEncoders, generator: Generator
    ) -> None:
        super().__init__()
        self.config, self.subwords, self.text_encoders, self.generator = config, subwords, text_encoders, generator

    @classmethod
    def build_untrained(cls, config: GanConfig, subwords: SubwordTokenizer) -> Self:
        return cls(config, subwords, TextEncoders(config), Generator(config))

    @classmethod
    def load(cls, model_directory: Path) -> Self:
        config = read_gan_config(model_directory)
        with wrap_load_errors(model_directory):
            subwords = load_subwords(model_directory, config.vocabulary_size)
            return load_network(lambda: cls.build_untrained(config, subwords), model_directory / WEIGHTS)

    def save(self, model_directory: Path, preset: str) -> None:
        config = {"preset": preset, "gan": asdict(self.config)}
        write_model(model_directory, GENERATOR, config, self.state_dict(), self.subwords)


class GanLossNetworks(nn.Module):
    def __init__(self, config: GanConfig, pretrained: str | None = None) -> None:
        super().__init__()
        self.matching_encoder = DamsmImageEncoder(config, pretrained)
        self.discriminators = nn.ModuleList(Discriminator(config, size) for size in config.sizes)

    @classmethod
    def load(cls, model_directory: Path) -> Self:
        config = read_gan_config(model_directory)
        with wrap_load_errors(model_directory):
            return load_network(lambda: cls(config), model_directory / LOSS_NETWORK_WEIGHTS)

    def save(self, model_directory: Path) -> None:
        write_tensors(model_directory / LOSS_NETWORK_WEIGHTS, self.state_dict())
