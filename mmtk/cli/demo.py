import os
import shlex
from contextlib import chdir
from pathlib import Path
from typing import Annotated

from typer import Argument

from mmtk.cli.path_roles import DIRECTORY_OUTPUT
from mmtk.errors import MmtkError
from mmtk.files import atomic_directory
from mmtk.locks import lock_directory
from mmtk.process import owns_process
from mmtk.progress import log_message

_CORPUS_DIRECTORY, _LOCK_FILE = "world", ".demo-lock"
_BT_OPTIONS = (
    "--pairs pairs.jsonl --captions captions.jsonl --dev dev.jsonl --preset tiny --picture-encoder small"
    " --picture-size 64 --matching-weight 10 --source-masking 0 --rounds 1 --max-steps 200"
)
_SCRIPT = f"""
# Pairs have no images, and captions have no German. True triplets are used only for evaluation.
mmtk ingest --src world/pairs.en --tgt world/pairs.de -o pairs.jsonl
mmtk ingest --src world/captions.en --images world/captions.images --image-root world/pictures -o captions.jsonl
mmtk ingest --src world/dev.en --tgt world/dev.de --images world/dev.images --image-root world/pictures -o dev.jsonl
mmtk ingest --src world/test.en --images world/test.images --image-root world/pictures -o test.jsonl
# The individual steps: a translator adds German to the captions, and an image generator trains on both languages.
mmtk train-nmt pairs.jsonl --dev dev.jsonl --preset tiny --max-steps 100 --out nmt
mmtk pseudo-triplet nmt captions.jsonl -o translated.jsonl
mmtk train-t2i translated.jsonl --preset tiny --max-steps 100 --out t2i
mmtk pseudo-triplet t2i pairs.jsonl --image-dir drawn -o drawn.jsonl
# The full method repeats those steps in rounds. No word is masked, so only generated images teach it to use images.
mmtk bt-iterate {_BT_OPTIONS} --out bt
mmtk bt-iterate {_BT_OPTIONS} --no-generator --out control
mmtk report bt --out report.html
# Every test sentence omits a color that only its image shows. Chance accuracy is 25%.
mmtk translate bt/text-only/translator world/test.en -o text-only.de
mmtk translate bt/best test.jsonl --records -o multimodal.de
mmtk translate bt/best test.jsonl --records --pictures shuffled -o shuffled.de
mmtk translate control/round-1/translator test.jsonl --records -o no-generator.de
mmtk score text-only.de multimodal.de shuffled.de no-generator.de --ref world/test.de --metric accuracy --confidence --paired
"""  # noqa: E501


def demo(
    directory: Annotated[Path, Argument(metavar="DIR", help="A new directory."), DIRECTORY_OUTPUT] = Path("mmtk-demo"),
) -> None:
    """Run every stage on a small synthetic corpus, with no download.

    Each command is shown as it runs, and the scores come last.

    Example:
      mmtk demo mmtk-demo
    """
    from mmtk.demo.synthetic_corpus import write_synthetic_corpus

    lock_path, has_corpus = directory / _LOCK_FILE, (directory / _CORPUS_DIRECTORY / "captions.images").exists()
    if not (lock_path.exists() or has_corpus) and directory.exists() and any(directory.iterdir()):
        raise MmtkError(f"{directory}: the directory is not empty and contains no demo; use a new directory")
    with lock_directory(directory, lock_path, "use another directory"):
        if not has_corpus:
            with atomic_directory(directory / _CORPUS_DIRECTORY) as temporary:
                write_synthetic_corpus(temporary)
        log_message(f"# Colored shapes with English and German captions are in {directory / _CORPUS_DIRECTORY}.")
        _run_script(directory)


def _run_script(directory: Path) -> None:
    from mmtk.cli.app import run

    if owns_process():
        os.environ["MMTK_CACHE"] = str(directory.absolute() / "cache")
    log_message(f"$ cd {shlex.quote(str(directory))}")
    with chdir(directory):
        for line in _SCRIPT.strip().splitlines():
            log_message(f"\n{line}" if line.startswith("#") else f"$ {line}")
            if not line.startswith("#"):
                run(shlex.split(line)[1:])
