import copy
from dataclasses import replace

import numpy as np
import pytest
import stock_gan
import torch
from torch import nn
from torch.nn import functional as F

from mmtk.errors import MmtkError
from mmtk.models.gan import inference
from mmtk.models.gan.blocks import to_channels_last
from mmtk.models.gan.config import GanConfig
from mmtk.models.gan.damsm_image_encoder import DamsmImageEncoder, ImageFeatures
from mmtk.models.gan.discriminator import Discriminator
from mmtk.models.gan.generator import Generator
from mmtk.models.gan.inference import ImageGenerator
from mmtk.models.gan.losses import compute_adversarial_loss, compute_discriminator_loss, compute_matching_loss
from mmtk.models.gan.model import TextToImageModel
from mmtk.models.gan.text_encoder import TextFeatures, tokenize_captions
from mmtk.models.storage.model_directory import write_tensors
from mmtk.text.subword_tokenizer import SubwordTokenizer
from mmtk.training.t2i.config import PRESETS

CPU = torch.device("cpu")
SOURCES, TARGETS = ["a dog", "two old men sit on a long green bench"], ["ein Hund läuft über die Straße", "Männer"]


@pytest.fixture
def model():
    torch.manual_seed(0)
    subwords = SubwordTokenizer.train(SOURCES + TARGETS, 400)
    model = TextToImageModel.build_untrained(
        replace(PRESETS["tiny"].gan, vocabulary_size=len(subwords)), subwords
    ).eval()
    for name, tensor in model.state_dict().items():
        if "norm" in name and tensor.is_floating_point():
            tensor.add_(torch.rand_like(tensor) - 0.5)
        elif "embedding" in name:
            tensor.mul_(30)
    return model


def create_random_text(lengths, text_dim):
    attention_mask = torch.arange(6) < torch.tensor(lengths)[..., None]
    return TextFeatures(
        torch.randn(*attention_mask.shape, text_dim), attention_mask, torch.randn(*attention_mask.shape[:2], text_dim)
    )


def test_generator_stages_match_the_reference_at_their_discriminators_sizes():
    torch.manual_seed(0)
    config = replace(PRESETS["tiny"].gan, first_size=16, stages=3)
    generator, text = Generator(config).eval(), create_random_text([[3, 4], [6, 1]], config.text_dim)
    noise = torch.randn(2, generator.noise_dim)
    images = generator(text, noise).images
    torch.testing.assert_close(images, stock_gan.generate_images(generator, text, noise))
    torch.testing.assert_close(generator(text, noise, only_last=True).images, images[-1:])
    assert [image.shape[2] for image in images] == config.sizes == [16, 32, 64]
    for image in images:
        discriminator = Discriminator(config, image.shape[2])
        expected = stock_gan.compute_adversarial_loss(discriminator, image, text)
        torch.testing.assert_close(compute_adversarial_loss(discriminator, image, text), expected)


def test_text_encoder_matches_a_bidirectional_lstm_without_padding(model):
    token_ids = torch.from_numpy(tokenize_captions(model.subwords, [SOURCES, TARGETS], 32))
    text, encoder = model.text_encoders(token_ids), model.text_encoders.languages[1]
    reference_lstm = nn.LSTM(64, 32, bidirectional=True)
    backward_weights = {f"{name}_reverse": weight for name, weight in encoder.backward_lstm.state_dict().items()}
    reference_lstm.load_state_dict(encoder.forward_lstm.state_dict() | backward_weights)
    for row, attention_mask in enumerate(text.attention_mask[:, 1]):
        words, (final_hidden, _) = reference_lstm(encoder.embedding(token_ids[row, 1, attention_mask]))
        torch.testing.assert_close(text.words[row, 1, attention_mask], words)
        torch.testing.assert_close(text.sentences[row, 1], final_hidden.flatten())


def assert_same_training(network, fused, unfused):
    """Compares the results, every gradient and the running statistics."""

    def run_backward(compute, network):
        results, inputs = compute(network)
        loss = sum((result * torch.arange(result.numel()).cos().view(result.shape)).sum() for result in results)
        return *results, *torch.autograd.grad(loss, [*inputs, *network.parameters()]), *network.buffers()

    actual, expected = (
        run_backward(fused, to_channels_last(copy.deepcopy(network), CPU)),
        run_backward(unfused, network),
    )
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        torch.testing.assert_close(
            actual_tensor, expected_tensor, rtol=0, atol=3e-4 * float(expected_tensor.detach().abs().max())
        )


@pytest.mark.parametrize("lengths", [[[2, 6], [5, 1], [3, 3]], [[4], [1], [6]]], ids=["two languages", "one"])
def test_generator_gradients_match_the_reference(lengths):
    torch.manual_seed(0)
    generator = Generator(replace(PRESETS["tiny"].gan, languages=len(lengths[0]), first_size=8, stages=3))
    text, noise = create_random_text(lengths, 64), torch.randn(3, 64, requires_grad=True)
    assert_same_training(
        generator,
        lambda generator: (generator(text, noise).images, [noise]),
        lambda generator: (stock_gan.generate_images(generator, text, noise), [noise]),
    )


def test_discriminator_gradients_match_the_reference():
    torch.manual_seed(0)
    text, negative_mask = create_random_text([[1, 1]] * 3, 64), torch.tensor([[0, 1, 0], [1, 0, 1], [0, 1, 0]]).bool()
    real, fake = torch.randn(3, 3, 64, 64), (torch.rand(3, 3, 64, 64) + 1).requires_grad_()

    def bind_losses(discriminator_loss, generator_loss):
        return lambda discriminator: (
            [
                discriminator_loss(discriminator, real, fake, text, negative_mask),
                generator_loss(discriminator, fake, text),
            ],
            [fake],
        )

    assert_same_training(
        Discriminator(PRESETS["tiny"].gan, 64),
        bind_losses(compute_discriminator_loss, compute_adversarial_loss),
        bind_losses(stock_gan.compute_discriminator_loss, stock_gan.compute_adversarial_loss),
    )


