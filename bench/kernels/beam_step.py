"""The beam step, against PyTorch's log-softmax and top-k without a beam update: python bench/kernels/beam_step.py"""

import torch
from timing import DEVICE, ON_GPU, compare, print_header
from torch import Tensor

from mmtk.ops.beam_step import Beams, beam_step
from mmtk.text.subword_tokenizer import EOS

ROWS, DTYPE = (5000, torch.float16) if ON_GPU else (400, torch.float32)


def benchmark_step(beam_size: int, vocab_size: int) -> None:
    sentences = ROWS // beam_size
    logits = torch.randn(ROWS, vocab_size, device=DEVICE, dtype=DTYPE) * 2
    logits[:, EOS] = -20
    active_indices = torch.arange(sentences, device=DEVICE)
    beams = Beams.initialize(torch.full_like(active_indices, 40), 40, beam_size, 1)
    for _ in range(8):
        beam_step(logits, active_indices, None, beams, 1.0, 0)
    status, scores = beams.status.clone(), beams.scores.clone()

    def run_mmtk() -> object:
        beams.status.copy_(status)
        return beam_step(logits, active_indices, None, beams, 1.0, 0)

    def select_over_beams() -> Tensor:
        totals = logits.log_softmax(1, dtype=torch.float32).add_(scores.view(-1, 1))
        return totals.view(sentences, -1).topk(2 * beam_size)[0]

    def select_per_row() -> Tensor:
        best = logits.log_softmax(1).topk(beam_size + 1)[0] + scores.view(-1, 1)
        return best.view(sentences, -1).topk(2 * beam_size)[0]

    baselines = {"top-k over beams": select_over_beams, "top-k by row": select_per_row}
    if beam_size == 1:
        baselines["max"] = lambda: logits.log_softmax(1).max(1)[0]
    compare(f"{ROWS} rows, beam {beam_size}, {vocab_size:,} words", run_mmtk, baselines)


if __name__ == "__main__":
    print_header()
    with torch.inference_mode():
        for case in ((5, 10_000), (1, 10_000), (5, 32_000)):
            benchmark_step(*case)
