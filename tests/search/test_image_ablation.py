"""Ablations that show whether a model uses its images: masked words, and shuffled or no images."""

import numpy as np
import pytest

from mmtk import MmtkError, Reranker, Translator
from mmtk.cli.app import run
from mmtk.search.image_shuffling import shuffle_images
from mmtk.text.masking import WordMasker, WordSet
from mmtk.text.subword_tokenizer import EOS, UNK, SubwordTokenizer


@pytest.fixture(scope="module")
def subwords(toy_model):
    return SubwordTokenizer.load(toy_model / "subwords.model")


def test_mask_random_words_masks_whole_words_but_not_punctuation(subwords):
    (token_ids,) = subwords.encode(["one wxyz two ."])
    token_count = len(subwords.encode(["wxyz"])[0])
    assert token_count > 2
    tokens, masker = np.array([*token_ids, EOS] * 500), WordMasker(subwords)
    is_masked = (masker.mask_random_words(tokens, 0.3, np.random.default_rng(0)) == UNK).reshape(500, -1)
    assert is_masked[:, 0].mean() == pytest.approx(0.3, abs=0.06)
    assert (is_masked[:, 2 : 1 + token_count].all(1) == is_masked[:, 2 : 1 + token_count].any(1)).all()
    assert not is_masked[:, -2:].any()
    listed = masker.mask_listed_words(np.array([*token_ids, EOS]), WordSet({"two"}))
    assert np.flatnonzero(listed == UNK).tolist() == [1 + token_count]


@pytest.mark.parametrize(
    ("text", "words", "expected"),
    [
        ("The Dog's red-haired 'cat' saw dogs", ["dog", "red ", "", "cat"], "The 's -haired '' saw dogs"),
        ("これは赤いりんごです", ["りんご", "赤い"], "これはです"),
        ("ein grüner Hund", ["gru\u0308ner", "hun"], "ein Hund"),
    ],
)
def test_mask_listed_words_matches_beside_punctuation_and_in_japanese(subwords, text, words, expected):
    masked = WordMasker(subwords).mask_listed_words(np.array([*subwords.encode([text])[0], EOS]), WordSet(words))
    assert subwords.decode([masked[masked != UNK].tolist()])[0].replace(" ", "") == expected.replace(" ", "")


def test_masking_depends_only_on_seed_and_line(toy_model, toy_pairs):
    sources = [record["src"] for record in toy_pairs(30)]

    def get_source_tokens(batch_size=None, **decoding):
        results = Translator(toy_model, batch_size=batch_size).hypotheses(sources, attention=True, beam=1, **decoding)
        return [nbest[0].attention[0]["source"] for nbest in results]

    assert get_source_tokens(mask=0.5) == get_source_tokens(1, mask=0.5) != get_source_tokens(mask=0.5, seed=2)
    assert [tokens.count("<unk>") for tokens in get_source_tokens(mask_words=["one", "six"])] == [
        ("one" in source) + ("six" in source) for source in sources
    ]


def test_score_masks_same_words_as_translate(toy_model, toy_pairs):
    sources, translator = [record["src"] for record in toy_pairs(10)], Translator(toy_model, precision="fp32")
    best = [nbest[0] for nbest in translator.hypotheses(sources, mask=0.5)]
    rescored = translator.score(sources, [hypothesis.text for hypothesis in best], mask=0.5)
    assert [pair.score for pair in rescored] == pytest.approx([hypothesis.score for hypothesis in best], abs=1e-3)
    assert rescored != translator.score(sources, [hypothesis.text for hypothesis in best])


def test_shuffle_images_replaces_every_image_even_if_shared():
    image_paths = ["a", "a", None, "b", "c", "b"]
    for seed in range(20):
        shuffled = shuffle_images(image_paths, seed)
        assert [
            replacement is None if original is None else replacement != original
            for original, replacement in zip(image_paths, shuffled, strict=True)
        ] == [True] * 6
    with pytest.raises(MmtkError, match="2 distinct images"):
        shuffle_images(["a", "a", None], 1)


def test_agree_with_model_receives_images(multimodal_model, colored_triplets):
    sources, image_paths = ([record[key] for record in colored_triplets] for key in ("src", "image"))
    baseline = Translator(multimodal_model, precision="fp32")
    reranked = Translator(multimodal_model, precision="fp32", reranker=Reranker(agree_with=[baseline]))
    expected, actual = (
        [nbest[0].score for nbest in translator.hypotheses(sources, image_paths)] for translator in (baseline, reranked)
    )
    assert actual == pytest.approx(expected, abs=1e-3)


def test_translate_command_supports_true_shuffled_and_no_images(
    multimodal_model, colored_triplets, write_records, tmp_path
):
    def run_translate(image_mode):
        records = write_records(tmp_path / "in", colored_triplets)
        options = ["--records", "--pictures", image_mode, "-o", str(tmp_path / "out")]
        run(["translate", str(multimodal_model), str(records), *options])
        return (tmp_path / "out").read_text().splitlines()

    true, shuffled = run_translate("true"), run_translate("shuffled")
    assert true == [record["tgt"] for record in colored_triplets]
    assert sorted(shuffled) == sorted(true)
    assert not any(map(str.__eq__, true, shuffled))
    assert run_translate("none") == Translator(multimodal_model).translate(
        [record["src"] for record in colored_triplets]
    )


def test_source_masking_in_training_makes_model_use_images(train_tiny_model, toy_model, colored_triplets, tmp_path):
    pairs = zip(["one", "two", "three"], colored_triplets[::2], strict=True)
    records = [record | {"src": f"{word}."} for word, record in pairs]
    options = {"image_encoder": "small", "image_size": 32, "learning_rate": 2e-3, "source_masking": 0.8}
    model = train_tiny_model(records * 40, tmp_path / "model", 100, inherited={"init": toy_model}, rdrop=0.0, **options)
    sources, image_paths, targets = ([record[key] for record in records] for key in ("src", "image", "tgt"))
    assert Translator(model).translate(sources, image_paths, mask=1.0) == targets
