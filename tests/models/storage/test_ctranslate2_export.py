from dataclasses import replace

import pytest
import torch

from mmtk import MmtkError, Translator
from mmtk.models.seq2seq.transformer import Transformer
from mmtk.models.storage.ctranslate2_export import export_to_ctranslate2, get_search_options
from mmtk.models.translation_model import TranslationModel
from mmtk.text.subword_tokenizer import SubwordTokenizer

ctranslate2 = pytest.importorskip("ctranslate2")


def test_export_translates_like_the_translator(run_cli, toy_model, toy_pairs, tmp_path):
    run_cli("export", toy_model, "--format", "ctranslate2", "--out", tmp_path / "ct2")
    sources, subwords = (
        [record["src"] for record in toy_pairs(40, seed=5)],
        SubwordTokenizer.load(tmp_path / "ct2/subwords.model"),
    )
    options = get_search_options(TranslationModel.load(toy_model).generation_config)
    actual = ctranslate2.Translator(str(tmp_path / "ct2")).translate_batch(
        subwords.encode_as_pieces(sources), **options
    )
    expected = Translator(toy_model, precision="fp32").translate(sources, min_length=0.0)
    assert subwords.decode([result.hypotheses[0] for result in actual]) == expected


@pytest.mark.parametrize("post_norm", [False, True])
def test_export_scores_like_the_translator(toy_model, tmp_path, post_norm):
    model = TranslationModel.load(toy_model)
    model.network = Transformer(replace(model.network.config, layers=2, post_norm=post_norm)).initialize()
    for weight in model.network.parameters():
        weight.data += torch.randn_like(weight) / 20
    model.save(tmp_path / "model")
    for _ in range(2):  # an earlier export is replaced
        export_to_ctranslate2(tmp_path / "model", tmp_path / "ct2")
    source, target = ([tokens] for tokens in model.subwords.encode_as_pieces(["one two three.", "vier fünf."]))
    actual = sum(ctranslate2.Translator(str(tmp_path / "ct2")).score_batch(source, target)[0].log_probs)
    expected = Translator(model, precision="fp32").score(["one two three."], ["vier fünf."])[0].log_probability
    assert actual == pytest.approx(expected, abs=1e-3)


def test_export_rejects_a_multimodal_model_and_a_nonempty_directory(toy_model, multimodal_model, tmp_path):
    with pytest.raises(MmtkError, match="image features"):
        export_to_ctranslate2(multimodal_model, tmp_path / "ct2")
    with pytest.raises(MmtkError, match="would be lost"):
        export_to_ctranslate2(toy_model, toy_model)
