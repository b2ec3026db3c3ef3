"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mmtk.cli.path_roles import IMAGE_INPUT, TEXT_INPUT_OR_STDIN, FileOutput

_ENCODING_HELP = "Encoding of all inputs or of FILE, such as cp932 or utf-16. Repeatable. [default: utf-8]"

InputFile = Annotated[
    Path | None, Argument(metavar="FILE", help="Standard input if missing or -."), TEXT_INPUT_OR_STDIN
]
RecordsFile = Annotated[
    Path | None, Argument(metavar="RECORDS", help="Standard input if missing or -."), TEXT_INPUT_OR_STDIN
]
EncodingOptions = Annotated[list[str] | None, Option("--encoding", metavar="[FILE=]NAME", help=_ENCODING_HELP)]
OutputFile = Annotated[
    Path | None,
    Option("--out", "-o", metavar="FILE", help="Write atomically to FILE instead of standard output."),
    FileOutput(defaults_to_stdout=True),
]
ImageRoot = Annotated[
    Path | None,
    Option("--image-root", metavar="DIR", help="Base of relative image paths. [default: current directory]"),
    IMAGE_INPUT,
]
