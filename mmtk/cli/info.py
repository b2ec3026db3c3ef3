from typing import Annotated, Literal

from typer import Option

from mmtk.corpus.lines import write_line_batches
from mmtk.corpus.records import format_record


def info(format: Annotated[Literal["text", "jsonl"], Option(help="Text, or one JSON object.")] = "text") -> None:
    """Show the versions, the devices, and whether the native kernels are in use.

    Example:
      mmtk info --format jsonl | jq .native
    """
    from mmtk.ops.environment_info import collect_environment_info, format_as_text

    environment = collect_environment_info()
    write_line_batches([[format_record(environment)] if format == "jsonl" else format_as_text(environment)])
