from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from mmtk.cli.path_roles import DIRECTORY_OUTPUT, MODEL_INPUT
from mmtk.model_files import export_model
from mmtk.progress import log_message


def export(
    model: Annotated[Path, Argument(metavar="MODEL", help="For ctranslate2, a text-only model."), MODEL_INPUT],
    output_directory: Annotated[
        Path, Option("--out", "-o", metavar="DIR", help="New, or a ctranslate2 export to replace."), DIRECTORY_OUTPUT
    ],
    format: Annotated[
        Literal["ctranslate2", "mmtk"], Option(help="mmtk is a copy without training data, for sharing.")
    ] = "ctranslate2",
) -> None:
    """Write a model for another engine, or for sharing.

    Example:
      mmtk export nmt --format ctranslate2 --out nmt-ct2
      mmtk export t2i --format mmtk --out t2i-public
    """
    if format == "mmtk":
        from mmtk.models.storage.model_directory import read_config

        read_config(model)  # rejects a directory that is not a model
        export_model(model, output_directory)
        return

    from mmtk.models.storage.ctranslate2_export import export_to_ctranslate2, get_search_options

    options = get_search_options(export_to_ctranslate2(model, output_directory))
    assignments = ", ".join(f"{name}={value}" for name, value in options.items())
    log_message(f"{output_directory}: use subwords.model, {assignments}")
