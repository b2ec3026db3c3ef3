"""The output projection, label-smoothed cross-entropy and R-Drop, without ever storing float32 logits."""

from typing import Any

import torch
from torch import Tensor

from mmtk.ops.native import Kernel
from mmtk.ops.self_check import CheckInputs
from mmtk.text.subword_tokenizer import PAD

KERNEL = Kernel(
    "cross_entropy_with_gradient(Tensor(a!) logits, Tensor labels, float label_smoothing, float rdrop) -> Tensor",
    lambda logits, *_: logits.new_empty(logits.shape[0], 2, dtype=torch.float32),
)
# Logits per chunk. On a CPU, a chunk fits in the cache.
_CPU_CHUNK_SIZE, _GPU_CHUNK_SIZE = 1 << 23, 1 << 28


def linear_cross_entropy(
    hidden_states: Tensor, weight: Tensor, labels: Tensor, label_smoothing: float, rdrop: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Returns the loss and, with no gradient, the plain cross-entropy: each summed over tokens and passes.

    hidden_states: [tokens, passes, hidden_size], with two dropout passes if `rdrop` and otherwise one
    weight: [vocab_size, hidden_size]; labels: [tokens] int64, where PAD is ignored
    R-Drop adds rdrop / 2 times the sum of the two KL divergences between a token's passes.
    """
    if KERNEL.is_available_for(hidden_states):
        return _ChunkedLoss.apply(hidden_states, weight, labels, label_smoothing, rdrop)
    return linear_cross_entropy_reference(hidden_states, weight, labels, label_smoothing, rdrop)


def linear_cross_entropy_reference(
    hidden_states: Tensor, weight: Tensor, labels: Tensor, label_smoothing: float, rdrop: float = 0.0
) -> tuple[Tensor, Tensor]:
    logits = hidden_states @ weight.to(hidden_states.dtype).T  # [tokens, passes, vocab_size]
    log_probabilities = logits.float().log_softmax(-1)
    cross_entropy = -log_probabilities.take_along_dim(labels[:, None, None], 2).sum((1, 2))
    loss = (1 - label_smoothing) * cross_entropy - label_smoothing * log_probabilities.mean(2).sum(1)
    if rdrop:
        first, second = log_probabilities.unbind(1)
        loss = loss + rdrop / 2 * ((first.exp() - second.exp()) * (first - second)).sum(1)
    valid_mask = labels != PAD
    return (loss * valid_mask).sum(), (cross_entropy * valid_mask).sum().detach()


class _ChunkedLoss(torch.autograd.Function):
    """Computes the gradients in the forward pass, while each chunk's logits are still in the cache."""

    @staticmethod
    def forward(
        ctx: Any, hidden_states: Tensor, weight: Tensor, labels: Tensor, label_smoothing: float, rdrop: float
    ) -> tuple[Tensor, Tensor]:
        tokens, passes, hidden_size = hidden_states.shape
        cast_weight = weight.to(hidden_states.dtype)
        chunk_size = _GPU_CHUNK_SIZE if hidden_states.is_cuda else _CPU_CHUNK_SIZE
        chunk_count = -(-tokens * passes * len(cast_weight) // chunk_size)
        grad_hidden_states, grad_weight = hidden_states.new_empty(hidden_states.shape), torch.zeros_like(weight)
        losses = []
        chunks = (tensor.chunk(chunk_count) for tensor in (hidden_states, grad_hidden_states, labels))
        for chunk, grad_chunk, chunk_labels in zip(*chunks, strict=True):
            rows = chunk.reshape(-1, hidden_size)
            logits = rows @ cast_weight.T
            losses.append(KERNEL.op(logits.view(len(chunk), passes, -1), chunk_labels, label_smoothing, rdrop))
            torch.mm(logits, cast_weight, out=grad_chunk.view(-1, hidden_size))
            grad_weight += logits.T @ rows
        ctx.save_for_backward(grad_hidden_states, grad_weight)
        loss, cross_entropy = torch.cat(losses).sum(0)
        ctx.mark_non_differentiable(cross_entropy)
        return loss, cross_entropy

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        grad_hidden_states, grad_weight = ctx.saved_tensors
        return grad_hidden_states * gradients[0], grad_weight * gradients[0], None, None, None


@KERNEL.register_check()
def _check_cross_entropy(case: CheckInputs) -> list[Tensor]:
    logits, labels = case.draw(3, 2, 264), case.upload(torch.tensor([5, 0, 263]))
    if case.is_kernel:
        gradient = logits.detach()
        return [KERNEL.op(gradient, labels, 0.1, 2.0).cpu()[:, 0].sum(), gradient]
    loss, _ = linear_cross_entropy_reference(logits, torch.eye(264), labels, 0.1, 2.0)
    return [loss, *torch.autograd.grad(loss, logits)]
