"""Runs models on a device over sentences of token ids, in batches sized to the available memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmtk.corpus.images import check_images
from mmtk.devices import cpu_supports_simd, device_guard, get_compute_dtype, is_out_of_memory
from mmtk.errors import MmtkError, UsageError
from mmtk.models.seq2seq.base import AttentionMaps
from mmtk.models.seq2seq.packed_sequences import EncoderInput, PackedFeatures, PackedSequences, to_device
from mmtk.models.translation_model import TranslationModel
from mmtk.models.vision.feature_cache import ImageFeatureCache
from mmtk.ops import beam_step, int8_linear
from mmtk.ops.cuda_graph import supports_cuda_graphs
from mmtk.search.beam_search import IncrementalDecoder, SearchConstraints, SearchResult, beam_search
from mmtk.search.captured_search import SearchGraphCache, pad_to_bucket, round_down_to_bucket, round_up_length
from mmtk.search.config import Decoding
from mmtk.search.ensemble import Ensemble, average_logits
from mmtk.search.min_length import MinLengthProcessor, MinLengthSource, find_sentence_end_tokens
from mmtk.text.ragged_array import RaggedArray
from mmtk.text.subword_tokenizer import EOS

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16, "int8": torch.int8}
# Batch size is measured in token slots: rows times their maximum number of steps.
_MAX_GPU_TOKEN_SLOTS, _FREE_GPU_MEMORY_FRACTION = 2_000_000, 0.4
_CPU_BATCH_BYTES = 320 << 20


class SourceBatch(NamedTuple):
    token_ids: RaggedArray  # each sentence ends in EOS
    image_indices: np.ndarray  # [sentences]: an index into image_features, or -1
    image_features: Sequence[Tensor | None]  # per model: [images, num_regions, feature_dim]

    def select(self, indices: np.ndarray) -> "SourceBatch":
        return SourceBatch(self.token_ids.select(indices), self.image_indices[indices], self.image_features)


class Translations(NamedTuple):
    """Search results in flat arrays, with sentences in any order. A sentence's results are adjacent, best first."""

    sentence_indices: np.ndarray  # [results]
    scores: np.ndarray  # [results]
    token_ids: RaggedArray  # without EOS

    @classmethod
    def from_batches(cls, batches: Iterable[tuple[np.ndarray, SearchResult]]) -> "Translations":
        indices, scores, token_ids = [np.empty(0, np.int64)], [np.empty(0, np.float32)], []
        for batch, result in batches:
            is_valid = result.scores > -np.inf
            tokens = result.tokens[is_valid]
            is_text = tokens > EOS
            indices.append(np.repeat(batch, is_valid.sum(1)))
            scores.append(result.scores[is_valid])
            token_ids.append(RaggedArray(tokens[is_text], is_text.sum(1)))
        return cls(np.concatenate(indices), np.concatenate(scores), RaggedArray.concatenate(token_ids))


