import os
import subprocess
import sys

import pytest

from mmtk.errors import MmtkError
from mmtk.files import atomic_directory, atomic_file, commit_together


def test_atomic_file_keeps_old_file_on_failure(tmp_path):
    target = tmp_path / "out.txt"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_file(target) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_atomic_file_follows_symlink_and_keeps_permissions(tmp_path):
    target, link = tmp_path / "real", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with atomic_file(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o600)


def test_atomic_file_does_not_replace_fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with atomic_file(tmp_path / "fifo") as path:
        assert path == tmp_path / "fifo"
    assert path.is_fifo()


def test_atomic_directory_replaces_completely_or_not_at_all(tmp_path):
    target = tmp_path / "new parent" / "model"
    for name in ("first", "second"):
        with atomic_directory(target) as temporary:
            (temporary / name).touch()
    with pytest.raises(RuntimeError), atomic_directory(target) as temporary:
        (temporary / "third").touch()
        raise RuntimeError
    assert sorted(path.name for path in target.parent.rglob("*")) == ["model", "second"]


def test_atomic_writers_reject_wrong_target_type(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(MmtkError, match="is a directory"), atomic_file(tmp_path):
        pass
    with pytest.raises(MmtkError, match="is a file"), atomic_directory(tmp_path / "file"):
        pass


@pytest.mark.parametrize("writer", ["atomic_file", "atomic_directory"])
def test_next_write_removes_staging_of_killed_writer_only(tmp_path, writer):
    script = (
        f"import sys, pathlib; from mmtk.files import {writer}\n"
        f"with {writer}(pathlib.Path(sys.argv[1])): input('writing\\n')"
    )
    user_files = [
        tmp_path / name for name in (".partial-20270101/a", ".partial-download/lock", ".partial-results1.csv")
    ]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    command = [sys.executable, "-c", script, tmp_path / "first"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"writing\n"
        with atomic_directory(tmp_path / "second"):
            pass
        assert len(list(tmp_path.glob(".partial-*"))) == 4
        process.kill()
    with commit_together([tmp_path / "third"]):
        pass
    assert len(list(tmp_path.glob(".partial-*"))) == 3 and all(path.exists() for path in user_files)
