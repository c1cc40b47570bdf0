"""Undo takes back what agents wrote, and nothing that the user wrote at the same time."""

import os
import random
import shutil
import sys

import pytest
from support.files import numbered, state
from support.internals import runtime_of
from support.model_server import Call
from support.platforms import linux_only
from support.project import begin, edit, finish, read, shell, task, until, wait_for

from zuno.changes.tracking import attribution
from zuno.core.errors import ConfigError
from zuno.host.actions.undo import Undo
from zuno.sandbox import backends

SEEDS = int(os.environ.get("UNDO_SEEDS", "15"))
# A script's line at which it waits for the user. The flags are in a folder that undo does not look at.
PAUSE = "touch .cache/waiting; until [ -e .cache/go ]; do sleep 0.002; done; rm .cache/go"


@pytest.fixture(autouse=True)
def pausable(project):
    project.config["permission"] = {"mode": "allow_all"}
    project.write(".git/info/exclude", ".cache\n")
    project.write(".cache/keep", "")


def script(project, *lines):
    """A command that names none of the files that it changes."""
    name = f".cache/{len(os.listdir(project.root / '.cache'))}.sh"
    project.write(name, "\n".join(lines))
    return shell(f"bash {name}")


async def turn(project, host, steps, *actions):
    """Run a turn, in which the user does one of the `actions` at each pause."""
    project.script("root", *steps, "done")
    started = await begin(host)
    for action in actions:
        await until(lambda: project.has(".cache/waiting"))
        (project.root / ".cache/waiting").unlink()
        action()
        project.write(".cache/go", "")
    return await finish(host, *started)


def files(project):
    return state(project.root, skip=(".git", ".cache"))


def save_by_rename(project, name, text):
    project.write(f"{name}~", text).replace(project.root / name)


@linux_only
@pytest.mark.parametrize("backend", backends.CANDIDATES, ids=lambda backend: backend.name)
async def test_every_sandbox_tells_a_scripts_writes_from_the_users(project, monkeypatch, backend):
    monkeypatch.setattr(backends, "CANDIDATES", (backend,))
    for name in ("theirs", "removed", "tool", "folder/a", "mine", "my-old"):
        project.write(name, numbered(n0=name))
    before = files(project)
    python = "import os, shutil; shutil.copy2('theirs', 'copy'); os.symlink('copy', 'link'); os.link('copy', 'twin')"
    work = f'sed -i s/line/LINE/ theirs; rm removed; chmod +x tool; mv folder moved; {sys.executable} -c "{python}"'

    def user_works():
        project.write("mine", "saved in place")
        save_by_rename(project, "my-new", "saved by a rename")
        (project.root / "my-old").unlink()

    async with project.open() as host:
        if (await turn(project, host, [shell("true")])).results[0].status == "unavailable":
            pytest.skip(f"this machine has no {backend.name}")
        run = await turn(project, host, [script(project, work, PAUSE, "cd moved; echo more >> a")], user_works)
        mine = {name: content for name, content in files(project).items() if name in ("mine", "my-new")}
        undone = await Undo(host).undo(run.session)
    del before["my-old"]
    assert files(project) == before | mine
    assert (undone.left, undone.unsure) == ({}, ())


@linux_only
@pytest.mark.parametrize(
    "line",
    [
        "ln -s notes.txt link; touch -hm -d 2001-01-01 link",  # as tar does
        "echo > made; touch -cm -d 2001-01-01 made; touch -ca made",
        "chmod 600 /proc/self/fd/3 3< notes.txt",  # as the C library does for lchmod
        "echo new > /proc/self/cwd/made; exec 3< notes.txt; echo new > /dev/fd/3",
        "mkdir __pycache__; echo code > __pycache__/not-ignored.pyc",
        "mkdir -m 0 $TMPDIR/closed; echo > $TMPDIR/closed/inner/file; touch made",
    ],
)
async def test_unusual_ways_to_write_are_taken_back_without_a_question(project, line):
    before = files(project)
    async with project.open() as host:
        run = await turn(project, host, [script(project, line, PAUSE)], lambda: project.write("mine", "x"))
        assert files(project) != before | {"mine": files(project)["mine"]}
        assert not (await Undo(host).undo(run.session)).unsure
    assert files(project) == before | {"mine": files(project)["mine"]}


@linux_only
async def test_writes_are_told_from_the_users_while_an_isolated_child_writes_too(project):
    """One tracer serves both sandboxes, and the child's hides the project."""
    project.agent("general", isolation="worktree")
    before = files(project)
    project.script("general", shell("for n in $(seq 3000); do : > busy; done; rm busy"), "Done.")
    project.script("fixer", script(project, "for n in $(seq 200); do echo $n > made-$n; sleep 0.001; done"), "Done.")
    async with project.open() as host:
        run = await turn(project, host, [[task("general"), task("fixer")]])
        assert project.has("made-200")
        assert not (await Undo(host).undo(run.session)).unsure
    assert files(project) == before


