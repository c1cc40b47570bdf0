"""An editor is shown a command's output while it runs."""

import asyncio

import acp
import pytest
from support.editor import editing
from support.model_server import Call
from support.project import node, read, shell, until


async def test_a_running_call_has_its_last_lines_and_then_its_result(project):
    project.script("root", shell("printf 'one\\x01\\n'; until [ -e go ]; do sleep 0.01; done; echo two"), "done")
    async with editing(project) as editor:
        await editor.new()
        turn = asyncio.create_task(editor.say())
        (call,) = await until(lambda: [call for call in editor.calls() if call.get("content")])
        assert (call["status"], call["content"][0]["content"]["text"]) == ("in_progress", "```\none\\x01\n```")
        project.write("go", "")
        await turn
    (call,) = editor.calls()
    assert call["status"] == "completed"
    assert "two" in call["content"][0]["content"]["text"]


async def test_one_call_stands_for_a_fan_out_and_only_its_failures_get_their_own(project):
    each = node("each", "fixer", forEach={"command": "seq 3"}, check="test $ZUNO_ITEM != 2", attempts=1)
    project.config["workflows"] = {"flow": {"nodes": [each]}}
    project.script("root", Call("workflow", {"workflow": "flow", "prompt": "go"}), "done")
    project.script("fixer", lambda request: "done" if request.results else read())
    async with editing(project) as editor:
        await editor.new()
        await editor.say()
    _, *calls = editor.calls()
    assert [(call["title"].split()[0], call["status"]) for call in calls] == [("each", "failed"), ("each[2]", "failed")]


async def test_a_fan_out_that_failed_is_resumed_from_the_editor(project):
    each = node("each", "fixer", forEach={"command": "seq 2"}, check="test $ZUNO_ITEM = 1 -o -e go", attempts=1)
    project.config["workflows"] = {"flow": {"nodes": [each]}}
    async with editing(project) as editor:
        await editor.new()
        with pytest.raises(acp.RequestError, match="no unfinished job"):
            await editor.say("/resume-job")
        await editor.say("/workflow flow go")
        assert "1 of 2 items completed" in editor.text()
        project.write("go", "")
        await editor.say("/resume-job")
    assert (project.jobs()[0]["status"], len(project.sent("fixer"))) == ("completed", 3)
