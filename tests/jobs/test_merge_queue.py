"""Isolated children are checked side by side, each on top of those that are to be merged before it."""

import asyncio

import pytest
from support.internals import store_of
from support.model_server import Answer
from support.project import finish, node, shell, task

from zuno.changes.snapshots import merge
from zuno.changes.snapshots.blob_store import BlobStore, version_of
from zuno.changes.snapshots.manifest import ManifestEntry
from zuno.changes.snapshots.scan import Scanner
from zuno.changes.snapshots.writing import write_all
from zuno.changes.worktrees.worktree import all_work
from zuno.host.actions.kept_work import KeptWork
from zuno.jobs.checks import Checks


async def run_together(project, monkeypatch, checks):
    """Each node writes a file of its name. Their first checks begin in order, and none ends before all have run."""
    nodes = [
        node(name, name, isolation="worktree", check=check, attempts=1, recheck=False) for name, check in checks.items()
    ]
    project.config["workflows"] = {"flow": {"nodes": nodes}}
    for name in checks:
        project.script(name, shell(f"printf x > {name}.txt"), "Done.")
    run, run_and_merge, ran = Checks.run, Checks.run_and_merge, []
    turns = [asyncio.Event() for _ in range(len(checks) + 1)]
    turns[0].set()

    async def in_order(self, child, *arguments, **options):
        await turns[list(checks).index(child.agent)].wait()
        return await run_and_merge(self, child, *arguments, **options)

    async def held_back(self, child, *arguments):
        complaint = await run(self, child, *arguments)
        ran.append((child.agent, not complaint))
        turns[list(checks).index(child.agent) + 1].set()
        await turns[-1].wait()
        return complaint

    monkeypatch.setattr(Checks, "run_and_merge", in_order)
    monkeypatch.setattr(Checks, "run", held_back)
    async with project.open() as host:
        job = await host.start_job((await host.create_session(title="test")).id, "workflow", "flow", "go")
        await finish(host, job.session)
        completed = {part.node for part in store_of(host).jobs.parts(job) if part.status == "completed"}
    assert completed == {name for name in checks if project.has(f"{name}.txt") and project.text(f"{name}.txt") == "x"}
    return ran, completed


async def test_each_check_runs_once_on_the_files_that_its_merge_gives(project, monkeypatch):
    checks = {"fixer": "test ! -e general.txt", "general": "test -e fixer.txt", "deep": "cat fixer.txt general.txt"}
    ran, completed = await run_together(project, monkeypatch, checks)
    assert (ran, completed) == ([(name, True) for name in checks], set(checks))


async def test_work_that_is_not_merged_neither_passes_nor_fails_the_checks_behind_it(project, monkeypatch):
    checks = {"fixer": "false", "general": "test -e fixer.txt", "deep": "test ! -e fixer.txt"}
    ran, completed = await run_together(project, monkeypatch, checks)
    assert ran[:3] == [("fixer", False), ("general", True), ("deep", False)]
    assert completed == {"deep"}
    kept = [
        sorted(file.name for file in tree.glob("*.txt"))
        for tree in project.home.glob(".local/share/zuno/worktrees/*/*/tree")
    ]
    assert sorted(kept) == [["fixer.txt", "notes.txt"], ["general.txt", "notes.txt"]]


async def test_a_file_that_is_taken_back_does_not_keep_its_second(project, monkeypatch):
    """Python would go on with the bytecode of the other version, if that has the same size."""
    project.write("fixer.txt", "y")
    project.write(".gitignore", "*.o\n")
    is_seen_anew = 'second=$(python3 -c "import os; print(int(os.path.getmtime(\'fixer.txt\')))"); mkdir "$second.o"'
    ran, _ = await run_together(project, monkeypatch, {"fixer": "false", "general": is_seen_anew})
    assert ran == [("fixer", False), ("general", True), ("general", True)]


@pytest.mark.parametrize("written", [0, 1, 2])
async def test_a_siblings_changes_that_a_kill_left_half_brought_in_are_not_the_childs_work(
    project, monkeypatch, written
):
    project.agent("fixer", isolation="worktree")
    project.script("fixer", shell("echo mine > mine.txt"), Answer("It broke.", status=400))
    project.script("root", task("fixer"), "done")
    await project.run()
    async with project.open() as host:
        paths = host.settings.paths
    [work] = all_work(paths.data_folder("worktrees"), BlobStore(paths.data_folder("snapshots")))
    version = version_of(0o100644, b"theirs\n")
    work.blobs.write(version, b"theirs\n")
    expected = work.parent_files() | dict.fromkeys((b"new.txt", b"notes.txt"), ManifestEntry(version))

    def write_and_die(root, changes, *rest):
        write_all(root, changes[:written], *rest)
        raise SystemError("killed")

    monkeypatch.setattr(merge, "write_all", write_and_die)
    with work.held(), pytest.raises(SystemError):
        await work.catch_up(await work.contribution(), expected, work.root, whole=True)
    monkeypatch.undo()

    [kept] = await KeptWork(paths).all()
    assert kept.files == ["mine.txt"]
    with work.held():  # the sibling has failed, so its changes are taken back
        await work.catch_up(
            await work.contribution(),
            await Scanner(project.root, work.blobs, borrows=False).scan({}),
            work.root,
            whole=True,
        )
    assert {file.name: file.read_text() for file in work.root.glob("*.txt")} == {
        "mine.txt": "mine\n",
        "notes.txt": project.text("notes.txt"),
    }
