import shutil

import numpy as np
import pytest
import torch

from mmtk import MmtkError, Translator
from mmtk.models.storage.model_directory import read_config, read_tensors
from mmtk.models.translation_model import TranslationModel
from mmtk.text.sentence_processor import SentenceProcessor
from mmtk.text.subword_tokenizer import BOS, PAD, SubwordTokenizer
from mmtk.training.config import Budget
from mmtk.training.nmt.config import NmtConfig
from mmtk.training.nmt.data.batch_sampler import BucketBatchSampler, PackedBatchSampler
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus, encode_corpus
from mmtk.training.nmt.hyperparameters import TrainingResources, choose_hyperparameters
from mmtk.training.nmt.presets import PRESETS
from mmtk.training.nmt.validation import Validator
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.run_directory import read_log

SMALL_ENCODER_OPTIONS = {"image_encoder": "small", "image_size": 32}


@pytest.fixture(scope="module")
def corpus(toy_model):
    return TokenizedCorpus.open(toy_model / "resume/corpus")


@pytest.mark.parametrize(("tokens", "sentences", "pass_count"), [(256, None, 1), (300, None, 2), (0, 16, 1)])
def test_packed_sampler_yields_fixed_shape_and_each_pair_once(corpus, tokens, sentences, pass_count):
    sampler = PackedBatchSampler(corpus, tokens, sentences, pass_count)
    epoch = sampler.sample_epoch(np.random.default_rng(0))
    sampled = np.concatenate(epoch)
    assert len(corpus) - len(epoch[0]) / 2 <= len(set(sampled)) == len(sampled)
    batches = [sampler.build_batch(examples) for examples in epoch]
    shapes = {
        (batch.source.tokens.shape, batch.decoder_input.tokens.shape, batch.decoder_input.offsets.cu_seqlens.shape)
        for batch in batches
    }
    assert len(shapes) == 1
    for batch, examples in zip(batches, epoch, strict=True):
        is_token = batch.labels != PAD
        assert batch.labels[is_token].tolist() == corpus.target.gather(examples).tolist()
        expected = [
            token
            for token_ids in corpus.target.select(examples).drop_last_of_each().to_lists()
            for token in (BOS, *token_ids)
        ]
        assert batch.decoder_input.tokens[batch.label_rows[is_token]].T.tolist() == [expected] * pass_count
    if sentences:
        assert np.mean([len(examples) == sentences for examples in epoch]) > 0.95
    else:
        assert np.mean([(batch.labels != PAD).float().mean() for batch in batches]) > 0.9


@pytest.mark.parametrize(("tokens", "sentences"), [(256, None), (0, 64)])
def test_bucket_sampler_yields_every_pair_with_little_padding(corpus, tokens, sentences):
    epoch = BucketBatchSampler(corpus, tokens, sentences, 1).sample_epoch(np.random.default_rng(0))
    assert sorted(np.concatenate(epoch)) == list(range(len(corpus)))
    padded = [len(examples) * corpus.target.lengths[examples].max() for examples in epoch]
    assert sum(padded) < 1.15 * corpus.target.lengths.sum()
    assert max(map(len, epoch)) < 1.25 * sentences if sentences else max(padded) < 1.25 * tokens


def test_encode_corpus_excludes_and_counts_unusable_pairs(toy_model, tmp_path):
    tokenizer = SubwordTokenizer.load(toy_model / "subwords.model")
    records = [{"src": "", "tgt": "eins"}, {"src": "one", "tgt": " eins "}, {"src": "one " * 300, "tgt": "eins"}]
    encode_corpus(
        RecordDataset("records", records.copy), (), tokenizer, SentenceProcessor(), (None, None), tmp_path / "corpus"
    )
    assert tokenizer.decode(
        TokenizedCorpus.open(tmp_path / "corpus").target.select(np.arange(1)).drop_last_of_each().to_lists()
    ) == ["eins"]
    assert list(TokenizedCorpus.open(tmp_path / "corpus").excluded_counts.values()) == [2]


