"""Metric settings and results. It imports no library, so that `mmtk --help` starts quickly."""

from dataclasses import dataclass

from mmtk.errors import UsageError

# Metrics that compare whole lines with the references. K is a positive integer.
EXACT_MATCH_METRICS = ("accuracy", "top-K", "mrr", "cer")
METRICS = ("bleu", "chrf", "ter", "ribes", *EXACT_MATCH_METRICS)


@dataclass(frozen=True)
class Score:
    metric: str
    score: float
    signature: str
    interval: tuple[float, float] | None = None
    p_value: float | None = None
    deviation: float | None = None


@dataclass(frozen=True)
class Settings:
    tokenizer: str | None = None  # a sacreBLEU tokenizer name; None selects the metric's default
    lowercase: bool = False  # for the metrics that are case-sensitive by default
    case_sensitive: bool = False  # for TER and RIBES, which ignore case by default
    chrf_eps_smoothing: bool = False
    ribes_alpha: float = 0.25
    ribes_beta: float = 0.10
    forgive_variants: bool = False  # for EXACT_MATCH_METRICS

    def __post_init__(self) -> None:
        if self.lowercase and self.case_sensitive:
            raise UsageError("--lowercase and --case-sensitive are mutually exclusive")
