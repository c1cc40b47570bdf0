"""`--check`, `--protect`, `--best-of` and `--cascade`, through each client."""

import asyncio
import json

import pytest
from support.model_server import Answer
from support.project import said, shell, task, write
from support.tui import sitting

import zuno
from zuno.acp import commands as acp_commands
from zuno.acp.content import Prompt as Typed
from zuno.core.errors import UsageError
from zuno.host.actions import checked_work
from zuno.host.actions.checked_work import CheckedWork
from zuno.host.actions.picking import pick_attempt
from zuno.host.views.attempts import ContestView
from zuno.server.routes.turns import Prompt, send_prompt

CHECK = "sh test.sh"
TEST = "grep -q 42 notes.txt\n"
FIX = "echo 42 > notes.txt"
TYPED = f"/checked Mend it --check {CHECK} --protect '*.sh'"


@pytest.fixture(autouse=True)
def a_test_to_pass(project):
    project.write("test.sh", TEST)


async def by_run(project):
    flags = ("--format", "json", "--check", CHECK, "--protect", "*.sh")
    summary = json.loads((await asyncio.to_thread(project.zuno, "run", *flags, "Mend it")).stdout.splitlines()[-1])
    assert summary["checked"]["checks"] == [{"command": CHECK, "passed": True}]
    assert summary["checked"]["protected"] == ["*.sh"]


async def by_tui(project):
    async with sitting(project) as user:
        await user.send(TYPED)
        await user.sees("The Goal is complete")


async def by_acp(project):
    async with project.open() as host:
        run = await acp_commands.start(host, host.session(), Typed(TYPED))
        assert (await run.result()).status == "completed"


async def by_http(project):
    async with project.open() as host:
        session = await host.create_session()
        await send_prompt(host, session, Prompt("Mend it", check=(CHECK,), protect=("*.sh",)))
        await host.session(session.id).wait_until_idle()


async def by_api(project):
    project.save()
    async with zuno.open(project.root, env=project.env) as workspace:
        result = await workspace.run("Mend it", check=CHECK, protect="*.sh")
    assert (result.status, result.text) == ("completed", "Mended.")


@pytest.mark.parametrize("client", [by_run, by_tui, by_acp, by_http, by_api])
async def test_a_check_keeps_the_agent_at_work_and_its_child_off_the_protected_files(project, client):
    project.script("root", task("fixer"), "It passes.", shell(FIX), "Mended.")
    project.script("fixer", write("test.sh", "true"), "report")

    await client(project)

    first, _, after_failure, _ = project.sent("root")
    assert CHECK in said(first)
    assert "protected: *.sh" in said(first)
    assert "exited with 1" in said(after_failure)
    assert "must leave *.sh unchanged" in str(project.sent("fixer")[-1].body)
    assert project.text("test.sh") == TEST


async def test_a_run_that_passes_is_completed_whatever_was_blocked_and_its_protection_stays_until_lifted(project):
    project.config["permission"] = {"rules": {"shell": {"git push*": "ask"}}}
    project.script("root", shell(FIX), shell("git push"), "Mended.", write("new.sh"), "No.", write("new.sh"), "Yes.")
    project.save()
    async with zuno.open(project.root, env=project.env) as workspace:
        result = await workspace.run("Mend it", check=[CHECK, "true"], protect="*.sh")
        assert (result.status, result.blocked) == ("completed", ("shell git push",))
    async with zuno.open(project.root, env=project.env) as workspace:
        await workspace.run("Add one", session=result.session)
        assert not project.has("new.sh")
        await workspace.run("Add one", session=result.session, protect="none")
        assert project.has("new.sh")


async def test_bad_options_are_refused_before_anything_is_stored_or_paid_for(project):
    refused = {
        "--protect tests/**": '"tests/\\*\\*" matches no file',
        "--protect ../x": "inside the project",
        "--cascade lab/deep": "needs a check",
        "--check true --cascade deep": "provider/model",
        "--check true --cascade lab/deep,nowhere/x": "nowhere",
        "--best-of 1": "from 2 to 8",
        "--check ''": "empty",
    }
    async with project.open() as host:
        for flags, words in refused.items():
            session = host.session()
            with pytest.raises(UsageError, match=words):
                await checked_work.submit(session, *checked_work.parse_command(f"go {flags}"))
            assert session.id is None
    assert not project.server.requests


async def test_a_cascade_takes_no_turn_and_a_later_host_resumes_and_continues_it(project):
    work = CheckedWork(checks=[CHECK, "test -e ready # soon"], protect=["test.sh"], cascade=["lab/fixer", "lab/deep"])
    project.script("deep", shell(FIX), "It is 42 now.")
    async with project.open() as host:
        failed = await (await checked_work.submit(host.session(), "Mend it", work)).result()
    assert failed.status == "failed"
    paid = len(project.sent("fixer"))

    project.write("ready", "")
    async with project.open() as host:
        result = await (await host.session(failed.job.session).resume_job(failed.job)).result()
        session = host.session(failed.job.session)
        await pick_attempt(host, ContestView(host, session.id), 1)
        assert [one["passed"] for one in session.latest_result().checked["checks"]] == [False]
    assert (result.status, result.checked["checks"][0]["passed"]) == ("completed", True)
    assert [one["model"] for one in result.checked["attempts"]] == ["lab/fixer", "lab/deep"]
    assert result.checked["chosen"] == 2
    assert len(project.sent("fixer")) == paid
    assert not project.sent("root")

    await project.run("What is it?", session=failed.job.session)
    assert "It is 42 now." in said(project.sent("root")[0])
    assert "in place of attempt 2, which changed notes.txt. It failed its check." in said(project.sent("root")[0])


def test_the_table_of_failed_attempts_is_printed_once(project):
    project.script("general", "I gave up.")
    printed = project.zuno("run", "--check", "false", "--best-of", "2", "Mend it", status=1)
    assert printed.stdout.strip() == "I gave up."
    assert printed.stderr.count("The attempts at") == 1


async def test_a_long_message_is_sent_once_and_is_whole_after_a_compaction(project):
    message = "Mend it.\n" + "".join(f"Line {number} of a long log.\n" for number in range(500)) + "FAR-DOWN"
    full = Answer("The prompt is too long: context_length_exceeded", status=400)
    project.script("root", shell("seq 3000"), "Not yet.", shell("seq 3001"), full, shell(FIX), "Mended.")
    async with project.open() as host:
        run = await checked_work.submit(host.session(), message, CheckedWork(checks=[CHECK]))
        assert (await run.result()).status == "completed"
    sent = [said(request) for request in project.sent("root")]
    assert "was compacted" in sent[-1]
    assert [text.count("FAR-DOWN") for text in sent[:4]] == [1] * 4
    assert message in sent[-1]


async def test_a_check_serves_an_agent_that_has_no_tools_for_goals(project):
    project.agent("orchestrator", tools=["read", "write"])
    project.script("root", "It passes.", write("answer.txt", "42"), "Mended.")
    project.save()
    async with zuno.open(project.root, env=project.env) as workspace:
        result = await workspace.run("Mend it", check="grep -q 42 answer.txt")
    assert (result.status, result.text) == ("completed", "Mended.")
