"""What a command does with each path parameter. Every such parameter has one of these in its `Annotated` type."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mmtk.model_files import MODEL_FILES


@dataclass(frozen=True)
class PathRole:
    parse_path: Callable[[str], Path] = Path


@dataclass(frozen=True)
class TextInput(PathRole):
    """Lines or records, which --encoding applies to."""

    defaults_to_stdin: bool = False
    replaced_by: str = ""  # the parameter that, if given, is read in place of standard input
    is_system_output: bool = False  # normally written by mmtk, and therefore UTF-8


@dataclass(frozen=True)
class StoredInput(PathRole):
    """A model, a run or images. For a directory, `content_patterns` match the files that no output may replace."""

    content_patterns: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileOutput(PathRole):
    defaults_to_stdout: bool = False


@dataclass(frozen=True)
class DirectoryOutput(PathRole):
    pass


_RUN_FILES = ("results.jsonl", "triplets.jsonl")
_MODEL_SUBDIRECTORY_FILES = ("bert/*", "resume/*", "resume/*/*", "samples/captions.jsonl", "samples/step-*.png")

TEXT_INPUT = TextInput()
TEXT_INPUT_OR_STDIN = TextInput(defaults_to_stdin=True)
TEXT_INPUT_OR_STDIN_UNLESS_SRC = TextInput(defaults_to_stdin=True, replaced_by="src")
MODEL_INPUT = StoredInput(content_patterns=MODEL_FILES + _RUN_FILES + _MODEL_SUBDIRECTORY_FILES)
IMAGE_INPUT = StoredInput(content_patterns=("*.jpg", "*.jpeg", "*.png", "*.webp", "*.gif", "*.bmp", "*.tiff", "*.ppm"))
FILE_OUTPUT = FileOutput()
DIRECTORY_OUTPUT = DirectoryOutput()
