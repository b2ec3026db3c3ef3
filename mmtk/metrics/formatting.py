"""Formats scores as text or JSON Lines."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from mmtk.metrics.settings import Score
from mmtk.text_tables import format_table


@dataclass(frozen=True)
class Row:
    """One score per metric, for a file or for one of its lines."""

    file: str
    line: int | None
    scores: Sequence[Score]


def format_as_json_lines(rows: Sequence[Row]) -> list[str]:
    objects = ({"file": row.file, "line": row.line, **vars(score)} for row in rows for score in row.scores)
    return [json.dumps({key: value for key, value in fields.items() if value is not None}) for fields in objects]


def format_as_text(rows: Sequence[Row]) -> list[str]:
    """Returns a line per metric for one file; otherwise a table followed by the signatures."""
    first_row = rows[0]
    if len(rows) == 1 and not first_row.line:
        return [f"{score.metric} {_format_score(score)} {score.signature}" for score in first_row.scores]
    locations = (f"{row.file}:{row.line}" if row.line else row.file for row in rows)
    names = [location.encode(errors="backslashreplace").decode() for location in locations]  # may not be UTF-8
    columns, signatures = [["file:line" if first_row.line else "file", *names]], []
    for scores in zip(*(row.scores for row in rows), strict=True):
        metric = scores[0].metric
        columns.append([metric, *map(_format_score, scores)])
        if scores[-1].p_value is not None:
            columns.append(["p", *("-" if score.p_value is None else f"{score.p_value:.4f}" for score in scores)])
        if len({score.signature for score in scores}) == 1:
            signatures.append(f"{metric}: {scores[0].signature}")
        else:
            signatures += [f"{metric} of {name}: {score.signature}" for name, score in zip(names, scores, strict=True)]
    return [*format_table(list(zip(*columns, strict=True)), left_aligned_columns=[0]), "", *signatures]


def _format_score(score: Score) -> str:
    format_number = ("{:.4f}" if score.metric == "ribes" else "{:.2f}").format
    text = format_number(score.score)
    if score.deviation is not None:
        text += f" ± {format_number(score.deviation)}"
    if score.interval is not None:
        text += f" [{', '.join(map(format_number, score.interval))}]"
    return text
