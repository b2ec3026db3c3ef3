"""BERT's hidden states for every source of a corpus: computed once, cached on disk and memory-mapped."""

import errno
import hashlib
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mmtk.cache import get_cache_directory, guard_cache_write, is_cache_writable, mark_used, reserve_space
from mmtk.files import atomic_directory, name_write_errors
from mmtk.models.bert_encoder import BertEncoder
from mmtk.progress import Progress
from mmtk.text.ragged_array import RaggedArray
from mmtk.text.subword_tokenizer import SubwordTokenizer
from mmtk.training import distributed
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus

_ENCODING_CHUNK_SIZE = 2048


class BertFeatureCache:
    def __init__(self, bert: BertEncoder, corpus: TokenizedCorpus, tokenizer: SubwordTokenizer) -> None:
        """Runs with the same sources, tokenizer and BERT share a cache entry."""
        digest = hashlib.sha256(f"{bert.fingerprint} {bert.dtype}".encode() + tokenizer.serialized)
        digest.update(corpus.source.values.data)
        directory = get_cache_directory() / "bert" / digest.hexdigest()[:32]
        distributed.run_on_main_process(lambda: _fill_cache(bert, corpus, tokenizer, directory))
        try:
            self._states = _map_states(directory, bert.feature_dim)
        except OSError:  # the cache is not writable, or another process has evicted the entry
            with tempfile.TemporaryDirectory(prefix="mmtk-") as temporary, name_write_errors(temporary):
                _write_states(bert, corpus, tokenizer, Path(temporary))
                self._states = _map_states(Path(temporary), bert.feature_dim)  # the mapping outlives the file's name
        self.lengths = self._states.lengths

    def gather(self, examples: np.ndarray) -> Tensor:
        """[num_tokens, feature_dim]: the concatenated hidden states of `examples`."""
        return torch.from_numpy(self._states.gather(examples)).view(torch.bfloat16)


def _map_states(directory: Path, hidden_size: int) -> RaggedArray:
    states = np.memmap(directory / "states", np.int16, "r").reshape(-1, hidden_size)  # numpy has no bfloat16
    return RaggedArray(states, np.fromfile(directory / "lengths", np.int32))


def _estimate_bytes(bert: BertEncoder, corpus: TokenizedCorpus) -> int:
    return len(corpus.source.values) * bert.feature_dim * torch.bfloat16.itemsize


def _fill_cache(bert: BertEncoder, corpus: TokenizedCorpus, tokenizer: SubwordTokenizer, entry: Path) -> None:
    mark_used(entry)
    if is_cache_writable() and not os.path.exists(entry):
        reserve_space(_estimate_bytes(bert, corpus))
        with guard_cache_write(), atomic_directory(entry) as temporary:
            _write_states(bert, corpus, tokenizer, temporary)


def _write_states(bert: BertEncoder, corpus: TokenizedCorpus, tokenizer: SubwordTokenizer, directory: Path) -> None:
    if (byte_count := _estimate_bytes(bert, corpus)) > shutil.disk_usage(directory).free:
        raise OSError(errno.ENOSPC, f"BERT's states need about {byte_count / 1e9:.1f} GB of free space")
    with (
        (directory / "states").open("wb") as states,
        (directory / "lengths").open("wb") as lengths,
        Progress("encoding with BERT", len(corpus), "sentences") as progress,
    ):
        for start in range(0, len(corpus), _ENCODING_CHUNK_SIZE):
            examples = np.arange(start, min(start + _ENCODING_CHUNK_SIZE, len(corpus)))
            sources = tokenizer.decode(corpus.source.select(examples).drop_last_of_each().to_lists())
            features, offsets = bert.encode(sources)
            states.write(features.to("cpu", torch.bfloat16).view(torch.int16).numpy().data)
            lengths.write(offsets.cu_seqlens.diff().numpy().data)
            progress.advance(len(examples))
