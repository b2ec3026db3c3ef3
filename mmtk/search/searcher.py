"""Searches the segments of one chunk, and decodes the resulting token ids into text."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmtk.errors import MmtkError
from mmtk.models.translation_model import TranslationModel
from mmtk.search.config import Decoding
from mmtk.search.constraints import build_constraints, mask_sources
from mmtk.search.engine import InferenceEngine, SourceBatch, Translations
from mmtk.search.length_limits import search_within_limits
from mmtk.search.segmentation import (
    Hypothesis,
    SegmentedLines,
    TranslationRequest,
    TruncatedHypothesis,
    deduplicate_hypotheses,
    segment_lines,
)
from mmtk.text.batch_tokenizer import BatchTokenizer
from mmtk.text.masking import WordMasker
from mmtk.text.segments import join_texts
from mmtk.text.subword_tokenizer import EOS


class SearchOutput(NamedTuple):
    segments: SegmentedLines
    segment_indices: np.ndarray  # of each result
    results: Translations
    is_truncated: np.ndarray  # of each result
    attention: list[dict[str, Any]] | None  # of each result

    def count_truncated_lines(self) -> int:
        """The lines with a segment whose best result stopped at the length limit."""
        if not np.count_nonzero(self.is_truncated):
            return 0
        _, best = np.unique(self.segment_indices, return_index=True)
        return len(np.unique(self.segments.line_indices[self.is_truncated[best]]))


class Searcher:
    """Only `search` uses the device; splitting and decoding may run on other threads meanwhile."""

    def __init__(self, model: TranslationModel, engine: InferenceEngine, generator_directory: Path | None) -> None:
        self.model, self.engine, self._tokenizer = model, engine, BatchTokenizer(model.subwords)
        self.image_generator = None
        if generator_directory:
            from mmtk.search.image_generation import MissingImageGenerator

            self.image_generator = MissingImageGenerator(generator_directory, engine)

    def split_chunk(self, chunk: tuple[TranslationRequest, int]) -> SegmentedLines:
        return segment_lines(*chunk, self.model, self._tokenizer)

    def mask_sources(self, segments: SegmentedLines, decoding: Decoding) -> SegmentedLines:
        return mask_sources(segments, decoding, self._masker) if decoding.mask or decoding.mask_words else segments

    def search(self, segments: SegmentedLines, decoding: Decoding, attention: bool) -> SearchOutput:
        segments = self.mask_sources(segments, decoding)
        sources = self.engine.build_source_batch(segments.sources, segments.images)
        if self.image_generator and (sources.image_indices < 0).any():
            defaults = self.model.generation_config
            greedy = Decoding().with_defaults(1, defaults.length_penalty, defaults.min_length)
            drafts = self.decode_hypotheses(self._search(segments, sources, greedy, attention=False), greedy)
            texts = self.model.subwords.decode(segments.sources.to_lists())
            sources = self.image_generator.add_images(sources, texts, [best.text for best, *_ in drafts], decoding.seed)
        return self._search(segments, sources, decoding, attention)

    def decode_lines(self, output: SearchOutput) -> list[str]:
        """The text of each line, for an `output` with one result per segment. Builds no `Hypothesis`."""
        order = np.empty_like(output.segment_indices)
        order[output.segment_indices] = np.arange(len(order))
        return output.segments.join_by_line(self._decode_texts(output.results, order), join_texts)

    def decode_hypotheses(self, output: SearchOutput, decoding: Decoding) -> list[list[Hypothesis]]:
        """The hypotheses of each segment."""
        segments, segment_indices, results, is_truncated, maps = output
        texts = self._decode_texts(results, np.arange(len(segment_indices)))
        by_segment: list[list[Hypothesis]] = [[] for _ in range(len(segments.sources))]
        columns = zip(segment_indices.tolist(), texts, results.scores.tolist(), is_truncated.tolist(), strict=True)
        for index, (segment, text, score, truncated) in enumerate(columns):
            hypothesis_type = TruncatedHypothesis if truncated else Hypothesis
            by_segment[segment].append(hypothesis_type(text, score, [maps[index]] if maps else None))
        may_repeat = self.model.text_processor.merges_equal_outputs and decoding.nbest > 1 and not decoding.sample
        return list(map(deduplicate_hypotheses, by_segment)) if may_repeat else by_segment

    def _decode_texts(self, results: Translations, indices: np.ndarray) -> list[str]:
        return self.model.text_processor.postprocess_targets(self._tokenizer.decode(results.token_ids, indices))

    @cached_property
    def _masker(self) -> WordMasker:
        return WordMasker(self.model.subwords)

    def _search(
        self, segments: SegmentedLines, sources: SourceBatch, decoding: Decoding, attention: bool
    ) -> SearchOutput:
        """Every segment gets at least one result."""
        segment_indices, searched = np.arange(len(segments.sources)), sources
        if decoding.sample:  # each sample is searched as a separate sentence
            segment_indices = segment_indices.repeat(decoding.nbest)
            searched = sources.select(segment_indices)

        def search(indices: np.ndarray | None, max_lengths: np.ndarray) -> Translations:
            get_constraints = partial(build_constraints, segments, segment_indices, max_lengths, decoding)
            if indices is None:
                return self.engine.search(searched, max_lengths, get_constraints, decoding)
            return self.engine.search(
                searched.select(indices), max_lengths[indices], lambda batch: get_constraints(indices[batch]), decoding
            )

        results, is_truncated = search_within_limits(search, segments, segment_indices, self.model, decoding)
        result_segments, maps = segment_indices[results.sentence_indices], None
        result_counts = np.bincount(result_segments, minlength=len(segments.sources))
        if np.count_nonzero(result_counts) < len(result_counts):
            line_number = segments.first_line + segments.line_indices[result_counts.argmin()] + 1
            raise MmtkError(f"line {line_number}: the model's scores are NaN or infinite; try --precision fp32")
        if attention:
            targets = results.token_ids.append_to_each(EOS).to_lists()
            maps = self.engine.compute_attention(sources.select(result_segments), targets)
        return SearchOutput(segments, result_segments, results, is_truncated, maps)
