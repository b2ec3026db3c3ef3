import shutil
import unicodedata

import numpy as np
import pytest
import torch

import mmtk
from mmtk import MmtkError, Translator
from mmtk.search import engine
from mmtk.search.segmentation import TranslationRequest


@pytest.fixture(scope="module")
def translator(toy_model):
    return Translator(toy_model, precision="fp32")


@pytest.fixture(scope="module")
def sources(toy_pairs):
    return [record["src"] for record in toy_pairs(60, seed=2)]


@pytest.mark.parametrize("precision", ["auto", "fp32", "bf16"])
def test_translator_translates_toy_language(toy_model, toy_pairs, sources, precision):
    translations = Translator(
        toy_model, device="auto" if precision != "bf16" else "cpu", precision=precision
    ).translate(sources)
    assert mmtk.score(translations, [record["tgt"] for record in toy_pairs(60, seed=2)], "accuracy").score > 90


@pytest.mark.parametrize("decoding", [{"beam": 1}, {"nbest": 3}, {"sample": True, "temperature": 2.0}], ids=str)
def test_native_and_reference_paths_agree(translator, sources, decoding, reference_only):
    native = translator.hypotheses(sources, **decoding)
    with reference_only():
        reference = translator.hypotheses(sources, **decoding)
    assert [[hypothesis.text for hypothesis in line] for line in native] == [
        [hypothesis.text for hypothesis in line] for line in reference
    ]
    np.testing.assert_allclose(
        *([[hypothesis.score for hypothesis in line] for line in results] for results in (native, reference)), atol=1e-4
    )


@pytest.mark.parametrize("precision", ["fp32", "auto"])
@pytest.mark.parametrize("decoding", [{}, {"sample": True, "temperature": 2.0, "seed": 7}], ids=str)
def test_translate_is_independent_of_batch_size(toy_model, sources, precision, decoding):
    results = [
        Translator(toy_model, device="cpu", precision=precision, batch_size=size).translate(sources, **decoding)
        for size in (1, 7, None)
    ]
    assert results[0] == results[1] == results[2]


def test_sampling_depends_on_seed_but_not_on_chunking(translator, sources):
    options = {"sample": True, "temperature": 3.0}
    expected = translator.translate(sources, **options)
    streamed = translator.stream(
        [TranslationRequest(sources[:11]), TranslationRequest(sources[11:])], mmtk.Decoding(**options)
    )
    assert [nbest[0].text for lines in streamed for nbest in lines] == expected
    assert expected != translator.translate(sources, seed=2, **options)
    assert len({hypothesis.text for hypothesis in translator.hypotheses(sources[:1], nbest=8, **options)[0]}) > 4


def test_translate_preserves_empty_lines(translator):
    assert translator.translate(["", "one two.", " \t", "six."]) == ["", "eins zwei.", "", "sechs."]
    assert translator.translate([]) == []
    assert translator.translate("six.") == "sechs."


def test_translate_covers_whole_paragraph(translator, toy_pairs):
    sentences = [record["src"] for record in toy_pairs(500, seed=3)]
    assert translator.translate(" ".join(sentences)) == " ".join(translator.translate(sentences))


def test_single_sentence_model_splits_lines(translator):
    assert translator.translate(["one two . three .", "\u200b"]) == [
        " ".join(translator.translate(["one two .", "three ."])),
        "",
    ]


def test_translate_ignores_spacing_and_unicode_composition(translator):
    clean, unnormalized = translator.hypotheses(["one é two.", unicodedata.normalize("NFD", " one\u00a0é  two. ")])
    assert clean == unnormalized


def test_score_matches_search_scores(translator, sources):
    results = [line[0] for line in translator.hypotheses(sources, length_penalty=0.7)]
    pair_scores = translator.score(sources, [hypothesis.text for hypothesis in results], length_penalty=0.7)
    np.testing.assert_allclose(
        [pair.score for pair in pair_scores], [hypothesis.score for hypothesis in results], atol=1e-4
    )
    correct, incorrect = translator.score(["one two."] * 2, ["eins zwei.", "zwei eins."])
    assert correct.log_probability > incorrect.log_probability + 2


def test_translate_forces_prefix_per_line(translator):
    forced, unforced = translator.translate(["one two three.", "four."], prefixes=["zwölf Äpfel", None])
    assert forced.startswith("zwölf Äpfel")
    assert unforced == "vier."


def test_ngram_blocking_applies_to_sampling(translator):
    for line in translator.hypotheses(
        ["one one one one one."], no_repeat_ngram=1, sample=True, nbest=20, attention=True
    ):
        for hypothesis in line:
            tokens = hypothesis.attention[0]["target"]
            assert len(tokens) == len(set(tokens))


def test_ensemble_score_lies_between_member_scores(toy_model, multimodal_model, colored_triplets):
    record = colored_triplets[0]
    members = [Translator(model, precision="fp32") for model in (toy_model, multimodal_model)]
    ensemble = Translator([toy_model, multimodal_model], precision="fp32")
    text_only_score, multimodal_score, ensemble_score = (
        translator.score([record["src"]], [record["tgt"]], [record["image"]])[0].score
        for translator in (*members, ensemble)
    )
    assert text_only_score < ensemble_score < multimodal_score
    assert Translator([toy_model] * 2).translate("one two.") == "eins zwei."


