"""A command line for each command that reads user files, and the sample inputs for it."""

import gzip
import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SOURCES = ["one ガム two.", "two dogs run.", "a red バス stops.", "three パン and tea.", "four cats sleep."]
TARGETS = ["ガム（１）です。", "犬が２匹走る。", "赤いバスが止まる。", "パンとお茶だ。", "猫が４匹眠る。"]
IMAGE_NAMES = [f"写真 {index}.png" for index in range(5)]
_TRIPLETS = [
    {"src": src, "tgt": tgt, "image": image} for src, tgt, image in zip(SOURCES, TARGETS, IMAGE_NAMES, strict=True)
]
_PAIRS = [{"src": record["src"], "tgt": record["tgt"]} for record in _TRIPLETS]

# In these files a blank line is an empty sentence and counts for alignment.
ALIGNED = {
    "src": SOURCES,
    "tgt": TARGETS,
    "dev_src": SOURCES[:3],
    "dev_tgt": TARGETS[:3],
    "hyp": [target.replace("。", "よ。") for target in TARGETS],
    "images": IMAGE_NAMES,
    "docs": ["第一"] * 2 + ["第二"] * 3,
    "prefixed": [record | {"prefix": record["tgt"][:2]} for record in _TRIPLETS],
}
SAMPLES = ALIGNED | {
    "pairs": _PAIRS,
    "dev": _TRIPLETS[:3],
    "test": _TRIPLETS[3:],
    "triplets": _TRIPLETS,
    "captions": [{"src": record["src"], "image": record["image"]} for record in _TRIPLETS],
    "table": [f"{source}\t{target}" for source, target in zip(SOURCES, TARGETS, strict=True)],
    "scores": [record | {"log_probability": -index, "pieces": 2} for index, record in enumerate(_PAIRS)],
    "contrastive": [record | {"log_probability": -2.5, "pieces": 2} for record in _PAIRS],
    "words": ["ガム", "dogs", "パン"],
}


@dataclass(frozen=True)
class CliCase:
    line: str  # each {name} is one of SAMPLES, a model, `image_root`, `generated` or `out`
    echoes_input: bool = False  # the output contains the input text unchanged
    is_verbatim: bool = False  # the command is documented to preserve every character

    @property
    def command(self) -> str:
        return self.line.split()[0]

    @property
    def inputs(self) -> list[str]:
        return [name for name in re.findall(r"{(\w+)}", self.line) if name in SAMPLES]

    @property
    def is_training(self) -> bool:
        return "--max-steps" in self.line

    def build_arguments(self, paths: dict[str, Path]) -> list[str]:
        line = self.line if "{out}" in self.line else self.line + " --out {out}"
        return [word.format_map(paths) for word in line.split()]


