"""The wrapper of every command: validates its paths, assigns their encodings and commits its outputs together."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter
from pathlib import Path
from typing import Any, NamedTuple

from typer.models import ArgumentInfo

from mmtk.cli.options import EncodingOptions, OutputFile
from mmtk.cli.path_roles import DirectoryOutput, FileOutput, PathRole, StoredInput, TextInput
from mmtk.corpus.encodings import EncodedPath, assign_encodings
from mmtk.corpus.lines import check_stdin_used_once
from mmtk.errors import UsageError
from mmtk.files import commit_together
from mmtk.omissions import report_omissions
from mmtk.path_checks import (
    STANDARD_STREAM,
    PathArgument,
    check_input_file,
    check_output_directory,
    check_output_files,
    is_pipe,
)

_ENCODING_PARAMETER = Parameter("encoding", Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=EncodingOptions)


class _DeclaredPath(NamedTuple):
    role: PathRole
    argument: PathArgument
    parameter: Parameter


def wrap_command(command_name: str, command: Callable[..., None]) -> Callable[..., None]:
    """Adds --encoding if `command` has text inputs. It receives each as an `EncodedPath`, standard input as `-`."""
    signature = inspect.signature(command)
    parameters = signature.parameters

    @functools.wraps(command)
    def invoke(**arguments: Any) -> None:
        paths = [path for parameter in parameters.values() for path in _list_paths(parameter, arguments)]
        arguments |= _apply_encodings(arguments.pop("encoding", None) or [], paths)
        _check_text_arguments(parameters, arguments)
        _check_paths(paths)
        with (
            report_omissions(command_name),
            commit_together(output.path for output in _select_paths(paths, FileOutput)),
        ):
            command(**arguments)

    exposed = list(parameters.values())
    if any(isinstance(get_path_role(parameter), TextInput) for parameter in exposed):
        # The help lists it after the command's own options: before -o, or before the shared training options.
        indices = (i for i, item in enumerate(exposed) if item.annotation is OutputFile or item.name == "max_steps")
        exposed.insert(next(indices, len(exposed)), _ENCODING_PARAMETER)
    invoke.__signature__ = signature.replace(parameters=exposed)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in exposed}
    return invoke


def get_path_role(parameter: Parameter) -> PathRole | None:
    return next((item for item in parameter.annotation.__metadata__ if isinstance(item, PathRole)), None)


def _get_option_name(parameter: Parameter) -> str:
    info = parameter.annotation.__metadata__[0]
    if isinstance(info, ArgumentInfo):
        return str(info.metavar)
    # Within `Annotated`, typer keeps the first explicit flag as `default`.
    return info.default if isinstance(info.default, str) else "--" + parameter.name.replace("_", "-")


def _list_values(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _list_paths(parameter: Parameter, arguments: Mapping[str, Any]) -> Iterator[_DeclaredPath]:
    if (role := get_path_role(parameter)) is None:
        return
    values = _list_values(arguments[parameter.name])
    paths = [role.parse_path(str(value)) for value in values]
    match role:
        case TextInput(defaults_to_stdin=True) if not arguments.get(role.replaced_by):
            paths = paths or [STANDARD_STREAM]
        case FileOutput(defaults_to_stdout=True):
            paths = paths or [STANDARD_STREAM]
    patterns = role.content_patterns if isinstance(role, StoredInput) else ()
    for path in paths:
        yield _DeclaredPath(role, PathArgument(_get_option_name(parameter), path, patterns), parameter)


def _select_paths(paths: list[_DeclaredPath], *role_types: type[PathRole]) -> list[PathArgument]:
    return [path.argument for path in paths if isinstance(path.role, role_types)]


def _check_paths(paths: list[_DeclaredPath]) -> None:
    text_paths = [argument.path for argument in _select_paths(paths, TextInput)]
    check_stdin_used_once(text_paths)
    check_output_files(_select_paths(paths, FileOutput), _select_paths(paths, TextInput, StoredInput))
    for role, argument, parameter in paths:
        if isinstance(role, DirectoryOutput) and argument.path != parameter.default:  # a default may never be used
            check_output_directory(argument.path)
    if not any(map(is_pipe, text_paths)):  # the writer of a pipe may yet create the other files, as `filter` does
        for path in text_paths:
            check_input_file(path)


def _check_text_arguments(parameters: Mapping[str, Parameter], arguments: Mapping[str, Any]) -> None:
    """Only the name of a text file may be any bytes. Other values reach JSON, or libraries that take only UTF-8."""
    for name, parameter in parameters.items():
        if not isinstance(get_path_role(parameter), TextInput | FileOutput):
            for text in map(str, _list_values(arguments[name])):
                try:
                    text.encode()
                except UnicodeEncodeError:
                    escaped = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
                    raise UsageError(f"{_get_option_name(parameter)} {escaped}: the value is not valid UTF-8") from None


def _apply_encodings(options: list[str], paths: list[_DeclaredPath]) -> dict[str, Any]:
    """Returns the value of each parameter that has a text input, default standard input included."""
    inputs = [(argument.path, role, parameter) for role, argument, parameter in paths if isinstance(role, TextInput)]
    encodings = assign_encodings(
        options,
        [path for path, role, _ in inputs if not role.is_system_output],
        [path for path, role, _ in inputs if role.is_system_output],
    )
    values: dict[str, Any] = {}
    for path, _, parameter in inputs:
        encoded = EncodedPath(path, encoding=encodings[path])
        is_repeatable = parameter.annotation.__origin__ == list[Path] | None
        values[parameter.name] = [*values.get(parameter.name, []), encoded] if is_repeatable else encoded
    return values
