import json
from http.server import BaseHTTPRequestHandler

import pytest
from support.loopback import serving

MODEL = {"name": "M", "tool_call": True, "reasoning": False, "limit": {"context": 50_000, "output": 1000}}
MODEL |= {"modalities": {"input": ["text"], "output": ["text"]}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body, missing = self.server.answer
        self.send_response(status)
        self.send_header("content-length", len(body) + missing)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def publish(project):
    with serving(Handler) as server:
        project.env["ZUNO_MODELS_URL"] = f"http://127.0.0.1:{server.server_port}/api.json"
        yield lambda body, status=200, missing=0: setattr(server, "answer", (status, body, missing))


def catalog(project, **providers):
    service = {
        "name": "S",
        "npm": "@ai-sdk/openai-compatible",
        "api": project.server.url,
        "env": [],
        "doc": " " * 2**21,
    }
    return json.dumps({name: service | {"models": models} for name, models in providers.items()}).encode()


def test_a_refresh_adds_and_replaces_providers_and_skips_what_is_malformed(project, publish):
    broken = {"no-limit": {"name": "x"}, "wrong": MODEL | {"limit": {"context": "big"}}, "two\nlines": MODEL}
    publish(catalog(project, fresh={"m": MODEL, **broken}, groq={"newest": MODEL}, odd=[]))
    assert project.zuno("models", "fresh", "--refresh").stdout == "fresh/m\n"
    assert project.zuno("models", "groq").stdout == "groq/newest\n"
    assert "anthropic/claude" in project.zuno("models", "anthropic").stdout
    assert project.zuno("run", "-m", "fresh/m", "hi").stdout == "done\n"


def test_a_failed_refresh_keeps_the_last_one(project, publish, home):
    publish(good := catalog(project, fresh={"m": MODEL}))
    project.zuno("models", "--refresh")
    [file] = (home / ".cache/zuno").iterdir()
    before = file.read_bytes()
    failures = {"answered 503": (b"", 503), "not a catalog": (b"<html>",), "no model": (b"{}",), "": (good, 200, 9)}
    for cause, answer in failures.items():
        publish(*answer)
        complaint = project.zuno("models", "--refresh", status=1).stderr
        assert "stays as it was" in complaint
        assert cause in complaint
        assert [one.read_bytes() for one in file.parent.iterdir()] == [before]


def test_a_damaged_cache_is_passed_over(project, publish, home):
    publish(catalog(project, groq={"newest": MODEL}))
    project.zuno("models", "--refresh")
    [file] = (home / ".cache/zuno").iterdir()
    for damaged in (b"", file.read_bytes()[:20]):
        file.write_bytes(damaged)
        assert project.zuno("models", "groq").stdout.count("groq/") > 1
