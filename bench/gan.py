"""The GAN's throughput in images per second, against the same networks in stock PyTorch layers.

python bench/gan.py [step] [imagine] [real] [--preset thesis|tiny] [--device cpu] [--beside 'BASELINE COMMAND']

step     an update of the generator and the discriminators, with no text encoders and no matching loss
imagine  generating an image and encoding it with ResNet-50; mmtk starts from captions, the baseline from text features
real     `mmtk train-t2i` itself, on 640 x 480 JPEGs that are decoded on demand

Weights, images and captions are random, so nothing is downloaded.
"""

import argparse
import copy
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import stock_gan
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.models import resnet50

from mmtk.corpus.images import read_images
from mmtk.corpus.records import format_record
from mmtk.devices import autocast, choose_device, get_compute_dtype
from mmtk.models.gan.blocks import to_channels_last
from mmtk.models.gan.inference import ImageGenerator
from mmtk.models.gan.model import GanLossNetworks, TextToImageModel
from mmtk.models.gan.text_encoder import TextFeatures
from mmtk.models.storage.model_directory import WEIGHTS, write_tensors
from mmtk.models.vision.image_encoder import ImageEncoder
from mmtk.ops.cuda_graph import release_cuda_graphs
from mmtk.ops.cudnn_benchmark import enable_cudnn_benchmark
from mmtk.process import keep_freed_memory
from mmtk.text.subword_tokenizer import SubwordTokenizer
from mmtk.training.config import Budget, RuntimeConfig
from mmtk.training.run_directory import RunContext, read_log
from mmtk.training.t2i.caption_dataset import CaptionBatch
from mmtk.training.t2i.config import PRESETS, T2iConfig, get_default_preset
from mmtk.training.t2i.tasks import GanTask, T2iSetup

WORDS = ["a", "the", "two", "dog", "man", "woman", "child", "red", "old", "runs", "sits", "on", "in", "grass", "bench"]
TOKEN_COUNT = 18  # per caption, where text features replace the text
WARMUP_CALLS = 4  # enough for cuDNN's autotuning and CUDA graph capture
Throughputs = Iterator[tuple[str, float]]


class Baseline(NamedTuple):
    name: str
    dtype: torch.dtype = torch.float32
    is_tuned: bool = False  # channels-last, with fused Adam
    wrap: Callable[[Any], Any] = lambda function: function

    def copy_to_device(self, network: Any, device: torch.device) -> Any:
        return to_channels_last(copy.deepcopy(network), device) if self.is_tuned else copy.deepcopy(network).to(device)


class FixedTextEncoders(nn.Module):
    """Replaces the text encoders, and returns constant features."""

    def __init__(self, text: TextFeatures) -> None:
        super().__init__()
        self.text = text

    def forward(self, _: Tensor) -> TextFeatures:
        return self.text