class InferenceEngine:
    def __init__(
        self,
        models: Sequence[TranslationModel],
        device: torch.device,
        precision: str,
        batch_size: int | None,
        caches: bool,
    ) -> None:
        self.device, self.dtype = device, choose_dtype(precision, device)
        self._models, self._batch_size, self._uses_caches = models, batch_size, caches
        self._networks = [model.network.to(device) for model in models]
        for model in models:
            model.network.prepare_for_inference(self.dtype)
            if model.bert:
                model.bert.to_device(device, self.dtype)
            if model.image_encoder:
                image_dtype = self.dtype if precision == "fp32" else get_compute_dtype(device)
                if (model.image_encoder.device, model.image_encoder.dtype) != (device, image_dtype):
                    model.image_encoder.to_device(device, image_dtype)
        self._length_ratio = models[0].statistics.length_ratio
        self.is_multimodal = any(model.image_encoder for model in models)
        self._token_budget = self._compute_token_budget()
        self._ensemble: IncrementalDecoder = Ensemble(self._networks)
        can_capture = supports_cuda_graphs(device) and beam_step.KERNEL.is_available_for(torch.empty(0, device=device))
        self._graphs = SearchGraphCache(device) if can_capture and self._ensemble.supports_graph_capture() else None

    def build_source_batch(self, token_ids: RaggedArray, image_paths: Sequence[str | None] | None) -> SourceBatch:
        """Encodes each distinct image once. Text-only models never open the files."""
        if not (self.is_multimodal and image_paths and any(image_paths)):
            return SourceBatch(token_ids, np.full(len(token_ids), -1), [None] * len(self._models))
        index_by_path = {path: index for index, path in enumerate(dict.fromkeys(filter(None, image_paths)))}
        features = [self._encode_images(model, list(index_by_path)) for model in self._models]
        return SourceBatch(token_ids, np.array([index_by_path[path] if path else -1 for path in image_paths]), features)

    def add_images(self, sources: SourceBatch, image_batches: Iterable[Tensor]) -> SourceBatch:
        """Encodes `image_batches` and assigns the images, in order, to the sentences that have none."""
        encoders = [model.image_encoder for model in self._models]
        encoded = ([encoder and encoder(images) for encoder in encoders] for images in image_batches)
        added_by_model = zip(*encoded, strict=True)
        features = [
            torch.cat([*([] if existing is None else [existing.to(added[0])]), *added]) if encoder else None
            for encoder, existing, added in zip(encoders, sources.image_features, added_by_model, strict=True)
        ]
        is_missing = sources.image_indices < 0
        indices = np.where(is_missing, sources.image_indices.max() + is_missing.cumsum(), sources.image_indices)
        return SourceBatch(sources.token_ids, indices, features)

    def search(
        self,
        sources: SourceBatch,
        max_lengths: np.ndarray,
        get_constraints: Callable[[np.ndarray], SearchConstraints],
        decoding: Decoding,
    ) -> Translations:
        model = self._min_length_model if decoding.min_length else self._ensemble

        def run_batch(batch: np.ndarray) -> SearchResult:
            packed, constraints = self._pack_on_host(sources, batch), get_constraints(batch)
            if self._graphs:
                packed, constraints = pad_to_bucket(packed, constraints)
            source: Any = packed
            if decoding.min_length:
                expected_lengths = packed[0].source_tokens.offsets.cu_seqlens.diff().numpy() * self._length_ratio
                source = MinLengthSource.from_lengths(packed, constraints, decoding.min_length * expected_lengths)
            if not self._graphs:
                return beam_search(model, source, constraints, decoding, self.device)
            tokens, scores = self._graphs.search(model, source, constraints, decoding)
            return SearchResult(tokens[: len(batch)], scores[: len(batch)])

        step_counts = max_lengths
        if self._graphs:  # they allocate the KV cache for their whole bucket
            step_counts = np.array(list(map(round_up_length, range(max_lengths.max(initial=0) + 1))))[max_lengths]
        batches = self._run_in_batches(step_counts * (decoding.beam or 1), run_batch, sort_keys=max_lengths)
        return Translations.from_batches(batches)

    def compute_log_probabilities(self, sources: SourceBatch, targets: Sequence[Sequence[int]]) -> np.ndarray:
        """The total log probability of each target, which ends in EOS."""

        def run_batch(batch: np.ndarray) -> np.ndarray:
            target = PackedSequences.from_lists([targets[index] for index in batch])
            decoder_input, labels = to_device(target.shift_right(), self.device), target.tokens.to(self.device)
            inputs = zip(self._networks, self._pack(sources, batch), strict=True)
            member_logits = [network.lm_head(network(source, decoder_input)) for network, source in inputs]
            logits = average_logits(member_logits).float()
            token_scores = logits.gather(1, labels[:, None]).squeeze(1) - logits.logsumexp(1)
            return np.add.reduceat(token_scores.double().cpu().numpy(), target.offsets.cu_seqlens.numpy()[:-1])

        totals = np.zeros(len(targets))
        for batch, sums in self._run_in_batches(self._count_forced_slots(sources, targets), run_batch):
            totals[batch] = sums
        return totals

    def compute_attention(self, sources: SourceBatch, targets: Sequence[Sequence[int]]) -> list[dict[str, Any]]:
        """Each pair's tokens and the first model's attention weights, averaged over heads and layers."""
        model = self._models[0]
        vocabulary = model.subwords.get_vocabulary()
        source_ids = sources.token_ids.to_lists()

        def get_source_tokens(index: int) -> list[str]:
            if model.bert and model.network.uses_bert_as_input:
                return model.bert.tokenize(model.subwords.decode([source_ids[index]])[0])
            return [vocabulary[token] for token in source_ids[index]]

        def run_batch(batch: np.ndarray) -> list[dict[str, Any]]:
            maps, batch_targets = AttentionMaps(), [targets[index] for index in batch]
            decoder_input = to_device(PackedSequences.from_lists(batch_targets).shift_right(), self.device)
            model.network(self._pack(sources, batch)[0], decoder_input, maps)
            tokens = list(map(get_source_tokens, batch.tolist()))
            to_tokens = _average_weights(maps.source_tokens).split(list(map(len, batch_targets)))
            source_lengths = list(map(len, tokens))
            to_regions = _average_weights(maps.image_regions).split(source_lengths) if maps.image_regions else None
            return [
                {
                    "source": tokens[row],
                    "target": [vocabulary[token] for token in batch_targets[row]],
                    "words": to_tokens[row][:, : source_lengths[row]].tolist(),
                    "regions": to_regions[row].tolist() if to_regions and image_index >= 0 else None,
                }
                for row, image_index in enumerate(sources.image_indices[batch])
            ]

        results: dict[int, dict[str, Any]] = {}
        for batch, maps in self._run_in_batches(self._count_forced_slots(sources, targets), run_batch):
            results.update(zip(batch.tolist(), maps, strict=True))
        return [results[index] for index in range(len(targets))]

    @cached_property
    def _min_length_model(self) -> IncrementalDecoder:
        """Cached, since captured graphs read its tensors."""
        end_tokens = find_sentence_end_tokens(self._models[0].subwords.get_vocabulary())
        return MinLengthProcessor(self._ensemble, torch.tensor(end_tokens, device=self.device))

    def _run_in_batches[Result](
        self, token_slots: np.ndarray, run_batch: Callable[[np.ndarray], Result], sort_keys: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, Result]]:
        """Batches sentences of similar length. An out-of-memory error halves this batch and all later ones."""
        pending = np.argsort(-(token_slots if sort_keys is None else sort_keys), kind="stable")
        while len(pending):
            size = self._batch_size or max(1, self._token_budget // int(token_slots[pending[0]]))
            if self._graphs:  # so that only the last batch is padded
                size = round_down_to_bucket(size)
            batch = pending[:size]
            try:
                with torch.inference_mode(), device_guard(self.device):
                    result = run_batch(batch)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                if self._graphs:
                    self._graphs.clear()
                if len(batch) == 1:
                    raise MmtkError(f"{self.device} is out of memory for one sentence; free some memory") from None
                self._batch_size = self._batch_size and len(batch) // 2
                self._token_budget = min(self._token_budget, len(batch) // 2 * int(token_slots[batch[0]]))
                continue
            pending = pending[size:]
            yield batch, result

    def _pack(self, sources: SourceBatch, batch: np.ndarray) -> list[EncoderInput]:
        return to_device(self._pack_on_host(sources, batch), self.device)

    def _pack_on_host(self, sources: SourceBatch, batch: np.ndarray) -> list[EncoderInput]:
        """One input per model. Features that a frozen encoder has just computed stay on its device."""
        sentences, image_indices = sources.token_ids.select(batch), sources.image_indices[batch]
        tokens, has_image, packed = PackedSequences.pack(sentences.values, sentences.lengths), image_indices >= 0, []
        for model, features in zip(self._models, sources.image_features, strict=True):
            image_features = bert_features = None
            if features is not None and has_image.any():
                image_features = PackedFeatures.from_images(features[image_indices[has_image]], has_image)
            if model.bert:
                encode = model.bert.encode_cached if self._uses_caches else model.bert.encode
                bert_features = encode(model.subwords.decode(sentences.to_lists()))
            packed.append(EncoderInput(tokens, image_features, bert_features))
        return packed

    def _encode_images(self, model: TranslationModel, image_paths: list[str]) -> Tensor | None:
        if not model.image_encoder:
            return None
        try:
            if self._uses_caches:
                return ImageFeatureCache(model.image_encoder).read(image_paths)
            # Rounded as the cache stores them, so that a translation is the same with and without it.
            return model.image_encoder.encode_files(image_paths).to(torch.bfloat16)
        except MmtkError:
            check_images(image_paths)  # raises an error that lists every unreadable file
            raise

    def _count_forced_slots(self, sources: SourceBatch, targets: Sequence[Sequence[int]]) -> np.ndarray:
        """Forced decoding holds all of a target's logits at once, which costs as much as several steps of KV cache."""
        return sources.token_ids.lengths + 16 * np.array(list(map(len, targets)), np.int64)

    def _compute_token_budget(self) -> int:
        element_count = sum(network.get_cache_elements_per_token() for network in self._networks)
        slot_bytes = element_count * self._networks[0].activation_dtype.itemsize
        if self.device.type == "cpu":
            return _CPU_BATCH_BYTES // slot_bytes
        cached_bytes = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        free_bytes = torch.cuda.mem_get_info(self.device)[0] + cached_bytes
        return min(_MAX_GPU_TOKEN_SLOTS, int(free_bytes * _FREE_GPU_MEMORY_FRACTION) // slot_bytes)


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        if device.type == "cuda":
            return torch.float16
        has_int8_kernel = cpu_supports_simd() and int8_linear.KERNEL.is_available_for(torch.empty(0))
        return torch.int8 if has_int8_kernel else torch.float32
    supported = ["fp32", "bf16", "int8"]
    if device.type == "cuda":
        supported = ["fp32", "fp16", *["bf16"] * (get_compute_dtype(device) == torch.bfloat16)]
    if precision not in supported:
        raise UsageError(f"--precision {precision} is not supported on {device}; choose auto, {', '.join(supported)}")
    return _DTYPES[precision]


def _average_weights(maps: list[Tensor]) -> Tensor:
    return torch.stack(maps).mean(0).cpu().double().round(decimals=4)
