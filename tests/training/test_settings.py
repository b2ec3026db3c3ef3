import pytest

from mmtk.backtranslation.config import BtOverrides
from mmtk.cli.app import run
from mmtk.errors import UsageError
from mmtk.training.bert import config as bert_config
from mmtk.training.config import Budget
from mmtk.training.nmt import presets
from mmtk.training.nmt.config import NmtConfig
from mmtk.training.nmt.hyperparameters import TrainingResources, choose_hyperparameters
from mmtk.training.t2i import config as t2i_config


def resolve_settings(**options):
    resources = TrainingResources(400_000, 8000, Budget(minutes=5), 1, False, 2.4e11, False)
    return choose_hyperparameters(presets.apply_preset(NmtConfig.from_options(**options)), resources)


def test_settings_explicit_default_overrides_preset():
    assert resolve_settings(preset="adversarial").label_smoothing != NmtConfig.label_smoothing
    actual = resolve_settings(preset="adversarial", label_smoothing=NmtConfig.label_smoothing, adversarial=False)
    assert (actual.label_smoothing, actual.adversarial) == (NmtConfig.label_smoothing, False)


def test_settings_options_replace_dependent_preset_values():
    assert resolve_settings(preset="thesis", batch_tokens=512).batch_sentences is None
    assert resolve_settings(preset="bert-fused", bert="none").bert is None
    for hidden_size in range(32, 1025, 32):
        settings = resolve_settings(preset="base", hidden_size=hidden_size)
        assert hidden_size % settings.heads == 0 and settings.feed_forward_size == 4 * hidden_size


@pytest.mark.parametrize("preset", [None, *presets.PRESETS])
def test_choose_hyperparameters_sets_every_required_field(preset):
    settings = resolve_settings(preset=preset)
    for name, value in settings.to_dict().items():
        assert value is not None or "None" in str(NmtConfig.FIELD_TYPES[name]).partition("Flag")[0], name


@pytest.mark.parametrize(
    ("settings_type", "module"),
    [(NmtConfig, presets), (t2i_config.T2iConfig, t2i_config), (bert_config.BertConfig, bert_config)],
)
def test_preset_flag_accepts_exactly_the_defined_presets(settings_type, module):
    assert set(settings_type.FLAGS["preset"].completions) == set(module.PRESETS)


def test_settings_reject_unknown_field():
    with pytest.raises(TypeError, match="no field layer_count"):
        NmtConfig(layer_count=2)


def test_bt_options_identity_keeps_the_released_keys():
    """Interrupted runs hold these keys in resume/run.json."""
    expected = {
        "preset": "tiny",
        "picture_encoder": "small",
        "picture_size": 32,
        "matching_encoder": None,
        "source_masking": None,
        "no_generator": None,
        "matching_weight": 0.0,
    }
    assert (
        BtOverrides(preset="tiny", image_encoder="small", image_size=32, matching_weight=0.0).to_options() == expected
    )


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("train-nmt", "--width 48"),
        ("train-nmt", "--width 8224"),
        ("train-nmt", "--layers 65"),
        ("train-nmt", "--picture-dropout 1.0"),
        ("train-nmt", "--rdrop inf"),
        ("train-nmt", "--drop-net nan"),
        ("train-nmt", "--preset huge"),
        ("train-nmt", "--max-minutes 0.0"),
        ("pretrain-bert", "--learning-rate 0.0"),
        ("bt-iterate --pairs data --captions data --dev data", "--picture-size 16"),
        ("bt-iterate --pairs data --captions data --dev data", "--matching-weight -1.0"),
    ],
)
def test_training_command_rejects_invalid_value_by_flag(command, option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").touch()
    with pytest.raises(UsageError, match=f"^{option}: "):
        run(f"{command} {option} --out model".split())