class GanBenchmark:
    def __init__(self, options: argparse.Namespace, directory: Path) -> None:
        self.options, self.directory, self.device = options, directory, choose_device(options.device)
        self.preset = options.preset or get_default_preset(self.device.type)
        self.config, self.dtype = PRESETS[self.preset], get_compute_dtype(self.device)
        self.rng = np.random.default_rng(0)
        tokenizer = SubwordTokenizer.train(self.sample_captions(500), 400)
        self.gan_config = replace(self.config.gan, vocabulary_size=len(tokenizer))
        self.model = TextToImageModel.build_untrained(self.gan_config, tokenizer)
        self.loss_networks = GanLossNetworks(self.gan_config)
        for layer in self.loss_networks.matching_encoder.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)  # or a deep network's activations vanish
        precision = "bf16" if self.dtype == torch.bfloat16 else "fp32"
        tuned = Baseline(f"stock, {precision}, channels-last", self.dtype, is_tuned=True)
        compiled = tuned._replace(name=f"{tuned.name}, compiled", wrap=partial(torch.compile, dynamic=False))
        self.baselines = [Baseline("stock, fp32"), tuned, *[compiled] * options.compile]

    def benchmark_step(self) -> Throughputs:
        count, size = self.config.batch_size, self.gan_config.sizes[-1]
        text, images = self.sample_text_features(count), torch.randint(256, (count, size, size, 3), dtype=torch.uint8)
        batch = CaptionBatch(images, torch.zeros(count, 2, TOKEN_COUNT), ~torch.eye(count, dtype=torch.bool))
        batch = CaptionBatch(*(part.to(self.device) for part in batch))
        model, loss_networks = (
            to_channels_last(copy.deepcopy(module), self.device) for module in (self.model, self.loss_networks)
        )
        model.text_encoders = FixedTextEncoders(text)
        run = RunContext(self.directory, RuntimeConfig(Budget(1)), self.device, self.dtype)
        config = self.config | T2iConfig(matching_weight=0)
        task = GanTask(T2iSetup(run, self.preset, config, None, model, loss_networks, []))
        yield "mmtk", self.measure_throughput(partial(task.step, [batch]), count)
        del task
        release_cuda_graphs()
        for baseline in self.baselines:
            step = self.build_baseline_step(baseline, batch.to_device(self.device), text)
            yield baseline.name, self.measure_throughput(step, count)
            del step  # frees this baseline's networks before the next are built

    def build_baseline_step(self, baseline: Baseline, batch: CaptionBatch, text: TextFeatures) -> Callable[[], None]:
        generator = baseline.copy_to_device(self.model.generator, self.device)
        discriminators = baseline.copy_to_device(self.loss_networks.discriminators, self.device)
        generate, compute_discriminator_loss, compute_adversarial_loss = map(
            baseline.wrap,
            (stock_gan.generate_images, stock_gan.compute_discriminator_loss, stock_gan.compute_adversarial_loss),
        )
        layout = torch.channels_last if baseline.is_tuned else torch.contiguous_format
        real_images = [
            nn.functional.interpolate(batch.images, size).contiguous(memory_format=layout)
            for size in self.gan_config.sizes
        ]
        optimizers = {
            network: torch.optim.Adam(network.parameters(), 2e-4, (0.5, 0.999), fused=baseline.is_tuned or None)
            for network in (generator, discriminators)
        }

        def update_network(network: nn.Module, loss: Any) -> None:
            optimizers[network].zero_grad()
            loss.backward()
            optimizers[network].step()

        def step() -> None:
            with autocast(self.device, baseline.dtype):
                noise = torch.randn(len(real_images[0]), generator.noise_dim, device=self.device)
                fake_images = generate(generator, text, noise)
                stages = zip(discriminators.requires_grad_(), real_images, fake_images, strict=True)
                loss = sum(
                    compute_discriminator_loss(discriminator, real, fake.detach(), text, batch.negative_mask)
                    for discriminator, real, fake in stages
                )
            update_network(discriminators, loss)
            with autocast(self.device, baseline.dtype):
                stages = zip(discriminators.requires_grad_(False), fake_images, strict=True)
                loss = sum(compute_adversarial_loss(discriminator, fake, text) for discriminator, fake in stages)
            update_network(generator, loss)

        return step

    def benchmark_imagine(self) -> Throughputs:
        count, size = 128 if self.device.type == "cuda" else 32, self.gan_config.sizes[-1]
        network, margin = resnet50().eval(), size // 16
        write_tensors(self.directory / WEIGHTS, network.state_dict())
        encoder = ImageEncoder.create(str(self.directory), size - 2 * margin).to_device(self.device, self.dtype)
        image_generator = ImageGenerator(copy.deepcopy(self.model), self.device, self.dtype)
        sources, targets = self.sample_captions(count), self.sample_captions(count)
        yield (
            "mmtk",
            self.measure_throughput(
                lambda: encoder(image_generator.generate_images(sources, targets, range(count))), count
            ),
        )

        def generate_and_encode(generator: nn.Module, backbone: nn.Module, text: TextFeatures, noise: Tensor) -> Tensor:
            images = stock_gan.generate_images(generator, text, noise, only_last=True)[0]
            return backbone(images[..., margin:-margin, margin:-margin])

        inputs = (
            self.sample_text_features(count),
            torch.randn(count, self.model.generator.noise_dim, device=self.device),
        )
        for baseline in self.baselines:
            networks = [
                baseline.copy_to_device(module, self.device).eval() for module in (self.model.generator, network)
            ]
            with torch.no_grad(), autocast(self.device, baseline.dtype):
                throughput = self.measure_throughput(
                    partial(baseline.wrap(generate_and_encode), *networks, *inputs), count
                )
            yield baseline.name, throughput

    def benchmark_real(self) -> Throughputs:
        """Uses --init to skip the matching phase, which would cache the decoded images."""
        count, init_directory, records_path = (
            self.config.batch_size,
            self.directory / "init",
            self.directory / "records.jsonl",
        )
        images = self.write_images(count * self.options.steps)
        sources, targets = self.sample_captions(len(images)), self.sample_captions(len(images))
        sources[0] = " ".join(sources[:20])  # the longest caption sets every batch's token count
        triplets = zip(sources, targets, images, strict=True)
        rows = ({"src": source, "tgt": target, "image": str(path)} for source, target, path in triplets)
        records_path.write_text("".join(format_record(record) + "\n" for record in rows))
        self.model.save(init_directory, self.preset)
        self.loss_networks.save(init_directory)
        for name, environment in {"mmtk": {}, "mmtk with MMTK_NATIVE=0": {"MMTK_NATIVE": "0"}}.items():
            with tempfile.TemporaryDirectory() as output_directory:
                options = [
                    f"--init={init_directory}",
                    f"--out={output_directory}",
                    f"--device={self.device}",
                    f"--max-steps={self.options.steps}",
                ]
                command = [sys.executable, "-m", "mmtk", "train-t2i", records_path, *options]
                subprocess.run(command, env=os.environ | environment, check=True)
                first, *_, last = read_log(Path(output_directory))
            yield name, count * (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])
        decode = partial(read_images, images[:count], self.config.resize_size)
        yield "image decoding alone", self.measure_throughput(decode, count)

    def measure_throughput(self, function: Callable[[], object], image_count: int) -> float:
        def time_calls(call_count: int) -> float:
            start = time.perf_counter()
            for _ in range(call_count):
                function()
            if self.device.type == "cuda":
                torch.cuda.synchronize()
            return time.perf_counter() - start

        with enable_cudnn_benchmark():
            time_calls(WARMUP_CALLS if self.device.type == "cuda" else 1)
            call_count = max(1, round(self.options.seconds / time_calls(1)))
            return image_count * call_count / time_calls(call_count)

    def sample_captions(self, count: int) -> list[str]:
        return [" ".join(self.rng.choice(WORDS, self.rng.integers(8, 20))) for _ in range(count)]

    def sample_text_features(self, count: int) -> TextFeatures:
        words = torch.randn(count, 2, TOKEN_COUNT, self.gan_config.text_dim, device=self.device).tanh()
        return TextFeatures(words, torch.ones_like(words[..., 0], dtype=torch.bool), words[:, :, 0].clone())

    def write_images(self, count: int) -> list[Path]:
        """Symlinks to one noisy JPEG, about the file size of a COCO image."""
        blurred = Image.fromarray(self.rng.integers(230, size=(30, 40, 3), dtype=np.uint8)).resize((640, 480))
        noisy = np.asarray(blurred).clip(0, 230) + self.rng.integers(25, size=(480, 640, 1), dtype=np.uint8)
        Image.fromarray(noisy).save(self.directory / "image.jpg", quality=92)
        paths = [self.directory / f"{index}.jpg" for index in range(count)]
        for path in paths:
            path.symlink_to("image.jpg")
        return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="step, imagine or real; by default all")
    parser.add_argument("--preset", choices=PRESETS, help="by default thesis on a GPU, tiny on a CPU")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seconds", type=float, default=3, help="measurement time per variant")
    parser.add_argument("--steps", type=int, default=125, help="train-t2i steps, 50 to 125; the first 25 are untimed")
    parser.add_argument("--compile", action="store_true", help="also time the baseline under torch.compile")
    parser.add_argument("--beside", help="a command to run afterwards, which prints its throughput")
    options = parser.parse_args()
    valid_parts = ["step", "imagine", "real"]
    if set(options.parts) - set(valid_parts):
        parser.error(f"PART: expected one of {', '.join(valid_parts)}")
    if not 50 <= options.steps <= 125:
        parser.error("--steps: expected 50 to 125; a short run saves every 100 steps, far more often than a real one")
    keep_freed_memory()  # as the `mmtk` command does; the baselines get it too
    with tempfile.TemporaryDirectory() as directory:
        benchmark = GanBenchmark(options, Path(directory))
        hardware = (
            torch.cuda.get_device_name() if benchmark.device.type == "cuda" else f"{torch.get_num_threads()} threads"
        )
        print(f"{benchmark.preset}, {hardware}, torch {torch.__version__}\n")
        print("| part | variant | images/s |\n| --- | --- | --: |")
        for part in options.parts or valid_parts:
            for variant, throughput in getattr(benchmark, f"benchmark_{part}")():
                print(f"| {part} | {variant} | {throughput:,.0f} |", flush=True)
            torch.cuda.empty_cache()
    if options.beside:
        subprocess.run(shlex.split(options.beside), check=True)


if __name__ == "__main__":
    main()
