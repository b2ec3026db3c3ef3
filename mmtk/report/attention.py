"""Attention maps from source words to image regions."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mmtk.corpus.images import read_image
from mmtk.corpus.records import Record
from mmtk.models.translation_model import TranslationModel
from mmtk.models.vision.image_encoder import ImageEncoder
from mmtk.omissions import count_omitted
from mmtk.report.data_uri import encode_data_uri
from mmtk.search.translator import Translator
from mmtk.text.scripts import has_unspaced_script
from mmtk.text.subword_tokenizer import SubwordTokenizer

# Two attention distributions count as similar if their total variation distance is below this.
SIMILARITY_THRESHOLD = 0.1
_MAX_WORDS_PER_EXAMPLE, _MAX_CIRCLES_PER_PAGE = 40, 40_000
_CONTINUATION_BYTE = re.compile(r"<0x[89AB][0-9A-F]>")  # a byte-fallback token within a UTF-8 character


class WordAttention(NamedTuple):
    text: str
    weights: np.ndarray  # [num_regions], in row-major order


class AttentionMap(NamedTuple):
    crop_uri: str
    grid_size: int  # regions per row and per column
    words: list[WordAttention]
    omitted_word_count: int
    is_flat: bool
    words_are_similar: bool


class ExampleTranslation(NamedTuple):
    translation: str
    attention: AttentionMap | None  # None without an image or without words


def translate_with_attention(
    model: TranslationModel, records: Sequence[Record], device: str, max_bytes: int
) -> list[ExampleTranslation]:
    encoder, translations = model.image_encoder, []
    assert encoder
    sources, image_paths = [record["src"] for record in records], [record.get("image") for record in records]
    max_words = max(1, min(_MAX_WORDS_PER_EXAMPLE, _MAX_CIRCLES_PER_PAGE // (len(records) * encoder.num_regions)))
    hypotheses = Translator(model, device=device).hypotheses(sources, image_paths, attention=True)
    for image_path, (best, *_) in zip(image_paths, hypotheses, strict=True):
        words = [  # without each segment's </s>
            word
            for segment in best.attention or []
            if segment["regions"]
            for word in merge_tokens(segment["source"][:-1], np.array(segment["regions"]), model.subwords)
        ]
        crop_uri = encode_data_uri(get_encoder_crop(encoder, image_path), max_bytes) if image_path and words else None
        attention = build_attention_map(words, crop_uri, max_words) if crop_uri else None
        translations.append(ExampleTranslation(best.text, attention))
    omitted_count = sum(attention.omitted_word_count for _, attention in translations if attention)
    count_omitted("words omitted from the attention maps", omitted_count)
    return translations


def build_attention_map(words: list[WordAttention], crop_uri: str, max_words: int) -> AttentionMap:
    weights = np.stack([word.weights for word in words])
    distances = (np.abs(weights - mean).sum(1).max() / 2 for mean in (weights.mean(), weights.mean(0)))
    is_flat, are_similar = (bool(distance < SIMILARITY_THRESHOLD) for distance in distances)
    grid_size, omitted_count = math.isqrt(weights.shape[1]), max(0, len(words) - max_words)
    return AttentionMap(crop_uri, grid_size, words[:max_words], omitted_count, is_flat, are_similar and len(words) > 1)


def merge_tokens(tokens: Sequence[str], weights: np.ndarray, tokenizer: SubwordTokenizer) -> list[WordAttention]:
    """Averages `weights`, [num_tokens, num_regions], over each word's tokens. In CJK text each token is a word."""
    starts = [index for index, token in enumerate(tokens) if not _CONTINUATION_BYTE.fullmatch(token)]
    spans = [range(start, end) for start, end in zip(starts, [*starts[1:], len(tokens)], strict=True)]
    texts: list[str] = []
    word_indices: list[list[int]] = []
    for span, text in zip(spans, tokenizer.decode([tokens[span.start : span.stop] for span in spans]), strict=True):
        previous = texts[-1][-1:] if texts else ""  # the last character; a space-only token has none
        if not texts or (previous and (tokens[span.start][0] == "▁" or has_unspaced_script(previous + text[:1]))):
            texts.append("")
            word_indices.append([])
        texts[-1] += text
        word_indices[-1] += span
    return [WordAttention(text, weights[indices].mean(0)) for text, indices in zip(texts, word_indices, strict=True)]


def get_encoder_crop(encoder: ImageEncoder, image_path: str) -> np.ndarray:
    """uint8 [size, size, 3]: the center crop that the regions cover."""
    center = slice(margin := (encoder.resize_size - encoder.size) // 2, margin + encoder.size)
    return read_image(image_path, encoder.resize_size)[center, center]
