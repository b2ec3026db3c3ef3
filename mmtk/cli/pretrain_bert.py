from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mmtk.cli import training_options as shared
from mmtk.cli.path_roles import TEXT_INPUT, TEXT_INPUT_OR_STDIN_UNLESS_SRC
from mmtk.errors import UsageError
from mmtk.training.bert.config import BertConfig
from mmtk.training.config import RuntimeConfig


@shared.expand_training_options
def pretrain_bert(
    options: BertConfig,
    runtime: RuntimeConfig,
    output_directory: shared.OutputDirectory,
    records: Annotated[
        Path | None,
        Argument(metavar="RECORDS", help="With src, in order; standard input if missing or -."),
        TEXT_INPUT_OR_STDIN_UNLESS_SRC,
    ] = None,
    src: Annotated[Path | None, Option(metavar="FILE", help="Text lines, instead of RECORDS."), TEXT_INPUT] = None,
) -> None:
    """Continue BERT's pre-training on source-language text.

    The objectives are masked language modeling and next sentence prediction. Pass DIR to train-nmt as --bert. The
    paper that proposed this found that it lowers BLEU.

    Example:
      mmtk pretrain-bert --src talks.en --out talks-bert --max-minutes 30
    """
    if records and src:
        raise UsageError("expected either RECORDS or --src, got both")

    from mmtk.training.bert import train as training
    from mmtk.training.record_dataset import RecordDataset
    from mmtk.training.run_directory import get_saved_input_path

    saved_input_path = get_saved_input_path(output_directory, "train")
    if src:
        dataset = RecordDataset.from_aligned(src, None, saved_path=saved_input_path)
    else:
        dataset = RecordDataset.from_records(records, require=["src"], saved_path=saved_input_path)
    training.pretrain_bert(dataset, output_directory, options, runtime)
