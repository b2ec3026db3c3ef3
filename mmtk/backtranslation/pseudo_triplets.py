"""Completes records to triplets: adds a translation to a caption, or a generated image to a pair."""

import hashlib
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from mmtk.corpus.images import write_image
from mmtk.corpus.records import SIDES, Record
from mmtk.models.gan.inference import ImageGenerator, convert_to_uint8
from mmtk.models.gan.model import read_gan_config
from mmtk.models.gan.text_encoder import normalize_caption
from mmtk.models.storage.model_directory import SUBWORDS, hash_weights
from mmtk.omissions import count_omitted
from mmtk.search.config import Decoding
from mmtk.search.segmentation import TranslationRequest
from mmtk.search.translator import Translator
from mmtk.text.subword_tokenizer import SubwordTokenizer

_IMAGE_BATCH_SIZE = 256


def add_translations(
    batches: Iterable[list[Record]], translator: Translator, decoding: Decoding
) -> Iterator[list[Record]]:
    """Adds `tgt` to each record that has none. A multimodal translator uses the record's image."""
    pending: deque[Record] = deque()

    def iterate_requests() -> Iterator[TranslationRequest]:
        for records in batches:
            pending.extend(records)
            # An empty line costs nothing, and keeps its record's position in the stream.
            inputs = [{"src": ""} if _is_translated(record) else record for record in records]
            yield TranslationRequest.from_records(inputs)

    for texts in translator.stream_texts(iterate_requests(), decoding):
        results = ((pending.popleft(), text) for text in texts)
        yield [record if _is_translated(record) else record | {"tgt": text} for record, text in results]
    translator.counts.report()


def add_images(
    batches: Iterable[list[Record]], model_directory: Path, image_directory: Path, seed: int, device: torch.device
) -> Iterator[list[Record]]:
    """Adds `image` to each record that has none.

    A file's name is a hash of all inputs to the image, so runs can share `image_directory` without conflicts.
    """
    generator = ImageGenerator.load(model_directory, device)
    digest, indices = hash_weights(model_directory), itertools.count()
    tokenizer, config = SubwordTokenizer.load(model_directory / SUBWORDS), read_gan_config(model_directory)
    with ThreadPoolExecutor() as writers:
        for batch in batches:
            for start in range(0, len(batch), _IMAGE_BATCH_SIZE):
                records = [dict(record) for record in batch[start : start + _IMAGE_BATCH_SIZE]]
                indexed = zip(records, indices, strict=False)
                by_seed = {seed << 32 | index: record for record, index in indexed if not record.get("image")}
                sources, targets = ([normalize_caption(row.get(key, "")) for row in by_seed.values()] for key in SIDES)
                captions = tokenizer.encode([*sources, *(targets if generator.bilingual else [])])
                truncated_count = sum(len(token_ids) >= config.max_tokens for token_ids in captions)
                count_omitted(f"captions truncated to the generator's {config.max_tokens - 1} pieces", truncated_count)
                images = convert_to_uint8(generator.generate_images(sources, targets, list(by_seed)))
                for (image_seed, record), source, target in zip(by_seed.items(), sources, targets, strict=True):
                    name = hashlib.sha256(f"{digest}\0{image_seed}\0{source}\0{target}".encode()).hexdigest()[:20]
                    record["image"] = str(image_directory.absolute() / f"{name}.png")
                list(writers.map(write_image, [Path(record["image"]) for record in by_seed.values()], images))
                yield records


def _is_translated(record: Record) -> bool:
    return bool(record.get("tgt", "").strip())
