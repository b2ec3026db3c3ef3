"""The settings and presets of pretrain-bert. Does not import torch."""

from typing import Annotated

from mmtk.training.nmt.presets import DEFAULT_BERT
from mmtk.training.schema import POSITIVE, Flag, Settings, declare_preset_flag, limit_range

_BERT_HELP = "A Hugging Face model or its directory. [default: the preset's]"


class BertConfig(Settings):
    preset: Annotated[str, declare_preset_flag("base", "tiny", help="BERT or DistilBERT.")] = "base"
    bert: Annotated[str, Flag("--bert", _BERT_HELP, metavar="NAME", is_model_input=True)] = DEFAULT_BERT
    batch_size: Annotated[int, Flag("--batch-size", "Sentence pairs. [default: 32; 16 for tiny]", limit_range(1))] = 32
    # The default is what BERT's authors advise for continued pre-training.
    learning_rate: Annotated[float, Flag("--learning-rate", "Peak value.", POSITIVE)] = 2e-5
    epochs: int = 3


PRESETS = {"base": BertConfig(), "tiny": BertConfig(bert="distilbert/distilbert-base-uncased", batch_size=16)}
