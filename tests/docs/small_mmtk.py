"""Replaces `mmtk` in the walkthroughs: the real command, scaled down to run in seconds without downloads."""

import re
import sys

from mmtk.cli.app import main

STEPS_PER_MINUTE = {"train-nmt": 20, "bt-iterate": 0.4}
SIZE_OPTIONS = {
    "train-nmt": "--layers 1 --width 64 --batch-tokens 256 --patience 0 --device cpu",
    "bt-iterate": "--preset tiny --rounds 0 --picture-encoder small --picture-size 32 --device cpu",
}
SPLIT_FRACTION = 0.02


def scale_down_arguments(arguments):
    """Converts minutes to steps for determinism. The page's options come last, so they override SIZE_OPTIONS."""
    command, *options = arguments
    if command == "filter":
        options = [
            re.sub(r"(?<==)\d+$", lambda size: str(round(int(size[0]) * SPLIT_FRACTION)), option) for option in options
        ]
    if command in SIZE_OPTIONS:
        index = options.index("--max-minutes")
        options[index : index + 2] = "--max-steps", str(round(float(options[index + 1]) * STEPS_PER_MINUTE[command]))
    return [command, *SIZE_OPTIONS.get(command, "").split(), *options]


if __name__ == "__main__":
    sys.argv[1:] = scale_down_arguments(sys.argv[1:])
    main()
