"""The server backend against a scripted server on loopback."""

import base64
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
from paint import PaintSegmenter
from rooms import FURNITURE, assert_finds

from group3d import Config, Detector
from group3d.errors import ConfigError, ModelError
from group3d.models.llm import LlmGrouper, LlmProposer
from group3d.models.server_chat import ServerChat
from group3d.models.stack import Models

RED = np.full((1200, 1600, 3), (255, 0, 0), np.uint8)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, key = self.server, self.headers["Authorization"]
        server.requests.append((json.loads(self.rfile.read(int(self.headers["Content-Length"]))), key))
        step = server.script.pop(0) if len(server.script) > 1 else server.script[0]
        step = step() if callable(step) else step
        body = (
            {"error": {"message": f"bad {key}"}}
            if isinstance(step, int)
            else {"choices": [{"message": {"content": step}}]}
        )
        self.send_response(step if isinstance(step, int) else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Location", "/elsewhere")
        self.send_header("retry-after-ms", "10")
        self.end_headers()
        with contextlib.suppress(OSError):
            while step is Ellipsis and not server.closing.wait(0.1):  # a reply that never ends
                self.wfile.write(b" ")
            self.wfile.write(step if isinstance(step, bytes) else json.dumps(body, default=str).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("GROUP3D_API_KEY", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.script, server.closing = [], [], threading.Event()
        server.settings = {"server_url": f"http://127.0.0.1:{server.server_port}/v1", "server_model": "m"}
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.closing.set()
        server.shutdown()


def chat(server, *script, **settings):
    server.script = list(script)
    return ServerChat(Config(**server.settings, **settings))


def test_a_request_holds_a_small_image_a_schema_and_a_limit_and_not_openais_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    assert LlmProposer(chat(server, '{"objects": ["Chairs"]}'), 5).propose(RED, False) == ["chair"]
    ((request, key),) = server.requests
    jpeg = base64.b64decode(request["messages"][0]["content"][0]["image_url"]["url"].split(",")[1])
    bgr = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert bgr.shape == (576, 768, 3) and bgr[0, 0, 2] > 250
    assert request["response_format"]["json_schema"]["strict"] and request["max_tokens"] < 3000
    assert "sk-" not in key


def test_passing_errors_are_retried_and_a_refused_schema_is_dropped(server):
    proposer = LlmProposer(chat(server, 429, 500, 400, 422, "lamp"), 5)
    assert proposer.propose(RED, False) == proposer.propose(RED, False) == ["lamp"]
    assert ["response_format" in request for request, _ in server.requests] == [True] * 4 + [False] * 2
    assert "max_completion_tokens" in server.requests[3][0]


@pytest.mark.parametrize(("step", "tries"), [(500, 3), (429, 3), (401, 1), (307, 1), (b"<html>", 1), (b"{}", 1)])
def test_lasting_errors_end_in_one_line_without_the_key(server, monkeypatch, step, tries):
    monkeypatch.setenv("GROUP3D_API_KEY", "secret-123")
    with pytest.raises(ModelError, match="check server_url") as error:
        chat(server, step).ask("?", None, {}, 10)
    assert [key for _, key in server.requests] == ["Bearer secret-123"] * tries
    assert "secret" not in str(error.value) and "\n" not in str(error.value) and error.value.__suppress_context__


@pytest.mark.parametrize("kind", ["hang", "endless"])
def test_a_server_that_never_finishes_is_given_up(server, kind):
    step = Ellipsis if kind == "endless" else lambda: server.closing.wait() and ""
    with pytest.raises(ModelError, match=r"within 0\.5 s"):
        chat(server, step, server_timeout_s=0.5).ask("?", None, {}, 10)


def test_groups_are_checked_and_cached(server):
    answer = {"groups": [["desk", "table", "bureau"], ["wall", "door"], ["sofa", "bed"], ["sofa", "chair"]]}
    grouper, names = (
        LlmGrouper(chat(server, json.dumps(answer))),
        ["desk", "table", "wall", "door", "sofa", "bed", "chair"],
    )
    assert grouper.group(names) == grouper.group(names[::-1]) == [["desk", "table"]]
    assert len(server.requests) == 1


def test_requests_run_side_by_side_while_views_go_on(server, recording):
    three_at_once = threading.Barrier(3, timeout=20)
    together = [lambda: f"{three_at_once.wait()}, table, chair, bowl"] * 3
    proposer = LlmProposer(chat(server, *together, ""), 5)
    detector = Detector(Config(starter="none", device="cpu"), Models(PaintSegmenter(), proposer, remote=True))
    for view, _ in recording:
        detector.process(view)
    assert_finds(detector.finish(), FURNITURE)
    assert not three_at_once.broken


def test_a_password_in_the_url_is_refused_and_not_repeated():
    with pytest.raises(ConfigError, match="GROUP3D_API_KEY") as error:
        Config(server_url="http://me:hunter2@127.0.0.1/v1")
    assert "hunter2" not in str(error.value)
