from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from mmtk.cli import translating_options as shared
from mmtk.cli.options import ImageRoot, InputFile, OutputFile
from mmtk.cli.path_roles import MODEL_INPUT, TEXT_INPUT
from mmtk.cli.streaming import write_with_progress
from mmtk.cli.training_options import Device, Seed
from mmtk.corpus.lines import count_lines, get_display_name, read_line_batches, read_lines
from mmtk.corpus.records import Record, check_not_record, format_record, read_record_batches
from mmtk.errors import UsageError
from mmtk.search.config import REVERSE_WEIGHT, WORD_LIST_WEIGHT, Decoding
from mmtk.search.image_shuffling import shuffle_images


def translate(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model directory from train-nmt."), MODEL_INPUT],
    file: InputFile = None,
    records: Annotated[bool, Option("--records", help="Read records: src, optional image and prefix.")] = False,
    ensemble: Annotated[
        list[Path] | None, Option(metavar="MODEL", help="Add this model to the ensemble. Repeatable."), MODEL_INPUT
    ] = None,
    beam: shared.Beam = None,
    nbest: Annotated[int | None, Option(help="Write this many translations with their scores, as JSON.")] = None,
    length_penalty: shared.LengthPenalty = None,
    min_length: Annotated[
        float | None, Option(metavar="FRACTION", help="Of the expected length. [default: the model's, tuned on dev]")
    ] = None,
    max_length: shared.MaxLength = None,
    no_repeat_ngram: shared.NoRepeatNgram = 0,
    prefix: Annotated[str | None, Option(metavar="TEXT", help="Start every translation with this.")] = None,
    sample: shared.Sample = False,
    temperature: shared.Temperature = 1.0,
    top_k: shared.TopK = 0,
    top_p: shared.TopP = 1.0,
    seed: Seed = 1,
    attention: Annotated[bool, Option("--attention", help="Add attention to words and regions, as JSON.")] = False,
    rescore: Annotated[bool, Option("--rescore", help="Read records, and score each one's tgt, as JSON.")] = False,
    image_mode: Annotated[
        Literal["true", "shuffled", "none"], Option("--pictures", help="Use each record's image, another's, or none.")
    ] = "true",
    imagine: Annotated[
        Path | None, Option(metavar="GENERATOR", help="Generates an image for each line that has none."), MODEL_INPUT
    ] = None,
    mask: Annotated[float, Option(metavar="FRACTION", help="Probability of masking each source word.")] = 0.0,
    mask_words: Annotated[Path | None, Option(metavar="FILE", help="Words to mask, one per line."), TEXT_INPUT] = None,
    agree_with: Annotated[
        list[Path] | None, Option(metavar="MODEL", help="Also rerank by this forward model. Repeatable."), MODEL_INPUT
    ] = None,
    rerank: Annotated[Path | None, Option(metavar="MODEL", help="Rerank by this reverse model."), MODEL_INPUT] = None,
    rerank_weight: Annotated[float, Option(help="Weight of the reverse model's score.")] = REVERSE_WEIGHT,
    word_list: Annotated[
        Path | None, Option(metavar="FILE", help="Preferred words, one per line, with optional counts."), TEXT_INPUT
    ] = None,
    word_list_weight: Annotated[float, Option(help="Score bonus for a listed word.")] = WORD_LIST_WEIGHT,
    batch_size: shared.BatchSize = None,
    precision: shared.Precision = "auto",
    device: Device = "auto",
    image_root: ImageRoot = None,
    output_path: OutputFile = None,
) -> None:
    """Translate raw text, one output line per input line.

    Example:
      mmtk translate nmt < test.en > hypotheses.de
      mmtk ingest --src test.en --images test.images | mmtk translate bt/best --records --nbest 3
      mmtk translate into-english names.ja --rerank into-katakana --word-list names.txt
    """
    decoding = Decoding(
        beam, 1 if nbest is None else nbest, length_penalty, no_repeat_ngram, sample, temperature, top_k, top_p, seed
    )
    decoding = replace(decoding, min_length=min_length, mask=mask, max_length=max_length)
    has_search_options = attention or prefix or imagine or agree_with or rerank or word_list
    if rescore and (has_search_options or decoding != Decoding(length_penalty=length_penalty, seed=seed, mask=mask)):
        raise UsageError("--rescore does not search; of the decoding options it takes --length-penalty and masks")
    if image_mode == "shuffled" and not (records or rescore):
        raise UsageError("--pictures shuffled requires --records, because plain lines have no images")

    from mmtk.text.word_list import parse_word_list

    if mask_words:
        words = parse_word_list(read_lines(mask_words), get_display_name(mask_words), counts_need_tab=True)
        decoding = replace(decoding, mask_words=tuple(words))
    word_counts = parse_word_list(read_lines(word_list), get_display_name(word_list)) if word_list else None
    line_count = count_lines(file)

    from mmtk.search.reranking import Reranker
    from mmtk.search.segmentation import TranslationRequest
    from mmtk.search.translator import Translator

    load_translator, reranker = partial(Translator, device=device, precision=precision), None
    if rerank or word_counts or agree_with:
        reverse = load_translator(rerank) if rerank else None
        forward_models = [load_translator(path) for path in agree_with or []]
        reranker = Reranker(reverse, word_counts, rerank_weight, word_list_weight, forward_models)
    translator = load_translator([model, *(ensemble or [])], batch_size=batch_size, imagine=imagine, reranker=reranker)
    if image_mode == "shuffled" and not (translator.is_multimodal or (reranker and reranker.is_multimodal)):
        raise UsageError(f"--pictures shuffled requires a multimodal model, but {model} has no image encoder")
    chunk_size = translator.chunk_size
    if records or rescore:
        required_keys = ["src", "tgt"] if rescore else ["src"]
        batches = read_record_batches(
            file, require=required_keys, image_root=image_root, max_lines=chunk_size, keep_blank=True
        )
        batches = _apply_image_mode(batches, image_mode, seed)
        requests = (TranslationRequest.from_records(batch, prefix) for batch in batches)
    else:
        sentences = _read_sentences(file, chunk_size)
        requests = (TranslationRequest(lines, None, [prefix] * len(lines) if prefix else None) for lines in sentences)

    output_batches: Iterable[list[str]]
    if rescore:
        scores = translator.score_records(batches, decoding)
        output_batches = ([format_record(pair._asdict()) for pair in pairs] for pairs in scores)
    elif nbest or attention:
        output_batches = (
            [format_record({"hypotheses": [hypothesis.as_json() for hypothesis in hypotheses]}) for hypotheses in lines]
            for lines in translator.stream(requests, decoding, attention)
        )
    else:
        output_batches = translator.stream_texts(requests, decoding)
    write_with_progress(output_batches, "translating", line_count, output_path)
    translator.counts.report(expects_images=image_mode != "none")


def _read_sentences(file: Path | None, chunk_size: int) -> Iterator[list[str]]:
    for index, lines in enumerate(read_line_batches(file, chunk_size)):
        if not index:
            check_not_record(lines[0], file, "add --records")
        yield lines


def _apply_image_mode(batches: Iterable[list[Record]], image_mode: str, seed: int) -> Iterator[list[Record]]:
    images: Iterator[str | None] = repeat(None)
    if image_mode == "shuffled":  # shuffling needs all records first
        batches = list(batches)
        images = iter(shuffle_images([record.get("image") for batch in batches for record in batch], seed))
    for batch in batches:
        yield batch if image_mode == "true" else [record | {"image": next(images)} for record in batch]
