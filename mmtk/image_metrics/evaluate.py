"""Scores the images in files of records."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path

import torch
from torch import Tensor

from mmtk.corpus.images import check_images
from mmtk.corpus.lines import get_display_name
from mmtk.corpus.records import Record, read_records
from mmtk.devices import choose_device
from mmtk.errors import MmtkError
from mmtk.image_metrics.config import FID, INCEPTION_SCORE, R_PRECISION, ImageMetricConfig
from mmtk.image_metrics.damsm_encoder import DamsmEncoder
from mmtk.image_metrics.inception import Inception
from mmtk.image_metrics.r_precision import RetrievalTask
from mmtk.metrics.formatting import Row
from mmtk.metrics.settings import Score
from mmtk.models.gan.model import get_caption_keys, read_gan_config
from mmtk.omissions import count_omitted
from mmtk.progress import Progress, log_message

_READ_BATCH_SIZE = 128
_MIN_RELIABLE_IMAGES = 2048  # Inception's feature_dim: with fewer images the covariance is singular


def score_image_files(files: Sequence[Path], config: ImageMetricConfig, *, image_root: Path | None = None) -> list[Row]:
    """Returns a row per file. Inputs are validated before any network is loaded."""
    metrics, device = config.resolve_metrics(), choose_device(config.device)
    sides = get_caption_keys(read_gan_config(config.matcher).languages) if config.matcher else ()
    systems = [_read_image_records(file, sides, image_root) for file in files]
    image_sets = [_list_unique_images(records) for records in systems]
    real_records = _read_image_records(config.reference, [], image_root) if config.reference else []
    real_paths = _list_unique_images(real_records)
    tasks = [_make_retrieval_task(file, records) for file, records in zip(files, systems, strict=True) if sides]
    check_images(path for paths in [real_paths, *image_sets] for path in paths)

    scores: list[dict[str, Score]] = [{} for _ in files]
    if config.matcher:
        encoder = DamsmEncoder(config.matcher, device)
        encode = _FeatureCache(encoder.encode_images, image_sets, "matching")
        for result, records, paths, task in zip(scores, systems, image_sets, tasks, strict=True):
            texts = [[record[side] for side in sides] for record in records]
            count_omitted("captions truncated to the matcher's limit", encoder.count_truncated(texts))
            captions = encoder.encode_captions(texts)
            result[R_PRECISION] = task.compute_score(captions.numpy(), encode(paths).numpy(), encoder.signature)
    if FID in metrics or INCEPTION_SCORE in metrics:
        # Importing torchmetrics is slow.
        from mmtk.image_metrics.distribution_metrics import compute_fid, compute_inception_score, count_unsplit_images

        if (min_count := min(len(paths) for paths in [real_paths, *image_sets] if paths)) < _MIN_RELIABLE_IMAGES:
            log_message(
                f"only {min_count:,} images: the Inception score is biased low and FID high; compare equal-size sets"
            )
        extractor = Inception(config.judge, device, config.size)
        encode = _FeatureCache(extractor.extract_features, [real_paths, *image_sets], "features")
        duplicate_count = sum(map(len, [real_records, *systems])) - sum(map(len, [real_paths, *image_sets]))
        count_omitted("records with a repeated image, which counts once", duplicate_count)
        real_features = encode(real_paths) if real_paths else None
        for result, features in zip(scores, map(encode, image_sets), strict=True):
            if INCEPTION_SCORE in metrics:
                logits = extractor.compute_logits(features)
                result[INCEPTION_SCORE] = compute_inception_score(logits, extractor.signature)
                count_omitted("images left out of the Inception score", count_unsplit_images(len(features)))
            if real_features is not None:
                result[FID] = compute_fid(features, real_features, extractor.signature)
    return [Row(str(file), None, [row[name] for name in metrics]) for file, row in zip(files, scores, strict=True)]


class _FeatureCache:
    """Encodes one image set per call, and caches only the features that a later set needs."""

    def __init__(
        self, encode: Callable[[Sequence[str]], Tensor], image_sets: Sequence[Sequence[str]], label: str
    ) -> None:
        self._encode, self._label = encode, label
        self._use_counts = Counter(path for paths in image_sets for path in paths)
        self._cache: dict[str, Tensor] = {}

    def __call__(self, paths: Sequence[str]) -> Tensor:
        uncached = [path for path in paths if path not in self._cache]
        with Progress(self._label, len(uncached), "images") as progress:
            for batch in batched(uncached, _READ_BATCH_SIZE):
                self._cache.update(zip(batch, self._encode(batch), strict=True))
                progress.advance(len(batch))
        self._use_counts.subtract(paths)
        return torch.stack([self._cache[path] if self._use_counts[path] else self._cache.pop(path) for path in paths])


def _read_image_records(file: Path, sides: Sequence[str], image_root: Path | None) -> list[Record]:
    records = list(read_records(file, require=["image", *sides], image_root=image_root))
    if len(_list_unique_images(records)) < 2:
        raise MmtkError(f"{get_display_name(file)}: image metrics require at least two distinct images")
    return records


def _list_unique_images(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(record["image"] for record in records))


def _make_retrieval_task(file: Path, records: Sequence[Record]) -> RetrievalTask:
    try:
        return RetrievalTask([record["src"] for record in records], [record["image"] for record in records])
    except MmtkError as error:
        raise MmtkError(f"{get_display_name(file)}: {error}") from error
