"""Validates and loads a model's untrusted files. Call these functions within `wrap_load_errors`."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, Literal, cast, get_args, get_origin

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mmtk.models.storage.model_directory import CONFIG, SUBWORDS, check_file, read_tensors
from mmtk.text.subword_tokenizer import SubwordTokenizer

_MAX_VALUE = 2**31 - 1
_MAX_SUBWORD_BYTES = 64 << 20
# Of a network's size to that of its stored weights. Above 1, since layers may share weights.
_MAX_SIZE_RATIO = 4


def parse_config[Config](config_class: type[Config], values: Any, **ranges: tuple[float, float]) -> Config:
    """Validates `values` by field type and `ranges`. An int's default minimum is 1, or 0 if the field defaults to 0."""
    if not isinstance(values, Mapping):
        raise ValueError(f"a section of {CONFIG} is {values!r:.40}, not an object")
    fields_by_name = {field.name: field for field in fields(cast(Any, config_class))}
    if unknown_keys := values.keys() - fields_by_name.keys():
        raise ValueError(f'{CONFIG} has the unknown key "{min(unknown_keys):.40}"')
    for name, field in fields_by_name.items():
        if name in values:
            default_range = (int(field.type is int and field.default != 0), _MAX_VALUE)
            validate_value(name, values[name], field.type, *ranges.get(name, default_range))
        elif field.default is MISSING and field.default_factory is MISSING:
            raise ValueError(f'"{name}" is missing from {CONFIG}')
    return config_class(**values)


def validate_value(name: str, value: Any, value_type: Any, minimum: float = 0, maximum: float = _MAX_VALUE) -> None:
    if value_type in (int, float):
        is_valid = type(value) in (int, value_type) and minimum <= value <= maximum
        expected = f"{'an integer' if value_type is int else 'a number'} from {minimum:,} to {maximum:,}"
    elif get_origin(value_type) is Literal:
        is_valid, expected = value in get_args(value_type), " or ".join(get_args(value_type))
    else:
        is_valid = type(value) is value_type and value != ""
        expected = "true or false" if value_type is bool else "a non-empty string"
    if not is_valid:
        raise ValueError(f'"{name}" in {CONFIG} is {value!r:.40}, not {expected}')


def load_subwords(model_directory: Path, vocabulary_size: int) -> SubwordTokenizer:
    subwords = SubwordTokenizer.load(check_file(model_directory / SUBWORDS, _MAX_SUBWORD_BYTES))
    if len(subwords) != vocabulary_size:
        raise ValueError(f"{SUBWORDS} has {len(subwords):,} tokens, but {CONFIG} specifies {vocabulary_size:,}")
    return subwords


def load_network[Module: nn.Module](build: Callable[[], Module], path: Path, layer_count: int = 0) -> Module:
    """Builds a network with `build` and loads the weights at `path`, validating their names, shapes and values."""
    weights = read_tensors(path)
    network = build_on_meta_device(build, weights, path.name, layer_count)
    expected_weights = network.state_dict()
    for name in sorted(expected_weights.keys() | weights.keys()):
        actual, expected = _describe_tensor(weights.get(name)), _describe_tensor(expected_weights.get(name))
        if actual != expected:
            raise ValueError(f"{name} is {actual} in {path.name}, but {CONFIG} implies {expected}")
    # The copies are aligned, and independent of the memory-mapped file.
    weights = {name: weight.to(expected_weights[name].dtype, copy=True) for name, weight in weights.items()}
    if not all(weight.sum().isfinite() for weight in weights.values()):
        raise ValueError(f"{path.name} contains NaN or infinite weights")
    network.load_state_dict(weights, assign=True)
    return network


def build_on_meta_device[Module: nn.Module](
    build: Callable[[], Module], weights: Mapping[str, Tensor], file_name: str, layer_count: int
) -> Module:
    """Rejects a network that is far larger than `weights`. `layer_count` is checked before any layer is built."""
    size_error = ValueError(f"{CONFIG} describes a larger network than {file_name} holds")
    if layer_count > _MAX_SIZE_RATIO * len(weights):
        raise size_error
    try:
        with torch.device("meta"), _SkipRandomInitialization():
            network = build()
    except (RuntimeError, TypeError) as error:
        if "overflow" not in str(error).lower():  # of a size in int64
            raise
        raise size_error from None
    if sum(map(torch.numel, network.parameters())) > _MAX_SIZE_RATIO * sum(map(torch.numel, weights.values())):
        raise size_error
    return network


class _SkipRandomInitialization(TorchFunctionMode):
    """The meta kernels of `uniform_` and `normal_` import sympy, which takes over a second."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_):
            return kwargs["tensor"]
        return function(*args, **kwargs or {})


def _describe_tensor(weight: Tensor | None) -> str:
    if weight is None:
        return "absent"
    return f"{'' if weight.is_floating_point() else 'integers of '}{list(weight.shape)}"
