"""Generates the example images, from the same captions and noise for every generator."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from mmtk.corpus.records import Record
from mmtk.models.gan.inference import ImageGenerator, convert_to_uint8
from mmtk.report.data_uri import encode_data_uri
from mmtk.report.run_summary import StageModel


class GeneratedImages(NamedTuple):
    model: StageModel
    size: int
    bilingual: bool
    data_uris: list[str | None]  # one per record; None if the generator requires a tgt and the record has none


def generate_example_images(
    model: StageModel, records: Sequence[Record], device: torch.device, max_bytes: int
) -> GeneratedImages:
    """A record's noise seed is its index in `records`."""
    generator = ImageGenerator.load(model.directory, device)
    indices = [index for index, record in enumerate(records) if record.get("tgt") or not generator.bilingual]
    sources, targets = ([records[index].get(key, "") for index in indices] for key in ("src", "tgt"))
    pixels = convert_to_uint8(generator.generate_images(sources, targets, indices))
    uris = {index: encode_data_uri(image, max_bytes) for index, image in zip(indices, pixels, strict=True)}
    return GeneratedImages(model, generator.size, generator.bilingual, list(map(uris.get, range(len(records)))))