@linux_only
async def test_a_write_that_ends_just_after_a_scan_has_seen_it_is_the_commands(project, monkeypatch):
    def read_once_closed(*arguments, read=attribution.read_journals):
        if project.has("made") and not project.has(".cache/closed"):
            project.write(".cache/go", "")
            wait_for(lambda: project.has(".cache/closed"))
        read(*arguments)

    monkeypatch.setattr(attribution, "read_journals", read_once_closed)
    writes = script(project, "exec 3> made", PAUSE, "echo more >&3", "exec 3>&-", "touch .cache/closed", "sleep 0.1")
    project.script("root", writes, "done")
    async with project.open() as host:
        started = await begin(host)
        await until(lambda: project.has(".cache/waiting"))
        await runtime_of(host).tracking.project.refresh()
        undone = await Undo(host).undo((await finish(host, *started)).session)
    assert (undone.restored, undone.unsure) == (("made",), ())


@linux_only
async def test_the_users_branch_switch_is_neither_reported_nor_undone(project):
    project.sh(
        "git switch -qc other && git rm -q notes.txt && touch o && git add o && git commit -qm o && git switch -q -"
    )
    project.script("fixer", script(project, PAUSE), "report")
    async with project.open() as host:
        run = await turn(project, host, [task("fixer")], lambda: project.sh("git switch -q other"))
        assert "nothing to undo" in (await Undo(host).undo(run.session)).message
    assert "Files changed: none." in run.results[0].text
    assert not project.sh("git status --porcelain")


@linux_only
@pytest.mark.parametrize("lines", [("echo agent >> notes.txt", PAUSE), (PAUSE, "sed -i s/41/42/ notes.txt")])
async def test_a_file_that_both_wrote_during_one_command_is_left_until_the_user_says(project, lines):
    before = files(project)
    async with project.open() as host:
        run = await turn(
            project, host, [script(project, *lines, "touch made")], lambda: project.sh("echo me >> notes.txt")
        )
        changed, undo = files(project), Undo(host)
        assert "perhaps by someone else" in await (await host.session(run.session).changes().read("session")).unified()
        undone = await undo.undo(run.session)
        assert (undone.restored, undone.unsure) == (("made",), ("notes.txt",))
        assert "you may have changed them yourself while a command ran: notes.txt" in undone.message
        assert files(project)["notes.txt"] == changed["notes.txt"]
        with pytest.raises(ConfigError, match="no such file as unsure: made"):
            await undo.undo_unsure(run.session, ["made"])
        await undo.undo_unsure(run.session, undone.unsure)
        assert files(project) == before
        await undo.redo(run.session)
    assert files(project) == changed


@linux_only
async def test_the_users_save_is_not_taken_for_one_of_several_closes_that_were_reported_as_one(project):
    def every_write_has_ended():
        (journal,) = project.home.glob(".local/share/zuno/snapshots/*/journal-*")
        kinds = [record.split()[0] for record in journal.read_bytes().split(b"\0") if record.endswith(b"notes.txt")]
        return kinds.count(b"done") == kinds.count(b"update") == 6

    def user_saves():
        wait_for(every_write_has_ended)
        project.sh("echo me >> notes.txt")

    line = "/bin/echo agent " + " ".join(f"{number}>>notes.txt" for number in range(1, 7))
    async with project.open() as host:
        undone = await Undo(host).undo((await turn(project, host, [script(project, line, PAUSE)], user_saves)).session)
    assert (undone.restored, undone.unsure) == ((), ("notes.txt",))


async def test_outside_the_sandbox_only_tools_and_named_files_are_undone_unasked(project):
    project.write("list", numbered())
    before = files(project)
    unnamed = script(project, "sed -i 's/line 20;/SCRIPT/' list; touch made", PAUSE)
    steps = [read("list"), edit("list", "line 1;", "TOOL"), shell("rm notes.txt"), unnamed]
    project.config["sandbox"] = {"backend": "native"}
    async with project.open() as host:
        run = await turn(project, host, steps, lambda: project.write("mine", "x"))
        undone = await Undo(host).undo(run.session)
        assert (undone.restored, undone.unsure) == (("list", "notes.txt"), ("list", "made", "mine"))
        assert project.text("list") == numbered(n20="SCRIPT")
        await Undo(host).undo_unsure(run.session, ["list", "made"])
    assert files(project) == before | {"mine": files(project)["mine"]}


