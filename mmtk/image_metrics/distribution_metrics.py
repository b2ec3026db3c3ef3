"""The Inception score (Salimans et al. 2016) and FID (Heusel et al. 2017): torchmetrics' formulas on our features."""

import warnings

import torch
import torchmetrics
from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.inception import InceptionScore

from mmtk.metrics.segment_statistics import SEED
from mmtk.metrics.settings import Score

_MAX_SPLITS = 10
_UPDATE_BATCH_SIZE = 4096
_LIBRARY_SIGNATURE = f"torchmetrics:{torchmetrics.__version__}"


class _IdentityExtractor(nn.Identity):
    """Passes features through, so that torchmetrics does not download its own network."""

    def __init__(self, feature_dim: int) -> None:
        super().__init__()
        self.num_features = feature_dim


def count_unsplit_images(image_count: int) -> int:
    """Counts the images that `compute_inception_score` drops."""
    return image_count % _count_splits(image_count)


def _count_splits(image_count: int) -> int:
    return min(_MAX_SPLITS, image_count // 2)


def compute_inception_score(logits: Tensor, extractor_signature: str) -> Score:
    """Mean and deviation over equal random splits of `logits` [images, classes]. A smaller split would score lower."""
    split_count = _count_splits(len(logits))
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):  # suppresses its buffer warning
        torch.default_generator.manual_seed(SEED)
        metric = InceptionScore(_IdentityExtractor(logits.shape[1]), split_count)
        metric.update(logits[torch.randperm(len(logits))[count_unsplit_images(len(logits)) :]].double())
        mean, deviation = metric.compute()
    signature = f"pictures:{len(logits)}|splits:{split_count}|{extractor_signature}|{_LIBRARY_SIGNATURE}"
    return Score("inception-score", float(mean), signature, deviation=float(deviation) if split_count > 1 else None)


def compute_fid(features: Tensor, reference: Tensor, extractor_signature: str) -> Score:
    signature = f"pictures:{len(features)}|ref:{len(reference)}|{extractor_signature}|{_LIBRARY_SIGNATURE}"
    if len(features) + len(reference) < features.shape[1]:
        # Rotating into the subspace that the features span preserves distances and reduces the cubic cost.
        rotated = torch.linalg.qr(torch.cat([features, reference]).double().T, mode="r").R.T
        features, reference = rotated[: len(features)], rotated[len(features) :]
    metric = FrechetInceptionDistance(_IdentityExtractor(features.shape[1]))
    for is_real, rows in ((False, features), (True, reference)):
        for batch in rows.split(_UPDATE_BATCH_SIZE):
            metric.update(batch.double(), is_real)
    return Score("fid", max(float(metric.compute()), 0.0), signature)  # rounding can leave it just under 0
