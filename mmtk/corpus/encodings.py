"""Assigns an encoding to each input from the options. The content is never inspected."""

import os
from collections.abc import Sequence
from pathlib import Path

from mmtk.errors import UsageError
from mmtk.files import resolve_path
from mmtk.path_checks import is_pipe


class EncodedPath(Path):
    """A path with the encoding that the readers decode it from. They read any other path as UTF-8."""

    def __init__(self, *segments: str | os.PathLike[str], encoding: str = "utf-8") -> None:
        super().__init__(*segments)
        self.encoding = encoding


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)  # unlike `codecs.lookup`, this rejects codecs that are not for text
    except (LookupError, ValueError):
        raise UsageError(f"--encoding {encoding} is unknown; try utf-8, utf-16, cp932, euc-jp or cp1252") from None


def assign_encodings(options: Sequence[str], inputs: Sequence[Path], system_outputs: Sequence[Path]) -> dict[Path, str]:
    """Each of `options` is NAME or FILE=NAME. The default is UTF-8.

    Pipes and `system_outputs` normally contain mmtk's own output, so a bare NAME applies to them only if the command
    has no other input.
    """
    encodings = dict.fromkeys([*inputs, *system_outputs], "utf-8")
    for option in sorted(options, key=lambda option: "=" in option):  # FILE=NAME overrides NAME in any order
        file_name, separator, encoding = option.rpartition("=")
        check_encoding(encoding)
        if separator:
            paths = [path for path in encodings if resolve_path(path) == resolve_path(Path(file_name))]
            if not paths:
                raise UsageError(
                    f"--encoding {option}: {file_name} is not an input; the inputs are {', '.join(map(str, encodings))}"
                )
        else:
            paths = [path for path in inputs if not is_pipe(path)] or list(inputs or system_outputs)
        encodings |= dict.fromkeys(paths, encoding)
    return encodings
