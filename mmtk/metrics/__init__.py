"""Reference-based translation metrics."""

from mmtk.metrics.scorer import Scorer, score
from mmtk.metrics.settings import METRICS, Score, Settings

__all__ = ["METRICS", "Score", "Scorer", "Settings", "score"]
