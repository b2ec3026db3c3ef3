"""Collects the sections that apply to a run or model directory, and renders the template."""

from pathlib import Path
from typing import Any

import jinja2

from mmtk import __version__
from mmtk.backtranslation.results import STAGE_DESCRIPTIONS, build_table_rows
from mmtk.corpus.images import read_image
from mmtk.devices import choose_device
from mmtk.errors import MmtkError
from mmtk.models.translation_model import TranslationModel
from mmtk.omissions import count_omitted
from mmtk.report.attention import SIMILARITY_THRESHOLD, translate_with_attention
from mmtk.report.curves import build_charts
from mmtk.report.data_uri import encode_data_uri
from mmtk.report.examples import DEFAULT_EXAMPLE_COUNT, Examples, sample_training_examples
from mmtk.report.generated_images import generate_example_images
from mmtk.report.run_summary import RunSummary, summarize_run
from mmtk.stage_names import get_stage_kind
from mmtk.training.relocation import make_relocator
from mmtk.training.run_directory import RESUME

_REAL_IMAGE_SIZE = 256
_MAX_TOTAL_IMAGE_BYTES, _MAX_IMAGE_BYTES = 2_500_000, 48_000


def make_page(directory: Path, examples: Examples | int = DEFAULT_EXAMPLE_COUNT, device: str = "auto") -> str:
    """Returns the report's HTML. An integer `examples` selects that many of the run's training captions."""
    summary = summarize_run(directory)
    choose_device(device)
    if isinstance(examples, int):
        path = summary.triplets_path
        examples = sample_training_examples(path, examples) if path else Examples([], "")
        examples = examples._replace(records=list(make_relocator(directory / RESUME)(examples.records)))
    kinds = dict.fromkeys(get_stage_kind(row.stage) for row in summary.results)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mmtk.report"),
        autoescape=True,  # no template marks a value as safe
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        name=directory.resolve().name,
        version=__version__,
        summary=summary,
        table=build_table_rows(summary.results) if summary.results else [],
        stage_descriptions={kind: STAGE_DESCRIPTIONS[kind] for kind in kinds if kind in STAGE_DESCRIPTIONS},
        curves=[(model, build_charts(model.directory)) for model in summary.trained_models],
        examples=examples,
        similarity_threshold=SIMILARITY_THRESHOLD,
        **_run_examples(summary, examples, device),
    )
    return page.encode(errors="replace").decode()  # a directory name can contain undecodable bytes


def _run_examples(summary: RunSummary, examples: Examples, device: str) -> dict[str, Any]:
    records = [dict(record) for record in examples.records]
    if not records or not (summary.multimodal_model or summary.generators):
        return {"real_images": [], "image_errors": [], "translations": [], "generated": []}
    max_bytes = min(_MAX_IMAGE_BYTES, _MAX_TOTAL_IMAGE_BYTES // (len(records) * (len(summary.generators) + 2)))
    real_images: list[str | None] = [None] * len(records)
    errors, translations = [], []
    for index, record in enumerate(records):
        try:
            if "image" in record:
                real_images[index] = encode_data_uri(read_image(record["image"], _REAL_IMAGE_SIZE), max_bytes)
        except MmtkError as error:
            errors.append(str(error))
            del record["image"]
    count_omitted("unreadable images omitted and listed in the page", len(errors))
    if summary.multimodal_model:
        model = TranslationModel.load(summary.multimodal_model.directory)
        translations = translate_with_attention(model, records, device, max_bytes)
        for record, example in zip(records, translations, strict=True):
            record["tgt"] = record.get("tgt") or example.translation
    saved = [generator for generator in summary.generators if generator.is_saved]
    generated = [generate_example_images(generator, records, choose_device(device), max_bytes) for generator in saved]
    return {"real_images": real_images, "image_errors": errors, "translations": translations, "generated": generated}
