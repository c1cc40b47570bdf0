"""Each interface as its users drive it, in a process of its own. `say` returns once the answer has been shown."""

import base64
import json
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import count

from lab import Project, application_pid
from tui.terminal import Terminal

PATIENCE = 120
PROGRAM = """
import asyncio, sys, zuno

async def main(session=None):
    async with zuno.open(".") as workspace:
        while prompt := await asyncio.to_thread(sys.stdin.readline):
            async for _ in (run := workspace.run(prompt, session=session)):
                pass
            session = (result := await run).session
            print(result.text, flush=True)

asyncio.run(main(*sys.argv[1:]))
"""


class Client:
    process: subprocess.Popen

    def __init__(self, project: Project, session=None):
        self.project, self.session = project, session

    @property
    def pid(self):
        """The id of the process that does the work."""
        return self.process.pid

    def start(self):
        pass

    def say(self, prompt, answer):
        raise NotImplementedError

    def stop(self):
        self.process.terminate()
        self.process.wait()

    @classmethod
    @contextmanager
    def open(cls, project, session=None):
        (client := cls(project, session)).start()
        try:
            yield client
        finally:
            client.stop()


class Run(Client):
    def say(self, prompt, answer):
        self.process = self.project.start("run", *(["-s", self.session] if self.session else []), prompt)
        shown, progress = self.process.communicate(timeout=PATIENCE)
        assert answer in shown, progress[-1000:]
        self.session = progress.rpartition(" · ")[2].strip()


class Tui(Client):
    @property
    def pid(self):
        return application_pid(self.terminal)

    def start(self):
        self.terminal = Terminal(self.project, *(["-s", self.session] if self.session else []), size=(200, 50))
        self.process = self.terminal.process
        self.terminal.expect("lab/root")

    def say(self, prompt, answer):
        terminal, deadline = self.terminal, time.monotonic() + PATIENCE
        terminal.type(f"{prompt}\r")
        while answer.encode() not in terminal.output:
            assert time.monotonic() < deadline, f"{answer} was not shown"
            terminal.output = terminal.output[-100:]
            terminal.read(1)

    def stop(self):
        self.terminal.__exit__()


class Http(Client):
    def start(self):
        self.project.env["ZUNO_SERVER_PASSWORD"] = password = "a password for the benchmark"
        self.headers = {"authorization": f"Basic {base64.b64encode(f'zuno:{password}'.encode()).decode()}"}
        self.process = self.project.start("serve", stderr=subprocess.STDOUT)
        self.address = self.process.stdout.readline().rpartition("//")[2].strip()
        self.events = self._send("GET", "event")
        self.session = self.session or json.load(self._send("POST", "session", {}))["data"]["id"]

    def say(self, prompt, answer):
        self._send("POST", f"session/{self.session}/prompt", {"text": prompt}).read()
        assert any(answer.encode() in line for line in self.events)

    def stop(self):
        self.events.close()
        super().stop()

    def _send(self, method, path, body=None):
        connection = HTTPConnection(self.address, timeout=PATIENCE)
        headers = self.headers | {"content-type": "application/json", "connection": "close"}
        connection.request(method, f"/api/{path}", None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        assert response.status < 300, response.read()
        return response


class Acp(Client):
    def start(self):
        self.process = self.project.start("acp", stdin=subprocess.PIPE, stderr=None)
        self.ids, where = count(), {"cwd": str(self.project.root), "mcpServers": []}
        self._call("initialize", protocolVersion=1, clientCapabilities={})
        if self.session:
            self._call("session/resume", sessionId=self.session, **where)
        else:
            self.session = self._call("session/new", **where)["sessionId"]

    def say(self, prompt, answer):
        ended = self._call("session/prompt", sessionId=self.session, prompt=[{"type": "text", "text": prompt}])
        assert ended["stopReason"] == "end_turn", ended

    def _call(self, method, **params):
        request = {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        reply = next(message for message in map(json.loads, self.process.stdout) if "method" not in message)
        assert "result" in reply, reply
        return reply["result"]


class Api(Client):
    def start(self):
        project, command = self.project, [sys.executable, "-c", PROGRAM, *filter(None, [self.session])]
        project.save()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=project.root, env=project.env, text=True, **pipes)
        project.processes.append(self.process)

    def say(self, prompt, answer):
        print(prompt, file=self.process.stdin, flush=True)
        assert answer in self.process.stdout.readline()


CLIENTS = {"run": Run, "TUI": Tui, "HTTP": Http, "ACP": Acp, "API": Api}
