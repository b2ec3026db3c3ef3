"""The steps of back-translation. Each is the library call of a single command, with its own output directory."""

import itertools
import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mmtk.backtranslation.config import BtOverrides
from mmtk.backtranslation.pseudo_triplets import add_translations
from mmtk.corpus.lines import write_line_batches
from mmtk.corpus.records import Record, format_record, read_records
from mmtk.devices import get_compute_dtype
from mmtk.models.gan.damsm_image_encoder import DamsmImageEncoder
from mmtk.models.storage.model_directory import CONFIG, SUBWORDS, read_config
from mmtk.models.translation_model import TranslationModel
from mmtk.models.vision.feature_cache import ImageFeatureCache
from mmtk.models.vision.image_encoder import ImageEncoder
from mmtk.progress import track_progress
from mmtk.search.config import Decoding
from mmtk.search.translator import Translator
from mmtk.stage_names import INITIAL, TEXT_ONLY, get_next_stage
from mmtk.training import distributed
from mmtk.training.config import Budget, RuntimeConfig
from mmtk.training.nmt.config import NmtConfig
from mmtk.training.nmt.presets import apply_preset
from mmtk.training.nmt.train import read_run_config, train_nmt
from mmtk.training.nmt.warm_start import WarmStartPaths, resolve_overrides
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.run_directory import RunContext, read_log
from mmtk.training.t2i.config import get_default_preset
from mmtk.training.t2i.train import check_init, train_t2i

_TRIPLETS_FILE = "triplets.jsonl"
_WRITE_BATCH_SIZE = 2000
# If the dev set lacks images, dev BLEU is meaningful only for a model that also trained without them.
_IMAGE_DROPOUT_FOR_TEXT_ONLY_DEV = 0.1


class Corpora(NamedTuple):
    pairs: RecordDataset
    captions: RecordDataset
    dev: RecordDataset
    test: RecordDataset | None = None
    triplets: RecordDataset | None = None  # true triplets, only for a baseline