_IMAGE_ROOT, _ONE_STEP_OPTIONS = "--image-root {image_root}", "--max-steps 1 --device cpu"
_TINY_NMT_OPTIONS = f"--preset tiny --layers 1 --width 32 {_ONE_STEP_OPTIONS}"
_SMALL_ENCODER_OPTIONS = "--picture-encoder small --picture-size 32"
CLI_CASES = {
    "tokenize": CliCase("tokenize {src} --lang en"),
    "tokenize-ja": CliCase("tokenize {tgt} --lang ja"),
    "tokenize-learn": CliCase("tokenize {src} --learn {out}", is_verbatim=True),
    "tokenize-model": CliCase("tokenize {src} --model {translator}/subwords.model", is_verbatim=True),
    "romanize": CliCase("romanize {src}", echoes_input=True),
    "ingest": CliCase("ingest --src {src} --tgt {tgt} --images {images} --docs {docs}", echoes_input=True),
    "ingest-tsv": CliCase("ingest {table} --format tsv", echoes_input=True),
    "filter": CliCase("filter {pairs} --exclude {test} --dedupe --max-length 20", echoes_input=True),
    "train-nmt": CliCase(
        f"train-nmt {{triplets}} --dev {{dev}} {_IMAGE_ROOT} {_SMALL_ENCODER_OPTIONS} {_TINY_NMT_OPTIONS}"
    ),
    "train-nmt-aligned": CliCase(
        f"train-nmt --src {{src}} --tgt {{tgt}} --dev-src {{dev_src}} --dev-tgt {{dev_tgt}} {_TINY_NMT_OPTIONS}"
    ),
    "pretrain-bert": CliCase(f"pretrain-bert {{pairs}} --bert {{bert}} {_ONE_STEP_OPTIONS}"),
    "pretrain-bert-src": CliCase(f"pretrain-bert --src {{src}} --bert {{bert}} {_ONE_STEP_OPTIONS}"),
    "pseudo-triplet": CliCase(f"pseudo-triplet {{translator}} {{captions}} {_IMAGE_ROOT} --beam 1", echoes_input=True),
    "pseudo-triplet-images": CliCase("pseudo-triplet {generator} {pairs} --image-dir {generated}", echoes_input=True),
    "train-t2i": CliCase(f"train-t2i {{triplets}} {_IMAGE_ROOT} --batch-size 2 {_ONE_STEP_OPTIONS}"),
    "bt-iterate": CliCase(
        "bt-iterate --pairs {pairs} --captions {captions} --dev {dev} --test {test} --triplets {triplets}"
        f" --init {{run}} --rounds 1 --no-generator {_IMAGE_ROOT} {_ONE_STEP_OPTIONS}"
    ),
    "translate": CliCase("translate {translator} {src} --nbest 2 --mask-words {words}"),
    "translate-word-list": CliCase("translate {transliterator} {src} --nbest 2 --word-list {words}"),
    "translate-records": CliCase(f"translate {{translator}} {{prefixed}} --records --nbest 2 {_IMAGE_ROOT}"),
    "translate-rescore": CliCase(f"translate {{translator}} {{prefixed}} --rescore {_IMAGE_ROOT}"),
    "score": CliCase("score {hyp} --ref {tgt} --src {src} --metric bleu --metric chrf --metric ribes"),
    "score-contrast": CliCase("score {scores} --contrast {contrastive}"),
    "score-images": CliCase(f"score-images {{triplets}} --ref {{captions}} --matcher {{generator}} {_IMAGE_ROOT}"),
    "report": CliCase(f"report {{run}} --records {{test}} {_IMAGE_ROOT}", echoes_input=True),
}
COMMANDS_WITHOUT_TEXT_INPUT = {"export", "info", "demo"}


def select_cases(condition: Callable[[CliCase], object]) -> list[str]:
    return [name for name, case in CLI_CASES.items() if condition(case)]


def format_lines(rows: list) -> list[str]:
    return [row if isinstance(row, str) else json.dumps(row, ensure_ascii=False) for row in rows]


@dataclass(frozen=True)
class FileVariant:
    """The edit, encoding, line endings and file name with which a sample is saved."""

    edit: Callable[[str, list], list] = lambda name, rows: rows
    encoding: str = "utf-8"
    line_ending: str = "\n"
    final_line_ending: str = "\n"
    file_name: str = "{}"

    def encode(self, name: str) -> bytes:
        data = (self.line_ending.join(format_lines(self.edit(name, SAMPLES[name]))) + self.final_line_ending).encode(
            self.encoding
        )
        return gzip.compress(data) if self.file_name.endswith(".gz") else data

    def save(self, name: str, directory: Path) -> Path:
        path = directory / self.file_name.format(name)
        path.write_bytes(self.encode(name))
        return path


def get_descriptor_path(file) -> Path:
    return Path(f"/dev/fd/{file.fileno()}")


def read_result(output_path: Path, inputs: dict[str, Path]) -> str:
    """A case's output as text, without timings and input file names."""
    if output_path.is_dir():
        model_files = [
            path for name in ("model.safetensors", "subwords.model", "config.json") for path in output_path.rglob(name)
        ]
        lines = [
            f"{path.relative_to(output_path)} {hashlib.sha256(path.read_bytes()).hexdigest()}"
            for path in sorted(model_files)
        ]
        logs = [
            path.read_text("utf-8")
            for path in sorted([*output_path.rglob("log.jsonl"), *output_path.glob("results.jsonl")])
        ]
        return re.sub(r'"(seconds|translator|generator)": [^,]+', "", "\n".join(lines + logs))
    text = output_path.read_bytes().decode(errors="backslashreplace")
    for name, path in inputs.items():
        text = text.replace(str(path), name).replace(f"first in {path.name}", f"first in {name}")
    return text
