"""Tables as aligned lines of plain text."""

from collections.abc import Container, Sequence


def format_table(rows: Sequence[Sequence[str]], left_aligned_columns: Container[int] = ()) -> list[str]:
    """Columns are right-aligned unless their index is in `left_aligned_columns`."""
    columns = []
    for index, cells in enumerate(zip(*rows, strict=True)):
        pad, width = str.ljust if index in left_aligned_columns else str.rjust, max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
