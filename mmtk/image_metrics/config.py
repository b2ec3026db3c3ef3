"""Image metric configuration. It does not import torch, so usage errors are reported immediately."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mmtk.errors import UsageError

INCEPTION_SCORE, FID, R_PRECISION = IMAGE_METRICS = ("inception-score", "fid", "r-precision")
INCEPTION_SIZE = 299


@dataclass(frozen=True)
class ImageMetricConfig:
    reference: Path | None = None  # records of real images, for FID
    matcher: Path | None = None  # a generator, for R-precision
    metrics: Sequence[str] = ()  # empty selects all that `reference` and `matcher` allow
    judge: str = "inception"  # or a directory with Inception v3 weights
    size: int = INCEPTION_SIZE
    device: str = "auto"

    def __post_init__(self) -> None:
        selected = self.resolve_metrics()
        if unknown := [metric for metric in selected if metric not in IMAGE_METRICS]:
            raise UsageError(f"unknown metric {unknown[0]!r}; choose from {', '.join(IMAGE_METRICS)}")
        for metric, option, path in ((FID, "--ref", self.reference), (R_PRECISION, "--matcher", self.matcher)):
            if (metric in selected) != (path is not None):
                raise UsageError(f"--metric {metric} and {option} require each other; pass both or neither")

    def resolve_metrics(self) -> list[str]:
        available = [INCEPTION_SCORE, *[FID] * bool(self.reference), *[R_PRECISION] * bool(self.matcher)]
        return list(dict.fromkeys(map(str.lower, self.metrics))) or available
