"""Converts references from one list per file to one row per line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from mmtk.corpus.lines import check_same_length
from mmtk.errors import MmtkError

if TYPE_CHECKING:
    from mmtk.metrics.base import CandidateLists

# One list of lines for each reference file, or just one such list. None or a blank line is a missing reference.
References = Sequence[Sequence[str | None]] | Sequence[str | None]


def group_by_file(references: References) -> list[list[str]]:
    check_has_lines(references)
    is_nested = references and not isinstance(references[0], str | None)
    files = cast("Sequence[Sequence[str | None]]", references if is_nested else [references])
    for number, lines in enumerate(files, 1):
        check_same_length("reference 1", len(files[0]), f"reference {number}", len(lines))
    if not len(files[0]):
        raise MmtkError("the reference is empty; there is nothing to score against")
    return [["" if line is None else line for line in lines] for lines in files]


def group_by_line(files: Sequence[Sequence[str]]) -> CandidateLists:
    """Returns each line's non-blank references, or one empty reference if it has none."""
    return [tuple(filter(str.strip, row)) or ("",) for row in zip(*files, strict=True)]


def pool_references(references: CandidateLists, sources: Sequence[str]) -> tuple[list[int], CandidateLists]:
    """Returns the first line index of each distinct source, and the distinct references of all its lines."""
    check_has_lines(sources)
    check_same_length("the source", len(sources), "the reference", len(references))
    groups: dict[str, list[int]] = {}
    for line, source in enumerate(sources):
        groups.setdefault(" ".join(source.split()), []).append(line)
    pools = (dict.fromkeys(text.strip() for line in lines for text in references[line]) for lines in groups.values())
    return [lines[0] for lines in groups.values()], [list(filter(None, pool)) or [""] for pool in pools]


def format_reference_count(references: CandidateLists) -> str:
    """Returns the first field of a signature."""
    counts = set(map(len, references))
    return f"nrefs:{counts.pop() if len(counts) == 1 else 'var'}"


def check_has_lines(lines: Sequence[object]) -> None:
    if isinstance(lines, str):  # it would be scored character by character
        raise TypeError("expected a list of sentences, not one string")
