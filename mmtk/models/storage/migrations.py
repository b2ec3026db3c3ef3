"""Maps what formats 1 to 3 stored onto the current names, as it is read. The files on disk stay as they are."""

import re
from collections.abc import Mapping
from typing import Any

_NETWORK_KEYS = {
    "vocabulary": "vocabulary_size",
    "width": "hidden_size",
    "feed_forward": "feed_forward_size",
    "region_width": "image_feature_dim",
    "bert_width": "bert_feature_dim",
}
_GAN_KEYS = {
    "vocabulary": "vocabulary_size",
    "max_pieces": "max_tokens",
    "embedding_width": "embedding_dim",
    "text_width": "text_dim",
    "noise_width": "noise_dim",
    "condition_width": "condition_dim",
    "generator_width": "generator_channels",
    "discriminator_width": "discriminator_channels",
}
# For each section of config.json: its new name, and the new names of its keys.
_SECTIONS: dict[str, tuple[str, dict[str, str]]] = {
    "transformer": ("transformer", _NETWORK_KEYS),
    "lstm": ("lstm", _NETWORK_KEYS),
    "pictures": ("image_encoder", {}),
    "spelling": ("transliteration", {"longest_phrase": "max_phrase_length"}),
    "habits": ("statistics", {"longest_source": "max_source_length"}),
    "shape": ("gan", _GAN_KEYS),
}
_RUN_SETTINGS = {
    "width": "hidden_size",
    "feed_forward": "feed_forward_size",
    "calibrate": "tune_lengths",
    "picture_encoder": "image_encoder",
    "picture_size": "image_size",
    "picture_dropout": "image_dropout",
}
_GENERATION_KEYS = ("beam", "length_penalty", "min_length")

# Each part of a tensor's name that changed, with a pattern for what follows it. The patterns keep the names of other
# libraries' networks, such as BERT's `output.dense`, from matching. No new name matches, so no version is needed.
_TENSOR_NAMES = {
    "own": ("self_attention", r"\."),
    "memory": ("cross_attention", r"\."),
    "project": ("in_proj", r"\.weight$"),
    "remember": ("kv_proj", r"\.weight$"),
    "output": ("out_proj", r"\.weight$"),
    "up": ("up_proj", r"\.weight$"),
    "down": ("down_proj", r"\.weight$"),
    "gain": ("weight", "$"),
    "words": ("lm_head", r"\.weight$"),
    "regions": ("image_proj", r"\.weight$"),
    "region_norm": ("image_norm", r"\."),
    "keys": ("key_proj", r"\.weight$"),
    "queries": ("query_proj", r"\.weight$"),
    "from_bert": ("bert_proj", r"\.weight$"),
    "verdict": ("classifier", r"\."),
    "rightward": ("forward_lstm", r"\."),
    "leftward": ("backward_lstm", r"\."),
    "to_whole": ("to_global", r"\."),
    "to_pixels": ("to_rgb", r"\."),
    "pictures": ("images", r"\.(?:trunk|to_)"),
    "colours": ("colors", r"\."),
    "averaged": ("ema_model", r"\."),
}
_OLD_TENSOR_NAME = re.compile("|".join(rf"\b{name}(?={suffix})" for name, (_, suffix) in _TENSOR_NAMES.items()))


def migrate_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A model's config.json in the current format. Invalid sections are left for validation to reject."""
    if config["format_version"] >= 4:
        return dict(config)
    migrated: dict[str, Any] = {"transliteration": None} if config["format_version"] == 1 else {}
    for name, section in config.items():
        new_name, new_keys = _SECTIONS.get(name, (name, {}))
        migrated[new_name] = _rename_keys(section, new_keys) if isinstance(section, dict) else section
    if "habits" in config and isinstance(statistics := migrated["statistics"], dict):
        migrated["generation"] = {key: statistics.pop(key) for key in _GENERATION_KEYS if key in statistics}
    return migrated


def migrate_tensor_name(name: str) -> str:
    """For weights files and checkpoints alike."""
    return _OLD_TENSOR_NAME.sub(lambda match: _TENSOR_NAMES[match[0]][0], name)


def migrate_run_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A translator's resume/settings.json."""
    return _rename_keys(settings, _RUN_SETTINGS)


def _rename_keys(values: Mapping[str, Any], new_keys: Mapping[str, str]) -> dict[str, Any]:
    return {new_keys.get(key, key): value for key, value in values.items()}
