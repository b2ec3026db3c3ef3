"""Frozen Hugging Face encoder and its tokenizer: maps raw sentences to one hidden state per token."""

import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from mmtk.devices import get_compute_dtype, is_out_of_memory
from mmtk.errors import MmtkError
from mmtk.files import atomic_directory
from mmtk.models.seq2seq.packed_sequences import PackedFeatures, compute_sequence_offsets
from mmtk.models.storage.hub import describe_download_error, probe_file, summarize_error
from mmtk.models.storage.model_directory import (
    CONFIG,
    WEIGHTS,
    check_file,
    hash_file,
    read_tensors,
    wrap_load_errors,
)
from mmtk.models.storage.validation import build_on_meta_device
from mmtk.ops.int8_linear import PackedWeight, int8_linear, pack_weight

BERT = "bert"  # subdirectory of a translator's model directory
FETCH_ERROR_MESSAGE = "cannot load this encoder; pass --bert a model name on huggingface.co or a model directory"
_MAX_WINDOW_SIZE = 512
# Per forward pass. A CPU is fastest while the activations fit in its cache.
_MAX_BATCH_TOKENS = {"cpu": 512, "cuda": 32_768}


def load_transformers_model(
    name: str, error_message: str, *, for_pretraining: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """Loads a float32 model and its tokenizer by hub name or directory, without running remote code.

    `for_pretraining` adds the pretraining heads. `strict`, for a directory that mmtk wrote, requires every weight, in
    one safetensors file.
    """
    try:
        import transformers
    except ModuleNotFoundError as error:
        raise MmtkError(f"BERT needs the transformers package ({error}); run `pip install transformers`") from error

    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    def load(name: str) -> tuple[Any, Any]:
        model_class: Any = transformers.AutoModel
        if for_pretraining:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            is_mapped = type(config) in transformers.MODEL_FOR_PRETRAINING_MAPPING
            model_class = transformers.AutoModelForPreTraining if is_mapped else transformers.AutoModelForMaskedLM
        if strict:  # from_pretrained would allocate whatever size the config specifies
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            counts = [value for key, value in vars(config).items() if key.endswith(("layer", "layers", "groups"))]
            layer_count = max((count for count in counts if isinstance(count, int)), default=0)
            build = partial(model_class.from_config, config, attn_implementation=None, trust_remote_code=False)
            build_on_meta_device(build, read_tensors(Path(name, WEIGHTS)), WEIGHTS, layer_count)
        # A config may name attention code on the hub.
        model, loading_info = model_class.from_pretrained(
            name, attn_implementation=None, output_loading_info=True, trust_remote_code=False
        )
        if strict and (loading_info["missing_keys"] or loading_info["unexpected_keys"]):
            raise OSError(f"{WEIGHTS} does not match {CONFIG}")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers builds an empty one if files are missing
            raise OSError("the tokenizer files are missing")
        return model.float(), tokenizer

    # Missing weights, such as a pooler's, are initialized randomly.
    with silence_transformers(), torch.random.fork_rng(devices=[]):
        try:
            if Path(name).is_dir():
                return load(name)
            # Load by path: given a name, the hub client sends telemetry even with local_files_only.
            if isinstance(cached := try_to_load_from_cache(name, CONFIG), str):
                with suppress(OSError, ValueError):  # an incomplete download
                    return load(str(Path(cached).parent))
            probe_file(name, CONFIG)
            with suppress(EntryNotFoundError):  # the weights may have another format
                probe_file(name, WEIGHTS)  # transformers would report any HTTP status for them as a missing file
            return load(name)
        except ImportError as error:
            raise MmtkError(f"{name}: this encoder needs another package ({summarize_error(error)})") from error
        except (AttributeError, TypeError):
            raise
        except Exception as error:  # each file format has its own error class, and tokenizers raises Exception itself
            if is_out_of_memory(error):
                raise
            if not Path(name).is_dir() and (description := describe_download_error(error)):
                message = f"cannot download {name}: {description}, or give --bert another name or a directory"
                raise MmtkError(message) from error
            raise MmtkError(f"{name}: {error_message} ({summarize_error(error)})") from error


def save_transformers_model(model: Any, tokenizer: Any, directory: Path) -> None:
    with silence_transformers():
        model.save_pretrained(directory)
        tokenizer.save_pretrained(directory)
    shutil.copymode(directory / CONFIG, directory / WEIGHTS)  # safetensors lets only the owner read


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Suppresses the warnings about unused heads and the progress bars, and restores both settings on exit."""
    from transformers.utils import logging

    logger = logging.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    hook = logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        logger.setLevel(level)
        logging.set_tqdm_hook(hook)


class BertEncoder:
    def __init__(self, name: str, location: str, error_message: str, strict: bool = False) -> None:
        self.name, self._location = name, location
        model, self._tokenizer = load_transformers_model(location, error_message, strict=strict)
        self._model = model.requires_grad_(False).eval()
        self._encoder = model.get_encoder() if model.config.is_encoder_decoder else model
        self.feature_dim: int = model.config.hidden_size
        max_positions = getattr(model.config, "max_position_embeddings", None) or _MAX_WINDOW_SIZE
        # RoBERTa's first two positions are not for tokens.
        self._window_size = min(_MAX_WINDOW_SIZE, self._tokenizer.model_max_length, max_positions - 2)
        # CANINE pools characters in groups of this size, and fails on a shorter input.
        self._min_input_length: int = getattr(model.config, "downsampling_rate", 1)
        self.device, self.dtype = torch.device("cpu"), torch.float32
        self._cache: dict[str, Tensor] = {}

    @classmethod
    def fetch(cls, name: str) -> Self:
        return cls(name, name, FETCH_ERROR_MESSAGE)

    @classmethod
    def load(cls, model_directory: Path, name: str) -> Self:
        """Loads the copy in a translator's model directory."""
        if not (bert_directory := model_directory / BERT).is_dir():  # or the path would be treated as a hub name
            raise MmtkError(f"{model_directory}: the model is corrupt ({BERT}/ is missing); copy or train it again")
        for path in bert_directory.glob("*config.json"):  # transformers raises TypeError for other JSON values
            with wrap_load_errors(bert_directory, path.name):
                if not isinstance(json.loads(check_file(path).read_bytes()), dict):
                    raise ValueError("it is not a JSON object")
        with wrap_load_errors(bert_directory):
            if "transformers_weights" in json.loads(check_file(bert_directory / CONFIG).read_bytes()):
                raise ValueError(f"{CONFIG} sets transformers_weights to another file")
            read_tensors(bert_directory / WEIGHTS)  # an unreadable file is not reported as a corrupt one
            return cls(name, str(bert_directory), "the model is corrupt; copy or train it again", strict=True)

    def save(self, model_directory: Path) -> None:
        """Saves in float16, which is more precise than any default inference dtype."""
        with atomic_directory(model_directory / BERT) as temporary:
            save_transformers_model(self._model.half(), self._tokenizer, temporary)
        self._model.float()

    @cached_property
    def fingerprint(self) -> str:
        """Requires an encoder from `load`."""
        return hash_file(Path(self._location, WEIGHTS))

    def to_device(self, device: torch.device, dtype: torch.dtype) -> Self:
        dtype = get_compute_dtype(device) if dtype == torch.float16 else dtype  # some encoders overflow float16
        if (device, dtype) != (self.device, self.dtype):
            self.device, self.dtype, self._cache = device, dtype, {}
            self._encoder.to(device, torch.float32 if dtype == torch.int8 else dtype)
            for layer in self._encoder.modules():
                if isinstance(layer, nn.Linear):
                    vars(layer).pop("forward", None)
                    if dtype == torch.int8:
                        vars(layer)["forward"] = partial(_forward_int8, pack_weight(layer.weight), layer.bias)
        return self

    def tokenize(self, text: str) -> list[str]:
        return self._tokenizer.convert_ids_to_tokens(list(itertools.chain(*self._split_windows([text])[0])))

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> PackedFeatures:
        """The last layer's hidden states, [num_tokens, feature_dim], on `self.device`."""
        windows, text_indices = self._split_windows(texts)
        lengths = np.array(list(map(len, windows)))
        starts = lengths.cumsum() - lengths
        features = torch.empty(int(lengths.sum()), self.feature_dim, device=self.device)
        for batch in self._iterate_batches(lengths):
            valid_mask = np.arange(max(lengths[batch].max(), self._min_input_length)) < lengths[batch, None]
            tokens = np.full(valid_mask.shape, self._tokenizer.pad_token_id or 0)
            tokens[valid_mask] = np.concatenate([windows[index] for index in batch])
            rows = (starts[batch, None] + np.arange(valid_mask.shape[1]))[valid_mask]
            input_ids, mask, indices = (torch.from_numpy(array).to(self.device) for array in (tokens, valid_mask, rows))
            states = self._encoder(input_ids=input_ids, attention_mask=mask.long()).last_hidden_state
            features[indices] = states[mask].float()
        text_lengths = np.bincount(text_indices, lengths, len(texts)).astype(np.int64)
        return PackedFeatures(features, compute_sequence_offsets(text_lengths))

    def encode_cached(self, texts: Sequence[str]) -> PackedFeatures:
        if uncached := [text for text in dict.fromkeys(texts) if text not in self._cache]:
            features, offsets = self.encode(uncached)
            self._cache.update(zip(uncached, features.split(offsets.cu_seqlens.diff().tolist()), strict=True))
        states = [self._cache[text] for text in texts]
        return PackedFeatures(torch.cat(states), compute_sequence_offsets(np.array(list(map(len, states)))))

    def _split_windows(self, texts: Sequence[str]) -> tuple[list[list[int]], list[int]]:
        """Splits texts into windows of token ids that fit the encoder. Also returns each window's text index."""
        # Only tokenizers with a Rust backend can return overflowing windows themselves.
        prefix, suffix = self._special_token_ids
        capacity = self._window_size - len(prefix) - len(suffix)
        windows, text_indices = [], []
        for index, token_ids in enumerate(self._tokenize(texts, add_special_tokens=False)):
            for start in range(0, max(1, len(token_ids)), capacity):
                windows.append([*prefix, *token_ids[start : start + capacity], *suffix])
                text_indices.append(index)
        return windows, text_indices

    @cached_property
    def _special_token_ids(self) -> tuple[list[int], list[int]]:
        """The token ids that the tokenizer puts before a text, and those after it."""
        (plain,), (wrapped,) = (self._tokenize(["a"], add_special_tokens) for add_special_tokens in (False, True))
        start = next(index for index in range(len(wrapped)) if wrapped[index : index + len(plain)] == plain)
        return wrapped[:start], wrapped[start + len(plain) :]

    def _tokenize(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        return self._tokenizer(list(texts), add_special_tokens=add_special_tokens, verbose=False)["input_ids"]

    def _iterate_batches(self, lengths: np.ndarray) -> Iterator[np.ndarray]:
        """No padding on a CPU: in int8 its rounding errors grow, and a hidden state would depend on its batch."""
        pending = np.argsort(-lengths, kind="stable")
        while len(pending):
            batch_size = max(1, _MAX_BATCH_TOKENS[self.device.type] // int(lengths[pending[0]]))
            if self.device.type == "cpu":
                batch_size = int((lengths[pending[:batch_size]] == lengths[pending[0]]).sum())
            yield pending[:batch_size]
            pending = pending[batch_size:]


def _forward_int8(weight: PackedWeight, bias: Tensor | None, inputs: Tensor) -> Tensor:
    outputs = int8_linear(inputs.reshape(-1, inputs.shape[-1]).contiguous(), weight).view(*inputs.shape[:-1], -1)
    return outputs if bias is None else outputs.add_(bias)
