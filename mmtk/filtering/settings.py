"""Settings of `mmtk filter`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from mmtk.corpus.lines import is_stdin
from mmtk.errors import UsageError

LengthUnit = Literal["words", "characters"]

MIN_SIMILARITY = 0.75  # chosen with bench/transliteration_rules.py


@dataclass(frozen=True)
class Split:
    path: Path
    size: int

    @classmethod
    def parse(cls, option: str) -> Self:
        name, _, size = option.rpartition("=")
        if not name or is_stdin(Path(name)) or not size.isdecimal() or not 0 < float(size) < 1e18:
            raise UsageError(f"--split {option} must be FILE=RECORD_COUNT, such as test.jsonl=2000")
        return cls(Path(name).expanduser(), int(size))


@dataclass(frozen=True)
class FilterSettings:
    """The options of `mmtk filter`, under the same names. The defaults keep everything."""

    transliterations: bool = False
    max_distance: int | None = None
    min_similarity: float | None = None
    min_length: int | None = None
    max_length: int | None = None
    max_ratio: float | None = None
    length_unit: LengthUnit = "words"
    exclude: tuple[Path, ...] = ()
    dedupe: bool = False
    join: int = 1
    splits: tuple[Split, ...] = ()
    sample: int | None = None
    whole_docs: bool = False
    seed: int = 1

    def __post_init__(self) -> None:
        if not self.transliterations and (self.max_distance is not None or self.min_similarity is not None):
            raise UsageError("--max-distance and --min-similarity require --transliterations")
        if self.max_distance is not None and self.min_similarity is not None:
            raise UsageError("--max-distance and --min-similarity are mutually exclusive")
        if self.max_length is not None and (self.min_length or 0) > self.max_length:
            raise UsageError("--min-length is above --max-length, which would drop everything")
        if self.whole_docs and not self.uses_random_sampling:
            raise UsageError("--whole-docs requires --split or --sample")

    @property
    def uses_random_sampling(self) -> bool:
        """If true, no record can be written before all are read."""
        return bool(self.splits) or self.sample is not None
