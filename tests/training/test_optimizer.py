import pytest
import torch
from torch import nn

from mmtk.training.optimizer import AdamW

BETAS = (0.9, 0.98)


def create_parameters():
    generator = torch.Generator().manual_seed(0)
    matrix, kernel, bias = (torch.randn(shape, generator=generator) for shape in [(5, 7), (4, 3, 2, 2), (7,)])
    return [nn.Parameter(tensor) for tensor in (matrix, kernel.to(memory_format=torch.channels_last), bias)]


def set_gradients(parameters, step):
    """The last parameter has a gradient only at odd steps, so its bias correction has a step count of its own."""
    generator = torch.Generator().manual_seed(step)
    for parameter in parameters:
        parameter.grad = torch.empty_like(parameter).copy_(torch.randn(parameter.shape, generator=generator))
    if step % 2 == 0:
        parameters[-1].grad = None


@pytest.mark.parametrize("weight_decay", [0.0, 0.1])
@pytest.mark.parametrize("restores_state", [False, True])
def test_adamw_matches_torch_under_a_changing_learning_rate(weight_decay, restores_state):
    actual, expected = create_parameters(), create_parameters()
    optimizer = AdamW(actual, 1.0, BETAS, weight_decay)
    reference = torch.optim.AdamW(expected, betas=BETAS, weight_decay=weight_decay, foreach=False)
    for step in range(12):
        if restores_state and step == 6:
            # The keys of a stored checkpoint, with torch's values.
            state = {
                f"optimizer.{index}.{name}": tensor.contiguous()
                for index, tensors in reference.state_dict()["state"].items()
                for name, tensor in tensors.items()
            }
            torch.testing.assert_close(optimizer.get_state(), state)
            optimizer = AdamW(actual, 1.0, BETAS, weight_decay)
            optimizer.load_state(state)
        learning_rate = reference.param_groups[0]["lr"] = 0.1 / (step + 1)
        optimizer.learning_rate.fill_(learning_rate)
        set_gradients(actual, step)
        set_gradients(expected, step)
        optimizer.step()
        reference.step()
        torch.testing.assert_close(actual, expected)
