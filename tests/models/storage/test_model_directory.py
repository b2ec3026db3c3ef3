import errno
import os
import resource

import pytest
import safetensors.torch
import torch

from mmtk.models.storage.model_directory import read_tensors, write_tensors


def test_write_tensors_copies_only_tied_tensors_and_uses_default_permissions(tmp_path, monkeypatch):
    untied, tied, saved_tensors = torch.rand(4), torch.rand(2, 3), {}
    tensors = {"untied": untied, "tied": tied, "alias": tied, "row": tied[1], "transposed": tied.T}
    save_file = safetensors.torch.save_file
    monkeypatch.setattr(
        safetensors.torch, "save_file", lambda *arguments: (saved_tensors.update(arguments[0]), save_file(*arguments))
    )
    write_tensors(tmp_path / "weights", tensors)
    assert [name for name in tensors if saved_tensors[name].data_ptr() == tensors[name].data_ptr()] == [
        "untied",
        "tied",
    ]
    torch.testing.assert_close(read_tensors(tmp_path / "weights"), tensors, atol=0, rtol=0)
    (tmp_path / "plain").touch()
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1


def test_write_tensors_raises_os_error_and_keeps_the_old_file_when_out_of_space(tmp_path):
    write_tensors(tmp_path / "weights", {"old": torch.ones(1)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match=os.strerror(errno.EFBIG)):
            write_tensors(tmp_path / "weights", {"new": torch.ones(1 << 20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == ["weights"] and list(read_tensors(tmp_path / "weights")) == ["old"]
