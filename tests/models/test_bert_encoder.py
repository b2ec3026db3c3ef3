"""Encoders of several architectures and tokenizer backends, as --bert and in pretrain-bert."""

import logging

import pytest
import torch

from mmtk import MmtkError, Translator
from mmtk.cli.app import run
from mmtk.models.bert_encoder import BertEncoder

transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
JAPANESE_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "犬", "が", "走る", "。", "one", "two", "."]


def create_japanese_bert(directory):
    (directory / "vocab.txt").write_text("".join(f"{token}\n" for token in JAPANESE_TOKENS), encoding="utf-8")
    tokenizer = transformers.BertJapaneseTokenizer(
        str(directory / "vocab.txt"), word_tokenizer_type="mecab", mecab_kwargs={"mecab_dic": "unidic_lite"}
    )
    config = transformers.BertConfig(vocab_size=len(JAPANESE_TOKENS), max_position_embeddings=16, **SIZES)
    return transformers.BertForPreTraining(config), tokenizer


def create_canine(_):
    config = transformers.CanineConfig(max_position_embeddings=64, num_hash_buckets=64, **SIZES)
    return transformers.CanineModel(config), transformers.CanineTokenizer()


def create_byt5(_):
    config = transformers.T5Config(vocab_size=384, d_model=32, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
    return transformers.T5ForConditionalGeneration(config), transformers.ByT5Tokenizer()


def save_encoder(create_encoder, directory):
    directory.mkdir()
    torch.manual_seed(0)
    for component in create_encoder(directory):
        component.save_pretrained(directory)
    return directory


def run_pretraining(bert_directory, tmp_path, lines):
    (tmp_path / "text").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    options = ["--bert", bert_directory, "--max-steps", 2, "--batch-size", 4, "--device", "cpu"]
    run(["pretrain-bert", *map(str, ["--src", tmp_path / "text", "--out", tmp_path / "out", *options])])
    return BertEncoder.fetch(str(tmp_path / "out"))


@pytest.fixture(params=[create_japanese_bert, create_canine, create_byt5])
def python_tokenizer_encoder(request, tmp_path):
    return save_encoder(request.param, tmp_path / "encoder")


def test_encode_matches_the_model_with_a_python_tokenizer(python_tokenizer_encoder):
    bert, text = BertEncoder.fetch(str(python_tokenizer_encoder)), "犬が走る。"
    model = transformers.AutoModel.from_pretrained(python_tokenizer_encoder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(python_tokenizer_encoder)
    encoder = model.get_encoder() if model.config.is_encoder_decoder else model
    expected = encoder(input_ids=torch.tensor([tokenizer(text)["input_ids"]])).last_hidden_state[0]
    features, offsets = bert.encode([text, "", "犬", text * 120])
    torch.testing.assert_close(features[: offsets.cu_seqlens[1]], expected, atol=1e-5, rtol=1e-5)
    assert features.isfinite().all()
    tokens = bert.tokenize(text * 120)
    assert len(tokens) == offsets.cu_seqlens.diff()[-1]
    assert [token for token in tokens if token not in tokenizer.all_special_tokens] == tokenizer.tokenize(text * 120)


def test_translator_trains_and_loads_with_a_python_tokenizer(
    python_tokenizer_encoder, train_tiny_model, toy_pairs, tmp_path
):
    options = {"bert": str(python_tokenizer_encoder), "preset": None, "layers": 1, "hidden_size": 32}
    translator = Translator(train_tiny_model(toy_pairs(20), tmp_path / "model", 1, **options), device="cpu")
    (score,) = translator.score(["one two."], ["eins zwei."])
    assert -1000 < score.log_probability < 0


def test_windows_equal_those_of_a_rust_tokenizer(toy_bert):
    tokenizer, text = transformers.AutoTokenizer.from_pretrained(toy_bert), "one [SEP] two three. " * 9
    windows = tokenizer(text, truncation=True, max_length=14, return_overflowing_tokens=True)["input_ids"]
    expected = [token for window in windows for token in tokenizer.convert_ids_to_tokens(window)]
    assert BertEncoder.fetch(str(toy_bert)).tokenize(text) == expected


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("modernbert", {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}),
        ("roformer", {}),
        ("mobilebert", {"embedding_size": 16, "intra_bottleneck_size": 16}),  # its head bypasses the output layer
    ],
)
def test_pretrain_bert_accepts_any_masked_language_model(toy_bert, tmp_path, model_type, options):
    def create_encoder(_):
        tokenizer = transformers.AutoTokenizer.from_pretrained(toy_bert)
        if model_type == "modernbert":
            tokenizer.model_input_names = ["input_ids", "attention_mask"]
        config = transformers.AutoConfig.for_model(
            model_type, vocab_size=len(tokenizer), pad_token_id=0, **SIZES, **options
        )
        return transformers.AutoModelForMaskedLM.from_config(config), tokenizer

    directory = save_encoder(create_encoder, tmp_path / "encoder")
    trained = run_pretraining(directory, tmp_path, ["one two.", "three.", "four five."] * 3)
    before, after = (bert.encode(["one two."]).features for bert in (BertEncoder.fetch(str(directory)), trained))
    assert after.isfinite().all() and not torch.equal(before, after)


def test_pretrain_bert_rejects_a_model_without_a_mask_token(tmp_path):
    with pytest.raises(MmtkError, match="does not predict masked words"):
        run_pretraining(save_encoder(create_byt5, tmp_path / "encoder"), tmp_path, ["a", "b", "c"])


@pytest.mark.parametrize(("repeat_count", "is_truncated"), [(1, False), (2, True)])
def test_pretrain_bert_counts_truncated_pairs(tmp_path, capfd, caplog, monkeypatch, repeat_count, is_truncated):
    directory = save_encoder(create_japanese_bert, tmp_path / "encoder")
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    run_pretraining(directory, tmp_path, ["犬が走る。" * repeat_count] * 8)
    last_line = capfd.readouterr().err.splitlines()[-1]
    assert last_line.endswith("truncated 8 of 8 sentence pairs to 16 tokens") == is_truncated
    assert not caplog.records


def test_fetch_restores_logging_progress_bars_and_random_state(toy_bert, tmp_path, monkeypatch):
    from huggingface_hub import utils

    transformers.AutoModelForMaskedLM.from_pretrained(toy_bert).save_pretrained(tmp_path)  # without a pooler
    transformers.AutoTokenizer.from_pretrained(toy_bert).save_pretrained(tmp_path)
    logger, random_state = logging.getLogger("transformers"), torch.get_rng_state()
    monkeypatch.setattr(logger, "level", logging.NOTSET)
    utils.disable_progress_bars()
    try:
        BertEncoder.fetch(str(tmp_path))
        assert utils.are_progress_bars_disabled()
    finally:
        utils.enable_progress_bars()
    assert logger.level == logging.NOTSET
    assert torch.equal(torch.get_rng_state(), random_state)
