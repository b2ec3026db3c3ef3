"""Grids of images generated from fixed captions and seeds at each save, to monitor training."""

import copy
from pathlib import Path

import numpy as np
import torch

from mmtk.corpus.images import read_images, write_image
from mmtk.corpus.records import Record, format_record
from mmtk.files import atomic_file
from mmtk.models.gan.inference import ImageGenerator, convert_to_uint8
from mmtk.models.gan.model import TextToImageModel
from mmtk.training.record_dataset import RecordDataset

SAMPLES, CAPTIONS = "samples", "captions.jsonl"
_ROW_COUNT, _SEEDS_PER_ROW = 8, 4


def choose_samples(data: RecordDataset) -> list[Record]:
    """The first caption of each of `_ROW_COUNT` images, evenly spaced through `data`."""
    spacing = max(1, len(data.image_paths) // _ROW_COUNT)
    pending_paths = set(data.image_paths[::spacing][:_ROW_COUNT])
    samples: list[Record] = []
    for record in data:
        if record["image"] in pending_paths:
            pending_paths.remove(record["image"])
            seeds = list(range(len(samples) * _SEEDS_PER_ROW, (len(samples) + 1) * _SEEDS_PER_ROW))
            samples.append({key: record[key] for key in ("src", "tgt", "image") if key in record} | {"seeds": seeds})
    return samples


def write_samples(
    directory: Path, step: int, samples: list[Record], model: TextToImageModel, device: torch.device, dtype: torch.dtype
) -> None:
    """One row per sample: its real image, then one generated image per seed. Does not consume torch's RNG state."""
    # ImageGenerator modifies its networks in place, which would invalidate a CUDA graph that reads them.
    networks = copy.deepcopy(model.text_encoders), copy.deepcopy(model.generator)
    generator = ImageGenerator(TextToImageModel(model.config, model.subwords, *networks), device, dtype)
    sources, targets = ([sample.get(key, "") for sample in samples for _ in sample["seeds"]] for key in ("src", "tgt"))
    seeds = [seed for sample in samples for seed in sample["seeds"]]
    pixels = np.stack(np.split(convert_to_uint8(generator.generate_images(sources, targets, seeds)), len(samples)))
    real_images = read_images([sample["image"] for sample in samples], generator.size)
    rows = np.concatenate([real_images, *pixels.swapaxes(0, 1)], axis=2)
    with atomic_file(directory / SAMPLES / CAPTIONS) as temporary:
        temporary.write_text("".join(format_record(sample) + "\n" for sample in samples), encoding="utf-8")
    write_image(directory / SAMPLES / f"step-{step}.png", np.concatenate(rows))
