"""Every architecture learns, and supports the same features as a plain Transformer."""

import shutil

import pytest
import torch

from mmtk import MmtkError, Translator
from mmtk.models.bert_encoder import BertEncoder
from mmtk.models.seq2seq.layers import AddLayerNorm, BertFusionAttention, ResidualState, SelfAttention
from mmtk.models.storage.model_directory import hash_weights, read_config, read_tensors
from mmtk.training.nmt.adversarial_task import AdversarialTranslationTask
from mmtk.training.nmt.translation_task import TranslationTask
from mmtk.training.run_directory import read_log
from mmtk.training.train_state import TrainState

SMALL_OPTIONS = {"preset": None, "layers": 1, "hidden_size": 64, "learning_rate": 0.01, "dropout": 0.05, "rdrop": 0.0}
ARCHITECTURES = {
    "dot": {"lstm": "dot", "units": "words", "bidirectional": True},
    "additive": {"lstm": "additive", "reverse_source": True},
    "bert-input": {"lstm": "dot", "bert": True},
    "bert-fused": {"bert": True},
    "adversarial-lstm": {"lstm": "dot", "adversarial": True, "select_by": "perplexity"},
    "adversarial-transformer": {"adversarial": True, "rdrop": 1.0},
    "joint": {"lstm": "dot", "joint": True},
}


@pytest.fixture(scope="module")
def get_options(request):
    def options(architecture):
        return (
            SMALL_OPTIONS
            | ARCHITECTURES[architecture]
            | ({"bert": str(request.getfixturevalue("toy_bert"))} if "bert" in architecture else {})
        )

    return options


@pytest.fixture(scope="module")
def short_pairs(toy_pairs):
    return lambda count, seed=0: [record for record in toy_pairs(count, seed) if record["src"].count(" ") < 3]


@pytest.fixture(scope="module")
def get_trained_model(train_tiny_model, short_pairs, get_options, tmp_path_factory):
    directory = tmp_path_factory.mktemp("architectures")

    def model(architecture):
        if not (directory / architecture).exists():
            train_tiny_model(
                short_pairs(2000), directory / architecture, 200, short_pairs(20, 1), **get_options(architecture)
            )
        return directory / architecture

    return model


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architecture_learns_and_nbest_scores_match_rescoring(get_trained_model, short_pairs, architecture):
    sources, targets = zip(*((record["src"], record["tgt"]) for record in short_pairs(80, 2)), strict=True)
    translator = Translator(get_trained_model(architecture), precision="fp32")
    results = translator.hypotheses(sources, nbest=3, attention=True)
    assert sum(hypotheses[0].text == target for hypotheses, target in zip(results, targets, strict=True)) >= 0.7 * len(
        targets
    )
    best = results[0][0]
    assert best.score == pytest.approx(translator.score(sources[:1], [best.text])[0].score, abs=1e-3)
    assert [len(row) for row in best.attention[0]["words"]] == [len(best.attention[0]["source"])] * len(
        best.attention[0]["target"]
    )
    unbatched = Translator(get_trained_model(architecture), batch_size=1).translate(sources[:8])
    assert unbatched == Translator(get_trained_model(architecture)).translate(sources)[:8]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architecture_learns_on_gpu(train_tiny_model, short_pairs, get_options, tmp_path, architecture):
    model = train_tiny_model(
        short_pairs(2000), tmp_path / "model", 300, job={"device": "cuda"}, **get_options(architecture)
    )
    for device in ("cuda", "cpu"):
        assert Translator(model, device=device).translate(["one two.", "nine."]) == ["eins zwei.", "neun."]


