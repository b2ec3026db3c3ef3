"""Trains the text-to-image GAN."""

from dataclasses import asdict, replace
from pathlib import Path

from mmtk.corpus.images import check_images
from mmtk.errors import MmtkError
from mmtk.models.gan.blocks import initialize_weights, to_channels_last
from mmtk.models.gan.config import GanConfig
from mmtk.models.gan.model import (
    LOSS_NETWORK_WEIGHTS,
    GanLossNetworks,
    TextToImageModel,
    get_caption_keys,
    read_gan_config,
)
from mmtk.models.gan.text_encoder import normalize_caption
from mmtk.models.storage.model_directory import (
    CONFIG,
    SUBWORDS,
    hash_weights,
    read_config,
    read_tensors,
    wrap_load_errors,
    write_tensors,
)
from mmtk.ops.cuda_graph import release_cuda_graphs
from mmtk.text.subword_tokenizer import SubwordTokenizer
from mmtk.training import distributed
from mmtk.training.checkpoint import read_progress
from mmtk.training.config import Budget, RuntimeConfig
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.run_directory import RunContext, open_run
from mmtk.training.t2i.caption_dataset import CaptionDataset
from mmtk.training.t2i.config import T2iConfig, get_default_preset
from mmtk.training.t2i.sample_grids import choose_samples
from mmtk.training.t2i.tasks import GanTask, MatchingTask, T2iSetup
from mmtk.training.trainer import Trainer, seed_torch

_MATCHING_TIME_FRACTION = 0.2


def train_t2i(
    data: RecordDataset,
    output_directory: Path,
    options: T2iConfig,
    runtime: RuntimeConfig,
    init_path: Path | None = None,
) -> None:
    """With `init_directory`, training continues from that generator's networks, and its encoders stay frozen."""
    languages = _count_languages(data)
    init_preset = check_init(init_path, options, languages) if init_path else None
    identity = options.to_options() | {"init": init_path and hash_weights(init_path)}
    with open_run(output_directory, runtime, "train-t2i", identity, {"train": data}, init_path) as run:
        if (output_directory / CONFIG).exists():
            TextToImageModel.load(output_directory)  # rejects a corrupt model or a newer format
        initial_preset = options.preset or init_preset or get_default_preset(run.device.type)
        preset = run.load_or_create_json("preset", lambda: initial_preset)
        config = options.apply_preset(preset)
        distributed.run_on_main_process(lambda: check_images(data.image_paths))
        seed_torch(run.device, runtime.seed)
        if init_path:
            model, loss_networks = TextToImageModel.load(init_path), GanLossNetworks.load(init_path)
        else:
            model, loss_networks = _build_untrained(run, data, replace(config.gan, languages=languages), options)
        dataset = CaptionDataset(data, model, config, run.device)
        model, loss_networks = to_channels_last(model, run.device), to_channels_last(loss_networks, run.device)
        setup = T2iSetup(run, preset, config, dataset, model, loss_networks, choose_samples(data))
        origin = f"; subwords and all networks initialized from {init_path}" if init_path else ""
        run.log_message(
            f"{run.directory}: {'BiAttnGAN' if languages == 2 else 'AttnGAN'}, preset {preset},"
            f" {model.config.sizes[-1]} px; {data.count:,} captions of {len(data.image_paths):,} images,"
            f" in batches of {config.batch_size} on {run.device}{origin}"
        )
        earlier_seconds = 0.0 if init_path else _train_encoders(setup)
        # The GAN's time budget includes what earlier invocations spent on the encoders.
        gan_run = replace(run, runtime=replace(runtime, started=runtime.started - earlier_seconds))
        Trainer(GanTask(setup), gan_run, runtime.budget.with_default_epochs(config.epochs)).train()
    release_cuda_graphs()


def _count_languages(data: RecordDataset) -> int:
    translated_count = 0
    for record_number, record in enumerate(data, 1):
        if not record.get("image"):
            raise MmtkError(f'{data.name}: record {record_number} has no "image"; every record needs one')
        translated_count += "tgt" in record
    if 0 < translated_count < data.count:
        raise MmtkError(
            f'{data.name}: only {translated_count:,} of {data.count:,} records have a "tgt"; fill in the rest with'
            " `mmtk pseudo-triplet`, or remove it from all to train on one language"
        )
    return 2 if translated_count else 1


