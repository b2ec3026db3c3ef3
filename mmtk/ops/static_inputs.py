"""The inputs of a CUDA graph: nested tuples and lists of tensors, held at fixed device addresses."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

_ALIGNMENT = 256  # bytes, as cuBLAS and cuDNN prefer


def map_tensors[Nested](function: Callable[[Tensor], Tensor], nested: Nested) -> Nested:
    """Applies `function` to every tensor in nested named tuples and lists."""
    result: Any = nested
    if isinstance(nested, Tensor):
        result = function(nested)
    elif isinstance(nested, tuple):
        result = type(nested)(*(map_tensors(function, child) for child in nested))
    elif isinstance(nested, list):
        result = [map_tensors(function, child) for child in nested]
    return result


def get_signature(nested: Any) -> Hashable:
    """Equal for inputs that one graph can take: the same structure, shapes, dtypes and other values."""
    if isinstance(nested, Tensor):
        return nested.shape, nested.dtype, nested.is_cpu
    return tuple(map(get_signature, nested)) if isinstance(nested, tuple | list) else nested


class StaticInputs[Nested]:
    """`value` has the signature of `example`. Its host tensors are views of one buffer, so one copy uploads all."""

    def __init__(self, example: Nested, device: torch.device) -> None:
        self._offsets, size = [], 0
        for tensor in _list_tensors(example):
            self._offsets.append(size)
            size += -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT if tensor.is_cpu else 0
        self._buffer, offsets = torch.empty(size, dtype=torch.uint8, device=device), iter(self._offsets)

        def allocate(tensor: Tensor) -> Tensor:
            offset = next(offsets)
            if not tensor.is_cpu:
                return torch.empty_like(tensor)
            # Through the storage: views of one tensor would share autograd's version counter.
            view = torch.empty(0, dtype=tensor.dtype, device=device)
            return view.set_(self._buffer.untyped_storage(), offset // tensor.itemsize, (tensor.numel(),), (1,)).view(
                tensor.shape
            )

        self.value = map_tensors(allocate, example)
        self._tensors = _list_tensors(self.value)
        self.nbytes = sum(tensor.nbytes for tensor in self._tensors)

    def load(self, nested: Nested) -> None:
        """Copies in new values with the same signature, without synchronizing with the device."""
        # Torch's pinned allocator reuses this buffer only once the copy has finished.
        staging = torch.empty(self._buffer.shape, dtype=torch.uint8, pin_memory=self._buffer.is_cuda)
        staging_bytes = staging.numpy()
        for static, offset, tensor in zip(self._tensors, self._offsets, _list_tensors(nested), strict=True):
            if not tensor.is_cpu:
                static.copy_(tensor)
            elif tensor.numel():
                # A dtype view needs a stride of 1, and a contiguous tensor of one element may have any stride.
                flat = tensor.contiguous().as_strided((tensor.numel(),), (1,))
                staging_bytes[offset : offset + tensor.nbytes] = flat.view(torch.uint8).numpy()
        self._buffer.copy_(staging, non_blocking=True)


def _list_tensors(nested: Any) -> list[Tensor]:
    if isinstance(nested, tuple | list):
        return [tensor for child in nested for tensor in _list_tensors(child)]
    return [nested] if isinstance(nested, Tensor) else []
