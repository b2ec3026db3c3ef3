"""Scores the output files of several systems with several metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mmtk.corpus.lines import check_same_length, get_display_name, read_inputs
from mmtk.errors import MmtkError, UsageError
from mmtk.metrics.contrast import compute_contrastive_scores, read_log_perplexities
from mmtk.metrics.formatting import Row
from mmtk.metrics.input_files import InputText, normalize_nfc_consistently, read_side
from mmtk.metrics.input_messages import report_ignored_lines, warn_of_tokenized_input
from mmtk.metrics.nbest import read_hypotheses
from mmtk.metrics.scorer import Hypotheses, Scorer, parse_top_k
from mmtk.metrics.segment_statistics import SegmentStatistics
from mmtk.metrics.settings import EXACT_MATCH_METRICS, Settings
from mmtk.progress import Progress, log_message


@dataclass(frozen=True)
class Detail:
    """Selects sentence scores, confidence intervals and paired tests."""

    sentences: bool = False
    confidence: bool = False
    paired: bool = False

    def check_options(self, system_count: int) -> None:
        if self.sentences and (self.confidence or self.paired):
            raise UsageError("--confidence and --paired apply to whole files; omit them or --sentences")
        if self.paired and system_count < 2:
            raise UsageError("--paired tests each file against the first; pass at least two")

    def make_rows(
        self, paths: Sequence[Path], metrics: Sequence[Sequence[SegmentStatistics]], lines: Sequence[int]
    ) -> list[Row]:
        """`metrics[m][f]` has the statistics of metric m on file f. `lines` are the scored line indices."""
        rows = []
        with Progress("score", len(paths), "files") as progress:
            for path, *file_statistics in zip(paths, *metrics, strict=True):
                if self.sentences:
                    table = zip(lines, *map(SegmentStatistics.compute_sentence_scores, file_statistics), strict=True)
                    rows += [Row(str(path), line + 1, scores) for line, *scores in table]
                else:
                    baselines = [files[0] if self.paired else None for files in metrics]
                    scores = [
                        statistics.compute_corpus_score(self.confidence, baseline)
                        for statistics, baseline in zip(file_statistics, baselines, strict=True)
                    ]
                    rows.append(Row(str(path), None, scores))
                progress.advance()
        return rows


def score_files(
    hypotheses: Sequence[Path],
    references: Sequence[Path],
    metrics: Sequence[str],
    settings: Settings,
    detail: Detail,
    *,
    source: Path | None = None,
    processes: int = 1,
) -> list[Row]:
    detail.check_options(len(hypotheses))
    if settings.forgive_variants and not any(name in EXACT_MATCH_METRICS or parse_top_k(name) for name in metrics):
        raise UsageError(f"--forgive-variants applies to {', '.join(EXACT_MATCH_METRICS)}; choose one with --metric")
    sides = [(path, "tgt") for path in (*references, *hypotheses)] + ([(source, "src")] if source else [])
    texts = read_inputs([(path, partial(read_side, path, side)) for path, side in sides])
    source_text = texts.pop() if source else None
    texts = normalize_nfc_consistently(texts)
    reference_lines = [text.lines for text in texts[: len(references)]]
    systems = [read_hypotheses(text.lines, text.name) for text in texts[len(references) :]]
    sources = normalize_nfc_consistently([source_text])[0].lines if source_text else None
    _check_line_counts([*references, *hypotheses], [*reference_lines, *systems])
    if not reference_lines[0]:
        raise MmtkError(f"{get_display_name(references[0])} is empty; there is nothing to score against")
    if sources is not None:
        check_same_length(get_display_name(source), len(sources), texts[0].name, len(texts[0].lines))
    scorers = [Scorer(reference_lines, metric, settings, sources) for metric in metrics]
    for path, lines in zip(hypotheses, systems, strict=True):
        _warn_of_few_candidates(path, lines, metrics)
    outputs = list(zip(map(get_display_name, hypotheses), systems, strict=True))
    best_texts = [InputText(name, [_get_best_candidate(line) for line in lines]) for name, lines in outputs]
    warn_of_tokenized_input(best_texts, texts[: len(references)], settings.tokenizer)
    with Progress("count", len(scorers) * len(systems) * len(scorers[0].lines)) as progress:
        results = [scorer.collect_all_statistics(outputs, detail.sentences, processes, progress) for scorer in scorers]
    rows = detail.make_rows(hypotheses, results, scorers[0].lines)
    report_ignored_lines(texts[: len(references)], scorers[0].lines, metrics)
    return rows


def contrast_files(correct: Sequence[Path], incorrect: Sequence[Path], detail: Detail) -> list[Row]:
    """Each system has one file of scores for the correct translations and one for the incorrect ones."""
    detail.check_options(len(correct))
    if len(correct) != len(incorrect):
        raise UsageError(f"pass one --contrast for each file of scores: expected {len(correct)}, got {len(incorrect)}")
    paths = [*correct, *incorrect]
    values = read_inputs([(path, partial(read_log_perplexities, path)) for path in paths])
    _check_line_counts(paths, values)
    statistics = list(map(compute_contrastive_scores, values[: len(correct)], values[len(correct) :]))
    return detail.make_rows(correct, [statistics], range(len(values[0])))


def _get_best_candidate(line: str | Sequence[str]) -> str:
    return line if isinstance(line, str) else next(iter(line), "")


def _check_line_counts(paths: Sequence[Path], files: Sequence[Sequence[object]]) -> None:
    for path, lines in zip(paths, files, strict=True):
        check_same_length(get_display_name(path), len(lines), get_display_name(paths[0]), len(files[0]))


def _warn_of_few_candidates(path: Path, lines: Hypotheses, metrics: Sequence[str]) -> None:
    max_count = max(1 if isinstance(line, str) else len(line) for line in lines)
    for metric in metrics:
        if max_count < (2 if metric == "mrr" else parse_top_k(metric) or 0):
            log_message(
                f"{get_display_name(path)}: no line has more than {max_count} candidate{'s' * (max_count != 1)}, "
                f"too few for {metric}; write it with `mmtk translate --nbest {parse_top_k(metric) or 10}`"
            )
