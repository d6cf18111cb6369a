"""Downloads, from a hub of our own on loopback that serves one small model."""

import hashlib
import json
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tiny
import torch
from huggingface_hub import constants

from group3d import Config, cli
from group3d.errors import ModelError
from group3d.models import hub, stack
from group3d.models.loading import Runtime
from group3d.models.owl import Owl

CPU, COMMIT, NAMES = Runtime(torch.device("cpu"), torch.float32), "c" * 40, ["chair", "table"]


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        server.requests.append(self.path)
        listing = [{"type": "file", "path": n, "size": len(c), "oid": _sha1(c)} for n, c in server.files.items()]
        content = json.dumps(listing).encode() if "/tree/" in self.path else server.files.get(name, b"")
        content = b"{}" if "gated" in self.path else content
        self.send_response(401 if "gated" in self.path else 200)
        self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "")
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", _sha1(content))
        self.send_header("Content-Length", str(len(content) // 2 if self._cuts(name) else len(content)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[: len(content) // 2] if self._cuts(name) else content)

    do_HEAD = do_GET

    def _cuts(self, name):
        return self.command == "GET" and name == self.server.cut_at

    def log_message(self, *_):
        pass


def _sha1(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return Path(tiny.save(tmp_path_factory.mktemp("owl"), tiny.owl, "OwlViT"))


@pytest.fixture
def server(folder, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {file.name: file.read_bytes() for file in folder.iterdir()} | {"pytorch_model.bin": b"pickle"}
        server.requests, server.cut_at, address = [], None, f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(hub, "snapshot_download", partial(hub.snapshot_download, endpoint=address, token=False))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub, "REVISIONS", {"own/owl": COMMIT, "own/gated": COMMIT})
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"])
def test_a_cut_download_is_an_error_and_the_next_run_is_right(server, folder, file):
    server.cut_at = file
    with pytest.raises(ModelError, match="cannot load own/owl"):
        Owl("own/owl", CPU)
    server.cut_at = None
    assert (Owl("own/owl", CPU).encode_names(NAMES) == Owl(str(folder), CPU).encode_names(NAMES)).all()


def test_after_a_download_the_hub_is_not_asked_again(server, capsys):
    settings = [f"--set={role}=own/owl" for role in ("segmenter", "mask_model", "query_model", "appearance_model")]
    cli.app(["download", *settings, "--set=proposer=none"], standalone_mode=False)
    assert COMMIT in capsys.readouterr().out and not any("pytorch_model" in path for path in server.requests)
    server.requests.clear()
    Owl("own/owl", CPU)
    assert not server.requests


def test_a_timeout_that_means_none_does_not_stop_a_download(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    assert (hub.model_folder("own/owl") / "config.json").read_bytes() == server.files["config.json"]


def test_a_gated_model_says_what_to_do(server):
    with pytest.raises(ModelError, match=r"own/gated is gated.*hf auth login"):
        hub.model_folder("own/gated")


def test_the_default_models_are_pinned_and_each_setting_brings_its_own(monkeypatch):
    monkeypatch.setattr(stack, "_segmenter_kind", lambda config: "sam3" if config.profile == "full" else "owlvit")
    assert set(stack.model_names(Config())) == set(hub.REVISIONS)
    names = stack.model_names(Config(profile="full", depth="da3", metric_model="a/metric", query_model="a/query"))
    assert {"facebook/sam3", "depth-anything/DA3-BASE", "a/metric", "a/query", Config().text_model} < set(names)
