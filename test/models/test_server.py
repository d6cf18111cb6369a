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
        step, message = step if isinstance(step, tuple) else (step, f"bad {key}")
        choice = step if isinstance(step, dict) else {"message": {"content": step}}
        body = {"error": {"message": message}} if isinstance(step, int) else {"choices": [choice]}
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


@pytest.mark.parametrize(
    ("refusal", "sent"),
    [
        ((422, "response_format is not supported"), {"max_tokens"}),
        (
            (400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'"),
            {"max_completion_tokens", "response_format"},
        ),
        (
            (400, "'max_completion_tokens' is too large. This model's maximum context length is 2048"),
            {"response_format"},
        ),
    ],
)
def test_passing_errors_are_retried_and_what_is_refused_by_name_is_dropped(server, refusal, sent):
    proposer = LlmProposer(chat(server, 429, 500, refusal, "lamp"), 5)
    assert proposer.propose(RED, False) == proposer.propose(RED, False) == ["lamp"]
    options = [request.keys() - {"model", "messages"} for request, _ in server.requests]
    assert options == [{"max_tokens", "response_format"}] * 3 + [sent] * 2


@pytest.mark.parametrize(("cause", "tries"), [("m is not a multimodal model", 1), ("maximum context length is 64", 2)])
def test_any_other_refusal_is_reported_as_it_is(server, cause, tries):
    with pytest.raises(ModelError, match=cause):
        chat(server, (400, cause)).ask("?", None, {}, 10)
    assert len(server.requests) == tries


@pytest.mark.parametrize("content", [None, "<think>a chair, or"])
def test_a_model_that_reasons_until_its_tokens_end_is_reported(server, content):
    with pytest.raises(ModelError, match="on reasoning; set server_reasoning_effort"):
        chat(server, {"message": {"content": content}, "finish_reason": "length"}).ask("?", None, {}, 10)
    chat(server, "lamp", server_reasoning_effort="low").ask("?", None, {}, 10)
    assert [request.get("reasoning_effort") for request, _ in server.requests] == [None, "low"]


def test_images_do_not_pass_through_the_environments_proxy(server, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:  # it never answers
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.server_port}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert chat(server, "lamp", server_timeout_s=10).ask("?", RED, {}, 10) == "lamp"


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
