"""Pairs as token ids: encoded once into the run directory and memory-mapped, so that memory use stays constant."""

import json
from collections import Counter
from collections.abc import Container, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from mmtk.corpus.records import Record
from mmtk.errors import MmtkError
from mmtk.files import atomic_directory
from mmtk.models.storage.model_directory import wrap_load_errors, write_json
from mmtk.progress import Progress
from mmtk.text.batch_tokenizer import BatchTokenizer
from mmtk.text.line_filter import find_irregular_lines
from mmtk.text.ragged_array import RaggedArray
from mmtk.text.scripts import uses_spaces
from mmtk.text.sentence_processor import SentenceProcessor, clean_source
from mmtk.text.sentence_splitter import split_sentences
from mmtk.text.subword_tokenizer import SubwordTokenizer
from mmtk.text.transliteration_processor import TransliterationProcessor
from mmtk.training.record_dataset import RecordDataset

MAX_SENTENCE_LENGTH = 256  # tokens, including EOS
_ENCODING_CHUNK_SIZE = 20_000
_SIDES = ("source", "target")
# With a smaller fraction of multi-sentence lines, a model tends to stop after a line's first sentence.
_MIN_MULTI_SENTENCE_FRACTION = 0.05
_BAD_LENGTH = f"for a side that is empty or over {MAX_SENTENCE_LENGTH - 1} pieces"
_IN_DEV_SET = "for being in the dev set"


@dataclass(frozen=True)
class TokenizedCorpus:
    source: RaggedArray
    target: RaggedArray
    image_indices: np.ndarray  # indices into the dataset's `image_paths`, or -1
    spaced_target: bool
    single_sentences: bool
    spaced_source: bool = True
    single_target_sentences: bool = True
    excluded_counts: dict[str, int] = field(default_factory=dict)  # of pairs, by reason

    @classmethod
    def open(cls, directory: Path) -> Self:
        hint = "delete this directory to rebuild it"
        with wrap_load_errors(directory, "about.json", hint):
            metadata = json.loads((directory / "about.json").read_bytes())
            token_type = np.dtype(metadata.pop("token_type"))
            with wrap_load_errors(directory, hint=hint):
                image_indices, sides = np.fromfile(directory / "photos", np.int32), []
                for side in _SIDES:
                    tokens = np.memmap(directory / f"{side}.tokens", token_type, "r")
                    lengths = np.fromfile(directory / f"{side}.lengths", np.int16)
                    if (len(lengths), lengths.sum()) != (len(image_indices), len(tokens)):
                        raise ValueError("a file is truncated")
                    sides.append(RaggedArray(tokens, lengths))
            return cls(sides[0], sides[1], image_indices, **metadata)

    def __len__(self) -> int:
        return len(self.image_indices)

    @property
    def length_ratio(self) -> float:
        return len(self.target.values) / len(self.source.values)

    def swap_direction(self) -> "TokenizedCorpus":
        return replace(
            self,
            source=self.target,
            target=self.source,
            spaced_source=self.spaced_target,
            spaced_target=self.spaced_source,
            single_sentences=self.single_target_sentences,
            single_target_sentences=self.single_sentences,
        )


def preprocess_pair(record: Record, processor: TransliterationProcessor | SentenceProcessor) -> tuple[str, str]:
    return processor.preprocess_source(record["src"]), processor.preprocess_target(record["tgt"])


class DevPairs:
    """Recognizes a dev pair among the results of `preprocess_pair`, whatever its spacing."""

    def __init__(self, records: Iterable[Record], processor: TransliterationProcessor | SentenceProcessor) -> None:
        self._targets_by_source: dict[str, set[str]] = {}
        for source, target in (preprocess_pair(record, processor) for record in records):
            self._targets_by_source.setdefault(source, set()).add(clean_source(target))

    def __contains__(self, pair: Any) -> bool:
        targets = self._targets_by_source.get(pair[0])
        return targets is not None and clean_source(pair[1]) in targets


def encode_corpus(
    data: RecordDataset,
    dev_pairs: Container[tuple[str, str]],
    tokenizer: SubwordTokenizer,
    processor: TransliterationProcessor | SentenceProcessor,
    languages: tuple[str | None, str | None],
    directory: Path,
) -> None:
    """Excludes the pairs that have an empty or overlong side, and those that are in `dev_pairs`."""
    token_type = "uint16" if len(tokenizer) <= 1 << 16 else "int32"
    index_by_path = {path: index for index, path in enumerate(data.image_paths)}
    batch_tokenizer, excluded_counts = BatchTokenizer(tokenizer), Counter[str]()
    spaced_counts, multi_sentence_counts = np.zeros((2, len(_SIDES)), np.int64)
    with atomic_directory(directory) as temporary, ExitStack() as stack:
        names = ["photos", *(f"{side}.{suffix}" for side in _SIDES for suffix in ("tokens", "lengths"))]
        files = {name: stack.enter_context((temporary / name).open("wb")) for name in names}
        progress = stack.enter_context(Progress("encoding", data.count, "pairs"))
        for records in data.iterate_chunks(_ENCODING_CHUNK_SIZE):
            pairs = [preprocess_pair(record, processor) for record in records]
            sides = list(map(list, zip(*pairs, strict=True)))
            encoded = list(map(batch_tokenizer.encode, sides))
            lengths = np.stack([token_ids.lengths for token_ids in encoded])
            has_valid_length = (lengths.min(0) > 1) & (lengths.max(0) <= MAX_SENTENCE_LENGTH)
            is_in_dev = np.array([pair in dev_pairs for pair in pairs])
            excluded_counts[_BAD_LENGTH] += int((~has_valid_length).sum())
            excluded_counts[_IN_DEV_SET] += int((has_valid_length & is_in_dev).sum())
            selected = np.flatnonzero(has_valid_length & ~is_in_dev)
            for side, token_ids in zip(_SIDES, encoded, strict=True):
                files[f"{side}.tokens"].write(token_ids.gather(selected).astype(token_type).data)
                files[f"{side}.lengths"].write(token_ids.lengths[selected].astype(np.int16).data)
            image_indices = np.array([index_by_path.get(record.get("image", ""), -1) for record in records], np.int32)
            files["photos"].write(image_indices[selected].data)
            multi_sentence_counts += list(map(_count_multi_sentence_lines, sides, languages))
            spaced_counts += [sum(map(uses_spaces, side)) for side in sides]
            progress.advance(len(records))
        excluded_counts = +excluded_counts
        if excluded_counts.total() == data.count:
            hint = "use a disjoint dev set" if excluded_counts[_IN_DEV_SET] else "provide one sentence on each side"
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in excluded_counts.items())
            raise MmtkError(f"{data.name}: every pair is left out ({reasons}); {hint}")
        metadata: dict[str, object] = {"token_type": token_type, "excluded_counts": excluded_counts}
        metadata["spaced_source"], metadata["spaced_target"] = (spaced_counts > data.count / 2).tolist()
        is_single = multi_sentence_counts < _MIN_MULTI_SENTENCE_FRACTION * data.count
        metadata["single_sentences"], metadata["single_target_sentences"] = is_single.tolist()
        write_json(temporary / "about.json", metadata)


def _count_multi_sentence_lines(lines: list[str], language: str | None) -> int:
    return sum(len(split_sentences(clean_source(lines[index]), language)) > 1 for index in find_irregular_lines(lines))