def test_ensemble_combines_different_architectures(get_trained_model):
    members = [get_trained_model(architecture) for architecture in ("additive", "bert-input", "bert-fused")]
    assert Translator(members).translate(["one two.", "", "nine."]) == ["eins zwei.", "", "neun."]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_architecture_resumes_exactly_and_can_be_fine_tuned(
    train_tiny_model, short_pairs, get_options, tmp_path, before_step, architecture
):
    before_step(TranslationTask, 3)
    with pytest.raises(SystemExit):
        train_tiny_model(short_pairs(200), tmp_path / "stopped", 6, **get_options(architecture))
    for name in ("stopped", "uninterrupted"):
        train_tiny_model(short_pairs(200), tmp_path / name, 6, **get_options(architecture))
    assert hash_weights(tmp_path / "stopped") == hash_weights(tmp_path / "uninterrupted")
    inherited_options = {name: True for name in ("joint", "adversarial") if name in ARCHITECTURES[architecture]}
    init = {"init": tmp_path / "uninterrupted"}
    train_tiny_model(
        short_pairs(50), tmp_path / "tuned", 1, inherited=init, preset=None, learning_rate=0.0, **inherited_options
    )
    assert hash_weights(tmp_path / "tuned") == hash_weights(tmp_path / "uninterrupted")


@pytest.mark.parametrize("architecture", ["adversarial-lstm", "adversarial-transformer"])
def test_adversarial_gradient_flows_only_through_generated_tokens(
    train_tiny_model, short_pairs, get_options, tmp_path, monkeypatch, architecture
):
    compute_gradients, compute_generator_losses, updates, generated_ids = (
        TrainState._compute_gradients,
        AdversarialTranslationTask._compute_generator_losses,
        [],
        set(),
    )

    def record_gradients(self, compute_losses, batches):
        losses = compute_gradients(self, compute_losses, batches)
        updates.append({name: weight.grad.clone() for name, weight in self.network.named_parameters()})
        return losses

    monkeypatch.setattr(TrainState, "_compute_gradients", record_gradients)
    monkeypatch.setattr(
        AdversarialTranslationTask,
        "_compute_generator_losses",
        lambda self, fake_batch: (
            generated_ids.update(fake_batch.generated.tokens.tolist()),
            compute_generator_losses(self, fake_batch),
        )[1],
    )
    train_tiny_model(short_pairs(50), tmp_path / "model", 1, **get_options(architecture))
    likelihood, discriminator, adversarial = updates
    assert adversarial.keys() == likelihood.keys() != discriminator.keys()
    assert all(gradient.any() for gradient in adversarial.values())
    if "lstm" in architecture:  # an LSTM's output matrix is not tied to an embedding
        assert set(adversarial["lm_head.weight"].any(1).nonzero().flatten().tolist()) == generated_ids - {0}


def test_zero_adversarial_gradient_matches_plain_training(
    train_tiny_model, short_pairs, get_options, tmp_path, monkeypatch
):
    def train_and_hash(name, **overrides):
        return hash_weights(
            train_tiny_model(short_pairs(50), tmp_path / name, 4, **get_options("adversarial-lstm") | overrides)
        )

    plain, compute_generator_losses = (
        train_and_hash("plain", adversarial=False),
        AdversarialTranslationTask._compute_generator_losses,
    )
    assert train_and_hash("adversarial") != plain
    monkeypatch.setattr(
        AdversarialTranslationTask,
        "_compute_generator_losses",
        lambda *arguments: {"loss": compute_generator_losses(*arguments)["loss"] * 0},
    )
    assert train_and_hash("zero-gradient") == plain


def test_validation_selects_the_lowest_perplexity(
    train_tiny_model, short_pairs, get_options, tmp_path, script_validations
):
    weight_files = script_validations("dev_perplexity", [9.0, 4.0, 6.0])
    model = train_tiny_model(short_pairs(50), tmp_path / "model", 6, short_pairs(5), **get_options("adversarial-lstm"))
    saved = (model / "model.safetensors").read_bytes()
    assert [weight_file == saved for weight_file in weight_files] == [False, True, False]


def test_joint_training_saves_two_models_and_reduces_state_distance(
    get_trained_model, train_tiny_model, short_pairs, get_options, tmp_path
):
    reverse = shutil.copytree(get_trained_model("joint") / "reverse", tmp_path / "reverse")
    assert Translator(reverse).translate(["eins.", "neun."]) == ["one.", "nine."]
    unpenalized = train_tiny_model(
        short_pairs(2000), tmp_path / "free", 60, short_pairs(20, 1), **get_options("joint"), joint_weight=0.0
    )
    assert read_log(get_trained_model("joint"))[-1]["dev_distance"] < read_log(unpenalized)[-1]["dev_distance"] / 4


