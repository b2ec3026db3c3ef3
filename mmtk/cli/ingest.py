from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from mmtk.cli.options import ImageRoot, OutputFile
from mmtk.cli.path_roles import TEXT_INPUT, TEXT_INPUT_OR_STDIN_UNLESS_SRC
from mmtk.corpus.records import (
    batch_records,
    format_columns,
    format_record,
    read_aligned_records,
    read_record_batches,
    swap_sides,
)
from mmtk.errors import UsageError


def ingest(
    file: Annotated[
        Path | None, Argument(metavar="FILE", help="Standard input if missing or -."), TEXT_INPUT_OR_STDIN_UNLESS_SRC
    ] = None,
    file_format: Annotated[
        Literal["tsv", "coco", "flickr", "edict", "records"] | None, Option("--format", help="The format of FILE.")
    ] = None,
    src: Annotated[Path | None, Option(metavar="FILE", help="Source sentences, one per line."), TEXT_INPUT] = None,
    tgt: Annotated[Path | None, Option(metavar="FILE", help="Aligned translations."), TEXT_INPUT] = None,
    images: Annotated[Path | None, Option(metavar="LIST", help="Aligned image paths."), TEXT_INPUT] = None,
    docs: Annotated[Path | None, Option(metavar="LIST", help="Aligned document ids."), TEXT_INPUT] = None,
    image_root: ImageRoot = None,
    swap: Annotated[bool, Option("--swap", help="Exchange source and target.")] = False,
    columns: Annotated[
        str | None, Option(metavar="KEYS", help="TSV: each column's key, as in -,src,tgt,image; - skips one.")
    ] = None,
    header: Annotated[bool | None, Option("--header/--no-header", help="TSV: whether row 1 names the columns.")] = None,
    quoted: Annotated[bool | None, Option("--quoted/--no-quoted", help="Tables: whether cells are quoted.")] = None,
    output_path: OutputFile = None,
) -> None:
    """Convert aligned files, tables, captions or a dictionary into records.

    Records are the JSON Lines that the other commands read. A table's columns, header and quoting are
    detected unless specified.

    Example:
      mmtk ingest --src train.en --tgt train.de > pairs.jsonl
      mmtk ingest captions.json --format coco --image-root train2014 > captions.jsonl
      mmtk ingest edict --format edict --encoding euc-jp > glosses.jsonl
    """
    from mmtk.cli.streaming import write_with_progress
    from mmtk.corpus.formats.coco import read_coco
    from mmtk.corpus.formats.edict import read_edict_batches
    from mmtk.corpus.formats.flickr import read_flickr_batches
    from mmtk.corpus.formats.tsv import read_tsv_columns
    from mmtk.corpus.lines import count_lines

    if not (src and not file and not file_format) and not (file_format and not any((src, tgt, images, docs))):
        raise UsageError("expected either FILE with --format, or --src with any of --tgt, --images and --docs")
    if file_format != "tsv" and (columns or header is not None):
        raise UsageError("--columns and --header require --format tsv")
    if file_format not in ("tsv", "flickr", "edict") and quoted is not None:
        raise UsageError("--quoted requires --format tsv, flickr or edict")

    line_count = None if file_format in ("coco", "edict") else count_lines(src or file)
    order_sides = swap_sides if swap else lambda record: record
    if file_format == "tsv":
        tables = read_tsv_columns(file, columns=columns, header=header, quoted=quoted)
        formatted_tables = (format_columns(order_sides(table), image_root) for table in tables)
        write_with_progress(formatted_tables, "ingest", line_count, output_path)
        return

    if file_format == "flickr":
        batches = read_flickr_batches(file, image_root=image_root, quoted=quoted)
    elif file_format == "edict":
        batches = read_edict_batches(file, quoted=quoted)
    elif file_format == "records":
        batches = read_record_batches(file, image_root=image_root)
    elif src:
        batches = batch_records(read_aligned_records(src, tgt, images, docs, image_root=image_root))
    else:
        batches = batch_records(read_coco(file, image_root=image_root))
    lines = ([format_record(order_sides(record)) for record in batch] for batch in batches)
    write_with_progress(lines, "ingest", line_count, output_path)
