"""Detects and parses the output of `translate --nbest`."""

import json
from collections.abc import Sequence

from mmtk.corpus.records import check_no_surrogates
from mmtk.errors import MmtkError
from mmtk.metrics.scorer import Hypotheses


def read_hypotheses(lines: Sequence[str], name: str) -> Hypotheses:
    """Returns candidate lists if most lines are n-best lists, in which case all must be. Otherwise returns `lines`."""
    if not any('"hypotheses"' in line for line in lines):
        return lines
    nbest_lists = {number: _parse_candidates(line) for number, line in enumerate(lines, 1) if line.strip()}
    invalid_lines = [number for number, candidates in nbest_lists.items() if candidates is None]
    if 2 * len(invalid_lines) >= len(nbest_lists):
        return lines
    if invalid_lines:
        raise MmtkError(
            f'{name}, line {invalid_lines[0]}: not {{"hypotheses": [{{"text": ...}}, ...]}} like the other lines; '
            "write the file again with `mmtk translate --nbest`"
        )
    return [candidates for candidates in nbest_lists.values() if candidates is not None]


def _parse_candidates(line: str) -> list[str] | None:
    try:
        hypotheses = json.loads(line)["hypotheses"]
        texts = [hypothesis["text"] for hypothesis in hypotheses]
        check_no_surrogates("".join(texts))
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return texts if isinstance(hypotheses, list) else None
