from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mmtk.cli import training_options as shared
from mmtk.cli.options import ImageRoot
from mmtk.cli.path_roles import MODEL_INPUT, TEXT_INPUT_OR_STDIN
from mmtk.training.config import RuntimeConfig
from mmtk.training.t2i.config import T2iConfig


@shared.expand_training_options
def train_t2i(
    options: T2iConfig,
    runtime: RuntimeConfig,
    output_directory: shared.OutputDirectory,
    records: Annotated[
        Path | None,
        Argument(metavar="RECORDS", help="With src, image and optionally tgt; standard input if missing or -."),
        TEXT_INPUT_OR_STDIN,
    ] = None,
    init: Annotated[Path | None, Option(metavar="MODEL", help="Fine-tune this generator."), MODEL_INPUT] = None,
    image_root: ImageRoot = None,
) -> None:
    """Train a text-to-image generator on captioned images.

    Records with a tgt train BiAttnGAN, which reads both languages; records without one train AttnGAN.
    The text encoders first learn to match captions with images, and then the GAN trains. --max-steps and
    --max-epochs apply to each of the two phases, --max-minutes to both together.
    A larger budget extends only the second. Each save writes a grid of sample images to MODEL/samples.

    Example:
      mmtk pseudo-triplet nmt captions.jsonl | mmtk train-t2i --out t2i --preset tiny --max-minutes 10
    """
    from mmtk.training.record_dataset import RecordDataset
    from mmtk.training.run_directory import get_saved_input_path
    from mmtk.training.t2i import train as training

    saved_input_path = get_saved_input_path(output_directory, "train")
    dataset = RecordDataset.from_records(
        records, require=("src", "image"), saved_path=saved_input_path, image_root=image_root
    )
    training.train_t2i(dataset, output_directory, options, runtime, init)
