from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mmtk.cli import training_options as shared
from mmtk.cli.options import ImageRoot
from mmtk.cli.path_roles import MODEL_INPUT, TEXT_INPUT, TEXT_INPUT_OR_STDIN_UNLESS_SRC
from mmtk.corpus.lines import read_inputs
from mmtk.errors import UsageError
from mmtk.omissions import count_omitted
from mmtk.training.config import RuntimeConfig
from mmtk.training.nmt.config import NmtConfig


@shared.expand_training_options
def train_nmt(
    options: NmtConfig,
    runtime: RuntimeConfig,
    output_directory: shared.OutputDirectory,
    records: Annotated[
        Path | None,
        Argument(metavar="RECORDS", help="With src and tgt; standard input if missing or -."),
        TEXT_INPUT_OR_STDIN_UNLESS_SRC,
    ] = None,
    src: Annotated[Path | None, Option(metavar="FILE", help="Source lines, instead of RECORDS."), TEXT_INPUT] = None,
    tgt: Annotated[Path | None, Option(metavar="FILE", help="Their translations."), TEXT_INPUT] = None,
    dev: Annotated[Path | None, Option(metavar="RECORDS", help="Pairs for model selection."), TEXT_INPUT] = None,
    dev_src: Annotated[Path | None, Option(metavar="FILE", help="Dev sources, instead of --dev."), TEXT_INPUT] = None,
    dev_tgt: Annotated[Path | None, Option(metavar="FILE", help="Their translations."), TEXT_INPUT] = None,
    init: Annotated[Path | None, Option(metavar="MODEL", help="Fine-tune this translator."), MODEL_INPUT] = None,
    generator: Annotated[
        Path | None, Option(metavar="MODEL", help="Generates new images each epoch for pairs without one."), MODEL_INPUT
    ] = None,
    subwords: Annotated[Path | None, Option(metavar="SPM", help="Use an existing subword model."), MODEL_INPUT] = None,
    image_root: ImageRoot = None,
) -> None:
    """Train a translator on raw parallel text.

    Records with an image make it multimodal.

    Example:
      mmtk train-nmt --src train.en --tgt train.de --dev-src val.en --dev-tgt val.de --out nmt --max-minutes 10
      mmtk train-nmt pairs.jsonl --dev dev.jsonl --init nmt --bert google-bert/bert-base-uncased --out fused
      mmtk train-nmt names.jsonl --dev dev.jsonl --preset transliterate --out katakana
    """
    for records_path, src_path, tgt_path, expected in (
        (records, src, tgt, "RECORDS, or both --src and --tgt"),
        (dev, dev_src, dev_tgt, "--dev, or both --dev-src and --dev-tgt"),
    ):
        if bool(src_path) != bool(tgt_path) or (records_path and src_path):
            raise UsageError(f"expected either {expected}")

    from mmtk.training.nmt import train as training
    from mmtk.training.record_dataset import RecordDataset
    from mmtk.training.run_directory import get_saved_input_path

    def read_pairs(role: str, records_path: Path | None, src_path: Path | None, tgt_path: Path | None) -> RecordDataset:
        saved_input_path = get_saved_input_path(output_directory, role)
        if src_path and tgt_path:
            return RecordDataset.from_aligned(src_path, tgt_path, saved_path=saved_input_path)
        return RecordDataset.from_records(
            records_path, require=["src", "tgt"], saved_path=saved_input_path, image_root=image_root
        )

    readers = [(src or records, lambda: read_pairs("train", records, src, tgt))]
    if dev or dev_src:
        readers.append((dev_src or dev, lambda: read_pairs("dev", dev, dev_src, dev_tgt)))
    train_set, *dev_sets = read_inputs(readers)
    dev_set = dev_sets[0] if dev_sets else None
    if "image_encoder" in vars(options) and not (train_set.image_paths or generator or init):
        count_omitted('records without an "image" for --picture-encoder', train_set.count)
    warm_start = training.WarmStartPaths(init, generator, subwords)
    training.train_nmt(train_set, dev_set, output_directory, options, runtime, warm_start)
