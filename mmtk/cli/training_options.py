"""The options that every training command takes."""

import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from mmtk.cli.path_roles import DIRECTORY_OUTPUT, MODEL_INPUT
from mmtk.training.config import Budget, RuntimeConfig
from mmtk.training.schema import Settings

OutputDirectory = Annotated[
    Path, Option("--out", "-o", metavar="DIR", help="Run directory. Repeat the command to resume."), DIRECTORY_OUTPUT
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Random seed.")]
Device = Annotated[str, Option(autocompletion=lambda: ["auto", "cpu", "cuda"], help="auto, cpu, cuda or cuda:N.")]


def _create_runtime_config(
    max_steps: Annotated[int | None, Option(min=1, help="Stop after this many updates.")] = None,
    max_minutes: Annotated[float | None, Option(help="Fit the schedule to this many minutes.")] = None,
    max_epochs: Annotated[float | None, Option(help="Stop after this many passes over the data.")] = None,
    seed: Seed = 1,
    device: Device = "auto",
    precision: Annotated[Literal["auto", "fp32", "bf16"], Option(help="auto is bf16 if supported.")] = "auto",
    accumulate: Annotated[int, Option(min=1, help="Batches per update, across all processes.")] = 1,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also log for TensorBoard.")] = False,
) -> RuntimeConfig:
    return RuntimeConfig(Budget(max_steps, max_minutes, max_epochs), seed, device, precision, accumulate, tensorboard)


def expand_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces the parameters `options`, whose type is a subclass of `Settings`, and `runtime` with their options."""
    parameters = dict(inspect.signature(command).parameters)
    settings_type: type[Settings] = parameters.pop("options").annotation
    runtime_parameters = inspect.signature(_create_runtime_config).parameters
    del parameters["runtime"]

    @functools.wraps(command)
    def invoke(**arguments: Any) -> None:
        options = settings_type.from_options(**{name: arguments.pop(name) for name in settings_type.FLAGS})
        runtime = _create_runtime_config(**{name: arguments.pop(name) for name in runtime_parameters})
        command(options=options, runtime=runtime, **arguments)

    settings_parameters = [_create_parameter(settings_type, name) for name in settings_type.FLAGS]
    expanded = [*parameters.values(), *runtime_parameters.values(), *settings_parameters]
    invoke.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    return invoke


def _create_parameter(settings_type: type[Settings], name: str) -> Parameter:
    """Its default is None, so that an omitted option leaves the field to the preset."""
    flag, default = settings_type.FLAGS[name], getattr(settings_type, name)
    help_text = f"{flag.help} [default: {default}]" if default and "[default: " not in flag.help else flag.help
    option = Option(
        f"{flag.name}/{flag.negation}" if flag.negation else flag.name,
        metavar=flag.metavar,
        help=f"{help_text} [{flag.constraint.description}]" if flag.constraint else help_text,
        autocompletion=(lambda: list(flag.completions)) if flag.completions else None,
    )
    value_type = settings_type.FIELD_TYPES[name].__origin__ | None
    annotation = Annotated[value_type, option, *[MODEL_INPUT] * flag.is_model_input]  # type: ignore[valid-type]
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=None, annotation=annotation)
