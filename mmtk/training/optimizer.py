"""AdamW on torch's fused step. torch's optimizer classes import the compiler, which doubles the import time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_EPSILON = 1e-8


class _Moments(NamedTuple):
    exp_avg: Tensor
    exp_avg_sq: Tensor
    step: Tensor

    @classmethod
    def create_zeros(cls, parameter: Tensor) -> "_Moments":
        """The fused step requires each moment to have its parameter's memory format, channels-last included."""
        return cls(torch.zeros_like(parameter), torch.zeros_like(parameter), torch.zeros((), device=parameter.device))


class AdamW:
    def __init__(
        self, parameters: Sequence[nn.Parameter], learning_rate: float, betas: tuple[float, float], weight_decay: float
    ) -> None:
        self._parameters, self._betas, self._weight_decay = parameters, betas, weight_decay
        # A tensor, so that each CUDA graph replay reads the current value.
        self.learning_rate = torch.tensor(learning_rate, device=parameters[0].device)
        self._moments: dict[int, _Moments] = {}  # by parameter index, created at the first gradient

    @torch.no_grad()
    def step(self) -> None:
        gradients = self._get_gradients()
        for index in gradients:
            if index not in self._moments:
                self._moments[index] = _Moments.create_zeros(self._parameters[index])
        exp_avgs, exp_avg_sqs, steps = map(list, zip(*(self._moments[index] for index in gradients), strict=True))
        adamw(
            [self._parameters[index] for index in gradients],
            list(gradients.values()),
            exp_avgs,
            exp_avg_sqs,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=self.learning_rate,
            weight_decay=self._weight_decay,
            eps=_EPSILON,
            maximize=False,
        )

    @torch.no_grad()
    def auxiliary_step(self) -> None:
        """A step on an auxiliary loss, normalized by the main loss's second moments and without momentum.

        A second `step` would apply momentum even for a zero gradient, and a separate optimizer would normalize any
        gradient, however small, to a full-sized step.
        """
        for index, gradient in self._get_gradients().items():
            if moments := self._moments.get(index):
                scale = (moments.exp_avg_sq / (1 - self._betas[1] ** moments.step)).sqrt_().add_(_EPSILON)
                update = torch.div(gradient, scale, out=scale).clamp_(-1, 1)
                self._parameters[index].sub_(update.mul_(self.learning_rate))

    def get_state(self) -> dict[str, Tensor]:
        return {
            f"optimizer.{index}.{name}": moment
            for index, moments in self._moments.items()
            for name, moment in moments._asdict().items()
        }

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        for index, parameter in enumerate(self._parameters):
            if f"optimizer.{index}.step" in tensors:
                self._moments[index] = _Moments.create_zeros(parameter)
                for name, moment in self._moments[index]._asdict().items():
                    moment.copy_(tensors[f"optimizer.{index}.{name}"])

    def _get_gradients(self) -> dict[int, Tensor]:
        return {index: parameter.grad for index, parameter in enumerate(self._parameters) if parameter.grad is not None}