def check_init(init_path: Path, options: T2iConfig, languages: int) -> str:
    """Checks that `init_directory` is compatible with `options` and `languages`, and returns its preset."""
    gan_config = read_gan_config(init_path)
    preset = read_config(init_path)["preset"]
    if not (init_path / LOSS_NETWORK_WEIGHTS).is_file():
        raise MmtkError(f"{init_path}: training requires {LOSS_NETWORK_WEIGHTS}; copy the whole model directory")
    if gan_config.languages != languages:
        count, hint = ("two languages", "give every record a") if languages == 1 else ("one language", "remove each")
        raise MmtkError(f'{init_path}: this generator reads {count}; {hint} "tgt", or drop --init')
    if options.preset not in (None, preset):
        raise MmtkError(f"{init_path}: this generator has the size of preset {preset}; drop --preset {options.preset}")
    if options.matching_encoder and options.apply_preset(preset).gan.matching_encoder != gan_config.matching_encoder:
        raise MmtkError(f"{init_path}: its matching encoder is {gan_config.matching_encoder}; drop --matching-encoder")
    # Detect corruption now, not after checking the images or training a translator.
    TextToImageModel.load(init_path)
    GanLossNetworks.load(init_path)
    return preset


def _build_untrained(
    run: RunContext, data: RecordDataset, gan_config: GanConfig, options: T2iConfig
) -> tuple[TextToImageModel, GanLossNetworks]:
    def load_or_train_tokenizer() -> bytes:
        path = run.resume_directory / SUBWORDS
        if not path.exists():
            keys = get_caption_keys(gan_config.languages)
            captions = (normalize_caption(record[key]) for record in data for key in keys)
            SubwordTokenizer.train(captions, gan_config.vocabulary_size, grow=True).save(path)
        return SubwordTokenizer.load(path).serialized

    tokenizer = SubwordTokenizer(distributed.run_on_main_process(load_or_train_tokenizer))
    gan_config = replace(gan_config, vocabulary_size=len(tokenizer))
    model = TextToImageModel.build_untrained(gan_config, tokenizer)
    loss_networks = GanLossNetworks(gan_config, options.matching_encoder or "inception")
    for network in (model.generator, loss_networks.discriminators):
        initialize_weights(network.to(run.device))  # large QR decompositions
    return model, loss_networks


def _train_encoders(setup: T2iSetup) -> float:
    """Trains the encoders once per run: a larger budget must not change them after GAN training has started.

    Returns the seconds that earlier invocations spent on this phase, or 0 if the GAN's checkpoint includes them.
    """
    run, budget, encoders = setup.run, setup.run.runtime.budget, setup.get_encoders()
    encoders_path = run.resume_directory / "encoders.safetensors"
    matching = read_progress(run.resume_directory / f"{MatchingTask.phase}.safetensors")
    gan = read_progress(run.resume_directory / f"{GanTask.phase}.safetensors")
    minutes = budget.minutes and budget.minutes * _MATCHING_TIME_FRACTION
    matching_budget = Budget(budget.steps, minutes, min(filter(None, [budget.epochs, setup.config.matching_epochs])))
    if not distributed.run_on_main_process(encoders_path.exists):
        Trainer(MatchingTask(setup), run, matching_budget).train()
        release_cuda_graphs()
        distributed.run_on_main_process(lambda: write_tensors(encoders_path, encoders.state_dict()))
    elif matching.budget != asdict(matching_budget):
        run.log_message(f"{run.directory}: the encoders are frozen at step {matching.step}; a new --out retrains them")
    # Reload even right after training: each process has its own batch norm statistics.
    with wrap_load_errors(run.directory, encoders_path.name):
        encoders.load_state_dict(read_tensors(encoders_path))
    return 0.0 if gan.step else matching.seconds
