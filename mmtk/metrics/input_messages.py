"""Warnings about the inputs of `score`: text that appears tokenized, and ignored lines."""

from collections.abc import Sequence

from mmtk.metrics.input_files import InputText
from mmtk.progress import log_message

_MIN_TOKENIZED_LINES = 100  # sacreBLEU's threshold


def warn_of_tokenized_input(
    hypotheses: Sequence[InputText], references: Sequence[InputText], tokenizer: str | None
) -> None:
    """Warns of a side that is tokenized while the other is not, and of both unless `tokenizer` was chosen."""
    reference_names = {_is_tokenized(text.lines): text.name for text in references}
    for name, lines in hypotheses:
        is_tokenized = _is_tokenized(lines)
        if is_tokenized is True and False in reference_names:
            _warn_of_mismatch(name, reference_names[False])
        elif is_tokenized is False and True in reference_names:
            _warn_of_mismatch(reference_names[True], name)
        elif tokenizer is None and (count := sum(line.endswith(" .") for line in lines)) >= _MIN_TOKENIZED_LINES:
            log_message(
                f"{name}: {count:,} lines end in a tokenized period ('.'). It looks like you forgot to detokenize your"
                " test data, which may hurt your score; if it is tokenized on purpose, pass --tokenizer none"
            )


def report_ignored_lines(
    references: Sequence[InputText], scored_indices: Sequence[int], metrics: Sequence[str]
) -> None:
    """`scored_indices` are the lines that remain once those with the same source are pooled."""
    line_count = len(references[0].lines)
    blank_counts = [sum(not line.strip() for line in row) for row in zip(*(t.lines for t in references), strict=True)]
    unreferenced_count = blank_counts.count(len(references))
    counts = {
        "blank references ignored": sum(blank_counts) - unreferenced_count * len(references),
        "lines without a reference" + ", left out of ribes" * ("ribes" in metrics): unreferenced_count,
        "hypotheses ignored for repeating an earlier line's source": line_count - len(scored_indices),
    }
    if any(counts.values()):
        details = "; ".join(f"{label}: {count:,}" for label, count in counts.items() if count)
        log_message(f"score: lines read: {line_count:,}; {details}")


def _is_tokenized(lines: Sequence[str]) -> bool | None:
    """Whether a space precedes most commas and final periods. None if there are none."""
    text = "\n".join(map(str.rstrip, lines)) + "\n"
    marks = (", ", ".\n", "。", "、")
    mark_count = sum(map(text.count, marks))
    return 2 * sum(text.count(" " + mark) for mark in marks) > mark_count if mark_count else None


def _warn_of_mismatch(tokenized_name: str, raw_name: str) -> None:
    log_message(
        f"{tokenized_name} has tokenized punctuation and {raw_name} does not. It looks like you forgot to detokenize"
        " your test data, which may hurt your score; run `mmtk tokenize --lang CODE --reverse` on it"
    )
