from dataclasses import replace

import numpy as np
import pytest
import torch

from mmtk.models.seq2seq.packed_sequences import EncoderInput, PackedFeatures, PackedSequences
from mmtk.models.seq2seq.transformer import Transformer, TransformerConfig

SOURCES, TARGETS = [[5, 6, 7, 3], [8, 3], [9, 4, 3]], [[4, 5, 3], [6, 7, 3], [8, 9, 3]]


@pytest.fixture(params=[False, True], ids=["pre-norm", "post-norm"])
def network(request):
    torch.manual_seed(0)
    network = Transformer(
        TransformerConfig(12, 2, 32, 48, 2, post_norm=request.param, image_feature_dim=10)
    ).initialize()
    for weight in network.parameters():
        weight.data += torch.randn_like(weight) / 10
    return network.eval()


@pytest.fixture
def features():
    return torch.randn(2, 4, 10)


def build_source(features):
    return EncoderInput(
        PackedSequences.from_lists(SOURCES), PackedFeatures.from_images(features, np.array([True, False, True]))
    )


def test_decode_step_matches_teacher_forcing(network, features):
    decoder_input = PackedSequences.from_lists(TARGETS).shift_right()
    expected = network.lm_head(network(build_source(features), decoder_input)).view(3, 3, -1)
    with torch.inference_mode():
        state, order = (
            network.init_decoder_state(build_source(features), max_steps=3, max_hypotheses=3),
            torch.arange(3),
        )
        for step in range(3):
            torch.testing.assert_close(
                network.decode_step(decoder_input.tokens.view(3, 3)[order, step], state),
                expected[order, step],
                atol=1e-4,
                rtol=0,
            )
            state.reorder_state(torch.tensor([2, 0, 1]), sentence_indices=torch.tensor([2, 0, 1]))
            order = order[[2, 0, 1]]


def test_forward_depends_only_on_the_sentence_and_its_image(network, features):
    batched = network(build_source(features), PackedSequences.from_lists(TARGETS).shift_right()).view(3, 3, -1)
    images = [
        PackedFeatures.from_images(features[:1], np.array([True])),
        None,
        PackedFeatures.from_images(features[1:], np.array([True])),
    ]
    for row, image_features in enumerate(images):
        unbatched = network(
            EncoderInput(PackedSequences.from_lists([SOURCES[row]]), image_features),
            PackedSequences.from_lists([TARGETS[row]]).shift_right(),
        )
        torch.testing.assert_close(unbatched, batched[row], atol=1e-4, rtol=0)
    swapped = network(build_source(features.flip(0)), PackedSequences.from_lists(TARGETS).shift_right()).view(3, 3, -1)
    assert not torch.allclose(swapped[0], batched[0], atol=1e-3)


def test_gradients_match_the_reference(network, features, reference_only):
    def compute_gradients():
        logits = network.lm_head(network(build_source(features), PackedSequences.from_lists(TARGETS).shift_right()))
        return torch.autograd.grad(logits.sin().sum(), list(network.parameters()))

    native = compute_gradients()
    with reference_only():
        torch.testing.assert_close(native, compute_gradients(), atol=1e-3, rtol=1e-3)
    assert all(gradient.any() for gradient in native)


@pytest.mark.parametrize("post_norm", [False, True])
def test_new_image_layers_leave_a_text_models_output_unchanged(features, post_norm):
    torch.manual_seed(0)
    text_model = Transformer(TransformerConfig(20, 2, 32, 64, 4, post_norm)).initialize().eval()
    for weight in text_model.parameters():
        if weight.ndim == 1:  # the norms, as training leaves them
            weight.data += torch.randn_like(weight) / 2
    multimodal_model = Transformer(replace(text_model.config, image_feature_dim=features.shape[2])).initialize().eval()
    multimodal_model.load_state_dict(multimodal_model.state_dict() | text_model.state_dict())
    decoder_input = PackedSequences.from_lists(TARGETS).shift_right()
    expected = text_model(EncoderInput(PackedSequences.from_lists(SOURCES)), decoder_input)
    for source in (build_source(features), EncoderInput(PackedSequences.from_lists(SOURCES))):
        torch.testing.assert_close(multimodal_model(source, decoder_input), expected, rtol=0, atol=1e-4)
