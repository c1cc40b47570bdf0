import asyncio
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from support.internals import store_of
from support.model_server import Answer, Call
from support.project import RETRY_NOW, after, begin, edit, node, read, said, shell, task, until, write

import zuno
from zuno.core.requests import Reply

ROOT = Path(__file__).parents[2]


def opened(project, **options):
    project.save()
    return zuno.open(project.root, env=project.env, **options)


def python(project, *arguments, stdin=""):
    project.save()
    options = {"cwd": project.root, "env": project.env, "text": True, "input": stdin}
    return subprocess.check_output([sys.executable, *map(str, arguments)], **options)


def asking(project):
    project.config["permission"] = {"rules": {"edit": "ask"}}


def test_the_first_example_of_the_manual_runs(project):
    project.write("menu.md", "coffee\n")
    stock = Call("in_stock", {"product": "coffee"})
    project.script("root", [stock, read("menu.md")], edit("menu.md", "coffee", "coffee (sold out)"), "Marked.")
    assert python(project, example := ROOT / "examples/python/stock.py") == "Marked.\n"
    assert (project.sent("root")[1].results[0], project.text("menu.md")) == ("0", "coffee (sold out)\n")
    assert example.read_text() in (ROOT / "docs/reference/python.md").read_text()


def test_the_example_that_watches_asks_in_the_terminal(project):
    asking(project)
    project.script("root", write("a.txt", "hello"), "Written.")
    printed = python(project, ROOT / "examples/python/watch.py", "go", stdin="y\n")
    assert ("+hello" in printed, "[orchestrator] write a.txt\nWritten." in printed) == (True, True)
    assert project.has("a.txt")


def test_importing_zuno_loads_nothing_else_and_every_public_name_exists(project):
    script = "import sys; before = set(sys.modules); import zuno; print(set(sys.modules) - before)"
    assert python(project, "-c", script) == "{'zuno'}\n"
    assert [name for name in zuno.__all__ if getattr(zuno, name) is not getattr(zuno.api, name)] == []
    assert sorted(zuno.__all__) == sorted(zuno.api.__all__)
    assert not hasattr(zuno, "Host")


async def test_events_tell_who_did_what_and_the_result_sums_up_the_tree(project):
    project.serve(cost={"input": 1, "output": 1})
    retry = Answer("busy", status=503, headers=RETRY_NOW)
    project.script(
        "root", retry, Answer(calls=[task("explorer")], usage=(100, 0)), Answer(["It is ", "41."], usage=(100, 0))
    )
    project.script("explorer", Answer(calls=[read()], usage=(100, 0)), Answer("41", reasoning="hm", usage=(100, 0)))
    async with opened(project) as workspace:
        run = workspace.run("What is it?")
        events = [event async for event in run]
        result = await run
        assert [event async for event in run] == events
    assert "".join(event.text for event in events if isinstance(event, zuno.Text) and event.main) == "It is 41."
    calls = [(type(e).__name__, e.agent, e.name) for e in events if isinstance(e, zuno.ToolCall | zuno.ToolResult)]
    assert calls == [
        ("ToolCall", "orchestrator", "task"),
        ("ToolCall", "explorer", "read"),
        ("ToolResult", "explorer", "read"),
        ("ToolResult", "orchestrator", "task"),
    ]
    assert {zuno.Retry, zuno.Reasoning, zuno.JobUpdate} <= set(map(type, events))
    assert (result.status, result.text, result.tokens) == ("completed", "It is 41.", 400)
    assert result.cost == pytest.approx(0.0004)


async def test_runs_go_on_side_by_side_and_a_session_is_continued(project):
    project.script("root", lambda request: f"re: {request.user[-1][-6:]}")
    project.script("other", lambda request: said(request))
    async with opened(project) as workspace:
        results = await asyncio.gather(*(workspace.run(f"task {number}") for number in range(5)))
        again = workspace.run("more", session=results[3].session, model="lab/other")
        with pytest.raises(zuno.ConfigError, match="still at work"):
            workspace.run("and more", session=results[3].session)
        assert ("task 3" in (await again).text, "task 2" in (await again).text) == (True, False)
    assert [result.text for result in results] == [f"re: task {number}" for number in range(5)]
    with pytest.raises(zuno.ConfigError, match="closed"):
        workspace.run("late")


async def test_a_failure_is_raised_whether_the_run_is_awaited_or_iterated(project):
    project.script("root", Answer("no such thing", status=400))
    async with opened(project) as workspace:
        with pytest.raises(zuno.RunFailed, match="no such thing") as failure:
            await workspace.run("go")
        assert failure.value.result.status == "failed"
        with pytest.raises(zuno.RunFailed):
            _ = [event async for event in workspace.run("go")]
        with pytest.raises(zuno.ConfigError, match="nobody"):
            await workspace.run("go", agent="nobody")


async def test_a_spent_budget_is_told_apart(project):
    async with opened(project, config={"budget": {"tokens": 10}}) as workspace:
        with pytest.raises(zuno.RunFailed) as failure:
            await workspace.run("go")
    assert failure.value.result.status == "budget_spent"


@pytest.mark.parametrize("way", ["cancel", "at once", "timeout", "leave"])
async def test_stopping_a_run_stops_its_children_and_the_session_goes_on(project, way):
    project.script("root", lambda request: "fine" if "again" in request.user[-1] else task("explorer"))
    project.script("explorer", Answer("…", hang=True))
    async with opened(project) as workspace:
        run = workspace.run("go")
        if way != "at once":
            await until(lambda: project.sent("explorer"))
        if way == "timeout":
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(run, 0.01)
        elif way != "leave":
            await run.cancel()
    assert (result := await run).status == "cancelled"
    async with opened(project) as workspace:
        assert (await workspace.run("again", session=result.session)).text == "fine"


