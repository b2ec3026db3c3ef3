from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from mmtk.cli.options import OutputFile
from mmtk.cli.path_roles import TEXT_INPUT, TextInput
from mmtk.cores import get_cpu_count
from mmtk.errors import UsageError
from mmtk.metrics import METRICS, Settings

ScoreFormat = Annotated[Literal["text", "jsonl"], Option("--format", help="Output format.")]


def score(
    hypotheses: Annotated[
        list[Path] | None,
        Argument(metavar="HYP", help="Translations, plain or from --nbest; standard input if missing or -."),
        TextInput(defaults_to_stdin=True, is_system_output=True),
    ] = None,
    ref: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Reference lines, or records with tgt. Repeatable."), TEXT_INPUT
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            autocompletion=lambda: [name.removesuffix("K") for name in METRICS],
            help=f"{', '.join(METRICS)}. Repeatable. [default: bleu]",
        ),
    ] = None,
    confidence: Annotated[bool, Option("--confidence", help="Add a 95% bootstrap interval.")] = False,
    paired: Annotated[bool, Option("--paired", help="Add the p-value of each file against the first.")] = False,
    sentences: Annotated[bool, Option("--sentences", help="Score each line separately.")] = False,
    src: Annotated[
        Path | None, Option(metavar="FILE", help="Lines with equal sources pool references and count once."), TEXT_INPUT
    ] = None,
    contrast: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="`translate --rescore` of wrong translations; HYP is that of the right ones."),
        TextInput(is_system_output=True),
    ] = None,
    tokenizer: Annotated[
        str | None,
        Option(metavar="NAME", help="sacreBLEU's 13a, intl, none, ja-mecab, zh, char... [default: by script]"),
    ] = None,
    lowercase: Annotated[bool, Option("--lowercase", help="Ignore case in every metric.")] = False,
    case_sensitive: Annotated[bool, Option("--case-sensitive", help="Case-sensitive TER and RIBES.")] = False,
    forgive_variants: Annotated[
        bool, Option("--forgive-variants", help="Accept other katakana spellings in accuracy, top-K, mrr and cer.")
    ] = False,
    chrf_eps_smoothing: Annotated[bool, Option("--chrf-eps-smoothing", help="Original smoothing (eff:no).")] = False,
    ribes_alpha: Annotated[float, Option(min=0, metavar="X", help="Weight of precision.")] = Settings.ribes_alpha,
    ribes_beta: Annotated[float, Option(min=0, metavar="X", help="Weight of brevity.")] = Settings.ribes_beta,
    output_format: ScoreFormat = "text",
    output_path: OutputFile = None,
) -> None:
    """Score translations: BLEU, chrF, TER, RIBES, accuracy and more.

    Each score comes with a signature of its settings. RIBES ranges from 0 to 1, the others to 100.
    Japanese references select the ja-mecab tokenizer.

    Example:
      mmtk translate nmt < test.en | mmtk score --ref test.de
      mmtk score text.ja round*.ja --ref test.ja --metric bleu --metric ribes --confidence --paired
      mmtk translate names --nbest 5 < test.en | mmtk score --ref test.ja --src test.en --metric top-5
      mmtk score right.jsonl --contrast wrong.jsonl
    """
    from mmtk.corpus.lines import write_line_batches
    from mmtk.metrics.files import Detail, contrast_files, score_files
    from mmtk.metrics.formatting import format_as_json_lines, format_as_text

    settings = Settings(
        tokenizer, lowercase, case_sensitive, chrf_eps_smoothing, ribes_alpha, ribes_beta, forgive_variants
    )
    files, detail = hypotheses or [], Detail(sentences, confidence, paired)
    if contrast:
        if ref or metric or src or settings != Settings():
            raise UsageError("--contrast compares a model's scores, not text; drop --ref, --metric and their options")
        rows = contrast_files(files, contrast, detail)
    elif ref:
        metrics = list(dict.fromkeys(name.lower() for name in metric or ["bleu"]))
        rows = score_files(files, ref, metrics, settings, detail, source=src, processes=get_cpu_count())
    else:
        raise UsageError("no references to score against; pass --ref FILE or --contrast FILE")
    write_line_batches([format_as_json_lines(rows) if output_format == "jsonl" else format_as_text(rows)], output_path)
