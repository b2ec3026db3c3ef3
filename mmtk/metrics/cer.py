"""Character error rate: edits per 100 characters of the closest references. Lower is better."""

from collections.abc import Sequence

from rapidfuzz.distance.Levenshtein import distance

from mmtk.metrics.exact_match import ExactMatchMetric


class Cer(ExactMatchMetric):
    def _count_line(self, references: set[str], candidates: Sequence[str]) -> tuple[float, float]:
        """Ties go to the longest reference, so the order of references does not matter."""
        line = self._normalize(candidates[0])
        edits, negative_length = min((distance(line, reference), -len(reference)) for reference in references)
        return 100 * edits, -negative_length