def test_ensemble_rejects_different_vocabularies(toy_model, train_tiny_model, tmp_path):
    other_model = train_tiny_model([{"src": "a b", "tgt": "c d"}], tmp_path / "other", 1)
    with pytest.raises(MmtkError, match="vocabularies differ"):
        Translator([toy_model, other_model])


def test_translate_uses_image_of_each_line(multimodal_model, colored_triplets):
    records = [*colored_triplets[:3], {"src": "one."}, *colored_triplets[3:]]
    translator = Translator(multimodal_model)
    results = translator.translate([record["src"] for record in records], [record.get("image") for record in records])
    assert results[:3] + results[4:] == [record["tgt"] for record in colored_triplets]
    assert results[3] == translator.translate("one.")
    assert results[3].startswith("eins")


def test_attention_covers_tokens_and_regions(multimodal_model, colored_triplets):
    lines = Translator(multimodal_model).hypotheses(
        ["one.", "two two."], [colored_triplets[0]["image"], None], attention=True
    )
    (with_image,), (without_image,) = (line[0].attention for line in lines)
    for attention in (with_image, without_image):
        assert np.shape(attention["words"]) == (len(attention["target"]), len(attention["source"]))
        np.testing.assert_allclose(np.sum(attention["words"], 1), 1, atol=1e-2)
    assert np.shape(with_image["regions"]) == (len(with_image["source"]), 16)
    np.testing.assert_allclose(np.sum(with_image["regions"], 1), 1, atol=1e-2)
    assert without_image["regions"] is None


def test_engine_halves_batch_when_out_of_memory(toy_model, translator, sources, monkeypatch):
    expected, search, sizes = translator.translate(sources), engine.beam_search, []

    def search_with_memory_limit(model, source, constraints, *arguments):
        sizes.append(len(constraints.max_lengths))
        if sizes[-1] > 10:
            raise torch.OutOfMemoryError
        return search(model, source, constraints, *arguments)

    monkeypatch.setattr(engine, "beam_search", search_with_memory_limit)
    assert Translator(toy_model, device="cpu", precision="fp32").translate(sources) == expected
    assert sizes[:4] == [60, 30, 15, 7]


@pytest.mark.parametrize(
    ("corrupt_model", "message"),
    [
        (lambda directory: (directory / "model.safetensors").write_bytes(b"half"), "corrupt"),
        (lambda directory: (directory / "config.json").write_text("{"), "corrupt"),
        (lambda directory: (directory / "config.json").write_text('{"format_version": 99}'), "upgrade mmtk"),
        (lambda directory: (directory / "subwords.model").write_bytes(b"half"), "not a subword model"),
        (lambda directory: (directory / "config.json").unlink(), "not a model"),
    ],
)
def test_translator_rejects_corrupt_model(toy_model, tmp_path, corrupt_model, message):
    corrupt_model(shutil.copytree(toy_model, tmp_path / "model"))
    with pytest.raises(MmtkError, match=message):
        Translator(tmp_path / "model")


@pytest.mark.parametrize(
    "decoding",
    [{"beam": 0}, {"beam": 65}, {"beam": 2, "nbest": 3}, {"top_k": 3}, {"sample": True, "top_p": 0}],
    ids=str,
)
def test_translate_rejects_invalid_decoding_options(translator, decoding):
    with pytest.raises(MmtkError, match="--"):
        translator.translate("one.", **decoding)


def test_min_length_delays_eos_and_preserves_scores(toy_model):
    translator, sources = Translator(toy_model, precision="fp32"), ["one two three four five six.", "one."]
    assert translator.translate(sources, min_length=0.5) == translator.translate(sources)
    longer = translator.hypotheses(sources, min_length=1.5)[0][0]
    rescored = translator.score(sources[:1], [longer.text])[0]
    assert rescored.pieces >= 1.4 * translator.score(sources[:1], translator.translate(sources[:1]))[0].pieces
    assert longer.score == pytest.approx(rescored.score, abs=1e-3)
    assert translator.translate(sources, prefixes=["eins.", None], min_length=1.5)[0].startswith("eins.")


def test_translator_separates_short_sentences(translator):
    lines = [["One two.", "Six.", "Three four."], ["one ?", "two ."], ["Nine!", "2 six."]]
    assert translator.translate([" ".join(line) for line in lines]) == [
        " ".join(translator.translate(line)) for line in lines
    ]


def test_pipelined_chunks_match_single_chunk(translator, sources, monkeypatch):
    lines = [*sources[:20], "", "one two. three.", *sources[20:], " "]
    expected = translator.translate(lines)
    monkeypatch.setattr(translator, "chunk_size", 7)
    assert translator.translate(lines) == expected == [line[0].text for line in translator.hypotheses(lines)]


def test_single_sentence_starts_no_thread(translator, monkeypatch):
    monkeypatch.setattr("threading.Thread", None)
    monkeypatch.setattr("sentencepiece.ThreadPool", None)
    assert translator.translate("two one.") == "zwei eins."


def test_feature_cache_changes_no_score(multimodal_model, colored_triplets):
    pairs = [[record[key] for record in colored_triplets] for key in ("src", "tgt", "image")]
    cached, uncached = (Translator(multimodal_model, caches=caches).score(*pairs) for caches in (True, False))
    assert cached == uncached
