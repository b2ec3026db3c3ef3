"""Declares a training setting once: its type, default, flag, help and valid range. Does not import torch."""

import inspect
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

from mmtk.errors import UsageError

UNSET: Any = None  # the default of a setting that a preset or `choose_hyperparameters` supplies


class Constraint(NamedTuple):
    description: str
    accepts: Callable[[Any], object]


def limit_range(minimum: int, maximum: float = math.inf) -> Constraint:
    description = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    return Constraint(description, lambda value: minimum <= value <= maximum and value < math.inf)


POSITIVE = Constraint("above 0", lambda value: 0 < value < math.inf)
BELOW_ONE = Constraint("at least 0 and below 1", lambda value: 0 <= value < 1)


class Flag(NamedTuple):
    """In the `Annotated` type of a field of `Settings`, makes the field a command-line option."""

    name: str
    help: str
    constraint: Constraint | None = None
    metavar: str | None = None
    completions: tuple[str, ...] = ()
    is_model_input: bool = False  # the value may be the path of a model directory
    negation: str | None = None  # the flag that sets a boolean to False


def declare_preset_flag(*names: str, help: str) -> Flag:
    return Flag("--preset", help, Constraint(f"one of {', '.join(names)}", names.__contains__), "NAME", names)


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Settings:
    """Fields are declared as in a dataclass, but an instance stores only the values that were set explicitly.

    Thus one class serves for a preset, the user's overrides and the resolved settings: `preset | overrides`.
    """

    FIELD_TYPES: ClassVar[dict[str, Any]]
    FLAGS: ClassVar[dict[str, Flag]]  # by field name

    def __init_subclass__(cls) -> None:
        cls.FIELD_TYPES = inspect.get_annotations(cls)
        cls.FLAGS = {
            name: hint.__metadata__[0] for name, hint in cls.FIELD_TYPES.items() if hasattr(hint, "__metadata__")
        }

    def __init__(self, **values: object) -> None:
        if unknown := values.keys() - self.FIELD_TYPES.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        vars(self).update(values)

    def __or__(self, overrides: Self) -> Self:
        return type(self)(**vars(self) | vars(overrides))

    @classmethod
    def from_options(cls, **options: object) -> Self:
        """Validates the user's values, by field name. None leaves a field unset."""
        values = {name: value for name, value in options.items() if value is not None}
        for name, value in values.items():
            flag = cls.FLAGS[name]
            if flag.constraint and not flag.constraint.accepts(value):
                raise UsageError(f"{flag.name} {value}: expected {flag.constraint.description}")
        return cls(**values)

    def to_options(self) -> dict[str, object]:
        """For a run's identity, keyed by flag: --picture-size is "picture_size". An unset option is None."""
        return {flag.name[2:].replace("-", "_"): vars(self).get(name) for name, flag in self.FLAGS.items()}

    def to_dict(self) -> dict[str, object]:
        """Every field, defaults included."""
        return {name: getattr(self, name) for name in self.FIELD_TYPES}

    def find_conflicts(self, other: Self) -> list[str]:
        """The names of the fields that both set, to different values."""
        return [name for name, value in vars(self).items() if vars(other).get(name, value) != value]
