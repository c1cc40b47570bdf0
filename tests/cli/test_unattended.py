import json
import os
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.model_server import Answer, Call
from support.platforms import linux_only
from support.processes import detached_processes, kill_detached
from support.project import after, read, shell, wait_for
from tui.terminal import Terminal

from zuno.cli.root import parse

pytestmark = linux_only  # the detached processes are found in /proc


@pytest.fixture(autouse=True)
def _no_process_is_left(project):
    yield
    kill_detached(project)


@pytest.fixture
def zuno(project, capfd):
    """Runs a command that only reads the record in this process, and returns what it printed."""

    def run(*arguments, status=0):
        assert parse([*arguments, "--dir", str(project.root)]).execute() == status
        return capfd.readouterr()

    return run


def listed(zuno, command):
    return json.loads(zuno(command, "--format", "json").out)


def next_request(zuno):
    return wait_for(lambda: listed(zuno, "inbox"))[0]


def test_a_detached_run_waits_for_a_person_and_survives_its_own_death(project, zuno):
    project.config["permission"] = {"rules": {"shell": {"touch *": "ask"}}}
    question = {"question": "Colour?", "header": "Colour", "options": [{"label": "Blue"}, {"label": "Red"}]}
    project.script("root", shell("touch made"), shell("touch made"), Call("question", {"questions": [question]}), "OK")
    assert "nowhere" in project.zuno("run", "--detach", "--agent", "nowhere", "go", status=2).stderr

    started = project.zuno("run", "--detach", "go", stdin="piped words")
    session = started.stdout.strip()
    assert "no budget" in started.stderr
    assert next_request(zuno)["sessionID"] == session
    assert b"piped words" in project.sent("root")[0].content

    kill_detached(project)
    (died,) = listed(zuno, "ps")
    assert (died["state"], died["waiting"]) == ("died", [])
    assert died["resume"] in zuno("wait", session, status=1).err
    project.zuno(*shlex.split(died["resume"])[1:])

    zuno("inbox", "allow", next_request(zuno)["id"])
    zuno("inbox", "answer", next_request(zuno)["id"], "blue")
    assert zuno("wait", session).out == "OK\n"
    assert project.has("made")
    assert b"A: Blue" in project.sent("root")[-1].content


def test_an_agent_cannot_answer_approvals_and_a_stop_ends_the_wait(project, zuno):
    project.config["permission"] = {"rules": {"shell": {"touch *": "ask"}}}
    project.script("root", shell("touch made"))
    session = project.zuno("run", "--detach", "go").stdout.strip()
    request = next_request(zuno)

    project.script("root", shell(f"{sys.executable} -m zuno inbox allow {request['id']}"), "done")
    project.zuno("run", "approve it")
    assert b"zuno.db" in project.sent("root")[-1].content  # Zuno did start, and was kept from the database
    assert next_request(zuno) == request

    zuno("stop", session)
    assert "interrupted" in zuno("wait", session, status=130).err
    assert not project.has("made")


def test_detaching_the_application_repeats_nothing_and_its_budget_binds_the_running_turn(project, zuno):
    has_left = threading.Event()
    project.script("root", after(has_left, read()), "too dear")
    with Terminal(project, "--prompt", "go") as terminal:
        terminal.expect("interrupt")
        terminal.type("/detach")
        terminal.expect("let the work go on")
        terminal.type("\r")
        terminal.expect("Set a budget")
        terminal.type("\r")
        terminal.expect("For the whole session")
        terminal.type("10 tokens\r")
        terminal.expect("The work goes on")
        assert terminal.process.wait(20) == 0
    (working,) = listed(zuno, "ps")
    assert (working["state"], working["detached"]) == ("working", True)
    has_left.set()
    assert "budget spent" in zuno("wait", working["id"], status=3).err
    assert len(project.sent("root")) == 1


@pytest.mark.parametrize("ending", ["by themselves", "by a signal"])
def test_kept_commands_outlast_the_run_and_wake_nobody(project, ending):
    serve = "until test -e {0}.stop; do sleep 0.05; done; touch {0}.down"
    started = [shell(f"echo ready; {serve.format('a')}", ready="ready"), shell(f"({serve.format('b')}) &")]
    project.script("root", started, Answer(status=400))  # after an answer, the run would watch the server for 10 s
    done = project.zuno("run", "Serve", "--keep-commands", "--title=Serve", status=1)
    holder = int(done.stderr.rpartition("kill ")[2])
    assert holder in detached_processes(project)
    assert "It goes on after your answer" in json.dumps(project.sent("root")[-1].body)
    project.write("a.stop", "")
    wait_for(lambda: project.has("a.down"))
    if ending == "by themselves":
        project.write("b.stop", "")
    else:
        os.kill(holder, signal.SIGTERM)
    wait_for(lambda: holder not in detached_processes(project))
    assert (project.has("b.down"), len(project.server.requests)) == (ending == "by themselves", 2)


def test_a_terminal_that_closes_while_the_run_detaches_does_not_stop_it(project, zuno):
    project.script("root", "Still here.")
    project.fork_server = None
    front = project.start("run", "--detach", stdin=subprocess.PIPE)  # it cannot let go before it has the message
    wait_for(Path(f"/proc/{front.pid}/task/{front.pid}/children").read_text)
    front.send_signal(signal.SIGHUP)
    session = front.communicate("go", timeout=20)[0].strip()
    assert front.returncode == 0
    assert zuno("wait", session).out == "Still here.\n"


def test_a_detached_session_keeps_its_protected_paths_and_does_not_go_on_without_its_hooks(project, zuno):
    hooks = {"guard": {"event": "beforeTool", "command": ["true"]}}
    paths = {"protectedPaths": ["notes.txt"]}
    project.env["ZUNO_CONFIG_CONTENT"] = json.dumps({"hooks": hooks, "sandbox": paths})
    session = project.zuno("run", "--detach", "go").stdout.strip()
    zuno("wait", session)

    del project.env["ZUNO_CONFIG_CONTENT"]
    project.script("root", shell("echo lost > notes.txt"), shell("touch ran"), "done")
    assert "hooks.guard from ZUNO_CONFIG_CONTENT" in project.zuno("run", "-s", session, "more", status=1).stderr
    assert not project.has("ran")

    project.config["hooks"] = hooks
    project.zuno("run", "-s", session, "more")
    assert project.has("ran")
    assert project.text("notes.txt") == "the answer is 41\n"
