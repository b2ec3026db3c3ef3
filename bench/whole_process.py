"""`mmtk translate` from start to exit, with its peak memory, as the input grows.

python bench/whole_process.py MODEL FILE --lines 1000 1000000 [options of mmtk translate]
"""

import argparse
import itertools
import tempfile
from pathlib import Path

from processes import MMTK, run_process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", type=Path, help="repeated up to each line count")
    parser.add_argument("--lines", type=int, nargs="+", default=[1000, 1_000_000])
    options, translate_options = parser.parse_known_args()
    print("| lines | seconds | lines/s | peak memory |\n| --: | --: | --: | --: |")
    for line_count in options.lines:
        with tempfile.NamedTemporaryFile() as source:
            source.writelines(itertools.islice(itertools.cycle(options.file.read_bytes().splitlines(True)), line_count))
            source.flush()
            seconds, _, peak_mib = run_process([*MMTK, "translate", options.model, source.name, *translate_options])
        print(f"| {line_count:,} | {seconds:.1f} | {line_count / seconds:,.0f} | {peak_mib:,.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
