"""Base class of the metrics that compare whole normalized lines with the references."""

from collections.abc import Sequence

from mmtk import __version__
from mmtk.metrics.base import LineMetric
from mmtk.metrics.katakana_variants import fold_variants
from mmtk.metrics.settings import Settings


class ExactMatchMetric(LineMetric):
    def __init__(self, settings: Settings) -> None:
        self._lowercase, self._forgive_variants = settings.lowercase, settings.forgive_variants
        self.signature = (
            f"case:{'lc' if self._lowercase else 'mixed'}"
            f"{'|variants:forgiven' * self._forgive_variants}|mmtk:{__version__}"
        )

    def _prepare_line(self, references: Sequence[str]) -> set[str]:
        """A reference that normalizes to "" is kept only if there is no other."""
        return set(map(self._normalize, references)) - {""} or {""}

    def _normalize(self, line: str) -> str:
        line = " ".join((line.lower() if self._lowercase else line).split())
        return fold_variants(line) if self._forgive_variants else line
