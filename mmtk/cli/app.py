"""The `mmtk` command: dispatches to the subcommand, and turns errors into one line and an exit status."""

import inspect
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from mmtk import __version__
from mmtk.cli.invocation import wrap_command
from mmtk.corpus.lines import write_line_batches
from mmtk.errors import MmtkError, UsageError
from mmtk.process import configure_process, keep_freed_memory, redirect_to_null
from mmtk.progress import log_message

# Each is the function of that name in the module of that name, with underscores for hyphens.
COMMANDS = (
    "tokenize",
    "romanize",
    "ingest",
    "filter",
    "train-nmt",
    "pretrain-bert",
    "pseudo-triplet",
    "train-t2i",
    "bt-iterate",
    "translate",
    "score",
    "score-images",
    "export",
    "report",
    "info",
    "demo",
)
_TEXT_COMMANDS = ("tokenize", "romanize", "ingest", "filter", "score")  # they allocate no tensors


def main() -> None:
    configure_process()
    arguments = sys.argv[1:]
    if arguments and arguments[0] in COMMANDS and arguments[0] not in _TEXT_COMMANDS:
        keep_freed_memory()
    try:
        with _report_errors():  # --install-completion writes before any command is invoked
            _build_cli(arguments, _ErrorReportingGroup).main(arguments, prog_name="mmtk")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def run(arguments: list[str]) -> None:
    """Runs one subcommand in this process, and lets its errors propagate."""
    group = _build_cli(arguments, TyperGroup)
    with group.make_context("mmtk", list(arguments)) as context:
        group.invoke(context)


class _ErrorReportingGroup(TyperGroup):
    def invoke(self, ctx: Any) -> None:
        with _report_errors():  # otherwise typer exits with status 1 on a closed pipe
            super().invoke(ctx)
            sys.stdout.flush()


@contextmanager
def _report_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        _discard_stdout()
        sys.exit(128 + signal.SIGPIPE)
    except MmtkError as error:
        _exit_with_error(str(error), 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        _discard_stdout()
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error), 1)


def _discard_stdout() -> None:
    """Python flushes standard output at exit, and would report a closed pipe or a full disk again."""
    redirect_to_null(sys.stdout.fileno())


def _exit_with_error(message: str, status: int) -> NoReturn:
    log_message("mmtk: " + " ".join(message.splitlines()))
    sys.exit(status)


def _build_cli(arguments: list[str], group_class: type[TyperGroup]) -> Any:
    app = typer.Typer(
        cls=group_class,
        no_args_is_help=True,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_declare_root_options)
    # Only the list of commands, and completion, need them all.
    lists_commands = not arguments or arguments[0] not in (*COMMANDS, "--version")
    for name in COMMANDS:
        if lists_commands or name == arguments[0]:
            identifier = name.replace("-", "_")
            function = getattr(import_module(f"mmtk.cli.{identifier}"), identifier)
            docstring = inspect.getdoc(function) or ""
            register = app.command(name, help=_protect_examples(docstring), short_help=docstring.partition("\n")[0])
            register(wrap_command(name, function))
    return typer.main.get_command(app)


def _protect_examples(docstring: str) -> str:
    """Help is re-wrapped, except for paragraphs that start with a backspace character."""
    return "\n\n".join(
        f"\b\n{paragraph}"
        if "\b" not in paragraph and (paragraph.startswith((" ", "Example", "mmtk ")) or "\n " in paragraph)
        else paragraph
        for paragraph in docstring.split("\n\n")
    )


def _print_version(is_requested: bool) -> None:
    if is_requested:
        write_line_batches([[f"mmtk {__version__}"]])
        raise typer.Exit


def _declare_root_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Machine translation with images, as small commands that pipe into each other.

    Example:
      mmtk translate nmt < test.en | mmtk score --ref test.de
    """
