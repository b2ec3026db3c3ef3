import numpy as np
import pytest
import torch

from mmtk.corpus.images import write_image
from mmtk.models.vision.image_encoder import ImageEncoder
from mmtk.models.vision.imagenet import normalize_images
from mmtk.report.attention import WordAttention, build_attention_map, get_encoder_crop, merge_tokens
from mmtk.text.subword_tokenizer import SubwordTokenizer


@pytest.fixture(scope="module")
def tokenizer():
    return SubwordTokenizer.train(["a dog runs", "犬が走る"] * 20, 300)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a dog überruns <b> $5.", ["a", "dog", "überruns", "<b>", "$5."]),
        ("猫と鳥 dog馬", ["猫", "と", "鳥", "dog", "馬"]),
        ("개가 a🐕", ["개가", "a🐕"]),
    ],
)
def test_merge_tokens_joins_subwords_and_bytes_into_words(tokenizer, line, words):
    (tokens,) = tokenizer.encode_as_pieces([line])
    assert len(tokens) > len(words)
    merged = merge_tokens(tokens, np.eye(len(tokens)), tokenizer)
    assert [word.text for word in merged] == words
    for word in merged:
        indices = np.flatnonzero(word.weights)
        assert tokenizer.decode([[tokens[index] for index in indices]]) == [word.text]
        assert word.weights[indices] == pytest.approx(1 / len(indices))


@pytest.mark.parametrize(
    ("rows", "is_flat", "are_similar"),
    [
        ([[0.26, 0.24, 0.25, 0.25], [0.25, 0.25, 0.3, 0.2]], True, True),
        ([[0.7, 0.1, 0.1, 0.1], [0.68, 0.12, 0.1, 0.1]], False, True),
        ([[0.25] * 4] * 9 + [[0.1, 0.1, 0.7, 0.1]], False, False),
        ([[0.7, 0.1, 0.1, 0.1]], False, False),
    ],
)
def test_build_attention_map_detects_flat_and_similar_attention(rows, is_flat, are_similar):
    attention = build_attention_map([WordAttention("a", np.array(row)) for row in rows], "", max_words=1)
    assert (attention.is_flat, attention.words_are_similar) == (is_flat, are_similar)
    assert (attention.grid_size, len(attention.words), attention.omitted_word_count) == (2, 1, len(rows) - 1)


@pytest.mark.parametrize("size", [32, 64])
def test_get_encoder_crop_matches_network_input(tmp_path, size):
    write_image(tmp_path / "wide.png", np.random.default_rng(0).integers(0, 256, (50, 120, 3), np.uint8))
    encoder, network_inputs = ImageEncoder.create("small", size), []
    encoder.network.register_forward_pre_hook(lambda _, inputs: network_inputs.append(inputs[0]))
    encoder.encode_files([tmp_path / "wide.png"])
    crop = torch.from_numpy(get_encoder_crop(encoder, str(tmp_path / "wide.png")))
    torch.testing.assert_close(normalize_images(crop.permute(2, 0, 1)[None] / 255), network_inputs[0])
