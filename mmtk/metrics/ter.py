"""Translation edit rate (Snover et al. 2006), as sacreBLEU computes it. Lower is better."""

from collections.abc import Iterable, Sequence

from sacrebleu.metrics import TER

from mmtk.errors import MmtkError
from mmtk.metrics.base import LineMetric
from mmtk.metrics.sacrebleu_metric import SacrebleuMetric
from mmtk.metrics.settings import Settings
from mmtk.metrics.ter_shifts import count_edits
from mmtk.metrics.tokenizers import load_tokenizer

# The shift search fills an edit matrix up to 1,000 times per line.
MAX_WORDS = 2500


class Ter(SacrebleuMetric, LineMetric):
    def __init__(self, settings: Settings) -> None:
        super().__init__(TER, case_sensitive=settings.case_sensitive)
        self._tokenizer = load_tokenizer(settings.tokenizer or "none")  # TER's convention is to split at spaces only
        self._tokenize = self._tokenizer.split if settings.case_sensitive else self._tokenizer.split_and_lower
        if self._tokenizer.name != "none":
            self.signature = self.signature.replace("tok:", f"tok:{self._tokenizer.name}+")

    def check_limits(self, lines: Iterable[str], name: str) -> None:
        for line_number, line in enumerate(lines, 1):
            if len(line) > MAX_WORDS and len(self._tokenize(line)) > MAX_WORDS:
                raise MmtkError(
                    f"line {line_number} of {name} has more than {MAX_WORDS:,} words, too many for TER; "
                    "split it into sentences or use another metric"
                )

    def _prepare_line(self, references: Sequence[str]) -> list[list[str]]:
        return list(map(self._tokenize, references))

    def _count_line(self, references: list[list[str]], candidates: Sequence[str]) -> tuple[float, float]:
        """Returns the edits to the closest reference, and the mean reference length."""
        words = self._tokenize(candidates[0])
        edits = min(count_edits(words, reference) for reference in references)
        return edits, sum(map(len, references)) / len(references)
