"""A GPU has given wrong gradients without any error, so they are compared with the CPU's."""

import copy
from dataclasses import replace

import pytest
import stock_gan
import torch

from mmtk.devices import autocast, get_compute_dtype
from mmtk.models.gan import losses
from mmtk.models.gan.blocks import GatedConvolution, to_channels_last
from mmtk.models.gan.config import GanConfig
from mmtk.models.gan.damsm_image_encoder import DamsmImageEncoder
from mmtk.models.gan.discriminator import Discriminator
from mmtk.models.gan.generator import Generator
from mmtk.models.gan.text_encoder import TextFeatures
from mmtk.models.storage.model_directory import write_tensors
from mmtk.models.vision.image_encoder import ImageEncoder

CPU, GPU = torch.device("cpu"), torch.device("cuda")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def compute_gradient(device, network, inputs, for_inputs):
    network = to_channels_last(copy.deepcopy(network), torch.device(device))
    inputs = inputs.to(device, memory_format=torch.channels_last).requires_grad_()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        output = network(inputs)
        loss = (output.regions if for_inputs else output).square().sum()
        return torch.autograd.grad(loss, inputs if for_inputs else network.convolution.weight)[0].flatten().cpu()


@pytest.mark.parametrize("module_name", ["upsample block", "inception"])
def test_gpu_gradients_match_the_cpu(module_name):
    torch.manual_seed(0)
    network = DamsmImageEncoder(GanConfig()) if module_name == "inception" else GatedConvolution(3, 8, upsample=True)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    inputs = torch.randn(2, 3, 32, 32)
    gradients = [compute_gradient(device, network, inputs, module_name == "inception") for device in ("cpu", "cuda")]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.999


def test_fused_gan_gradients_match_the_cpu_reference():
    torch.manual_seed(0)
    config = replace(GanConfig(), first_size=16, stages=2, discriminator_channels=16)
    networks = torch.nn.ModuleList([Generator(config), Discriminator(config, 32)])
    attention_mask = torch.arange(48) < torch.randint(1, 49, (8, 2, 1))
    inputs = [torch.randn(8, 2, 48, 256) / 4, attention_mask, torch.randn(8, 2, 256)]
    inputs += [torch.randn(8, 200), torch.randn(8, 3, 32, 32), ~torch.eye(8, dtype=torch.bool)]

    def compute_gradients(device, dtype, generate, compute_loss):
        generator, discriminator = to_channels_last(copy.deepcopy(networks), device)
        *text, noise, real, negative_mask = (tensor.to(device) for tensor in inputs)
        with autocast(device, dtype):
            compute_loss(
                discriminator,
                real,
                generate(generator, TextFeatures(*text), noise)[-1],
                TextFeatures(*text),
                negative_mask,
            ).backward()
        return [
            weight.grad.flatten().cpu()
            for weight in (*generator.later_stages.parameters(), *discriminator.parameters())
        ]

    expected = compute_gradients(CPU, torch.float32, stock_gan.generate_images, stock_gan.compute_discriminator_loss)
    actual = compute_gradients(
        GPU,
        get_compute_dtype(GPU),
        lambda generator, *inputs: generator(*inputs).images,
        losses.compute_discriminator_loss,
    )
    assert min(torch.cosine_similarity(*pair, dim=0) for pair in zip(actual, expected, strict=True)) > 0.95


def test_resnet_features_are_unchanged_by_batch_padding(tmp_path):
    from torchvision.models import resnet50

    write_tensors(tmp_path / "model.safetensors", resnet50().state_dict())
    encoder, images = ImageEncoder.create(str(tmp_path), 56), torch.rand(3, 3, 64, 64)
    expected = encoder(images)
    actual = encoder.to_device(GPU, torch.float32)(images).cpu()
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-2 * float(expected.max()))
