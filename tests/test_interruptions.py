"""The interfaces that stay open, as processes whose other end goes away."""

import json
import signal
import socket
import subprocess
import termios

import httpx2
import pytest
from support.model_server import Answer
from support.project import task, wait_for
from tui.terminal import Terminal


@pytest.fixture
def busy(project):
    project.script("root", task("explorer"))
    project.script("explorer", Answer("so far", hang=True))
    return lambda: wait_for(lambda: project.sent("explorer"))


def statuses(project):
    return [job["status"] for job in project.jobs()]


def test_a_terminal_that_closes_with_no_signal_ends_the_work_in_good_order(project, busy):
    with Terminal(project, "--prompt", "go") as terminal:
        terminal.expect("writing")
        terminal.close()
        terminal.process.wait(20)
    assert statuses(project) == ["cancelled"]


def test_ctrl_c_in_the_users_editor_is_its_own_and_a_signal_gives_back_the_terminal_and_the_draft(project):
    project.env["EDITOR"] = "sleep 0.1; kill -INT $PPID; sleep 0.1; echo edited >"
    with Terminal(project) as terminal:
        terminal.expect("What shall we work on?")
        terminal.type("\x07")
        terminal.expect("edited")
        for number in (signal.SIGHUP, signal.SIGHUP, signal.SIGTERM):
            terminal.process.send_signal(number)
        terminal.expect("You had not sent this:\r\nedited")
        terminal.process.wait(20)
        assert terminal.modes & termios.ECHO
    assert terminal.output.count(b"\x1b[?1049h") == terminal.output.count(b"\x1b[?1049l") == 2


def test_an_editor_that_stops_listening_ends_the_work_in_good_order(project, busy):
    def send(method, **params):
        print(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}), file=process.stdin)
        process.stdin.flush()

    process = project.start("acp", stdin=-1)
    send("session/new", cwd=str(project.root), mcpServers=[])
    session = json.loads(process.stdout.readline())["result"]["sessionId"]
    send("session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}])
    busy()
    process.stdout.close()
    assert (process.wait(20), process.stderr.read(), statuses(project)) == (0, "", ["cancelled"])


def test_a_server_under_nohup_outlives_its_terminal(project):
    process = project.start("serve", preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    url = process.stdout.readline().split()[-1]
    process.send_signal(signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    assert httpx2.get(f"{url}/health", verify=False).is_success


def test_a_port_that_is_in_use_is_named(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port}: another program uses it" in project.zuno("serve", "--port", port, status=2).stderr
