"""Stacked LSTM layers, run a step at a time or over whole sentences."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mmtk.models.seq2seq.layers import FastModule, Linear

_CLOSED_GATE_LOGIT = -1e4  # its sigmoid is exactly 0, and it is within float16's range
_PADDING_FEATURES = 8  # one would do, but tensor cores need a multiple of 8


class LstmState(NamedTuple):
    hidden: Tensor  # [layers, batch, hidden_size]
    cells: Tensor


class _Layer(FastModule):
    """Its gates are in torch's order: input, forget, candidate, output.

    The candidate has no bias, so a zero input preserves a zero state, and a sentence can be padded on the left.
    """

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.gates = Linear(input_size + hidden_size, 4 * hidden_size)
        self.gate_bias = nn.Parameter(torch.zeros(3, hidden_size))

    def build_bias(self, dtype: torch.dtype) -> Tensor:
        input_gate, forget_gate, output_gate = self.gate_bias.to(dtype)
        return torch.cat([input_gate, forget_gate, torch.zeros_like(input_gate), output_gate])

    def forward(self, inputs: Tensor, hidden: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.gates(torch.cat([inputs, hidden], 1)) + self.build_bias(inputs.dtype)
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
        cells = torch.addcmul(forget_gate.sigmoid() * cells, input_gate.sigmoid(), candidate.tanh())
        return output_gate.sigmoid() * cells.tanh(), cells


class Lstm(nn.Module):
    def __init__(self, input_size: int, hidden_size: int, layers: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.hidden_size, self.dropout = hidden_size, dropout
        self.layers = nn.ModuleList(
            _Layer(hidden_size if index else input_size, hidden_size) for index in range(layers)
        )

    def initialize(self, bound: float) -> None:
        for layer in self._iterate_layers():
            nn.init.uniform_(layer.gates.weight, -bound, bound)
            nn.init.ones_(layer.gate_bias[1])  # the forget gate starts open

    def step(self, inputs: Tensor, state: LstmState) -> LstmState:
        """inputs: [batch, input_size]. The output is the last layer's hidden state."""
        hidden: list[Tensor] = []
        cells: list[Tensor] = []
        for layer, *layer_state in zip(self.layers, *state, strict=True):
            inputs, layer_cells = layer(self._apply_dropout(inputs) if hidden else inputs, *layer_state)
            hidden.append(inputs)
            cells.append(layer_cells)
        return LstmState(torch.stack(hidden), torch.stack(cells))

    def forward(
        self, inputs: Tensor, state: LstmState | None = None, padding_mask: Tensor | None = None
    ) -> tuple[Tensor, LstmState]:
        """Maps [batch, steps, input_size] to [batch, steps, hidden_size] and the final state.

        `padding_mask`, [batch, steps], marks each sentence's zero padding on the left, which gets no gradient.
        """
        if state is None:
            zeros = inputs.new_zeros(len(self.layers), len(inputs), self.hidden_size)
            state = LstmState(zeros, zeros)
        if not next(self._iterate_layers()).gates.is_int8:
            return self._forward_torch(inputs, state, padding_mask if torch.is_grad_enabled() else None)
        outputs = []
        for step_inputs in inputs.unbind(1):
            state = self.step(step_inputs, state)
            outputs.append(state.hidden[-1])
        return torch.stack(outputs, 1), state

    def encode_padded(self, inputs: Tensor, lengths: Tensor, backwards: bool = False) -> tuple[Tensor, LstmState]:
        """Like `forward`, for zero padding on the right. The final state follows each sentence's last token."""
        steps = inputs.shape[1]
        padding_mask = torch.arange(steps, device=lengths.device) < (steps - lengths)[:, None]
        if backwards:
            outputs, state = self(inputs.flip(1), padding_mask=padding_mask)
            return outputs.flip(1), state
        outputs, state = self(_roll_steps(inputs, -lengths), padding_mask=padding_mask)
        return _roll_steps(outputs, lengths), state

    def _forward_torch(self, inputs: Tensor, state: LstmState, padding_mask: Tensor | None) -> tuple[Tensor, LstmState]:
        # cuDNN's bfloat16 depends on its version, and its float32 uses the tensor cores too.
        dtype = torch.float32 if inputs.is_cuda and inputs.dtype == torch.bfloat16 else inputs.dtype
        outputs, initial_state = inputs.transpose(0, 1).to(dtype), [tensor.to(dtype) for tensor in state]
        layer_states = []
        # A call for each layer, since cuDNN's own dropout does not follow the seeds that make a run resumable.
        for index, layer in enumerate(self._iterate_layers()):
            layer_inputs = self._apply_dropout(outputs) if index else outputs.contiguous()
            gate_weight, bias = layer.gates.weight, layer.build_bias(dtype)
            matrices = gate_weight.split([gate_weight.shape[1] - self.hidden_size, self.hidden_size], 1)
            input_weight, hidden_weight = (tensor.to(dtype).contiguous() for tensor in matrices)
            if padding_mask is not None:
                layer_inputs, input_weight = _close_gates_on_padding(layer_inputs, input_weight, padding_mask.T)
            layer_state = [tensor[index : index + 1].contiguous() for tensor in initial_state]
            with _ignore_weight_copy_warning() if inputs.is_cuda else nullcontext():
                outputs, *last_state = torch.lstm(
                    layer_inputs,
                    layer_state,
                    [input_weight, hidden_weight, bias, torch.zeros_like(bias)],
                    has_biases=True,
                    num_layers=1,
                    dropout=0.0,
                    train=torch.is_grad_enabled(),
                    bidirectional=False,
                    batch_first=False,
                )
            layer_states.append(last_state)
        final_state = LstmState(*(torch.cat(tensors).to(inputs.dtype) for tensors in zip(*layer_states, strict=True)))
        return outputs.transpose(0, 1).to(inputs.dtype), final_state

    def _apply_dropout(self, states: Tensor) -> Tensor:
        return functional.dropout(states, self.dropout, self.training)

    def _iterate_layers(self) -> Iterator[_Layer]:
        return iter(self.layers)  # type: ignore[arg-type]


@contextmanager
def _ignore_weight_copy_warning() -> Iterator[None]:
    """cuDNN receives new casts of the weights, which it must copy in any case."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
        yield


def _close_gates_on_padding(inputs: Tensor, input_weight: Tensor, padding_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Appends input features that close the input, forget and output gates on padding. No output changes.

    The state is zero there either way. But with open gates nothing saturates at zero, so the gradient can grow
    exponentially with the padding's length. Once it overflows, its product with that zero state is NaN.
    """
    features = functional.pad(padding_mask[..., None].to(inputs.dtype), (0, _PADDING_FEATURES - 1))
    gate_weight = input_weight.new_full((4, len(input_weight) // 4, _PADDING_FEATURES), _CLOSED_GATE_LOGIT)
    gate_weight[2] = 0  # the candidate
    return torch.cat([inputs, features], 2), torch.cat([input_weight, gate_weight.flatten(0, 1)], 1)


def _roll_steps(padded: Tensor, shifts: Tensor) -> Tensor:
    """Rolls each sentence of [batch, steps, features] along the step axis by its entry in `shifts`."""
    batch_size, steps, _ = padded.shape
    indices = (torch.arange(steps, device=shifts.device) - shifts[:, None]) % steps
    row_starts = torch.arange(batch_size, device=shifts.device)[:, None] * steps
    return padded.flatten(0, 1).index_select(0, (row_starts + indices).flatten()).view_as(padded)
