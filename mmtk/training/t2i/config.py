"""The settings and presets of train-t2i. Does not import torch."""

from dataclasses import replace
from typing import Annotated

from mmtk.models.gan.config import GanConfig
from mmtk.training.schema import POSITIVE, Flag, Settings, declare_preset_flag, limit_range

_FROM_PRESET = "[default: the preset's]"
_ENCODER_HELP = "The image encoder of the matching loss: inception, a directory with its model.safetensors, or small."

MatchingEncoderName = Annotated[
    str | None, Flag("--matching-encoder", _ENCODER_HELP, metavar="NAME", is_model_input=True)
]
MatchingWeight = Annotated[float, Flag("--matching-weight", f"Matching loss weight. {_FROM_PRESET}", limit_range(0))]


class T2iConfig(Settings):
    """The defaults are the thesis's, or else AttnGAN's. An epoch contains each image once."""

    preset: Annotated[
        str | None, declare_preset_flag("thesis", "tiny", help="[default: --init's; thesis on a GPU, tiny on a CPU]")
    ] = None
    gan: GanConfig = GanConfig()
    resize_size: int = 304  # before a random crop to the last stage's size
    # The matching loss contrasts the images of a batch, and so needs two.
    batch_size: Annotated[int, Flag("--batch-size", f"Images in a batch. {_FROM_PRESET}", limit_range(2))] = 32
    epochs: int = 100
    learning_rate: Annotated[
        float, Flag("--learning-rate", f"Generator and discriminator learning rate. {_FROM_PRESET}", POSITIVE)
    ] = 2e-4
    ema_decay: float = 0.999
    kl_weight: Annotated[float, Flag("--kl-weight", "Conditioning augmentation's KL weight.", limit_range(0))] = 1.0
    matching_weight: MatchingWeight = 50.0
    matching_encoder: MatchingEncoderName = None
    matching_epochs: int = 100
    matching_rate: float = 2e-3

    def apply_preset(self, preset: str) -> "T2iConfig":
        config = PRESETS[preset] | self
        if self.matching_encoder:
            architecture = "small" if self.matching_encoder == "small" else "inception"
            config |= T2iConfig(gan=replace(config.gan, matching_encoder=architecture))
        return config


PRESETS = {
    "thesis": T2iConfig(),
    "tiny": T2iConfig(
        gan=GanConfig(
            vocabulary_size=4000,
            max_tokens=32,
            embedding_dim=64,
            text_dim=64,
            text_dropout=0.1,
            noise_dim=32,
            condition_dim=32,
            generator_channels=16,
            discriminator_channels=16,
            residual_blocks=1,
            first_size=32,
            stages=2,
            matching_encoder="small",
        ),
        resize_size=64,
        batch_size=16,
        epochs=30,
        learning_rate=1e-3,
        matching_weight=2.0,
        matching_epochs=15,
        matching_rate=3e-3,
    ),
}


def get_default_preset(device_type: str) -> str:
    return "thesis" if device_type == "cuda" else "tiny"
