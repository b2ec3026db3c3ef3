"""A network with its optimizer and the exponential moving average (EMA) of its weights."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mmtk.models.storage.migrations import migrate_tensor_name
from mmtk.training import distributed
from mmtk.training.optimizer import AdamW

# "loss" is minimized; the others are only logged.
Losses = dict[str, Tensor]


class TrainState:
    def __init__(
        self,
        network: nn.Module,
        *,
        learning_rate: float,
        betas: tuple[float, float],
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
        ema_decay: float | None = None,
    ) -> None:
        """`network` is already on its device. Parameters with `requires_grad=False` are not updated."""
        self.network = network
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._peak_learning_rate, self._max_grad_norm, self._ema_decay = learning_rate, max_grad_norm, ema_decay
        self._optimizer = AdamW(self._parameters, learning_rate, betas, weight_decay)
        self._ddp = None
        if distributed.get_world_size() > 1:
            distributed.init_process_group()
            self._ddp = DistributedDataParallel(_LossModule(self._parameters))
        # The model to validate and save.
        self.ema_model = copy.deepcopy(network).requires_grad_(False).eval() if ema_decay else network
        # Cached: traversing the modules takes a large fraction of a small model's step on a GPU.
        self._parameter_pairs: tuple[list[Tensor], list[Tensor]]
        self._parameter_pairs = list(self.ema_model.parameters()), list(network.parameters())
        self._buffer_pairs = list(self.ema_model.buffers()), list(network.buffers())

    def update[Batch](self, compute_losses: Callable[[Batch], Losses], batches: Sequence[Batch]) -> Losses:
        """One optimizer step on the loss averaged over `batches` and over all processes."""
        mean_losses = self._compute_gradients(compute_losses, batches)
        self._optimizer.step()
        return mean_losses

    def auxiliary_step[Batch](self, compute_losses: Callable[[Batch], Losses], batches: Sequence[Batch]) -> Losses:
        """Applies `AdamW.auxiliary_step` to an auxiliary loss. Call it after `update`."""
        mean_losses = self._compute_gradients(compute_losses, batches)
        self._optimizer.auxiliary_step()
        return mean_losses

    def set_lr_scale(self, scale: float) -> None:
        self._optimizer.learning_rate.fill_(self._peak_learning_rate * scale)

    @torch.no_grad()
    def update_ema(self, step: int) -> None:
        """Early in training, the EMA spans about the last tenth of the steps."""
        if self._ema_decay:
            decay = min(self._ema_decay, step / (step + 9))
            torch._foreach_lerp_(*self._parameter_pairs, 1 - decay)
            if self._buffer_pairs[0]:
                torch._foreach_copy_(*self._buffer_pairs)

    def get_state(self) -> dict[str, Tensor]:
        return self._get_networks().state_dict() | self._optimizer.get_state()

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        networks = self._get_networks()
        networks.load_state_dict({name: tensors[migrate_tensor_name(name)] for name in networks.state_dict()})
        self._optimizer.load_state(tensors)

    def _compute_gradients[Batch](self, compute_losses: Callable[[Batch], Losses], batches: Sequence[Batch]) -> Losses:
        for parameter in self._parameters:
            parameter.grad = None
        mean_losses: Losses = {}
        for batch_number, batch in enumerate(batches, 1):
            with self._ddp.no_sync() if self._ddp and batch_number < len(batches) else nullcontext():
                losses = self._ddp(compute_losses, [batch]) if self._ddp else compute_losses(batch)
                # Other networks in the loss, such as a discriminator, get no gradient.
                (losses["loss"] / len(batches)).backward(inputs=self._parameters)
            for name, loss in losses.items():
                mean_losses[name] = mean_losses.get(name, 0) + loss.detach() / len(batches)
        if self._max_grad_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._max_grad_norm, foreach=True)
        return mean_losses

    def _get_networks(self) -> nn.ModuleDict:
        return nn.ModuleDict({"network": self.network} | ({"ema_model": self.ema_model} if self._ema_decay else {}))


class _LossModule(nn.Module):
    """Wraps a loss function in a module's `forward`, so that DistributedDataParallel all-reduces its gradients.

    It has no buffers, since DDP's broadcast would overwrite them while a pending backward pass still needs them.
    """

    def __init__(self, parameters: list[nn.Parameter]) -> None:
        super().__init__()
        self.trained_parameters = nn.ParameterList(parameters)

    def forward[Batch](self, compute_losses: Callable[[Batch], Losses], wrapped_batch: list[Batch]) -> Losses:
        return compute_losses(wrapped_batch[0])
