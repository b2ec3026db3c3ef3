from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from mmtk.backtranslation.config import BtOverrides, IterationConfig
from mmtk.backtranslation.results import format_results_table
from mmtk.cli import training_options as shared
from mmtk.cli.options import ImageRoot
from mmtk.cli.path_roles import MODEL_INPUT, TEXT_INPUT
from mmtk.corpus.lines import read_inputs, write_line_batches
from mmtk.training.config import RuntimeConfig


@shared.expand_training_options
def bt_iterate(
    options: BtOverrides,
    runtime: RuntimeConfig,
    pairs: Annotated[Path, Option(metavar="RECORDS", help="Parallel text: src and tgt."), TEXT_INPUT],
    captions: Annotated[Path, Option(metavar="RECORDS", help="Captioned images: src and image."), TEXT_INPUT],
    dev: Annotated[Path, Option(metavar="RECORDS", help="Held-out pairs, with or without images."), TEXT_INPUT],
    output_directory: shared.OutputDirectory,
    rounds: Annotated[
        int | None, Option(min=0, help="Number of retraining rounds. [default: 3; 15 with --preset thesis]")
    ] = None,
    test: Annotated[Path | None, Option(metavar="RECORDS", help="Test set for scoring each stage."), TEXT_INPUT] = None,
    triplets: Annotated[Path | None, Option(metavar="RECORDS", help="Baseline's true triplets."), TEXT_INPUT] = None,
    init: Annotated[Path | None, Option(metavar="DIR", help="Start the rounds from this run."), MODEL_INPUT] = None,
    text_control: Annotated[
        bool, Option("--text-control", help="Also run the same self-training without images, as a baseline.")
    ] = False,
    image_root: ImageRoot = None,
) -> None:
    """Train a multimodal translator from parallel text and captioned images.

    A translator and an image generator are trained in rounds, each on the other's output. The budget applies to
    each stage. The best model by dev BLEU is DIR/best, and the final table shows whether the images helped.

    Example:
      mmtk bt-iterate --pairs pairs.jsonl --captions captions.jsonl --dev dev.jsonl --out bt --max-minutes 5
    """
    from mmtk.backtranslation import algorithm
    from mmtk.backtranslation.stages import Corpora
    from mmtk.training import distributed
    from mmtk.training.record_dataset import RecordDataset
    from mmtk.training.run_directory import get_saved_input_path

    inputs = {"pairs": pairs, "captions": captions, "dev": dev, "test": test, "triplets": triplets}
    required_keys = {"captions": ["src", "image"], "triplets": ["src", "tgt", "image"]}

    def read_dataset(role: str, path: Path) -> RecordDataset:
        keys, saved = required_keys.get(role, ["src", "tgt"]), get_saved_input_path(output_directory, role)
        return RecordDataset.from_records(path, require=keys, saved_path=saved, image_root=image_root)

    paths = {role: path for role, path in inputs.items() if path}
    datasets = read_inputs([(path, partial(read_dataset, role, path)) for role, path in paths.items()])
    corpora = Corpora(**dict(zip(paths, datasets, strict=True)))
    iteration = IterationConfig(rounds, init, text_control)
    results = algorithm.run_back_translation(corpora, output_directory, options, runtime, iteration)
    if distributed.is_main_process():
        write_line_batches([format_results_table(results)])
