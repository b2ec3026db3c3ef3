"""The Python interface for translating raw text, which every command also uses."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, overload

from mmtk.corpus.records import Record
from mmtk.devices import choose_device
from mmtk.errors import UsageError
from mmtk.models.translation_model import TranslationModel
from mmtk.search.chunking import CHUNK_SIZES, FIRST_CHUNK_SIZE, IMAGE_CHUNK_SIZES, split_into_chunks
from mmtk.search.config import RERANKING_BEAM_SIZE, Decoding
from mmtk.search.counts import LineCounts
from mmtk.search.engine import InferenceEngine
from mmtk.search.ensemble import check_ensemble
from mmtk.search.pipeline import run_pipeline
from mmtk.search.reranking import Reranker
from mmtk.search.scoring import PairScore, score_pairs
from mmtk.search.searcher import Searcher, SearchOutput
from mmtk.search.segmentation import Hypothesis, SegmentedLines, TranslationRequest, join_segments

Model = str | os.PathLike[str] | TranslationModel
ImagePaths = Sequence[str | os.PathLike[str] | None] | None


class Translator:
    """Translates with a model, or with a list of models as an ensemble.

    `decoding` takes the fields of `Decoding`, such as beam=1 or sample=True. `imagine` is the directory of a generator
    that supplies an image for each line without one. `caches` caches the frozen encoders' features.
    `counts` has the number of lines so far that were truncated, or had no image.
    """

    def __init__(
        self,
        model: Model | Sequence[Model],
        *,
        device: str = "auto",
        precision: str = "auto",
        batch_size: int | None = None,
        imagine: str | os.PathLike[str] | None = None,
        reranker: Reranker | None = None,
        caches: bool = False,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise UsageError(f"--batch-size must be at least 1, got {batch_size}")
        specs = [model] if isinstance(model, str | os.PathLike | TranslationModel) else model
        if not specs:
            raise UsageError("expected at least one model, got an empty list")
        models = [spec if isinstance(spec, TranslationModel) else TranslationModel.load(Path(spec)) for spec in specs]
        check_ensemble(models, specs)
        self._model, self._reranker, self.direction = models[0], reranker, models[0].direction
        if reranker:
            reranker.check_directions(self.direction, str(specs[0]))
        engine = InferenceEngine(models, choose_device(device), precision, batch_size, caches)
        self.is_multimodal, self.chunk_size = engine.is_multimodal, CHUNK_SIZES[engine.device.type]
        if imagine and not self.is_multimodal:
            raise UsageError(f"--imagine requires a multimodal model, but {specs[0]} has no image encoder")
        self.counts = LineCounts()
        self._searcher = Searcher(self._model, engine, Path(imagine) if imagine else None)

    @overload
    def translate(self, sources: str, pictures: ImagePaths = None, **decoding: Any) -> str: ...
    @overload
    def translate(self, sources: Sequence[str], pictures: ImagePaths = None, **decoding: Any) -> list[str]: ...
    def translate(self, sources: str | Sequence[str], pictures: ImagePaths = None, **decoding: Any) -> str | list[str]:
        """The best translation of each line, or of one. Takes `prefixes` as `hypotheses` does."""
        lines = [sources] if isinstance(sources, str) else sources
        request = _build_request(lines, pictures, decoding.pop("prefixes", None))
        decoding.pop("attention", None)
        texts = self._run_request(request, *self._build_text_stages(Decoding(**decoding)))
        return texts[0] if isinstance(sources, str) else texts

    def hypotheses(
        self,
        sources: Sequence[str],
        pictures: ImagePaths = None,
        *,
        prefixes: Sequence[str | None] | None = None,
        attention: bool = False,
        **decoding: Any,
    ) -> list[list[Hypothesis]]:
        """Each line's `nbest` translations with their scores, best first."""
        request = _build_request(sources, pictures, prefixes)
        return self._run_request(request, *self._build_hypothesis_stages(Decoding(**decoding), attention))

    def stream(
        self, requests: Iterable[TranslationRequest], decoding: Decoding, attention: bool = False
    ) -> Iterator[list[list[Hypothesis]]]:
        """Yields the hypotheses of a chunk of lines at a time. Tokenizing and detokenizing overlap with the search."""
        return self._stream(requests, *self._build_hypothesis_stages(decoding, attention))

    def stream_texts(self, requests: Iterable[TranslationRequest], decoding: Decoding) -> Iterator[list[str]]:
        """Like `stream`, but yields only the best text of each line, which is several times cheaper."""
        return self._stream(requests, *self._build_text_stages(decoding))

    def score(
        self,
        sources: Sequence[str],
        targets: Sequence[str],
        pictures: ImagePaths = None,
        *,
        first_line: int = 0,
        **decoding: Any,
    ) -> list[PairScore]:
        """Scores each target by forced decoding. `first_line` is the index of the first pair in its stream.

        Of `decoding`, only the length penalty and the masking options have an effect.
        """
        _check_aligned(sources, targets=targets, pictures=pictures)
        chunks = split_into_chunks([TranslationRequest(sources, _normalize_paths(pictures))], self._get_chunk_size)
        resolved, scores = self._resolve_defaults(Decoding(**decoding)), []
        for request, start in chunks:
            self._count_lines_without_image(request)
            chunk_targets = targets[start : start + len(request.sources)]
            scores += score_pairs(self._searcher, request, chunk_targets, first_line + start, resolved)
        return scores

    def score_records(self, batches: Iterable[Sequence[Record]], decoding: Decoding) -> Iterator[list[PairScore]]:
        first_line = 0
        for records in batches:
            sources, image_paths, _ = TranslationRequest.from_records(records)
            targets = [record.get("tgt", "") for record in records]
            yield self.score(sources, targets, image_paths, first_line=first_line, **vars(decoding))
            first_line += len(records)

    def _resolve_defaults(self, decoding: Decoding) -> Decoding:
        if (decoding.mask or decoding.mask_words) and self._reranker and self._reranker.reads_sources:
            raise UsageError("a reranking model would read the masked words; omit either it or --mask and --mask-words")
        defaults = self._model.generation_config
        beam_size = RERANKING_BEAM_SIZE if self._reranker else defaults.beam
        return decoding.with_defaults(beam_size, defaults.length_penalty, defaults.min_length)

    def _get_chunk_size(self, request: TranslationRequest) -> int:
        has_images = self._searcher.image_generator or (self.is_multimodal and request.images and any(request.images))
        return IMAGE_CHUNK_SIZES[self._searcher.engine.device.type] if has_images else self.chunk_size

    def _stream[Output, Result](
        self,
        requests: Iterable[TranslationRequest],
        search: Callable[[SegmentedLines], Output],
        postprocess: Callable[[Output], Result],
    ) -> Iterator[Result]:
        chunks = split_into_chunks(requests, self._get_chunk_size)
        return run_pipeline(chunks, self._searcher.split_chunk, search, postprocess)

    def _run_request[Output, Result](
        self,
        request: TranslationRequest,
        search: Callable[[SegmentedLines], Output],
        postprocess: Callable[[Output], list[Result]],
    ) -> list[Result]:
        """Starts no thread for a request that is one chunk."""
        if len(request.sources) > min(self.chunk_size, FIRST_CHUNK_SIZE):
            return list(chain.from_iterable(self._stream([request], search, postprocess)))
        results: list[Result] = []
        for chunk in split_into_chunks([request], self._get_chunk_size):
            results += postprocess(search(self._searcher.split_chunk(chunk)))
        return results

    def _build_hypothesis_stages(
        self, decoding: Decoding, attention: bool
    ) -> tuple[Callable[[SegmentedLines], Any], Callable[[Any], list[list[Hypothesis]]]]:
        """The stage that uses the device, and the one that may run on another thread."""
        decoding = self._resolve_defaults(decoding)
        if self._reranker:
            return partial(self._search_and_rerank, self._reranker, decoding, attention), list

        def join_hypotheses(output: SearchOutput) -> list[list[Hypothesis]]:
            hypotheses = self._searcher.decode_hypotheses(output, decoding)
            return join_segments(output.segments, hypotheses, self._model, decoding)

        return partial(self._search_segments, decoding, attention), join_hypotheses

    def _build_text_stages(
        self, decoding: Decoding
    ) -> tuple[Callable[[SegmentedLines], Any], Callable[[Any], list[str]]]:
        if self._reranker or decoding.nbest > 1:
            search, postprocess = self._build_hypothesis_stages(decoding, attention=False)
            return search, lambda output: [hypotheses[0].text for hypotheses in postprocess(output)]
        return partial(self._search_segments, self._resolve_defaults(decoding), False), self._searcher.decode_lines

    def _search_segments(self, decoding: Decoding, attention: bool, segments: SegmentedLines) -> SearchOutput:
        output = self._searcher.search(segments, decoding, attention)
        self._count_lines_without_image(segments.request)
        if not self._reranker:
            self.counts.truncated += output.count_truncated_lines()
        return output

    def _search_and_rerank(
        self, reranker: Reranker, decoding: Decoding, attention: bool, segments: SegmentedLines
    ) -> list[list[Hypothesis]]:
        full_beam = decoding if decoding.sample else replace(decoding, nbest=decoding.beam or 1)
        hypotheses = self._searcher.decode_hypotheses(self._search_segments(full_beam, attention, segments), full_beam)
        hypotheses = reranker(segments.texts, hypotheses, segments.images)
        lines = reranker.rerank_by_phrases(join_segments(segments, hypotheses, self._model, full_beam))
        self.counts.truncated += sum(hypotheses[0].truncated for hypotheses in lines)
        return [hypotheses[: decoding.nbest] for hypotheses in lines]

    def _count_lines_without_image(self, request: TranslationRequest) -> None:
        if self.is_multimodal and request.images is not None and not self._searcher.image_generator:
            lines = zip(request.sources, request.images, strict=True)
            self.counts.without_image += sum(not image and bool(source.strip()) for source, image in lines)


def _build_request(
    sources: Sequence[str], pictures: ImagePaths, prefixes: Sequence[str | None] | None
) -> TranslationRequest:
    request = TranslationRequest(sources, _normalize_paths(pictures), prefixes)
    _check_aligned(sources, pictures=request.images, prefixes=prefixes)
    return request


def _normalize_paths(paths: ImagePaths) -> list[str | None] | None:
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    return None if paths is None else [os.fspath(path) if path else None for path in paths]


def _check_aligned(sources: Sequence[str], **columns: Sequence[Any] | None) -> None:
    if isinstance(sources, str):
        raise UsageError("sources must be a list of lines, not one string")
    for name, column in columns.items():
        if column is not None and len(column) != len(sources):
            raise UsageError(f"got {len(sources)} sources but {len(column)} {name}; pass one per source")
