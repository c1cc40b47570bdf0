"""Traces, as an OTLP receiver on loopback decodes them."""

import asyncio
import json
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support import fake_product
from support.loopback import serving
from support.model_server import Answer, Call
from support.project import ASIDE, KEY, RETRY_NOW, node, read, shell, task
from test_clients import by_acp, by_api, by_http, by_run, by_tui

from zuno.core.errors import ConfigError
from zuno.core.events import Spent
from zuno.core.messages import AssistantMessage, Usage
from zuno.host.tracing import export
from zuno.host.tracing.attributes import Describer

TOKEN = "c0llect0r-t0ken-4711"
CI_TRACE, CI_SPAN = "ab" * 16, "cd" * 8


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        collector = self.server
        body = self.rfile.read(int(self.headers["Content-Length"]))
        collector.is_awake.wait(20)
        collector.received += f"{self.path}\n{self.headers}".encode() + body
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            collector.spans += [decoded(span) for scope in resource.scope_spans for span in scope.spans]
        self.send_response(collector.status)
        self.end_headers()

    def log_message(self, *_):
        pass


def decoded(span):
    assert span.start_time_unix_nano <= span.end_time_unix_nano
    values = {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in span.attributes}
    ids = {"trace": span.trace_id.hex(), "id": span.span_id.hex(), "parent": span.parent_span_id.hex()}
    return SimpleNamespace(name=span.name, values=values, links=[link.span_id.hex() for link in span.links], **ids)


def paths(spans):
    """Each span as the names from its trace's top down to it, with its purpose or its error."""
    by_id = {span.id: span for span in spans}

    def path(span):
        remark = span.values.get("error.type") or span.values.get("zuno.purpose")
        name = span.name.removeprefix("invoke_").removeprefix("execute_") + (f" ({remark})" if remark else "")
        return f"{path(by_id[span.parent])} > {name}" if span.parent in by_id else name

    return sorted(map(path, spans))


@pytest.fixture
def collector(project):
    with ExitStack() as stack:
        server = stack.enter_context(serving(Receiver))
        server.stop = stack.close
        server.spans, server.received, server.status, server.is_awake = [], b"", 200, threading.Event()
        server.is_awake.set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        project.env["TEAM"] = TOKEN
        project.config["tracing"] = {"endpoint": server.url, "headers": {"x-team": "{env:TEAM}"}}
        yield server
        server.is_awake.set()


async def test_one_trace_shows_the_team_and_its_bill_and_no_content(project, collector, monkeypatch):
    ambient = {"OTEL_EXPORTER_OTLP_HEADERS": "x-app=PRIVATE", "OTEL_RESOURCE_ATTRIBUTES": "app=PRIVATE"}
    for name, value in (ambient | {"OTEL_TRACES_SAMPLER": "always_off"}).items():
        monkeypatch.setenv(name, value)
    project.env |= ambient | {"TRACEPARENT": f"00-{CI_TRACE}-{CI_SPAN}-01"}
    project.config["workflows"] = {"flow": {"nodes": [node("each", "explorer", forEach={"items": ["PRIVATE"]})]}}
    project.config["councils"] = {"panel": {"seats": [{"id": "s", "agent": "oracle", "instruction": "PRIVATE"}]}}
    project.agent("librarian", model="lab/librarian", fallback=["lab/other"])
    project.script("librarian", Answer("PRIVATE: insufficient_quota", status=402))
    opinion = {"verdict": "PRIVATE", "confidence": 1, "evidence": [], "risks": [], "recommendation": "PRIVATE"}
    project.script("oracle", json.dumps(opinion))
    project.script(
        "root",
        Answer("PRIVATE", status=503, headers=RETRY_NOW),
        [shell("env"), read("PRIVATE.txt"), Call("PRIVATE")],
        Call("workflow", {"workflow": "flow", "prompt": "PRIVATE"}),
        Call("council_run", {"preset": "panel", "question": "PRIVATE"}),
        task("librarian", "PRIVATE"),
        "PRIVATE",
    )
    run = await project.run("PRIVATE")
    top = "agent orchestrator > "
    assert {
        "chat root (overloaded)",
        "chat root",
        "tool shell",
        "tool read (failed)",
        "tool unknown (unavailable)",
        "tool workflow > workflow flow > fanout explorer > task explorer > agent explorer > chat explorer",
        "tool council_run > workflow panel > task oracle > agent oracle > chat oracle",
        "tool task > task librarian > agent librarian > chat librarian (quota)",
        "tool task > task librarian > agent librarian > chat other",
    } <= {path.removeprefix(top) for path in paths(collector.spans)}, "\n".join(paths(collector.spans))
    ids = {span.id for span in collector.spans}
    assert [span.parent for span in collector.spans if span.parent not in ids] == [CI_SPAN]
    assert {span.trace for span in collector.spans} == {CI_TRACE}
    billed = sum(event.usage.prompt for event in run.events(AssistantMessage | Spent))
    assert sum(span.values.get("gen_ai.usage.input_tokens", 0) for span in collector.spans) == billed
    assert collector.received.startswith(b"/v1/traces\n")
    assert f"x-team: {TOKEN}".encode() in collector.received
    assert not [text for text in ("PRIVATE", str(project.root)) if text.encode() in collector.received]
    assert not [text for text in ("x-app=", "TEAM=") if text in run.results[0].text]
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    assert not project.notices


