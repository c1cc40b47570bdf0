import asyncio

import pytest
from support.internals import store_of
from support.model_server import Call
from support.project import begin, finish, read, shell, until, write

from zuno.core.events import Asked, ToolStarted
from zuno.core.messages import Output
from zuno.core.permissions import Need
from zuno.core.requests import Reply
from zuno.core.tasks import Turnstile
from zuno.core.tools import Arguments, Proposal, Tool
from zuno.engine import dispatch


class Named(Arguments):
    name: str


class Probe(Tool):
    """Each call runs until the test lets it go."""

    name, description, arguments, parallel_safe = "probe", "A probe.", Named, True

    def __init__(self):
        self.running, self.finished, self.gates = [], [], {}

    def release(self, name):
        self.gates.setdefault(name, asyncio.Event()).set()

    def propose(self, arguments, context):
        return Proposal(arguments.name, [Need(self.name)], lambda: self.run(arguments.name))

    async def run(self, name):
        self.running.append(name)
        try:
            await self.gates.setdefault(name, asyncio.Event()).wait()
        except asyncio.CancelledError:
            if name != "stubborn":
                raise
            await asyncio.sleep(60)
        self.running.remove(name)
        self.finished.append(name)
        if name == "crash":
            raise KeyError("oops")
        return Output("x" * 200_000 if name == "flood" else name)


def probe(name):
    return Call("probe", {"name": name})


async def test_safe_calls_overlap_an_exclusive_one_runs_alone_and_results_keep_call_order(project):
    tool = Probe()
    project.script("root", [probe("a"), probe("b"), write("made"), probe("c")], "done")
    async with project.open(tools=[tool]) as host:
        started = await begin(host)
        await until(lambda: tool.running == ["a", "b"])
        tool.release("b")
        await until(lambda: tool.finished)
        assert not project.has("made")
        tool.release("a")
        await until(lambda: tool.running == ["c"])
        assert project.has("made")
        tool.release("c")
        await finish(host, *started)
    results = project.sent("root")[-1].results
    assert [results[0], results[1], results[3]] == ["a", "b", "c"]


async def test_no_more_calls_run_at_once_than_configured(project):
    tool = Probe()
    project.config["concurrency"] = {"tool_calls": 2}
    project.script("root", [probe(name) for name in "abc"], "done")
    async with project.open(tools=[tool]) as host:
        await begin(host)
        await until(lambda: len(tool.running) >= 2)
        assert tool.running == ["a", "b"]
        tool.release("b")
        await until(lambda: tool.running == ["a", "c"])


@pytest.mark.parametrize("surface", ["chat", "responses", "messages"])
async def test_an_interrupt_gives_every_call_one_truthful_result(project, surface, monkeypatch):
    monkeypatch.setattr(dispatch, "GRACE", 0.05)
    project.serve(surface)
    tool = Probe()
    tool.release("quick")
    project.script("root", [probe("slow"), probe("quick"), probe("stubborn"), write("never")], "recovered")
    async with project.open(tools=[tool]) as host:
        session, start = await begin(host)
        await until(lambda: tool.finished and "stubborn" in tool.running)
        await host.interrupt(session)
        run = await finish(host, session, start)
    assert [output.status for output in run.results] == ["interrupted", "ok", "uncertain", "interrupted"]
    assert "may have had effects" in run.results[0].text
    assert "no effect" in run.results[3].text
    assert (await project.run("go on", session=session)).answer == "recovered"
    assert not project.has("never")


async def test_a_lone_call_is_on_record_while_it_runs_and_can_be_interrupted(project):
    tool = Probe()
    project.script("root", probe("slow"))
    async with project.open(tools=[tool]) as host:
        session, start = await begin(host)
        await until(lambda: tool.running and store_of(host).log.last(session, ToolStarted))
        await host.interrupt(session)
        (output,) = (await finish(host, session, start)).results
    assert (output.status, len(project.sent("root"))) == ("interrupted", 1)