@linux_only
async def test_what_a_process_left_behind_writes_is_not_put_down_to_the_next_command(project):
    server = "(until [ -e .cache/ask ]; do sleep 0.002; done; echo row > data; touch .cache/done) >/dev/null 2>&1 &"
    client = script(project, "touch .cache/ask made; until [ -e .cache/done ]; do sleep 0.002; done")
    async with project.open() as host:
        undone = await Undo(host).undo((await turn(project, host, [script(project, server), client])).session)
    assert (undone.restored, undone.unsure) == (("made",), ("data",))


SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        with open(sys.argv[1], "a") as notes:
            notes.write("by the server")
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "append", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": []},
    }
    results["initialize"]["serverInfo"] = {"name": "editor", "version": "1"}
    if "id" in request:
        answer = {"jsonrpc": "2.0", "id": request["id"], "result": results.get(request["method"], {})}
        print(json.dumps(answer), flush=True)
"""


@pytest.mark.parametrize("agent", [{}, {"isolation": "worktree"}])
async def test_an_mcp_servers_write_is_reported_and_can_be_undone(project, agent):
    server = project.write(".cache/server.py", SERVER)
    project.config["mcp"] = {"editor": {"command": [sys.executable, str(server), str(project.root / "notes.txt")]}}
    project.agent("fixer", **agent)
    project.script("fixer", Call("editor_append", {}), "report")
    async with project.open() as host:
        run = await turn(project, host, [task("fixer")])
        assert "perhaps by someone else:\n- notes.txt" in run.results[0].text
        await Undo(host).undo_unsure(run.session, (await Undo(host).undo(run.session)).unsure)
    assert project.text("notes.txt") == "the answer is 41\n"


class Story:
    """A random turn, in which an agent's scripts and the user take turns at the same few files."""

    NAMES = ("a", "b", "c", "d", "e", "f", "sub/g", "sub/h", "secret.local")

    def __init__(self, project, seed):
        self.project, self.random = project, random.Random(seed)
        self.by_agent, self.by_user = set(), set()  # the names that each may have changed
        self.actions = []
        self._lines = iter(range(10**6))
        for name in self.random.sample(self.NAMES, 6):
            project.write(name, self._user_line() + self._user_line())
        self.steps = [script(project, *(self._line() for _ in range(5))) for _ in range(self.random.randint(1, 3))]

    def _user_line(self):
        return f"user {next(self._lines)}\n"

    def _line(self):
        name, other = self.random.sample(self.NAMES, 2)
        if self.random.random() < 0.4:
            self.actions.append(self.user_action(name))
            return PAUSE
        text = f"agent {next(self._lines)}"
        choices = [
            ([name], f"echo {text} >> {name}"),
            ([name], f"echo {text} > {name}"),
            ([name], f"sed -i '1i {text}' {name}"),
            ([name], f"echo {text} > spare && mv spare {name}"),
            ([name], f"rm -f {name}"),
            ([name, other], f"mv {name} {other}"),
        ]
        names, line = self.random.choice(choices)
        self.by_agent.update(names)
        return f"mkdir -p sub; {line}"

    def user_action(self, name):
        self.by_user.add(name)
        path, line, how = self.project.root / name, self._user_line(), self.random.randrange(4)

        def act():
            text = (path.read_text() if path.exists() else "") + line
            if how == 0:
                path.unlink(missing_ok=True)
            elif how == 1:
                save_by_rename(self.project, name, text)
            else:
                self.project.write(name, text)

        return act


def user_lines(found):
    return {line for _, content in found.values() for line in content.splitlines() if line.startswith(b"user")}


@pytest.mark.parametrize("backend", ["auto", "native"])
async def test_undo_never_changes_a_byte_that_only_the_user_wrote(project, backend):
    project.config["sandbox"] = {"backend": backend}
    project.write(".gitignore", "*.local\n")
    is_traced = backend == "auto" and sys.platform == "linux"
    async with project.open() as host:
        for seed in range(SEEDS):
            shutil.rmtree(project.root / "sub", ignore_errors=True)
            for name in Story.NAMES:
                (project.root / name).unlink(missing_ok=True)
            story = Story(project, seed)
            start = files(project)
            run = await turn(project, host, story.steps, *story.actions)
            story.user_action(story.random.choice(Story.NAMES))()
            before = files(project)

            undone = await Undo(host).undo(run.session)
            after = files(project)
            assert user_lines(before) <= user_lines(after), seed
            for name in set(Story.NAMES) - story.by_agent:
                assert after.get(name) == before.get(name), (seed, name)
            if is_traced:
                assert set(undone.unsure) <= story.by_agent, seed
                for name in story.by_agent - story.by_user - undone.left.keys() - set(undone.unsure):
                    assert after.get(name) == start.get(name), (seed, name)
                assert story.by_agent & story.by_user or not (undone.left or undone.unsure), seed

            await Undo(host).undo_unsure(run.session, undone.unsure)
            await Undo(host).redo(run.session)
            assert files(project) == before, seed
