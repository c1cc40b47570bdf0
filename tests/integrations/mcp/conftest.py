import json
import subprocess
import sys

import pytest
from integrations.mcp import peer
from integrations.mcp.remote import Site


class Local:
    def __init__(self, project, folder, name, plan):
        self.folder = folder
        folder.mkdir()
        self.plan(**plan)
        self.config = {"type": "local", "command": [sys.executable, "-IS", peer.__file__, str(folder)]}
        project.config.setdefault("mcp", {})[name] = self.config

    def plan(self, **plan):
        (self.folder / "plan.new").write_text(json.dumps(plan))
        (self.folder / "plan.new").replace(self.folder / "plan.json")

    def heard(self, method):
        log = self.folder / "heard.jsonl"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [entry for entry in map(json.loads, lines) if entry.get("method") == method]

    @property
    def running(self):
        pids = [pid for start in self.heard("start") for pid in start["pids"]]
        return [pid for pid in pids if _is_alive(pid)]


def _is_alive(pid):
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.fixture
def local(project, tmp_path):
    return lambda name="srv", **plan: Local(project, tmp_path / name, name, plan)


@pytest.fixture
def site(project):
    with Site() as site:
        site.config = {"type": "remote", "url": f"{site.url}/mcp", "oauth": {"callbackPort": 0}}
        project.config["mcp"] = {"srv": site.config}
        yield site
