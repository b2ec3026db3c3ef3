"""Batches of images with their captions, for both phases of train-t2i."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmtk.corpus.images import read_images
from mmtk.models.gan.model import TextToImageModel, get_caption_keys
from mmtk.models.gan.text_encoder import normalize_caption, tokenize_captions
from mmtk.models.seq2seq.packed_sequences import to_device
from mmtk.omissions import count_omitted
from mmtk.text.subword_tokenizer import PAD
from mmtk.training import distributed
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.t2i.config import T2iConfig

_IMAGE_CACHE_BYTES = 1 << 30
_ENCODING_CHUNK_SIZE = 10_000


class CaptionBatch(NamedTuple):
    images: Tensor  # uint8 [batch, size, size, 3]; on a device, [batch, 3, size, size] in -1..1
    token_ids: Tensor  # [batch, languages, tokens]
    negative_mask: Tensor  # [batch, batch]: two examples share neither their image nor their captions

    def to_device(self, device: torch.device) -> "CaptionBatch":
        images, token_ids, negative_mask = to_device(self, device)
        return CaptionBatch(images.movedim(3, 1) / 127.5 - 1, token_ids, negative_mask)


class CaptionDataset:
    """Every batch has the same shape, because convolutions are compiled per input shape."""

    def __init__(self, data: RecordDataset, model: TextToImageModel, config: T2iConfig, device: torch.device) -> None:
        self._paths, self._config, self._size = data.image_paths, config, model.config.sizes[-1]
        self._pin_memory = device.type == "cuda"
        self._image_cache: dict[int, np.ndarray] = {}
        indices = {path: index for index, path in enumerate(self._paths)}
        self._image_indices = np.fromiter((indices[record["image"]] for record in data), np.int64, data.count)
        self._token_ids = _tokenize_records(data, model)
        self._examples_by_image = np.argsort(self._image_indices, kind="stable")
        self._caption_counts = np.bincount(self._image_indices)

    def sample_epoch(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Each image once, with one of its captions. The last batch is padded with examples from the first."""
        counts, batch_size = self._caption_counts, self._config.batch_size
        examples = rng.permutation(self._examples_by_image[counts.cumsum() - 1 - rng.integers(counts)])
        return list(np.resize(examples, (-(-len(examples) // batch_size), batch_size)))

    def load_batch(self, examples: np.ndarray, rng: np.random.Generator) -> CaptionBatch:
        indices, token_ids, size = self._image_indices[examples], self._token_ids[examples], self._size
        corners = rng.integers(self._config.resize_size - size + 1, size=(len(examples), 2))
        images = self._load_images(indices.tolist())
        crops = [image[y : y + size, x : x + size] for image, (y, x) in zip(images, corners, strict=True)]
        negative_mask = (indices[:, None] != indices) & (token_ids[:, None] != token_ids).any((2, 3))
        pixels = torch.empty(len(crops), size, size, 3, dtype=torch.uint8, pin_memory=self._pin_memory)
        np.stack(crops, out=pixels.numpy())
        arrays = map(torch.from_numpy, (token_ids, negative_mask))
        return CaptionBatch(pixels, *(array.pin_memory() if self._pin_memory else array for array in arrays))

    def _load_images(self, indices: list[int]) -> list[np.ndarray]:
        """Caches the first images loaded. Each is used once per epoch, so eviction would gain nothing."""
        missing = [index for index in dict.fromkeys(indices) if index not in self._image_cache]
        decoded = read_images([self._paths[index] for index in missing], self._config.resize_size)
        new_images = dict(zip(missing, decoded, strict=True))
        if len(self._image_cache) * 3 * self._config.resize_size**2 < _IMAGE_CACHE_BYTES:
            self._image_cache |= new_images
        return [new_images[index] if index in new_images else self._image_cache[index] for index in indices]


def _tokenize_records(data: RecordDataset, model: TextToImageModel) -> np.ndarray:
    """Token ids of shape [records, languages, tokens], trimmed to the longest caption."""
    keys, arrays, max_tokens = get_caption_keys(model.config.languages), [], model.config.max_tokens
    truncated_count = 0
    for records in data.iterate_chunks(_ENCODING_CHUNK_SIZE):
        captions = [[record[key] for record in records] for key in keys]
        arrays.append(tokenize_captions(model.subwords, captions, max_tokens))
        # Only a caption that fills its row can have been truncated. EOS takes the last position.
        full_rows = np.argwhere(arrays[-1][:, :, -1] != PAD)
        full_captions = [normalize_caption(captions[language][row]) for row, language in full_rows]
        truncated_count += sum(len(ids) >= max_tokens for ids in model.subwords.encode(full_captions))
    if distributed.is_main_process():
        count_omitted(f"captions truncated to {max_tokens - 1} subwords", truncated_count, is_total=True)
    token_ids = np.concatenate(arrays)
    return token_ids[:, :, : (token_ids != PAD).any((0, 1)).sum()]