def test_train_nmt_rejects_unequal_line_counts_before_training(run_cli, tmp_path):
    (tmp_path / "en").write_text("a\nb\nc\n")
    (tmp_path / "de").write_text("a\nb\n")
    result = run_cli("train-nmt", "--src", "en", "--tgt", "de", "--out", "model", cwd=tmp_path, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "en has 3 lines but de has 2" in result.stderr
    assert not (tmp_path / "model").exists()


def test_train_nmt_names_every_invalid_image_before_training(train_tiny_model, colored_triplets, tmp_path):
    (tmp_path / "cut.png").write_bytes(b"\x89PNG")
    invalid = [colored_triplets[0] | {"image": str(tmp_path / name)} for name in ("gone.png", "cut.png")]
    with pytest.raises(MmtkError, match=r"gone\.png.*cut\.png"):
        train_tiny_model(
            colored_triplets + invalid[:1], tmp_path / "model", 1, dev=invalid[1:], **SMALL_ENCODER_OPTIONS
        )
    assert not (tmp_path / "model").exists()


def test_train_nmt_preserves_japanese_target_characters(train_tiny_model, tmp_path):
    records = [{"src": "one.", "tgt": "（１）犬。"}, {"src": "two.", "tgt": "２匹の猫ｶﾞ。"}]
    translator = Translator(train_tiny_model(records * 20, tmp_path / "model", 60, records))
    assert translator.translate(["one.", "two."]) == [record["tgt"] for record in records]
    assert translator.translate("one. two. " * 30) == "（１）犬。２匹の猫ｶﾞ。" * 30


def test_init_from_text_model_preserves_scores_when_images_are_added(
    train_tiny_model, toy_model, colored_triplets, tmp_path
):
    model = train_tiny_model(
        colored_triplets,
        tmp_path / "model",
        1,
        inherited={"init": toy_model},
        learning_rate=0.0,
        **SMALL_ENCODER_OPTIONS,
    )
    assert read_config(model)["transformer"]["image_feature_dim"]
    inputs = ["one two."], ["eins zwei."], [colored_triplets[0]["image"]]
    before, after = (Translator(path, precision="fp32").score(*inputs)[0].score for path in (toy_model, model))
    assert after == pytest.approx(before, abs=1e-5)


def test_fine_tuning_on_text_freezes_image_weights(train_tiny_model, multimodal_model, toy_pairs, tmp_path):
    model = train_tiny_model(toy_pairs(50), tmp_path / "model", 2, inherited={"init": multimodal_model})
    before, after = (read_tensors(path / "model.safetensors") for path in (multimodal_model, model))
    assert torch.equal(before["image_proj.weight"], after["image_proj.weight"])
    assert not torch.equal(before["lm_head.weight"], after["lm_head.weight"])


def test_train_nmt_rejects_incompatible_init(train_tiny_model, toy_model, toy_pairs, tmp_path):
    for init, options, message in [
        (tmp_path / "gone", {}, "no such directory"),
        (toy_model, {"preset": "base"}, "architecture differs"),
        (toy_model, {"preset": None, "hidden_size": 64}, "keeps the width setting .* omit --width"),
        (toy_model, {"vocab_size": 5000}, "omit --vocab-size"),
    ]:
        with pytest.raises(MmtkError, match=message):
            train_tiny_model(toy_pairs(5), tmp_path / "model", 1, inherited={"init": init}, **options)


def test_rdrop_adds_to_the_loss_and_tensorboard_is_written(train_tiny_model, toy_pairs, tmp_path):
    pytest.importorskip("tensorboard")
    options = {"rdrop": 5.0, "dropout": 0.3, "label_smoothing": 0.0}
    last = read_log(train_tiny_model(toy_pairs(50), tmp_path / "model", 3, job={"tensorboard": True}, **options))[-1]
    assert last["loss"] > last["cross_entropy"] + 0.05
    assert b"translation/loss" in next((tmp_path / "model/tensorboard").iterdir()).read_bytes()


def test_train_nmt_applies_preset_to_network_batches_and_decoding(train_tiny_model, toy_pairs, tmp_path):
    preset, records = PRESETS["thesis"], toy_pairs(600)
    model_directory = train_tiny_model(
        records,
        tmp_path / "model",
        1,
        preset="thesis",
        batch_tokens=None,
        hidden_size=32,
        job={"budget": Budget(epochs=1)},
    )
    model = TranslationModel.load(model_directory)
    network_config = model.network.config
    assert (network_config.layers, network_config.post_norm, network_config.hidden_size) == (
        preset.layers,
        preset.post_norm,
        32,
    )
    assert model.generation_config.beam == preset.beam != NmtConfig.beam
    assert read_log(model_directory)[-1]["step"] == round(len(records) / preset.batch_sentences)


@pytest.mark.parametrize(
    ("gain", "length", "expected_settings"), [(0.2, 5, (1.0, 0.0)), (2.0, 500, (1.8, 0.0)), (2.0, 5, (1.8, 0.9))]
)
def test_tune_length_settings_requires_gain_above_tolerance(
    toy_model, toy_pairs, tmp_path, monkeypatch, gain, length, expected_settings
):
    def translate(self, sources, images, length_penalty, min_length):
        return ["x" * length, *[""] * (length_penalty >= 1.8), *[""] * (min_length >= 0.9)]

    monkeypatch.setattr(Translator, "translate", translate)
    monkeypatch.setattr(Validator, "_score", lambda self, lines: 40 + gain * len(lines))
    model = shutil.copytree(toy_model, tmp_path / "model")
    Validator(toy_pairs(2), "dev", torch.device("cpu")).tune_length_settings(model, TranslationModel.load(model))
    assert tuple(map(read_config(model)["generation"].get, ("length_penalty", "min_length"))) == expected_settings


def test_open_run_reports_changed_image_paths(train_tiny_model, colored_triplets, tmp_path):
    train_tiny_model(colored_triplets, tmp_path / "model", 1, **SMALL_ENCODER_OPTIONS)
    moved = [record | {"image": "/elsewhere.png"} for record in colored_triplets]
    with pytest.raises(MmtkError, match="the same image files"):
        train_tiny_model(moved, tmp_path / "model", 1, **SMALL_ENCODER_OPTIONS)


def test_choose_hyperparameters_depends_on_data_and_budget():
    def choose_config(tokens, budget, on_gpu=False):
        macs_per_second = 1e13 if on_gpu else 2.4e11
        return choose_hyperparameters(
            NmtConfig(), TrainingResources(tokens, 10_000, budget, 1, on_gpu, macs_per_second, False)
        )

    short, long = choose_config(400_000, Budget(minutes=1)), choose_config(400_000, Budget(minutes=60))
    assert short.dropout < long.dropout
    assert short.batch_tokens < long.batch_tokens
    assert short.rdrop == 0 < long.rdrop
    sizes = [choose_config(tokens, Budget(), on_gpu=True).hidden_size for tokens in (30_000, 400_000, 130_000_000)]
    assert sizes == [128, 256, 512]
    assert choose_config(130_000_000, Budget(minutes=5)).hidden_size == 128
