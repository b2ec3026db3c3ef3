"""Algorithm 1 of the thesis: a translator and an image generator, each trained on the other's output."""

from pathlib import Path

from mmtk.backtranslation.config import BtOverrides, IterationConfig
from mmtk.backtranslation.results import Result, read_final_models
from mmtk.backtranslation.stage_evaluator import StageEvaluator
from mmtk.backtranslation.stages import Corpora, Stages, StagesWithoutImages
from mmtk.models.storage.model_directory import hash_weights
from mmtk.omissions import count_omitted
from mmtk.stage_names import INITIAL, TEXT_ONLY, format_round_name
from mmtk.training import distributed
from mmtk.training.config import RuntimeConfig
from mmtk.training.run_directory import open_run


def run_back_translation(
    corpora: Corpora, output_directory: Path, options: BtOverrides, runtime: RuntimeConfig, iteration: IterationConfig
) -> list[Result]:
    """Every step is resumable. With `iteration.init`, an earlier run's models replace steps 1 and 2."""
    config, init_models = options.resolve_config(), read_final_models(iteration.init) if iteration.init else None
    settings = options.to_options() | {"init": init_models and hash_weights(init_models[0])}
    datasets = {"pairs": corpora.pairs, "captions": corpora.captions, "dev": corpora.dev}
    with open_run(output_directory, runtime, "bt-iterate", settings, datasets, iteration.init) as run:
        stages = Stages(corpora, options, run)
        evaluator = StageEvaluator(corpora, run, allows_text_only_best=config.warm_starts)
        for dataset in filter(None, (corpora.test, corpora.triplets)):  # these may be added or changed later
            distributed.run_on_main_process(dataset.save_piped_input)
        distributed.run_on_main_process(lambda: stages.prepare(init_models))
        distributed.run_on_main_process(lambda: _count_unused_fields(corpora))
        generator: Path | None
        if init_models:
            first_model, generator = init_models[0], None if options.no_generator else init_models[1]
            translator = first_model
        else:
            # 1. A text-only translator produces the first triplets.
            first_model = text_only = stages.train_text_translator()
            evaluator.add_stage(TEXT_ONLY, text_only)
            triplets = stages.translate_captions(INITIAL, text_only)
            # 2. Both models are initialized on them.
            translator = stages.initialize_translator(triplets, text_only)
            generator = None if options.no_generator else stages.initialize_generator(triplets)
        evaluator.add_stage(INITIAL, translator, generator)

        # 3. Each round retrains each model on the other's output from the previous round.
        requested_rounds = config.rounds if iteration.rounds is None else iteration.rounds
        round_count = max(requested_rounds, evaluator.previous_round_count)
        rounds = [format_round_name(number) for number in range(1, round_count + 1)]
        for stage in rounds:
            triplets = stages.translate_captions(stage, translator)
            translator = stages.retrain_translator(stage, translator, generator, triplets)
            generator = generator and stages.retrain_generator(stage, generator, triplets)
            evaluator.add_stage(stage, translator, generator)

        if corpora.triplets:
            evaluator.add_stage("true-triplets", stages.train_on_true_triplets(corpora.triplets, first_model))
        if iteration.text_control:
            control_stages = StagesWithoutImages(corpora, options, run)
            translators = _run_self_training(control_stages, first_model, rounds, is_initialized=bool(init_models))
            evaluator.add_best_without_images(translators)
        return evaluator.run_ablations()


def _count_unused_fields(corpora: Corpora) -> None:
    """The method uses no true triplets, so it ignores an image among the pairs and a translation among the captions."""
    count_omitted("images in --pairs ignored", sum(bool(record.get("image")) for record in corpora.pairs))
    count_omitted("translations in --captions ignored", sum(bool(record.get("tgt")) for record in corpora.captions))


def _run_self_training(stages: Stages, first_model: Path, rounds: list[str], is_initialized: bool) -> list[Path]:
    """Runs the algorithm without a generator, and returns the translator of each stage."""
    if not is_initialized:
        first_model = stages.initialize_translator(stages.translate_captions(INITIAL, first_model), first_model)
    translators = [first_model]
    for stage in rounds:
        triplets = stages.translate_captions(stage, translators[-1])
        translators.append(stages.retrain_translator(stage, translators[-1], None, triplets))
    return translators