def test_matching_loss_matches_the_damsm_formula():
    torch.manual_seed(0)
    lengths = [[2, 6], [5, 1], [3, 3]]
    text, image_features = create_random_text(lengths, 8), ImageFeatures(torch.randn(3, 4, 8), torch.randn(3, 8))
    negative_mask = torch.tensor([[0, 1, 0], [1, 0, 1], [0, 1, 0]]).bool()
    scores = torch.empty(2, 2, 3, 3)
    for language, caption, image in np.ndindex(2, 3, 3):
        words, regions = text.words[caption, language, : lengths[caption][language]], image_features.regions[image]
        context = (4 * (words @ regions.T).softmax(0)).softmax(1) @ regions
        sentence_score = F.cosine_similarity(
            text.sentences[caption, language], image_features.global_features[image], 0
        )
        word_score = (5 * F.cosine_similarity(words, context)).logsumexp(0)
        scores[:, language, caption, image] = 10 * torch.stack([sentence_score, word_score])
    scores[..., 0, 2] = scores[..., 2, 0] = -torch.inf
    tables = [*scores.flatten(0, 1), *scores.flatten(0, 1).mT]
    expected = sum(F.cross_entropy(table, torch.arange(3)) for table in tables) / 2
    torch.testing.assert_close(
        compute_matching_loss(image_features, text, negative_mask), expected, rtol=1e-4, atol=1e-4
    )


def test_discriminator_loss_uses_only_true_negative_captions():
    discriminator, text = Discriminator(PRESETS["tiny"].gan, 32), create_random_text([[1, 1]] * 3, 64)
    real, fake = torch.randn(2, 3, 3, 32, 32)
    negative_mask = torch.zeros(3, 3, dtype=torch.bool)
    baseline = compute_discriminator_loss(discriminator, real, fake, text, negative_mask)
    negative_mask[1, 0] = negative_mask[0, 1] = True
    mismatched = discriminator.compute_match_logits(
        sum(discriminator.compute_match_terms(discriminator(real), text.sentences[[2, 0, 1]]))
    )[1]
    actual = compute_discriminator_loss(discriminator, real, fake, text, negative_mask)
    torch.testing.assert_close(actual, baseline - (1 - mismatched.sigmoid()).log() / 3)


def test_inception_trunk_matches_torchvision_and_is_frozen(tmp_path):
    from torchvision.models import Inception3

    network = Inception3(aux_logits=False, init_weights=False, num_classes=1000).eval()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.running_var, 0.1, 0.3)
    write_tensors(tmp_path / "model.safetensors", network.state_dict())
    trunk, image = DamsmImageEncoder(GanConfig(), str(tmp_path)).train().trunk, torch.rand(1, 3, 299, 299) * 2 - 1
    regions, global_features = trunk(image.requires_grad_())
    assert regions.shape == (1, 768, 17, 17) and global_features.requires_grad
    assert not any(weight.requires_grad for weight in trunk.parameters())
    torch.testing.assert_close(network.fc(global_features), network(image), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_image_generator_matches_the_unfolded_reference(model, dtype, tolerance):
    image_generator = ImageGenerator(copy.deepcopy(model), CPU, dtype)
    text = model.text_encoders(torch.from_numpy(tokenize_captions(model.subwords, [SOURCES, TARGETS], 32)))
    noise = torch.from_numpy(np.stack([image_generator._sample_noise(seed) for seed in (5, 6)]))
    expected = stock_gan.generate_images(model.generator, text, noise)[-1] / 2 + 0.5
    torch.testing.assert_close(
        image_generator.generate_images(SOURCES, TARGETS, [5, 6]).float(), expected, rtol=0, atol=tolerance
    )


def test_image_generator_is_independent_of_the_text_batch_size(model, monkeypatch):
    sources, targets = [f"{'dog ' * (n % 7)}sit" for n in range(50)], [*TARGETS] * 25
    expected = ImageGenerator(copy.deepcopy(model), CPU, torch.float32).generate_images(sources, targets, range(50))
    monkeypatch.setitem(inference._TEXT_BATCH_SIZE, "cpu", 48)
    torch.testing.assert_close(
        ImageGenerator(model, CPU, torch.float32).generate_images(sources, targets, range(50)), expected
    )


def test_generated_image_depends_only_on_its_captions_and_seed(model, tmp_path):
    model.save(tmp_path, "tiny")
    state = torch.get_rng_state()
    image_generator = ImageGenerator.load(tmp_path, CPU)
    sources, targets = [*SOURCES, "", "dog " * 2000] * 5, [*TARGETS, "", "犬"] * 5
    batched = image_generator.generate_images(sources, targets, range(20))
    assert batched.shape == (20, 3, 64, 64) and 0 <= batched.min() < batched.max() <= 1
    for row in (0, 1, 2, 19):
        assert torch.equal(image_generator.generate_images([sources[row]], [targets[row]], [row])[0], batched[row])
    for changed in [(["men"], TARGETS[:1], [0]), (SOURCES[:1], ["männer"], [0]), (SOURCES[:1], TARGETS[:1], [1])]:
        assert not torch.equal(image_generator.generate_images(*changed)[0], batched[0])
    assert torch.equal(torch.get_rng_state(), state)
    assert image_generator.generate_images([], [], []).shape == (0, 3, 64, 64)
    with pytest.raises(MmtkError, match="tgt"):
        image_generator.generate_images(SOURCES, None, [0, 1])