class Stages:
    def __init__(self, corpora: Corpora, options: BtOverrides, run: RunContext) -> None:
        self._corpora, self._config, self._run = corpora, options.resolve_config(), run
        self._directory, self._uses_generator = run.directory, not options.no_generator
        # An image among the pairs, or a translation among the captions, would make a true triplet.
        self._pairs = corpora.pairs.select_keys("src", "tgt")
        self._captions = corpora.captions.select_keys("src", "image")
        self._options, self._t2i_config = options, options.get_generator_overrides()
        self._dev_has_images = all(record.get("image") for record in corpora.dev)

    def prepare(self, init_models: tuple[Path, Path] | None) -> None:
        """Validates the options and images before training, and caches image features outside the stages' budgets."""
        initial = self._run.directory / INITIAL / "translator"
        init_path = init_models[0] if init_models else initial if (initial / CONFIG).exists() else None
        init_model = TranslationModel.load(init_path) if init_path else None
        config = resolve_overrides(self._get_nmt_overrides(INITIAL, init_path), init_model, init_path)
        init_encoder = init_model and init_model.image_encoder
        encoder = init_encoder or ImageEncoder.create(config.image_encoder, config.image_size)
        if init_models:
            check_init(init_models[1], self._t2i_config, languages=2)
        elif self._uses_generator and not initial.exists():
            encoder_name = self._t2i_config.matching_encoder or "inception"
            preset = self._t2i_config.preset or get_default_preset(self._run.device.type)
            DamsmImageEncoder(self._t2i_config.apply_preset(preset).gan, encoder_name)
        image_paths = itertools.chain.from_iterable(dataset.image_paths for dataset in self._corpora[1:] if dataset)
        ImageFeatureCache(encoder.to_device(self._run.device, get_compute_dtype(self._run.device))).fill(image_paths)

    def train_text_translator(self) -> Path:
        return self._train_translator(TEXT_ONLY, self._pairs, WarmStartPaths(), None)

    def translate_captions(self, stage: str, translator: Path) -> RecordDataset:
        path = self._directory / stage / _TRIPLETS_FILE
        distributed.run_on_main_process(lambda: self._write_triplets(path, translator))
        return RecordDataset.from_records(path, require=["src", "tgt"])

    def initialize_translator(self, triplets: RecordDataset, text_only: Path) -> Path:
        dataset = RecordDataset.concatenate(triplets, self._pairs) if self._config.warm_starts else triplets
        return self._train_translator(INITIAL, dataset, self._get_warm_start(text_only), self._config.initial_epochs)

    def initialize_generator(self, triplets: RecordDataset) -> Path:
        return self._train_generator(INITIAL, triplets, None, None)

    def retrain_translator(self, stage: str, translator: Path, generator: Path | None, triplets: RecordDataset) -> Path:
        dataset = RecordDataset.concatenate(self._pairs, triplets) if self._config.warm_starts else self._pairs
        warm_start = WarmStartPaths(translator, generator)
        return self._train_translator(stage, dataset, warm_start, self._config.retraining_epochs)

    def retrain_generator(self, stage: str, generator: Path, triplets: RecordDataset) -> Path:
        return self._train_generator(stage, triplets, generator, self._config.retraining_epochs)

    def train_on_true_triplets(self, triplets: RecordDataset, first_model: Path) -> Path:
        """From the run's first translator: the text-only one, or the pre-trained one of section 5.4.2."""
        is_pretrained = not first_model.is_relative_to(self._run.directory)
        warm_start = WarmStartPaths(first_model) if is_pretrained else self._get_warm_start(first_model)
        epochs = self._config.retraining_epochs if warm_start.init else None
        return self._train_translator("true-triplets", triplets, warm_start, epochs)

    def _get_warm_start(self, text_only: Path) -> WarmStartPaths:
        """A model trained from scratch still takes the subwords of the real pairs, which the rounds train on."""
        if self._config.warm_starts:
            return WarmStartPaths(text_only)
        return WarmStartPaths(subwords=text_only / SUBWORDS)

    def _train_translator(
        self, stage: str, dataset: RecordDataset, warm_start: WarmStartPaths, epochs: int | None
    ) -> Path:
        output_directory = self._directory / stage / "translator"
        options = self._get_nmt_overrides(stage, warm_start.init)
        if not self._is_finalized(stage):
            runtime = self._get_runtime(stage, epochs)
            train_nmt(dataset, self._corpora.dev, output_directory, options, runtime, warm_start)
        return output_directory

    def _train_generator(self, stage: str, triplets: RecordDataset, init: Path | None, epochs: int | None) -> Path:
        output_directory = self._directory / stage / "generator"
        if not self._is_finalized(stage):
            train_t2i(triplets, output_directory, self._t2i_config, self._get_runtime(stage, epochs), init)
        return output_directory

    def _get_nmt_overrides(self, stage: str, init: Path | None) -> NmtConfig:
        """A multimodal `init` supplies its image encoder, so a directory of pretrained weights is read only once."""
        inherits_encoder = bool(init and read_config(init)["image_encoder"])
        options = self._options.get_translator_overrides(inherits_encoder)
        if apply_preset(options).image_dropout == 0 and not self._dev_has_images:
            options |= NmtConfig(image_dropout=_IMAGE_DROPOUT_FOR_TEXT_ONLY_DEV)
        return options

    def _is_finalized(self, stage: str) -> bool:
        """Once the next stage has begun, a stage's models are not trained further, whatever the budget."""
        if (next_stage := get_next_stage(stage)) is None:
            return False
        return distributed.run_on_main_process((self._directory / next_stage / _TRIPLETS_FILE).exists)

    def _get_runtime(self, stage: str, epochs: int | None) -> RuntimeConfig:
        """Each stage has its own seed; otherwise every round would sample the same noise."""
        runtime = self._run.runtime
        budget = runtime.budget.with_default_epochs(epochs) if epochs else runtime.budget
        return replace(runtime, budget=budget, seed=zlib.crc32(stage.encode(), runtime.seed), started=time.monotonic())

    def _write_triplets(self, path: Path, model: Path) -> None:
        if path.exists():
            self._update_image_paths(path)
            return
        translator = Translator(model, device=str(self._run.device), caches=True)
        triplets = add_translations(self._captions.iterate_chunks(translator.chunk_size), translator, Decoding())
        lines = (list(map(format_record, records)) for records in triplets)
        write_line_batches(track_progress(lines, str(path), self._captions.count), path)

    def _update_image_paths(self, path: Path) -> None:
        """Stored triplets follow the captions, whose images may have been moved since."""

        def pair_records() -> Iterator[tuple[Record, Record]]:
            return zip(self._captions, read_records(path, require=["src", "tgt"]), strict=False)

        if any(caption.get("image") != triplet.get("image") for caption, triplet in pair_records()):
            lines = (format_record(triplet | caption) for caption, triplet in pair_records())
            write_line_batches(itertools.batched(lines, _WRITE_BATCH_SIZE), path)


class StagesWithoutImages(Stages):
    """The control: each translator has the settings and the steps of the multimodal stage of the same name."""

    def __init__(self, corpora: Corpora, options: BtOverrides, run: RunContext) -> None:
        super().__init__(corpora._replace(dev=corpora.dev.select_keys("src", "tgt")), options, run)
        self._directory, self._captions = run.directory / "no-pictures", corpora.captions.select_keys("src")

    def _get_nmt_overrides(self, stage: str, init: Path | None) -> NmtConfig:
        config = read_run_config(self._get_multimodal_directory(stage))
        matched = NmtConfig(
            learning_rate=config.learning_rate, warmup=config.warmup, dropout=config.dropout, rdrop=config.rdrop
        )
        if not config.batch_sentences:
            matched |= NmtConfig(batch_tokens=config.batch_tokens)
        # Match the multimodal stage's overall masking rate: it masks only sentences that have an image.
        masking = config.source_masking * (1 - config.image_dropout) * self._get_image_fraction(stage)
        return super()._get_nmt_overrides(stage, init) | matched | NmtConfig(source_masking=round(masking, 3))

    def _get_image_fraction(self, stage: str) -> float:
        pairs, captions = self._pairs.count, self._captions.count
        if stage != INITIAL and self._uses_generator:
            return 1.0
        return captions / (captions + pairs) if self._config.warm_starts else float(stage == INITIAL)

    def _get_runtime(self, stage: str, epochs: int | None) -> RuntimeConfig:
        step_count = read_log(self._get_multimodal_directory(stage))[-1]["step"]
        return replace(super()._get_runtime(stage, epochs), budget=Budget(steps=step_count))

    def _get_multimodal_directory(self, stage: str) -> Path:
        return self._run.directory / stage / "translator"