async def test_an_interrupted_command_keeps_its_output(project):
    project.script("root", shell("echo PARTIAL; touch begun; sleep 60"))
    async with project.open() as host:
        session, start = await begin(host)
        await until(lambda: project.has("begun"))
        await host.interrupt(session)
        (output,) = (await finish(host, session, start)).results
    assert (output.status, "PARTIAL" in output.text) == ("interrupted", True)


async def test_a_tool_that_crashes_or_floods_costs_one_bounded_result(project):
    tool = Probe()
    tool.release("crash")
    tool.release("flood")
    project.script("root", [probe("crash"), probe("flood")], "done")
    crashed, flooded = (await project.run(tools=[tool])).results
    assert (crashed.status, "oops" in crashed.text) == ("failed", True)
    assert len(flooded.text) < 53_000
    (saved,) = (project.home / ".local/share/zuno/tool-output").iterdir()
    assert str(saved) in flooded.text
    assert saved.stat().st_size == 200_000


async def test_with_nobody_to_ask_an_ask_is_a_denial_unless_auto(project):
    project.write(".env", "TOKEN=abc\n")
    for auto, status in ((False, "denied"), (True, "ok")):
        project.script("root", read(".env"), "done")
        assert (await project.run(auto_approve=auto)).results[0].status == status


async def test_auto_approves_neither_an_escalation_nor_a_call_in_strict_mode(project):
    project.script("root", shell("touch a", escalate="host"), "done")
    await project.run(auto_approve=True)
    project.config["permission"] = {"mode": "strict"}
    project.script("root", write("b"), "done")
    await project.run(auto_approve=True)
    assert not project.has("a")
    assert not project.has("b")


async def test_a_person_may_approve_once_reject_with_a_reason_or_approve_for_good(project):
    project.config["permission"] = {"rules": {"edit": "ask"}}
    project.script("root", write("a", "1"), write("a", "2"), write("a", "3"), write("a", "4"), "done")
    replies, asked = [Reply("once"), Reply("reject", "NOT THAT"), Reply("always")], []
    async with project.open(interactive=True) as host:
        session, start = await begin(host)
        async for entry in host.follow(session, start, wait_until_idle=True):
            if isinstance(entry.event, Asked):
                asked.append(entry.event.request)
                assert await host.answer(asked[-1].id, replies.pop(0))
                assert not await host.answer(asked[-1].id, Reply("reject"))
    assert "+1" in asked[0].preview
    assert asked[0].always == (("edit", "a"),)
    assert "NOT THAT" in project.sent("root")[-1].results[1]
    project.script("root", read("a"), write("a", "5"), "done")
    await project.run()
    assert project.text("a") == "5"


async def test_an_interrupt_withdraws_the_open_approval(project):
    project.config["permission"] = {"rules": {"edit": "ask"}}
    project.script("root", write("a"))
    async with project.open(interactive=True) as host:
        session, _ = await begin(host)
        (request,) = await until(lambda: store_of(host).requests.pending(session))
        await host.interrupt(session)
        assert not await host.answer(request.id, Reply("once"))
    assert not project.has("a")


async def test_a_turnstile_lets_the_first_of_a_crowd_finish_before_the_last_begins():
    turnstile = Turnstile()
    history = []

    async def work(number):
        await turnstile.pass_through()
        history.append(("began", number))
        for _ in range(3):
            await asyncio.sleep(0)
        history.append(("ended", number))

    crowd = [asyncio.create_task(work(number)) for number in range(6)]
    await asyncio.sleep(0)
    assert history == [("began", 0)]
    crowd[1].cancel()  # which must not hold up those behind it
    await asyncio.wait(crowd)
    assert [number for event, number in history if event == "began"] == [0, 2, 3, 4, 5]
    assert history.index(("ended", 0)) < history.index(("began", 5))
