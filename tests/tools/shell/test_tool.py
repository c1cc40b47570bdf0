import asyncio
import json
import os
import subprocess

import msgspec
import pytest
from msgspec.structs import replace

from zuno.core.errors import ToolError
from zuno.core.ids import new_id
from zuno.core.permissions import escalation_need
from zuno.core.tools import CallContext
from zuno.sandbox import Sandbox, SandboxUnavailable
from zuno.tools.shell.tool import Shell


@pytest.fixture
async def sandbox(tmp_path):
    sandbox = Sandbox(dict(os.environ), tmp_path / "cache", warn=print)
    yield sandbox
    await sandbox.close()


@pytest.fixture
def propose(workspace, sandbox):
    group = new_id("ses")  # tests that run at once must not share a temp folder

    def propose(command, mode="workspace-write", **arguments):
        tool = Shell(replace(workspace, sandbox_policy=replace(workspace.sandbox_policy, mode=mode)), sandbox, group)
        return tool.propose(tool.parse(json.dumps({"command": command, **arguments})), CallContext("s", "c", {}))

    return propose


@pytest.fixture
async def run(propose, sandbox, workspace):
    if not (await sandbox.probe(workspace.sandbox_policy)).backend:
        pytest.skip("this machine has no sandbox")
    return lambda command, **arguments: propose(command, **arguments).run()


async def test_output_and_exit_code_reach_the_model(run):
    passed, silent = await run("ls", workdir="src"), await run("true")
    failed = await run("echo out; echo err >&2; exit 3")
    assert (passed.text.split(), passed.status, passed.exit_code) == (["a.py", "b.py"], "ok", 0)
    assert silent.text == "(no output)"
    assert (failed.text, failed.status, failed.exit_code) == ("out\nerr\n[Exit code 3]", "failed", 3)


@pytest.mark.parametrize("timeout", [1000, 1], ids=["ms", "seconds"])
async def test_a_timeout_says_so_and_keeps_the_output(run, timeout):
    output = await run("echo begun; sleep 60", timeout=timeout)
    assert (output.text, output.status) == ("begun\n[Timed out after 1000 ms and was stopped]", "failed")


async def test_a_cancelled_command_keeps_its_output(run, workspace):
    task = asyncio.create_task(run("echo begun; touch begun; sleep 60"))
    while not (workspace.cwd / "begun").exists() and not task.done():
        await asyncio.sleep(0.01)
    task.cancel()
    output = await task
    assert output.status == "interrupted"
    assert output.text.startswith("begun\n[Interrupted")


async def test_a_commit_works_in_the_sandbox(run, workspace):
    (workspace.cwd / ".git/HEAD").unlink()
    subprocess.run(["git", "init", "-q"], cwd=workspace.cwd, check=True)
    output = await run("git add src && git -c user.name=A -c user.email=a@b commit -qm First && git log --format=%s")
    assert (output.text.strip(), output.status) == ("First", "ok")


async def test_a_failure_that_looks_like_the_sandboxs_points_to_escalate(run):
    offline = "echo 'Could not resolve host: example.test'; false"
    assert 'escalate="network"' in (await run(offline)).text
    assert 'escalate="host"' in (await run("echo 'Read-only file system'; false")).text
    assert "escalate" not in (await run(offline, mode="read-only")).text
    assert "escalate" not in (await run("false")).text


async def test_a_missing_workdir_is_named(propose):
    with pytest.raises(ToolError, match="nowhere is not a folder"):
        await propose("ls", workdir="nowhere").run()


async def test_without_a_sandbox_the_tool_is_unavailable(propose, sandbox, monkeypatch):
    async def refuse(*_, **__):
        raise SandboxUnavailable("namespaces are blocked")

    monkeypatch.setattr(sandbox, "run", refuse)
    with pytest.raises(ToolError, match="namespaces are blocked") as refused:
        await propose("ls").run()
    assert refused.value.status == "unavailable"


async def test_escalation_is_a_need_and_never_for_a_read_only_agent(propose):
    assert escalation_need("network", "pip install x", ".") in propose("pip install x", escalate="network").needs
    assert [need.key for need in propose("ls", "danger-full-access", escalate="host").needs] == ["shell"]
    with pytest.raises(ToolError, match="read-only") as refused:
        propose("ls", "read-only", escalate="host")
    assert refused.value.status == "denied"


async def test_a_read_only_agent_gets_no_git_metadata_and_no_writes(propose):
    assert [need.key for need in propose("git commit", "read-only").needs] == ["shell"]
    assert [need.floor for need in propose("touch x; rm -r .git", "read-only").needs[2:]] == ["deny", "deny"]


async def test_paths_are_judged_from_the_workdir(propose):
    assert propose("touch c.py", workdir="src").needs[1].subject == "src/c.py"
    assert [need.key for need in propose("ls", workdir="..").needs] == ["shell", "external_directory"]
    assert [need.key for need in propose("ls", workdir="/tmp").needs] == ["shell"]


@pytest.mark.parametrize("command", [" ", "a\0b", "echo " + "字" * 50_000], ids=["empty", "nul", "long"])
async def test_a_command_that_cannot_run_is_refused(propose, command):
    with pytest.raises(ToolError) as refused:
        propose(command)
    assert refused.value.status == "invalid_arguments"


async def test_the_tool_is_cheap_to_offer(workspace, sandbox):
    assert len(msgspec.json.encode(Shell(workspace, sandbox, "group").spec)) <= 900


async def test_git_that_could_not_write_a_protected_file_is_explained_even_when_it_exits_with_zero(run, workspace):
    setup = (
        "rm .git/HEAD; git init -qb main; git config user.name A; git config user.email a@b; mkdir .zuno; "
        "echo 1 > .zuno/a; git add .; git commit -qm 1; git branch old; echo 2 > .zuno/a; git commit -qam 2"
    )
    subprocess.run(setup, shell=True, cwd=workspace.cwd, check=True)
    assert "no change to it was saved" in (await run("git config a.b c; git status")).text
    assert "Git left a protected file as it was" in (await run("git checkout old")).text
    assert "sandbox" not in (await run("echo 'error: could not write config file x: Device or resource busy'")).text
