"""The two phases of train-t2i: pretraining the text and image encoders on the matching loss, then the GAN."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmtk.corpus.records import Record
from mmtk.devices import autocast
from mmtk.models.gan.generator import GeneratorOutput
from mmtk.models.gan.losses import compute_adversarial_loss, compute_discriminator_loss, compute_matching_loss
from mmtk.models.gan.model import GanLossNetworks, TextToImageModel
from mmtk.models.gan.text_encoder import TextFeatures
from mmtk.ops.cuda_graph import supports_cuda_graphs
from mmtk.ops.cudnn_benchmark import enable_cudnn_benchmark
from mmtk.training import distributed
from mmtk.training.config import Schedule
from mmtk.training.cuda_graph_step import CudaGraphStep
from mmtk.training.run_directory import RunContext
from mmtk.training.t2i.caption_dataset import CaptionBatch, CaptionDataset
from mmtk.training.t2i.config import T2iConfig
from mmtk.training.t2i.sample_grids import write_samples
from mmtk.training.task import TrainingTask
from mmtk.training.train_state import Losses, TrainState

_BETAS = (0.5, 0.999)


class T2iSetup(NamedTuple):
    run: RunContext
    preset: str
    config: T2iConfig
    dataset: CaptionDataset
    model: TextToImageModel
    loss_networks: GanLossNetworks
    samples: list[Record]  # the captions of the sample grid

    def get_encoders(self) -> nn.Module:
        """The networks that the first phase trains and the second freezes."""
        return nn.ModuleDict({"text": self.model.text_encoders, "images": self.loss_networks.matching_encoder})


class _T2iTask(TrainingTask[CaptionBatch]):
    has_token_loss = False  # the matching loss is bounded and noisy, and a GAN's losses need not fall

    def __init__(self, setup: T2iSetup) -> None:
        self._run, self._preset, self._config, self.dataset, self._model, self._loss_networks, self._samples = setup
        # DistributedDataParallel runs host code between backward passes, so it cannot be captured.
        self._step: Callable[[list[CaptionBatch]], Losses] = self._update_from_host
        if supports_cuda_graphs(setup.run.device) and distributed.get_world_size() == 1:
            self._step = CudaGraphStep(self._update_from_host, setup.run.device)

    def step(self, batches: Sequence[CaptionBatch]) -> Losses:
        with enable_cudnn_benchmark():
            return self._step(list(batches))

    def _update_from_host(self, batches: list[CaptionBatch]) -> Losses:
        return self._update([batch.to_device(self._run.device) for batch in batches])

    @abstractmethod
    def _update(self, batches: list[CaptionBatch]) -> Losses:
        """Captured as a CUDA graph, so it must not synchronize with the device."""

    def _autocast(self) -> torch.autocast:
        return autocast(self._run.device, self._run.dtype)


class MatchingTask(_T2iTask):
    phase = "matching"
    schedule = Schedule("linear", warmup=20)

    def __init__(self, setup: T2iSetup) -> None:
        super().__init__(setup)
        encoders, learning_rate = setup.get_encoders(), setup.config.matching_rate
        train_state = TrainState(encoders, learning_rate=learning_rate, betas=_BETAS, max_grad_norm=0.25)
        self.train_states = {"encoders": train_state}

    def save(self, directory: Path) -> None:
        """The generator is still untrained, so there is no model to save."""

    def _update(self, batches: list[CaptionBatch]) -> Losses:
        return self.train_states["encoders"].update(self._compute_losses, batches)

    def _compute_losses(self, batch: CaptionBatch) -> Losses:
        with self._autocast():
            image_features = self._loss_networks.matching_encoder(batch.images)
        text = self._model.text_encoders(batch.token_ids)
        return {"loss": compute_matching_loss(image_features, text, batch.negative_mask)}


class _GeneratedBatch(NamedTuple):
    batch: CaptionBatch
    text: TextFeatures
    generated: GeneratorOutput


class GanTask(_T2iTask):
    phase = "gan"
    schedule = Schedule()

    def __init__(self, setup: T2iSetup) -> None:
        super().__init__(setup)
        setup.get_encoders().requires_grad_(False).eval()
        create_state = partial(TrainState, learning_rate=setup.config.learning_rate, betas=_BETAS)
        self._discriminators: list[Any] = list(setup.loss_networks.discriminators)
        self.train_states = {
            "discriminators": create_state(setup.loss_networks.discriminators),
            "generator": create_state(setup.model.generator, ema_decay=setup.config.ema_decay),
        }

    def save(self, directory: Path) -> None:
        train_state, run = self.train_states["generator"], self._run
        ema_generator: Any = train_state.ema_model
        model = TextToImageModel(self._model.config, self._model.subwords, self._model.text_encoders, ema_generator)
        self._loss_networks.save(directory)
        model.save(directory, self._preset)
        step = int(train_state.get_state()["optimizer.0.step"])
        write_samples(directory, step, self._samples, model, run.device, run.dtype)

    def _update(self, batches: list[CaptionBatch]) -> Losses:
        # A single batch is generated once for both updates; several are generated twice, to bound activation memory.
        generates_once = len(batches) == 1
        with torch.set_grad_enabled(generates_once):
            fake_batches = [self._generate(batch) for batch in batches]
        d_losses = self.train_states["discriminators"].update(self._compute_discriminator_losses, fake_batches)

        def compute_losses(fake_batch: _GeneratedBatch) -> Losses:
            return self._compute_generator_losses(fake_batch if generates_once else self._generate(fake_batch.batch))

        g_losses = self.train_states["generator"].update(compute_losses, fake_batches)
        return g_losses | {"discriminator": d_losses["loss"]}

    def _generate(self, batch: CaptionBatch) -> _GeneratedBatch:
        text, generator = self._model.text_encoders(batch.token_ids), self._model.generator
        noise = torch.randn(len(batch.token_ids), generator.noise_dim, device=self._run.device)
        with self._autocast():
            return _GeneratedBatch(batch, text, generator(text, noise))

    def _compute_discriminator_losses(self, fake_batch: _GeneratedBatch) -> Losses:
        batch, text, generated = fake_batch
        losses = []
        with self._autocast():
            for discriminator, fake in zip(self._discriminators, generated.images, strict=True):
                real = _downsample(batch.images, fake.shape[2])
                losses.append(compute_discriminator_loss(discriminator, real, fake.detach(), text, batch.negative_mask))
        return {"loss": torch.stack(losses).sum()}

    def _compute_generator_losses(self, fake_batch: _GeneratedBatch) -> Losses:
        (batch, text, generated), config = fake_batch, self._config
        with self._autocast():
            stages = zip(self._discriminators, generated.images, strict=True)
            adversarial = torch.stack([compute_adversarial_loss(*stage, text) for stage in stages]).sum()
            losses = {"loss": adversarial + config.kl_weight * generated.kl_loss, "kl": generated.kl_loss}
            if config.matching_weight:
                image_features = self._loss_networks.matching_encoder(generated.images[-1])
                losses["matching"] = compute_matching_loss(image_features, text, batch.negative_mask)
                losses["loss"] = losses["loss"] + config.matching_weight * losses["matching"]
        return losses


def _downsample(images: Tensor, size: int) -> Tensor:
    return images if images.shape[2] == size else F.avg_pool2d(images, images.shape[2] // size)
