"""Record counts of one `mmtk filter` run."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class FilterReport:
    read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # by the first rule that matches
    joined: tuple[int, int] | None = None  # record counts before and after joining
    split_counts: dict[Path, int] = field(default_factory=dict)
    kept: int = 0

    def __str__(self) -> str:
        parts = [f"read {self.read:,}"]
        if self.dropped:
            parts.append("dropped " + ", ".join(f"{count:,} {reason}" for reason, count in self.dropped.items()))
        if self.joined:
            parts.append("joined {:,} into {:,}".format(*self.joined))
        parts += [f"{count:,} to {path}" for path, count in self.split_counts.items()]
        return "; ".join([*parts, f"kept {self.kept:,}"])