async def test_goals_contests_reviews_and_product_agents_send_no_content(project, collector):
    command = [sys.executable, "-IS", fake_product.__file__]
    project.config["productAgent"] = {"peer": {"kind": "claude-code", "enabled": True, "command": command}}
    project.script("root", Call("subagent_peer", {"prompt": "answer = 'PRIVATE'", "description": "PRIVATE"}), "PRIVATE")
    project.script("other", shell("echo PRIVATE > PRIVATE.txt"), "PRIVATE")
    project.script("third", Answer("PRIVATE", status=400))
    finding = {"file": "PRIVATE.txt", "line": 1, "severity": "high", "title": "PRIVATE", "reason": "PRIVATE"}
    verdict = {"claim": 1, "verdict": "confirmed", "evidence": "PRIVATE"}
    project.script("oracle", json.dumps({"findings": [finding]}), json.dumps({"verdicts": [verdict]}))
    project.zuno("run", "PRIVATE", "--check", "echo PRIVATE", "--auto")
    project.zuno("run", "PRIVATE", "--check", "cat PRIVATE.txt", "--best-of", "lab/other,lab/third")
    project.zuno("review", status=6)
    shown = "\n".join(paths(collector.spans))
    assert all(name in shown for name in ("> agent peer", "> contest ", "chat third (rejected)", "workflow review >"))
    assert not [text for text in ("PRIVATE", str(project.root)) if text.encode() in collector.received]


async def test_content_is_masked_and_later_work_joins_or_links_to_its_trace(project, collector):
    project.config["tracing"]["content"] = True
    project.write(".env", 'DB_PASSWORD=pl4in"s3cret-9x7q\n')
    secrets = f'{KEY} {TOKEN} pl4in"s3cret-9x7q'
    project.script("root", read(secrets), task("explorer", background=True), f"Said {secrets}")
    project.script("explorer", Answer(f"Refused {secrets}", status=400, delay=0.2))
    run = await project.run(f"Asked {secrets}")
    assert not [text for text in (KEY, "s3cret") if text.encode() in collector.received]
    assert TOKEN not in repr(collector.spans)
    assert all(text in collector.received for text in (b"Asked ", b"Said ", b"Refused ", b"filePath"))
    assert "agent orchestrator > agent orchestrator > chat root" in paths(collector.spans)  # it heard the report

    project.script("explorer", "Found.")
    (job,) = {span.values["zuno.job.id"] for span in collector.spans if "zuno.job.id" in span.values}
    async with project.open() as host, project.open():  # the second host exports nothing of the first one's
        await host.resume_job(await host.records.job(job))
        _ = [entry async for entry in host.follow(run.session, 0, wait_until_idle=True)]
        await host.compact(run.session)
    assert "agent orchestrator > tool task > task explorer (failed) > task explorer > chat root (compaction)" in paths(
        collector.spans
    ), paths(collector.spans)
    resumed = "agent orchestrator > tool task > task explorer (failed) > task explorer > agent explorer > chat explorer"
    assert paths(collector.spans).count(resumed) == 1
    assert len({span.trace for span in collector.spans}) == 1

    earlier, collector.spans = collector.spans, []
    await project.run(session=run.session)
    (turn,) = (span for span in collector.spans if not span.parent)
    assert turn.trace != earlier[0].trace
    assert turn.links[0] in {span.id for span in earlier}


@pytest.mark.parametrize("client", [by_run, by_tui, by_acp, by_http, by_api])
async def test_every_client_has_sent_its_spans_when_it_ends(project, collector, client):
    project.script("root", read(), "It is mended")
    project.script(ASIDE, "A title")
    project.save()
    await client(project)
    for process in project.processes:
        await asyncio.to_thread(process.wait)
    below = ["", " > chat root", " > chat root", " > tool read"]
    assert [path for path in paths(collector.spans) if "(title)" not in path] == [
        f"agent orchestrator{b}" for b in below
    ]
    assert len({span.trace for span in collector.spans}) == 1


@pytest.mark.parametrize("problem", ["is too slow", "status 401", "status 307", "could not be reached"])
async def test_a_bad_collector_only_warns_once(project, collector, monkeypatch, caplog, problem):
    if problem == "is too slow":
        monkeypatch.setattr(export, "EXIT_WAIT_SECONDS", 0.05)
        collector.is_awake.clear()
    elif problem.startswith("status"):
        collector.status = int(problem[-3:])
    else:
        collector.stop()
    assert (await project.run()).answer == "done"
    (notice,) = project.notices
    assert problem in notice.detail
    assert not [record for record in caplog.records if record.name.startswith("opentelemetry")]


async def test_only_the_users_own_setting_turns_it_on(project, collector):
    project.write("zuno.json", json.dumps({"tracing": project.config.pop("tracing") | {"headers": {}}}))
    project.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.url
    await project.run()
    assert not collector.received
    assert "Ignored: tracing" in project.notices[0].detail
    with pytest.raises(ConfigError, match=r"tracing\.endpoint"):
        await project.run(config={"tracing": {"endpoint": "localhost:4318"}})


async def test_cached_tokens_count_as_input(project):
    async with project.open() as host:
        usage = Describer(host.settings).usage(Usage(input=1, cache_read=20, cache_write=300))
    assert [usage[f"gen_ai.usage.{part}input_tokens"] for part in ("", "cache_read.", "cache_write.")] == [321, 20, 300]
