import pytest
import torch

from mmtk.models.seq2seq.lstm import Lstm
from mmtk.models.seq2seq.lstm_seq2seq import LstmConfig, LstmSeq2Seq
from mmtk.models.seq2seq.packed_sequences import EncoderInput, PackedSequences

SOURCES, TARGETS = [[5, 6, 7, 8, 3], [8, 3], [9, 4, 3]], [[4, 5, 3], [6, 7, 3], [8, 9, 3]]
VARIANTS = {
    "dot": {"attention": "dot"},
    "additive": {"attention": "additive"},
    "reversed": {"attention": "additive", "reverse_source": True},
    "bidirectional": {"attention": "dot", "bidirectional": True},
}


def build_network(variant):
    torch.manual_seed(0)
    return LstmSeq2Seq(LstmConfig(12, 2, 16, **VARIANTS[variant])).initialize(0.5, torch.arange(12)).eval()


@pytest.mark.parametrize("backwards", [False, True])
def test_encode_padded_matches_torch_lstm_on_each_sentence(backwards):
    torch.manual_seed(0)
    lstm, reference = Lstm(6, 8, 2), torch.nn.LSTM(6, 8, 2, batch_first=True).requires_grad_(False)
    for index, layer in enumerate(lstm.layers):
        layer.gate_bias.data.normal_()
        layer.gates.weight.data = torch.cat([getattr(reference, f"weight_{side}_l{index}") for side in ("ih", "hh")], 1)
        getattr(reference, f"bias_ih_l{index}").copy_(layer.build_bias(torch.float32).detach())
        getattr(reference, f"bias_hh_l{index}").zero_()
    lengths = torch.tensor([5, 2, 3])
    inputs = torch.randn(3, 5, 6) * (torch.arange(5) < lengths[:, None])[..., None]
    outputs, final_state = lstm.encode_padded(inputs, lengths, backwards)
    for row, length in enumerate(lengths):
        flipped_dims = [0] * backwards
        expected, expected_state = reference(inputs[row, :length].flip(flipped_dims))
        torch.testing.assert_close(outputs[row, :length], expected.flip(flipped_dims))
        torch.testing.assert_close(tuple(tensor[:, row] for tensor in final_state), expected_state)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("backwards", [False, True])
def test_lstm_gradients_do_not_depend_on_padding_length(backwards, dtype):
    torch.manual_seed(0)
    lstm, sentence = Lstm(8, 16, 2), torch.randn(1, 3, 8, dtype=dtype)
    lstm.initialize(3.0)  # large enough that the gradient at a zero state overflows within 250 steps

    def compute_gradients(padding_length):
        inputs = torch.nn.functional.pad(sentence, (0, 0, 0, padding_length))
        _, final_state = lstm.encode_padded(inputs, torch.tensor([3]), backwards)
        return torch.autograd.grad(final_state.hidden.sum(), list(lstm.parameters()))

    tolerance = 1e-4 if dtype == torch.float32 else 0.05
    torch.testing.assert_close(compute_gradients(250), compute_gradients(0), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.int8, 0.05)])
def test_decode_step_matches_teacher_forcing_under_reordering_and_compaction(variant, dtype, tolerance):
    network, decoder_input = build_network(variant), PackedSequences.from_lists(TARGETS).shift_right()
    expected = network.lm_head(network(EncoderInput(PackedSequences.from_lists(SOURCES)), decoder_input)).view(3, 3, -1)
    with torch.inference_mode():
        state, sentence_indices = (
            network.prepare_for_inference(dtype).init_decoder_state(
                EncoderInput(PackedSequences.from_lists(SOURCES)), 3, 6
            ),
            torch.arange(3),
        )
        for step, indices in enumerate([[0, 0, 1, 1, 2, 2], [1, 0, 5, 4], [1, 1, 2, 3]]):
            logits = network.decode_step(decoder_input.tokens.view(3, 3)[sentence_indices, step], state)
            torch.testing.assert_close(logits, expected[sentence_indices, step], atol=tolerance, rtol=0)
            state.reorder_state(torch.tensor(indices), torch.tensor([0, 2]) if step == 1 else None)
            sentence_indices = sentence_indices[indices]


@pytest.mark.parametrize("variant", VARIANTS)
def test_forward_is_batch_independent_and_every_weight_has_a_gradient(variant):
    network = build_network(variant)
    batched = network(
        EncoderInput(PackedSequences.from_lists(SOURCES)), PackedSequences.from_lists(TARGETS).shift_right()
    )
    for row in range(3):
        expected = network(
            EncoderInput(PackedSequences.from_lists([SOURCES[row]])),
            PackedSequences.from_lists([TARGETS[row]]).shift_right(),
        )
        torch.testing.assert_close(expected, batched.view(3, 3, -1)[row])
    assert all(
        gradient.any() for gradient in torch.autograd.grad(network.lm_head(batched).sin().sum(), network.parameters())
    )


def test_reverse_source_equals_encoding_the_reversed_tokens():
    forwards, backwards = build_network("additive"), build_network("reversed")
    reversed_source = EncoderInput(PackedSequences.from_lists([source[::-1] for source in SOURCES]))
    torch.testing.assert_close(
        backwards.get_final_states(backwards.encode(EncoderInput(PackedSequences.from_lists(SOURCES)))),
        forwards.get_final_states(forwards.encode(reversed_source)),
    )
