import shutil

import numpy as np
import pytest

from mmtk import MmtkError
from mmtk.cli.app import run
from mmtk.models.bert_encoder import BertEncoder
from mmtk.training.bert.masked_lm_dataset import MaskedLmDataset
from mmtk.training.bert.train import PretrainingTask
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.run_directory import read_log

WORDS = ["one", "two", "three", "four", "five", "six"]


@pytest.fixture(scope="module")
def tokenizer(toy_bert):
    return pytest.importorskip("transformers").AutoTokenizer.from_pretrained(toy_bert)


@pytest.fixture(params=["bert", "distilbert"])
def model(request, toy_bert, tokenizer, tmp_path):
    """DistilBERT has no head for the next sentence."""
    if request.param == "bert":
        return toy_bert
    import transformers

    sizes = {"dim": 32, "n_layers": 1, "n_heads": 2, "hidden_dim": 64, "max_position_embeddings": 16}
    config = transformers.DistilBertConfig(vocab_size=len(tokenizer), **sizes)
    transformers.DistilBertForMaskedLM(config).save_pretrained(tmp_path / "distilbert")
    transformers.DistilBertTokenizer(vocab=tokenizer.get_vocab()).save_pretrained(tmp_path / "distilbert")
    return tmp_path / "distilbert"


def test_masked_lm_dataset_follows_bert_masking_and_document_boundaries(tokenizer):
    records = [{"src": f"{word} " * 6, "doc": index // 3} for index, word in enumerate(WORDS)]
    records.insert(1, {"src": "", "doc": 0})
    dataset, rng = MaskedLmDataset(RecordDataset("records", records.copy), tokenizer, 16, 2), np.random.default_rng(0)
    pairs = np.concatenate([pairs for _ in range(300) for pairs in dataset.sample_epoch(rng)])
    batch, first_indices = dataset.load_batch(pairs, rng), pairs[:, 0]
    assert np.bincount(first_indices).tolist() == [300] * 6
    input_ids = batch.inputs["input_ids"].flatten()[batch.masked_indices]
    assert len(input_ids) == round(0.15 * 12 * len(first_indices))
    assert (input_ids == tokenizer.mask_token_id).float().mean() == pytest.approx(0.8, abs=0.03)
    assert (input_ids == batch.labels).float().mean() == pytest.approx(0.1, abs=0.03)
    batch.inputs["input_ids"].view(-1)[batch.masked_indices] = batch.labels
    second_indices = np.array(
        [WORDS.index(word) for word in tokenizer.convert_ids_to_tokens(batch.inputs["input_ids"][:, 8])]
    )
    is_next = batch.is_unrelated.numpy() == 0
    assert (is_next == (second_indices == first_indices + 1)).all()
    assert set(first_indices[is_next]) == {1, 3, 4}


def test_pretrain_bert_learns_resumes_and_saves_loadable_model(model, tmp_path, before_step):
    (tmp_path / "text").write_text("".join(f"{word} {word} {word} .\n" for word in WORDS) * 20)

    def pretrain(name):
        options = ["--bert", model, "--max-steps", 100, "--learning-rate", 0.005, "--device", "cpu"]
        run(["pretrain-bert", *map(str, ["--src", tmp_path / "text", "--out", tmp_path / name, *options])])
        return (tmp_path / name / "model.safetensors").read_bytes()

    before_step(PretrainingTask, 40)
    with pytest.raises(SystemExit):
        pretrain("stopped")
    assert pretrain("stopped") == pretrain("uninterrupted")
    first, *_, last = read_log(tmp_path / "uninterrupted")
    assert last["masked_words"] < 0.75 * first["masked_words"]
    before, after = (
        BertEncoder.fetch(str(path)).encode(["one two."]).features for path in (model, tmp_path / "uninterrupted")
    )
    assert (before - after).abs().mean() > 0.05


def test_pretrain_bert_rejects_isolated_sentences_and_missing_tokenizer(toy_bert, tokenizer, tmp_path):
    with pytest.raises(MmtkError, match="running text"):
        MaskedLmDataset(
            RecordDataset("records", lambda: ({"src": word, "doc": word} for word in WORDS)), tokenizer, 16, 2
        )
    shutil.copytree(toy_bert, tmp_path / "bert", ignore=shutil.ignore_patterns("token*", "vocab*"))
    with pytest.raises(MmtkError, match="cannot load this encoder"):
        BertEncoder.fetch(str(tmp_path / "bert"))