def test_bert_fusion_starts_from_plain_model_and_stores_its_bert(
    train_tiny_model, toy_model, toy_pairs, toy_bert, tmp_path
):
    bert = shutil.copytree(toy_bert, tmp_path / "bert")
    options = {"preset": "bert-fused", "bert": str(bert), "learning_rate": 0.0}
    fused = train_tiny_model(toy_pairs(20), tmp_path / "fused", 1, inherited={"init": toy_model}, **options)
    plain, weights = (read_tensors(model / "model.safetensors") for model in (toy_model, fused))
    assert all(torch.equal(weights[name], plain[name]) for name in plain)
    assert len(weights) - len(plain) == 3 * 2 * read_config(fused)["transformer"]["layers"]
    before = Translator(fused).score(["one two."], ["eins zwei."])
    shutil.rmtree(bert)
    assert Translator(fused).score(["one two."], ["eins zwei."]) == before
    shutil.rmtree(fused / "bert")
    with pytest.raises(MmtkError, match="corrupt"):
        Translator(fused)


def test_bert_features_are_computed_once(train_tiny_model, toy_pairs, get_options, tmp_path, monkeypatch):
    encode, encoded_texts = BertEncoder.encode, []
    monkeypatch.setattr(
        BertEncoder, "encode", lambda self, texts: (encoded_texts.extend(texts), encode(self, texts))[1]
    )
    pairs, dev = toy_pairs(20, seed=8), toy_pairs(3, seed=9)
    train_tiny_model(pairs, tmp_path / "model", 8, dev, **get_options("bert-fused"))
    assert sorted(encoded_texts) == sorted(record["src"] for record in pairs + dev)


def test_bert_encoder_handles_overlong_sentences_and_ignores_padding(toy_bert):
    bert, long_sentence = BertEncoder.fetch(str(toy_bert)), "one two three " * 10
    assert [token for token in bert.tokenize(long_sentence) if token[0] != "["] == long_sentence.split()
    features, offsets = bert.encode(["nine.", long_sentence, "six"])
    assert offsets.cu_seqlens.diff().tolist() == [4, len(bert.tokenize(long_sentence)), 3]
    torch.testing.assert_close(features[-3:], bert.encode(["six"]).features)
    bert.to_device(torch.device("cpu"), torch.int8)
    assert torch.equal(bert.encode(["nine.", long_sentence, "two", "six"]).features[-3:], bert.encode(["six"]).features)


@pytest.mark.parametrize(("drop_net", "expected_weights"), [(1.0, {0.0, 1.0}), (0.5, {0.0, 0.5, 1.0}), (0.0, {0.5})])
def test_drop_net_samples_one_branch_in_training_and_averages_in_eval(drop_net, expected_weights):
    torch.manual_seed(0)
    self_attention, fusion = SelfAttention(AddLayerNorm(8, 0.0, False), 8), BertFusionAttention(8, 8, drop_net)
    for attention in (self_attention, fusion):
        attention.out_proj.weight.data = torch.eye(8)

    def sample_bert_weight():
        state = fusion.fuse(
            self_attention, ResidualState(torch.ones(1, 8)), lambda _: torch.zeros(1, 8), lambda _: torch.ones(1, 8)
        )
        return state.branch[0, 0].item()

    sampled_weights = [sample_bert_weight() for _ in range(400)]
    assert set(sampled_weights) == expected_weights
    assert sum(sampled_weights) / 400 == pytest.approx(0.5, abs=0.07)
    fusion.eval()
    assert sample_bert_weight() == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bidirectional": True}, "add --lstm"),
        ({"joint_weight": 2.0}, "requires --joint"),
        ({"joint": True, "adversarial": True}, "plain text"),
        ({"romaji": True}, "neither side is in kana"),
        ({"bert": "/no/such/directory"}, "cannot load this encoder|transformers package"),
    ],
)
def test_train_nmt_rejects_invalid_combination_and_leaves_no_directory(
    train_tiny_model, toy_pairs, tmp_path, options, message
):
    with pytest.raises(MmtkError, match=message):
        train_tiny_model(toy_pairs(5), tmp_path / "model", 1, **options)
    assert not (tmp_path / "model").exists()
