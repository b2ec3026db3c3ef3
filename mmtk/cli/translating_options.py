"""The options of the commands that run a translator."""

from typing import Annotated

from typer import Option

Beam = Annotated[int | None, Option(help="Beam size; 1 is greedy. [default: the model's, usually 5]")]
LengthPenalty = Annotated[
    float | None, Option(help="A score is log probability / length ** this. [default: the model's, tuned on dev]")
]
MaxLength = Annotated[
    int | None, Option(metavar="N", help="Maximum subwords per translated sentence. [default: from the training data]")
]
NoRepeatNgram = Annotated[int, Option(metavar="N", help="Ban repeated subword n-grams of size N.")]
Sample = Annotated[bool, Option("--sample", help="Sample translations instead of beam search.")]
Temperature = Annotated[float, Option(help="With --sample: softmax temperature; below 1 sharpens the distribution.")]
TopK = Annotated[int, Option(help="With --sample: use only the K most probable subwords; 0 for all.")]
TopP = Annotated[float, Option(help="With --sample: use the smallest set of subwords with this total probability.")]
BatchSize = Annotated[int | None, Option(min=1, help="Sentences per batch. [default: chosen for the device]")]
Precision = Annotated[
    str,
    Option(
        metavar="P",
        autocompletion=lambda: ["auto", "fp32", "bf16", "fp16", "int8"],
        help="auto, fp32, bf16, fp16 or int8. auto is int8 on a CPU, fp16 on a GPU.",
    ),
]
