"""The train-nmt pipeline, from records to a model directory."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from mmtk.errors import UsageError
from mmtk.models.gan.inference import ImageGenerator
from mmtk.models.storage.migrations import migrate_run_settings
from mmtk.models.storage.model_directory import CONFIG, SUBWORDS
from mmtk.models.translation_model import TranslationModel
from mmtk.models.vision.feature_cache import ImageFeatureCache
from mmtk.omissions import count_omitted
from mmtk.ops.cuda_graph import release_cuda_graphs
from mmtk.text.sentence_processor import SentenceProcessor
from mmtk.text.subword_tokenizer import SubwordTokenizer
from mmtk.text.transliteration_processor import TransliterationProcessor
from mmtk.training import distributed
from mmtk.training.config import RuntimeConfig
from mmtk.training.nmt import model_builder
from mmtk.training.nmt.adversarial_task import AdversarialTranslationTask
from mmtk.training.nmt.config import NmtConfig, check_combination
from mmtk.training.nmt.data.batch_builder import BatchBuilder
from mmtk.training.nmt.data.bert_feature_cache import BertFeatureCache
from mmtk.training.nmt.data.image_features import ImageFeatureProvider
from mmtk.training.nmt.data.tokenized_corpus import DevPairs, TokenizedCorpus, encode_corpus, preprocess_pair
from mmtk.training.nmt.hyperparameters import TrainingResources, choose_hyperparameters, choose_vocabulary_size
from mmtk.training.nmt.joint_task import REVERSE, JointTranslationTask
from mmtk.training.nmt.translation_task import TranslationTask
from mmtk.training.nmt.validation import Validator
from mmtk.training.nmt.warm_start import WarmStartPaths, load_given_tokenizer, resolve_overrides
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.run_directory import RESUME, RunContext, open_run
from mmtk.training.trainer import Trainer, seed_torch

# Multiply-accumulates per second in training, used only to estimate the epochs of a time budget.
_GPU_MACS, _CPU_CORE_MACS = 1e13, {torch.bfloat16: 1.4e11, torch.float32: 4e10}
_SETTINGS_NAME = "settings"


def train_nmt(
    data: RecordDataset,
    dev: RecordDataset | None,
    output_directory: Path,
    options: NmtConfig,
    runtime: RuntimeConfig,
    warm_start: WarmStartPaths,
) -> None:
    """The model is multimodal if any record has an `image` or `warm_start` has a generator."""
    init_path, generator_path, _ = warm_start
    init_model = TranslationModel.load(init_path) if init_path else None
    overrides = resolve_overrides(options, init_model, init_path)
    tokenizer = load_given_tokenizer(options, init_model, warm_start)
    is_multimodal = bool(data.image_paths or generator_path)
    check_combination(overrides, is_multimodal or bool(init_model and init_model.image_encoder))
    if init_path and overrides.joint and not (init_path / REVERSE / CONFIG).exists():
        raise UsageError(f"--init {init_path}: this model has no reverse direction; --joint requires a joint model")
    languages = (
        options.src_lang or (init_model.source_language if init_model else None),
        options.tgt_lang or (init_model.target_language if init_model else None),
    )
    transliterator = model_builder.fit_transliteration_processor(data, overrides, init_model)
    identity = options.to_options() | warm_start.compute_digests()
    with open_run(output_directory, runtime, "train-nmt", identity, {"data": data, "dev": dev}, init_path) as run:
        if (output_directory / CONFIG).exists():
            TranslationModel.load(output_directory)  # rejects a corrupt model or a newer format
        processor = transliterator or SentenceProcessor()
        prepare_text = partial(_prepare_text, data, dev, overrides, tokenizer, processor, languages, run)
        distributed.run_on_main_process(prepare_text)
        tokenizer = SubwordTokenizer.load(output_directory / SUBWORDS)
        corpus = TokenizedCorpus.open(run.resume_directory / "corpus")
        # Newly added BERT attention needs the learning rate of training from scratch.
        is_fine_tuning = init_model is not None and bool(init_model.bert or not overrides.bert)
        resources = _measure_resources(corpus, tokenizer, run, is_fine_tuning, is_multimodal)
        config = _load_or_store_config(choose_hyperparameters(overrides, resources), run)
        validator = Validator(dev, dev.name, run.device, config.select_by) if dev else None
        model = _build_model(config, corpus, tokenizer, init_model, is_multimodal, run)
        model.transliteration = transliterator
        model.source_language, model.target_language = languages
        run.log_message(_describe_run(model, corpus, config, run, init_path, has_dev=bool(dev)))
        image_features = None
        if encoder := model.image_encoder:
            image_paths = [*data.image_paths, *(dev.image_paths if dev else [])]
            distributed.run_on_main_process(lambda: ImageFeatureCache(encoder).fill(image_paths))
            image_generator = ImageGenerator.load(generator_path, run.device) if generator_path else None
            if is_multimodal:
                image_features = ImageFeatureProvider(
                    corpus, data.image_paths, tokenizer, encoder, image_generator, config.image_dropout
                )
        bert_features = BertFeatureCache(model.bert, corpus, tokenizer) if model.bert else None
        batches = BatchBuilder(corpus, tokenizer, config, image_features, bert_features)
        task: TranslationTask
        if config.joint:
            reverse = _build_reverse_model(model, data, corpus.swap_direction(), config, init_path)
            task = JointTranslationTask((model, reverse), batches, validator, config, run)
        else:
            task_type = AdversarialTranslationTask if config.adversarial else TranslationTask
            task = task_type(model, batches, validator, config, run)
        Trainer(task, run, runtime.budget.with_default_epochs(config.epochs)).train()
        for reason, count in corpus.excluded_counts.items() if distributed.is_main_process() else ():
            count_omitted(f"training pairs left out {reason}", count, is_total=True)
    release_cuda_graphs()


def read_run_config(directory: Path) -> NmtConfig:
    return _parse_config(json.loads((directory / RESUME / f"{_SETTINGS_NAME}.json").read_bytes()))


def _parse_config(stored: dict[str, Any]) -> NmtConfig:
    return NmtConfig(**migrate_run_settings(stored))


def _prepare_text(
    data: RecordDataset,
    dev: RecordDataset | None,
    overrides: NmtConfig,
    tokenizer: SubwordTokenizer | None,
    processor: TransliterationProcessor | SentenceProcessor,
    languages: tuple[str | None, str | None],
    run: RunContext,
) -> None:
    if not (run.directory / SUBWORDS).exists():
        if tokenizer is None:
            texts = (side for record in data for side in preprocess_pair(record, processor))
            vocabulary_size = choose_vocabulary_size(overrides, data.characters)
            tokenizer = SubwordTokenizer.train(texts, vocabulary_size, not overrides.vocab_size, overrides.units)
        tokenizer.save(run.directory / SUBWORDS)
    if not (run.resume_directory / "corpus").exists():
        dev_pairs = DevPairs(dev or (), processor)
        if all(preprocess_pair(record, processor) in dev_pairs for record in data):  # a deliberate test of overfitting
            run.log_message(f"{run.directory}: the dev set contains every training pair, so it measures memorization")
            dev_pairs = DevPairs((), processor)
        tokenizer = SubwordTokenizer.load(run.directory / SUBWORDS)
        encode_corpus(data, dev_pairs, tokenizer, processor, languages, run.resume_directory / "corpus")


def _measure_resources(
    corpus: TokenizedCorpus, tokenizer: SubwordTokenizer, run: RunContext, is_fine_tuning: bool, is_multimodal: bool
) -> TrainingResources:
    on_gpu = run.device.type == "cuda"
    macs_per_second = _GPU_MACS if on_gpu else _CPU_CORE_MACS[run.dtype] * torch.get_num_threads() ** 0.8
    return TrainingResources(
        tokens=int(corpus.target.lengths.sum()),
        vocabulary_size=len(tokenizer),
        budget=run.runtime.budget,
        batches_per_step=run.batches_per_step,
        on_gpu=on_gpu,
        macs_per_second=macs_per_second * distributed.get_world_size(),
        is_fine_tuning=is_fine_tuning,
        has_images=is_multimodal,
    )


def _load_or_store_config(chosen: NmtConfig, run: RunContext) -> NmtConfig:
    """A run keeps its first config, even if that was chosen for a smaller budget."""
    stored, flags = _parse_config(run.load_or_create_json(_SETTINGS_NAME, chosen.to_dict)), NmtConfig.FLAGS
    if conflicts := chosen.find_conflicts(stored):
        values = ", ".join(f"{flags[key].name if key in flags else key} {getattr(chosen, key)}" for key in conflicts)
        run.log_message(f"{run.directory}: keeping the run's settings; with this budget a new --out would get {values}")
    return chosen | stored


def _build_model(
    config: NmtConfig,
    corpus: TokenizedCorpus,
    tokenizer: SubwordTokenizer,
    init_model: TranslationModel | None,
    is_multimodal: bool,
    run: RunContext,
) -> TranslationModel:
    has_image_encoder = is_multimodal or (init_model and init_model.image_encoder)
    encoder = model_builder.prepare_image_encoder(config, init_model, run) if has_image_encoder else None
    bert = model_builder.prepare_bert(config.bert, init_model, run) if config.bert else None
    seed_torch(run.device, run.runtime.seed)
    model = model_builder.build_model(config, corpus, tokenizer, init_model, encoder, bert)
    for weight in [] if is_multimodal else model.network.get_image_parameters():
        weight.requires_grad_(False)
    return model


def _build_reverse_model(
    model: TranslationModel, data: RecordDataset, corpus: TokenizedCorpus, config: NmtConfig, init_path: Path | None
) -> TranslationModel:
    init_model = TranslationModel.load(init_path / REVERSE) if init_path else None
    transliterator = model_builder.fit_transliteration_processor(data, config, init_model, reverse=True)
    return replace(
        model_builder.build_model(config, corpus, model.subwords, init_model),
        transliteration=transliterator,
        source_language=model.target_language,
        target_language=model.source_language,
    )


def _describe_run(
    model: TranslationModel,
    corpus: TokenizedCorpus,
    config: NmtConfig,
    run: RunContext,
    init_path: Path | None,
    has_dev: bool,
) -> str:
    weight_count = sum(weight.numel() for weight in model.network.parameters())
    batch = f"{config.batch_sentences} sentences" if config.batch_sentences else f"{config.batch_tokens:,} tokens"
    layers = f"{config.layers}+{config.layers} {'LSTM ' * bool(config.lstm)}layers"
    total = f" of {len(corpus) + sum(corpus.excluded_counts.values()):,}" if corpus.excluded_counts else ""
    lines = [
        f"{len(corpus):,}{total} pairs, {len(model.subwords):,} subwords; {layers} of size {config.hidden_size}, "
        f"{weight_count / 1e6:.1f}M weights; {run.device}, {str(run.dtype).removeprefix('torch.')}",
        f"{run.batches_per_step} x {batch} per step; learning rate {config.learning_rate:g}, "
        f"warm-up at most {config.warmup}, {config.decay} decay; dropout {config.dropout:g}, R-Drop {config.rdrop:g}",
    ]
    if encoder := model.image_encoder:
        lines.append(
            f"image encoder {encoder.architecture} at {encoder.size} px, {encoder.num_regions} regions; "
            f"image dropout {config.image_dropout:.0%}"
        )
    if model.bert:
        lines.append(f"{'encoding the source with' if config.lstm else 'fused with'} {model.bert.name}")
        if not (init_path or config.lstm):
            lines.append("fusion is meant to start from a trained text model; pass one as --init")
    if config.joint:
        lines.append(f"the reverse direction is trained jointly, into {run.directory / REVERSE}")
    if init_path:
        lines.append(f"initializing all weights and the subwords from {init_path}")
    if not has_dev:
        lines.append("there is no dev set, so the last weights are kept")
    return "\n".join(f"{run.directory}: {line}" for line in lines)
