"""The training baseline: mmtk's Transformer in stock PyTorch layers, tuned for throughput.

Several sentences share each row of 64 tokens, under block-diagonal SDPA masks, so every batch has one shape. It uses
bf16 autocast where the hardware has it and fused AdamW, and on a GPU one CUDA graph, with or without torch.compile.
It keeps no EMA of the weights, and its batches are on the device beforehand.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mmtk.devices import autocast, get_compute_dtype
from mmtk.models.seq2seq.layers import build_sinusoidal_positions
from mmtk.models.seq2seq.transformer import TransformerConfig
from mmtk.text.subword_tokenizer import BOS, PAD
from mmtk.training.nmt.data.tokenized_corpus import TokenizedCorpus

ROW_LENGTH = 64
_TOKENS, _POSITIONS, _SEGMENTS = range(3)


class Measurement(NamedTuple):
    tokens_per_second: float
    setup_seconds: float


class Block(nn.Module):
    def __init__(self, config: TransformerConfig, dropout: float, is_decoder: bool) -> None:
        super().__init__()
        hidden, self.heads, self.dropout = config.hidden_size, config.heads, nn.Dropout(dropout)
        sizes = {"qkv": (hidden, 3 * hidden), "out": (hidden, hidden)}
        sizes |= {"up": (hidden, config.feed_forward_size), "down": (config.feed_forward_size, hidden)}
        if is_decoder:
            sizes |= {"q": (hidden, hidden), "kv": (hidden, 2 * hidden), "cross_out": (hidden, hidden)}
        self.linear = nn.ModuleDict({name: nn.Linear(*size, bias=False) for name, size in sizes.items()})
        self.norms = nn.ModuleList(nn.LayerNorm(hidden) for _ in range(3 if is_decoder else 2))

    def forward(self, states: Tensor, mask: Tensor, *encoded: Tensor) -> Tensor:
        """`encoded` is the encoder's output and the cross-attention mask, in a decoder."""
        linear = self.linear
        states = states + self.dropout(linear.out(self.attend(*linear.qkv(self.norms[0](states)).chunk(3, 2), mask)))
        if encoded:
            context = self.attend(linear.q(self.norms[2](states)), *linear.kv(encoded[0]).chunk(2, 2), encoded[1])
            states = states + self.dropout(linear.cross_out(context))
        return states + self.dropout(linear.down(linear.up(self.norms[1](states)).relu()))

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        by_head = (tensor.unflatten(2, (self.heads, -1)).transpose(1, 2) for tensor in (queries, keys, values))
        return functional.scaled_dot_product_attention(*by_head, mask).transpose(1, 2).flatten(2)


class StockTransformer(nn.Module):
    def __init__(self, config: TransformerConfig, dropout: float) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(config.vocabulary_size, config.hidden_size), nn.Dropout(dropout)
        nn.init.normal_(self.embedding.weight, std=config.hidden_size**-0.5)
        self.register_buffer("positions", build_sinusoidal_positions(ROW_LENGTH, config.hidden_size))
        self.encoder = nn.ModuleList(Block(config, dropout, False) for _ in range(config.layers))
        self.decoder = nn.ModuleList(Block(config, dropout, True) for _ in range(config.layers))
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(config.hidden_size), nn.LayerNorm(config.hidden_size)

    def forward(self, batch: Tensor) -> Tensor:
        """The mean label-smoothed loss. batch: [2 sides, 3 fields, rows, ROW_LENGTH]"""
        source, target = batch
        labels = target[_TOKENS]
        encoded, mask = self.embed(source[_TOKENS], source[_POSITIONS]), build_mask(source, source)
        for block in self.encoder:
            encoded = block(encoded, mask)
        encoded, cross_mask = self.encoder_norm(encoded), build_mask(target, source)
        states = self.embed(labels.roll(1, 1).where(target[_POSITIONS] > 0, BOS), target[_POSITIONS])
        mask = build_mask(target, target).tril()
        for block in self.decoder:
            states = block(states, mask, encoded, cross_mask)
        logits = self.decoder_norm(states) @ self.embedding.weight.T
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=PAD, label_smoothing=0.1)

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self.dropout(self.embedding(tokens) * self.embedding.embedding_dim**0.5 + self.positions[positions])


def build_mask(queries: Tensor, keys: Tensor) -> Tensor:
    """[rows, 1, ROW_LENGTH, ROW_LENGTH]. Padding, which is segment 0, attends to everything."""
    query_segments = queries[_SEGMENTS][:, None, :, None]
    return (query_segments == keys[_SEGMENTS][:, None, None]) | (query_segments == 0)


def pack_rows(corpus: TokenizedCorpus) -> Tensor:
    """[2 sides, 3 fields, rows, ROW_LENGTH]. Each pair goes to the first of the latest 16 rows with space for it."""
    sides = corpus.source, corpus.target
    packed, used, row_count = np.zeros((2, 3, len(corpus), ROW_LENGTH), np.int64), np.zeros((len(corpus), 2), int), 0
    for pair, lengths in enumerate(np.stack([side.lengths for side in sides], 1)):
        if lengths.max() > ROW_LENGTH:
            continue
        first_row = max(0, row_count - 16)
        row = first_row + (used[first_row : row_count + 1] + lengths <= ROW_LENGTH).all(1).argmax()
        for fields, side, start, length in zip(packed, sides, used[row], lengths, strict=True):
            tokens = side.values[side.starts[pair] :][:length]
            fields[:, row, start : start + length] = tokens, np.arange(length), np.full(length, pair + 1)
        used[row] += lengths
        row_count = max(row_count, row + 1)
    return torch.from_numpy(packed[:, :, :row_count])


def capture_step(step: Callable[[], None]) -> Callable[[], None]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return graph.replay


def measure_training(
    config: TransformerConfig, rows: Tensor, batch_tokens: int, dropout: float, mode: str, device: torch.device
) -> Measurement:
    """`mode` is eager, graph or compiled; compiled is captured as a graph too."""
    tokens_per_row = float((rows[1, _TOKENS] != PAD).sum()) / rows.shape[2]
    batches = rows.to(device).split(round(batch_tokens / tokens_per_row), 2)[:-1][
        : 100 if device.type == "cuda" else 10
    ]
    start, batch, model = time.perf_counter(), batches[0].clone(), StockTransformer(config, dropout).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.98), fused=True, capturable=mode != "eager")
    compute_loss, dtype = torch.compile(model) if mode == "compiled" else model, get_compute_dtype(device)

    def run_step() -> None:
        optimizer.zero_grad()
        with autocast(device, dtype):
            loss = compute_loss(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    step = run_step if mode == "eager" else capture_step(run_step)

    def train_on(selected: tuple[Tensor, ...]) -> float:
        for values in selected:
            batch.copy_(values)
            step()
        torch.get_device_module(device).synchronize()
        return time.perf_counter()

    ready = train_on(batches[:3])
    seconds = train_on(batches) - ready
    return Measurement(sum(int((values[1, _TOKENS] != PAD).sum()) for values in batches) / seconds, ready - start)
