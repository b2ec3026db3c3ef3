"""Corpus size and sentence length statistics."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from mmtk.corpus.records import SIDES, Record
from mmtk.filtering.lengths import LENGTH_FUNCTIONS
from mmtk.filtering.settings import LengthUnit
from mmtk.text_tables import format_table

Row = dict[str, Any]


def compute_corpus_statistics(records: Iterable[Record], unit: LengthUnit = "words") -> list[Row]:
    """Returns a row for each side. Memory use does not depend on the number of records."""
    get_length = LENGTH_FUNCTIONS[unit]
    histograms: dict[str, Counter[int]] = {side: Counter() for side in SIDES}
    for record in records:
        for side in SIDES:
            if side in record:
                histograms[side][get_length(record[side])] += 1
    return [_summarize_side(side, histogram, unit) for side, histogram in histograms.items()]


def format_as_table(rows: list[Row]) -> list[str]:
    header = [key.replace("_", " ") for key in rows[0]]
    return format_table([header, *([_format_cell(value) for value in row.values()] for row in rows)])


def _summarize_side(side: str, histogram: Counter[int], unit: LengthUnit) -> Row:
    sentence_count, total_length = histogram.total(), sum(length * count for length, count in histogram.items())
    lengths = sorted(histogram)
    cumulative_counts = zip(lengths, accumulate(histogram[length] for length in lengths), strict=True)
    return {
        "side": side,
        "sentences": sentence_count,
        unit: total_length,
        "mean_length": total_length / max(sentence_count, 1),
        "median_length": next((length for length, count in cumulative_counts if 2 * count >= sentence_count), 0),
        "max_length": max(lengths, default=0),
    }


def _format_cell(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"