async def test_a_workflow_gives_each_nodes_answer(project):
    project.config["workflows"] = {"ship": {"nodes": [node("look", "explorer"), node("judge", "oracle", "look")]}}
    project.script("explorer", "seen")
    project.script("oracle", "good", Answer("broken", status=400), "mended")
    async with opened(project) as workspace:
        result = await workspace.workflow("ship", "this")
        assert (result.text, result.nodes) == ("good", {"look": "seen", "judge": "good"})
        with pytest.raises(zuno.RunFailed, match=r"judge.*broken") as failure:
            await workspace.workflow("ship", "that")
        assert failure.value.result.nodes == {"look": "seen"}
        result = await workspace.resume(failure.value.result.session)
        assert (result.nodes, len(project.sent("explorer"))) == ({"look": "seen", "judge": "mended"}, 2)
        with pytest.raises(zuno.ZunoError, match="no unfinished job"):
            workspace.resume(result.session)
        with pytest.raises(zuno.ConfigError, match='Did you mean "ship"'):
            workspace.workflow("shipp", "this")
    assert not project.sent("root")


async def test_without_a_handler_what_needs_consent_is_denied(project):
    asking(project)
    project.script("root", write("a.txt"), "could not")
    async with opened(project) as workspace:
        assert (await workspace.run("go")).denied == ("write a.txt",)
    assert not project.has("a.txt")


async def test_a_childs_approvals_reach_the_handler(project):
    asking(project)
    project.script("root", task("fixer"), "done")
    project.script("fixer", write("no.txt"), write("yes.txt"), write("yes.txt", "again"), "done")
    asked = []

    async def approve(request):
        asked.append((request.agent, request.title))
        return request.title == "yes.txt" and "always"

    async with opened(project, on_approval=approve) as workspace:
        await workspace.run("go")
    assert asked == [("fixer", "no.txt"), ("fixer", "yes.txt")]
    assert (project.has("no.txt"), project.text("yes.txt")) == (False, "again")
    assert "question" not in project.sent("root")[0].tools


@pytest.mark.parametrize(("handler", "error"), [(lambda _: 1 / 0, ZeroDivisionError), (lambda _: "no", TypeError)])
async def test_a_faulty_handler_approves_nothing_and_its_error_is_raised(project, handler, error):
    asking(project)
    project.script("root", write("a.txt"), "done")
    async with opened(project, on_approval=handler) as workspace:
        with pytest.raises(error):
            await workspace.run("go")
    assert not project.has("a.txt")


async def test_an_approval_can_be_answered_in_another_client(project):
    project.config["permission"] = {"rules": {"shell": "ask"}}
    project.script("root", shell("touch made"), "done")
    async with opened(project, on_approval=lambda _: asyncio.sleep(60)) as workspace, project.open() as other:
        run = workspace.run("go")
        sessions = await until(lambda: store_of(other).sessions.recent(None, 1))
        (request,) = await until(lambda: store_of(other).requests.pending(sessions[0].id))
        await other.answer(request.id, Reply("once"))
        assert (await run).text == "done"
    assert project.has("made")


async def test_questions_are_answered(project):
    questions = [{"question": "Which?", "header": "Pick", "options": [{"label": "a"}, {"label": "b"}]}]
    project.script("root", Call("question", {"questions": questions}), lambda request: request.results[0])
    async with opened(project, on_question=lambda question: question.options[1]) as workspace:
        assert (await workspace.run("go")).text == "Q: Which?\nA: b"


async def test_a_run_lasts_until_its_background_jobs_are_heard(project):
    released = threading.Event()
    project.script("root", task("explorer", background=True), lambda _: released.set() or "started", "heard")
    project.script("explorer", after(released, "found"))
    async with opened(project) as workspace:
        assert (await workspace.run("go")).text == "heard"


async def test_a_run_that_used_up_its_steps_answers_and_says_so(project):
    project.agent("orchestrator", steps=1)
    project.script("root", read())
    async with opened(project) as workspace:
        result = await workspace.run("go")
    assert (result.status, result.text) == ("steps_spent", "done")


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_run_is_told_from_the_same_words_of_another_client(project, is_cancelled):
    project.script("root", after(release := threading.Event(), "first"), "theirs", "mine", "theirs too")
    async with opened(project) as workspace, project.open() as other:
        session, _ = await begin(other)
        await until(lambda: project.sent("root"))
        ahead = await other.submit(session, "again")
        run = workspace.run("again", session=session)
        await until(lambda: len(store_of(other).inbox.pending(session)) == 2)
        behind = await other.submit(session, "again")
        if is_cancelled:
            await run.cancel()
            assert [waiting.message.id for waiting in store_of(other).inbox.pending(session)] == [ahead, behind]
        release.set()
        assert (await run).text == ("" if is_cancelled else "mine")
    assert not any(ahead.encode() in request.content for request in project.server.requests)


async def test_a_program_that_blocks_its_loop_never_keeps_the_database_from_other_processes(project):
    project.script("root", [read(), read()], write("made"), "finished")
    async with opened(project) as workspace:
        result = asyncio.ensure_future(workspace.run("go"))
        with closing(sqlite3.connect(project.database, timeout=1, isolation_level=None)) as other:
            while not result.done():
                other.executescript("BEGIN IMMEDIATE; ROLLBACK")
                await asyncio.sleep(0)
        assert result.result().text == "finished"
