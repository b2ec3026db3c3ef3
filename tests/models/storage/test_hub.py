"""Download errors, against a mock hub on the loopback interface."""

import hashlib
import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load as load_safetensors
from safetensors.torch import save

from mmtk import MmtkError
from mmtk.models.bert_encoder import BertEncoder
from mmtk.models.vision.imagenet import load_pretrained


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Serves `hub.files` by name, or for a name in `hub.statuses` that status. Other names get `hub.default_status`."""
    state = SimpleNamespace(files={}, statuses={}, default_status=404)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rpartition("/")[2]
            status = state.statuses.get(name, 200 if name in state.files else state.default_status)
            body = state.files[name] if status == 200 else b""
            self.send_response(status)
            headers = {
                "Content-Length": len(body),
                "ETag": f'"{hashlib.sha256(body).hexdigest()}"',
                "X-Repo-Commit": "0" * 40,
            }
            for key, value in (headers | ({"X-Error-Code": "EntryNotFound"} if status == 404 else {})).items():
                self.send_header(key, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        constants = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 10,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        for name, value in constants.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", endpoint)
        thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        yield state
        server.shutdown()
        thread.join()


def load_image_encoder():
    load_pretrained(network := torch.nn.Linear(2, 2), "resnet50", "resnet50", "--picture-encoder")
    return network


def load_bert():
    pytest.importorskip("transformers")
    return BertEncoder.fetch("example/bert")


@pytest.mark.parametrize("load", [load_image_encoder, load_bert])
@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (401, "HTTP 401 Unauthorized; .*token"),
        (403, "HTTP 403 Forbidden; access is denied"),
        (404, "HTTP 404 Not Found; .*does not exist"),
        (429, "HTTP 429 Too Many Requests; .*rate limit"),
        (503, "HTTP 503 Service Unavailable; .*retry later"),
    ],
)
def test_download_error_names_the_status_and_its_cause(hub, capfd, load, status, expected):
    hub.default_status = status
    with pytest.raises(MmtkError, match=f"{expected}.* or give --") as error:
        load()
    assert "online" not in str(error.value) and "\n" not in str(error.value)
    assert capfd.readouterr().err == ""


def test_download_error_names_the_status_of_the_weights_file(hub, toy_bert):
    hub.files["config.json"] = (toy_bert / "config.json").read_bytes()
    hub.statuses["model.safetensors"] = 403
    with pytest.raises(MmtkError, match="HTTP 403"):
        load_bert()


def test_download_loads_the_served_weights(hub):
    expected = torch.nn.Linear(2, 2).state_dict()
    hub.files["model.safetensors"] = save(expected)
    torch.testing.assert_close(load_image_encoder().state_dict(), expected)


def test_download_error_names_an_unusable_cache(hub, tmp_path):
    hub.files["model.safetensors"] = save(torch.nn.Linear(2, 2).state_dict())
    (tmp_path / "hub").write_text("a file in place of the cache directory")
    with pytest.raises(MmtkError, match="Not a directory; set HF_HOME"):
        load_image_encoder()


@pytest.mark.parametrize("load", [load_image_encoder, load_bert])
def test_download_error_names_the_original_error(hub, monkeypatch, load):
    def raise_wrapped_error(*_):
        raise OSError("a generic message") from OverflowError("timeout is too large")

    monkeypatch.setattr("mmtk.models.storage.hub.probe_file", raise_wrapped_error)
    monkeypatch.setattr("mmtk.models.bert_encoder.probe_file", raise_wrapped_error)
    with pytest.raises(MmtkError, match="OverflowError: timeout is too large"):
        load()


def test_download_loads_a_bert_without_safetensors_weights(hub, toy_bert):
    hub.files |= {path.name: path.read_bytes() for path in toy_bert.iterdir()}
    torch.save(load_safetensors(hub.files.pop("model.safetensors")), buffer := io.BytesIO())
    hub.files["pytorch_model.bin"] = buffer.getvalue()
    expected = BertEncoder.fetch(str(toy_bert)).encode(["one two."]).features
    torch.testing.assert_close(load_bert().encode(["one two."]).features, expected)
