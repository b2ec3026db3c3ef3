from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mmtk.cli.options import ImageRoot, OutputFile
from mmtk.cli.path_roles import MODEL_INPUT, TEXT_INPUT, TEXT_INPUT_OR_STDIN
from mmtk.cli.score import ScoreFormat
from mmtk.cli.training_options import Device
from mmtk.corpus.lines import write_line_batches
from mmtk.image_metrics.config import IMAGE_METRICS, INCEPTION_SIZE, ImageMetricConfig
from mmtk.metrics.formatting import format_as_json_lines, format_as_text


def score_images(
    records: Annotated[
        list[Path] | None,
        Argument(metavar="RECORDS", help="Records with an image, a file for each system; standard input if missing."),
        TEXT_INPUT_OR_STDIN,
    ] = None,
    ref: Annotated[Path | None, Option(metavar="RECORDS", help="Real images. Adds FID."), TEXT_INPUT] = None,
    damsm_directory: Annotated[
        Path | None, Option("--matcher", metavar="GENERATOR", help="From train-t2i. Adds R-precision."), MODEL_INPUT
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            autocompletion=lambda: IMAGE_METRICS,
            help=f"{', '.join(IMAGE_METRICS)}. Repeatable. [default: all that apply]",
        ),
    ] = None,
    inception_weights: Annotated[
        str, Option("--judge", metavar="DIR", help="Local Inception v3 weights, instead of the hub's."), MODEL_INPUT
    ] = ImageMetricConfig.judge,
    size: Annotated[
        int, Option(min=8, max=INCEPTION_SIZE, metavar="PIXELS", help="Resize all images to this size before scoring.")
    ] = INCEPTION_SIZE,
    output_format: ScoreFormat = "text",
    device: Device = "auto",
    image_root: ImageRoot = None,
    output_path: OutputFile = None,
) -> None:
    """Score images: Inception score, FID, R-precision.

    Uses torchvision's Inception v3, so scores are not comparable with the TensorFlow-based ones in most papers.

    Example:
      mmtk pseudo-triplet t2i pairs.jsonl --image-dir drawn | mmtk score-images --ref photos.jsonl
      mmtk score-images initial.jsonl final.jsonl --ref photos.jsonl --size 64 --matcher t2i
    """
    config = ImageMetricConfig(ref, damsm_directory, metric or (), inception_weights, size, device)

    from mmtk.image_metrics.evaluate import score_image_files

    rows = score_image_files(records or [], config, image_root=image_root)
    write_line_batches([format_as_json_lines(rows) if output_format == "jsonl" else format_as_text(rows)], output_path)
