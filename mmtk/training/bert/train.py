"""Continues BERT's pre-training (masked LM and next-sentence prediction) into a Hugging Face model directory."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from torch import nn
from torch.nn import functional

from mmtk.devices import autocast
from mmtk.errors import MmtkError
from mmtk.models.bert_encoder import (
    FETCH_ERROR_MESSAGE,
    load_transformers_model,
    save_transformers_model,
    silence_transformers,
)
from mmtk.models.storage.model_directory import CONFIG
from mmtk.staging import StagedOutput
from mmtk.training.bert.config import PRESETS, BertConfig
from mmtk.training.bert.masked_lm_dataset import BertBatch, MaskedLmDataset
from mmtk.training.config import RuntimeConfig, Schedule
from mmtk.training.record_dataset import RecordDataset
from mmtk.training.run_directory import RunContext, open_run
from mmtk.training.task import TrainingTask
from mmtk.training.train_state import Losses, TrainState
from mmtk.training.trainer import Trainer, seed_torch


def pretrain_bert(data: RecordDataset, output_directory: Path, options: BertConfig, runtime: RuntimeConfig) -> None:
    config = PRESETS[options.preset] | options
    identity = {"bert": config.bert, "batch_size": config.batch_size, "learning_rate": config.learning_rate}
    with open_run(
        output_directory, runtime, "pretrain-bert", identity | {"epochs": config.epochs}, {"data": data}
    ) as run:
        seed_torch(run.device, runtime.seed)
        task = PretrainingTask(data, config, run)
        with silence_transformers():  # a tokenizer written in Python logs each truncated pair
            Trainer(task, run, runtime.budget.with_default_epochs(config.epochs)).train()
        task.report_truncation()


class PretrainingTask(TrainingTask[BertBatch]):
    phase = "pretraining"
    dataset: MaskedLmDataset
    schedule = Schedule("linear", warmup=100)

    def __init__(self, data: RecordDataset, config: BertConfig, run: RunContext) -> None:
        self._model, self._tokenizer = load_transformers_model(config.bert, FETCH_ERROR_MESSAGE, for_pretraining=True)
        model_config, self._run = self._model.config, run
        has_masked_lm_head = not model_config.is_encoder_decoder and self._model.get_output_embeddings() is not None
        if self._tokenizer.mask_token_id is None or not has_masked_lm_head:
            raise MmtkError(f"{config.bert}: this model does not predict masked words; pass a masked LM as --bert")
        self.dataset = MaskedLmDataset(data, self._tokenizer, model_config.max_position_embeddings, config.batch_size)
        # DistilBERT and RoBERTa have no next-sentence head, so they get a new one.
        has_head = any("seq_relationship" in name for name, _ in self._model.named_modules())
        self._head = None if has_head else nn.Linear(model_config.hidden_size, 2)
        module = nn.ModuleList(filter(None, [self._model, self._head])).to(run.device).train()
        self._train_state = TrainState(
            module, learning_rate=config.learning_rate, betas=(0.9, 0.999), weight_decay=0.01, max_grad_norm=1.0
        )
        self.train_states = {"bert": self._train_state}
        self._pair_count = self._truncated_count = 0  # in this process, since it started
        run.log_message(
            f"{run.directory}: {config.bert} on {len(self.dataset):,} sentences, in batches of {config.batch_size}"
        )

    def step(self, batches: Sequence[BertBatch]) -> Losses:
        self._pair_count += sum(len(batch.is_unrelated) for batch in batches)
        self._truncated_count += sum(batch.truncated_count for batch in batches)
        return self._train_state.update(self._compute_losses, batches)

    def report_truncation(self) -> None:
        if self._truncated_count:
            self._run.log_message(
                f"{self._run.directory}: truncated {self._truncated_count:,} of {self._pair_count:,} sentence pairs"
                f" to {self.dataset.max_pair_length} tokens"
            )

    def save(self, directory: Path) -> None:
        """Moves the config into place last, so that a directory with a config is a complete model."""
        with closing(StagedOutput(directory / "model")) as staged:
            save_transformers_model(self._model, self._tokenizer, staged.path)
            for path in sorted(staged.path.iterdir(), key=lambda path: path.name == CONFIG):
                path.replace(directory / path.name)

    def _compute_losses(self, batch: BertBatch) -> Losses:
        device = self._run.device
        masked_indices, labels, is_unrelated = (
            tensor.to(device, non_blocking=True) for tensor in (batch.masked_indices, batch.labels, batch.is_unrelated)
        )
        inputs = {name: values.to(device, non_blocking=True) for name, values in batch.inputs.items()}
        # Computing vocabulary logits at every token would take a third of the step.
        selection_hook = self._model.get_output_embeddings().register_forward_pre_hook(
            lambda _, states: states[0].flatten(0, 1).index_select(0, masked_indices)
        )
        with selection_hook, autocast(device, self._run.dtype):
            outputs: Any = self._model(**inputs, output_hidden_states=True)
            nsp_logits = self._head(outputs.hidden_states[-1][:, 0]) if self._head else outputs.seq_relationship_logits
        logits = outputs[0]
        if logits.dim() == 3:  # a head that multiplies by the embeddings itself bypasses the hook
            logits = logits.flatten(0, 1).index_select(0, masked_indices)
        mlm_loss = functional.cross_entropy(logits.float(), labels)
        nsp_loss = functional.cross_entropy(nsp_logits.float(), is_unrelated)
        return {"loss": mlm_loss + nsp_loss, "masked_words": mlm_loss, "next_sentence": nsp_loss}
