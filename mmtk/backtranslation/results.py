"""Storage and formatting of a bt-iterate run's results table. Does not import torch."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mmtk.corpus.lines import read_lines, write_line_batches
from mmtk.errors import MmtkError
from mmtk.stage_names import is_multimodal_stage
from mmtk.text_tables import format_table

BEST, _RESULTS_FILE = "best", "results.jsonl"
MASKED_FRACTION = 0.5
STAGE_DESCRIPTIONS = {
    "text-only": "Trained on the pairs alone.",
    "initial": "The first multimodal translator.",
    "round": "Retrained on the previous round's output.",
    "true-triplets": "Trained on true triplets, as a baseline.",
    "no-pictures": "The same self-training for the same steps, without images: the best of its stages on dev.",
    "shuffled": "The best multimodal stage, with each sentence given another's image.",
    "masked": f"The best multimodal stage, with true images and {MASKED_FRACTION:.0%} of the source words masked.",
    "masked-shuffled": "The same masked words, with each sentence given another's image.",
}


class Result(NamedTuple):
    stage: str
    dev_bleu: float | None  # None in an image ablation, on a set without images
    test_bleu: float | None
    translator: str  # relative to the run directory, like `generator`
    generator: str | None
    best: bool = False
    dev_interval: Sequence[float] | None = None  # 95%, like `test_interval`
    test_interval: Sequence[float] | None = None
    p_value: float | None = None  # on the test set if it has a score, else on dev
    against: str | None = None  # the stage that `p_value` compares with


def select_best(rows: Sequence[Result]) -> Result:
    """By dev BLEU. A tie goes to the later row."""
    return max(reversed(rows), key=lambda row: row.dev_bleu or 0)


def write_results(run_directory: Path, rows: Sequence[Result]) -> None:
    write_line_batches([[json.dumps(row._asdict()) for row in rows]], run_directory / _RESULTS_FILE)


def read_results(run_directory: Path) -> list[Result]:
    if not (path := run_directory / _RESULTS_FILE).exists():
        return []
    try:
        return [Result(**json.loads(line)) for line in read_lines(path)]
    except (TypeError, ValueError):
        raise MmtkError(f"{path}: the file is corrupt; delete it and run bt-iterate again") from None


def read_final_models(run_directory: Path) -> tuple[Path, Path]:
    """An earlier run's best multimodal translator and latest generator."""
    rows = [row for row in read_results(run_directory) if is_multimodal_stage(row.stage) and row.generator]
    if not rows:
        raise MmtkError(f"{run_directory}: no bt-iterate run has trained a generator here; pass the --out of one")
    best = select_best(rows)
    return run_directory / (BEST if best.best else best.translator), run_directory / str(rows[-1].generator)


def build_table_rows(rows: Sequence[Result]) -> list[list[str]]:
    """The header, then the cells of each row."""
    has_test = any(row.test_bleu is not None for row in rows)
    table = [["model", "dev BLEU", *["test BLEU"] * has_test, "95% interval", "p", "against", ""]]
    for row in rows:
        interval = row.test_interval if has_test else row.dev_interval
        scores = ["" if bleu is None else f"{bleu:.2f}" for bleu in (row.dev_bleu, row.test_bleu)[: 1 + has_test]]
        interval_text = f"{interval[0]:.1f} to {interval[1]:.1f}" if interval else ""
        p_text = "" if row.p_value is None else f"{row.p_value:.3f}" if row.p_value >= 0.001 else "<0.001"
        table.append([row.stage, *scores, interval_text, p_text, row.against or "", "best" * row.best])
    return table


def format_results_table(rows: Sequence[Result]) -> list[str]:
    table = build_table_rows(rows)
    return format_table(table, left_aligned_columns=(0, len(table[0]) - 2, len(table[0]) - 1))
