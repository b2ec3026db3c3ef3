from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mmtk.cli.options import ImageRoot
from mmtk.cli.path_roles import FILE_OUTPUT, MODEL_INPUT, TEXT_INPUT
from mmtk.cli.training_options import Device
from mmtk.corpus.lines import write_line_batches
from mmtk.report.examples import DEFAULT_EXAMPLE_COUNT, MAX_EXAMPLES, read_examples


def report(
    run_directory: Annotated[
        Path, Argument(metavar="DIR", help="The --out of bt-iterate, train-nmt or train-t2i."), MODEL_INPUT
    ],
    output_path: Annotated[
        Path, Option("--out", "-o", metavar="FILE.html", help="The page; - is standard output."), FILE_OUTPUT
    ],
    records: Annotated[
        Path | None,
        Option(metavar="FILE", help="Examples: src and image, optionally tgt. [default: the run's own captions]"),
        TEXT_INPUT,
    ] = None,
    examples: Annotated[
        int, Option(metavar="N", min=0, max=MAX_EXAMPLES, help="Number of examples, from the start of the file.")
    ] = DEFAULT_EXAMPLE_COUNT,
    device: Device = "auto",
    image_root: ImageRoot = None,
) -> None:
    """Show a run, finished or not, as one self-contained HTML page.

    It has the results, the training curves, each round's generated images, and each word's attention map.

    Example:
      mmtk report bt --out bt.html
      mmtk report bt --records test.jsonl --examples 12 --out bt.html
    """
    examples_or_count = read_examples(records, examples, image_root) if records else examples

    from mmtk.report.page import make_page

    write_line_batches([[make_page(run_directory, examples_or_count, device)]], output_path)
