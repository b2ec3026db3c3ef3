from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mmtk.cli import translating_options as shared
from mmtk.cli.options import ImageRoot, OutputFile, RecordsFile
from mmtk.cli.path_roles import DIRECTORY_OUTPUT, MODEL_INPUT
from mmtk.cli.streaming import write_with_progress
from mmtk.cli.training_options import Device, Seed
from mmtk.corpus.lines import count_lines
from mmtk.corpus.records import format_record, read_record_batches
from mmtk.search.config import Decoding


def pseudo_triplet(
    model: Annotated[Path, Argument(metavar="MODEL", help="A translator, or a generator."), MODEL_INPUT],
    records: RecordsFile = None,
    image_dir: Annotated[
        Path, Option(metavar="DIR", help="Output directory for generated images."), DIRECTORY_OUTPUT
    ] = Path("pictures"),
    beam: shared.Beam = None,
    max_length: shared.MaxLength = None,
    sample: shared.Sample = False,
    temperature: shared.Temperature = 1.0,
    top_k: shared.TopK = 0,
    top_p: shared.TopP = 1.0,
    seed: Seed = 1,
    batch_size: shared.BatchSize = None,
    precision: shared.Precision = "auto",
    device: Device = "auto",
    image_root: ImageRoot = None,
    output_path: OutputFile = None,
) -> None:
    """Complete each record to a triplet with a model's output.

    A translator adds tgt to captions, and a generator adds image to pairs. Existing fields are kept.

    Example:
      mmtk pseudo-triplet nmt captions.jsonl > triplets.jsonl
      mmtk pseudo-triplet t2i pairs.jsonl --image-dir drawn > triplets.jsonl
    """
    decoding = Decoding(
        beam, sample=sample, temperature=temperature, top_k=top_k, top_p=top_p, seed=seed, max_length=max_length
    )
    line_count = count_lines(records)

    from mmtk.backtranslation.pseudo_triplets import add_images, add_translations
    from mmtk.devices import choose_device
    from mmtk.models.gan.model import get_caption_keys, read_gan_config
    from mmtk.models.storage.model_directory import GENERATOR, read_config
    from mmtk.search.translator import Translator

    if read_config(model)["kind"] == GENERATOR:
        caption_keys = get_caption_keys(read_gan_config(model).languages)
        batches = read_record_batches(records, require=caption_keys, image_root=image_root)
        triplets = add_images(batches, model, image_dir, seed, choose_device(device))
    else:
        translator = Translator(model, device=device, precision=precision, batch_size=batch_size, caches=True)
        batches = read_record_batches(records, require=["src"], image_root=image_root, max_lines=translator.chunk_size)
        triplets = add_translations(batches, translator, decoding)
    write_with_progress((list(map(format_record, batch)) for batch in triplets), "filling in", line_count, output_path)
