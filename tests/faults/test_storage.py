"""A disk that fills, and a database that is read-only, damaged or taken away."""

import asyncio
import os
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import acp
import pytest
from support.editor import editing
from support.faults import Errand, seeds
from support.project import begin, edit, finish, read, said

from zuno.core.errors import StoreError

MOUNT = 'mount -t tmpfs -o size=16m none "$0" && echo ready && exec cat'


class Disk:
    """A small filesystem, in a mount namespace that the project's commands enter."""

    def __init__(self, path, holder):
        self.path = path
        self.outside = Path(f"/proc/{holder}/root{path}")
        self.enter = ["nsenter", f"--target={holder}", "--user", "--mount", "--preserve-credentials"]

    def fill(self, leaving=0):
        with (self.outside / "filler").open("ab", buffering=0) as file:
            with suppress(OSError):
                while True:
                    file.write(bytes(2**16))
            file.truncate(max(file.tell() - leaving, 0))

    def free(self):
        (self.outside / "filler").unlink(missing_ok=True)


@pytest.fixture
def disk(project, tmp_path):
    if not shutil.which("nsenter"):
        pytest.skip("this needs Linux's namespaces")
    (path := tmp_path.resolve() / "disk").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, path], **pipes) as holder:
        if holder.stdout.readline() != "ready\n":
            pytest.skip("user namespaces are blocked")
        disk = Disk(path, holder.pid)
        project.launcher = [*disk.enter, "env", f"--chdir={project.root}"]
        project.env |= {"XDG_DATA_HOME": str(path), "XDG_CACHE_HOME": str(path / "cache")}
        yield disk


@pytest.mark.parametrize("seed", seeds(2))
def test_a_disk_that_fills_is_named_and_the_session_goes_on_once_there_is_room(project, disk, tmp_path, seed):
    chance = random.Random(seed)
    requests, room = iter(range(1, 99)), chance.choice([0, chance.randrange(300_000)])
    moment = chance.randrange(Errand.REQUESTS)
    errand = Errand(project, lambda: next(requests) == moment and disk.fill(room))
    if moment == 0:
        disk.fill(room)
    process = project.start("run", "--title", "t", "go")
    out, err = process.communicate(timeout=40)
    assert "Traceback" not in err, err
    assert (process.returncode == 1 and "The disk is full" in err) or (process.returncode == 0 and out), err
    requests = iter(lambda: None, 0)
    disk.free()
    errand.check(lambda: shutil.copy(disk.outside / "zuno/zuno.db", tmp_path))


async def test_an_editor_is_told_of_a_full_disk_and_goes_on_once_there_is_room(project, disk):
    project.script("root", lambda _: disk.fill() or read(), "finished")
    async with editing(project) as editor:
        await editor.new()
        for text in ("first", "refused"):
            with pytest.raises(acp.RequestError, match="The disk is full"):
                await editor.say(text * 999)
        disk.free()
        assert await editor.say("again") == "end_turn"
    assert [word in said(project.sent("root")[-1]) for word in ("first", "refused", "again")] == [True, False, True]


def test_deleting_or_exporting_on_a_full_disk_says_so_and_leaves_nothing_half_done(project, disk):
    project.script("root", "word " * 40_000)
    project.zuno("run", "--title", "t", "go")
    before = project.zuno("session", "export", "--format", "markdown").stdout
    disk.fill(leaving=2**16)
    refused = project.zuno("session", "prune", "--older-than", "0", "--delete", "--yes", status=1)
    assert "The disk is full" in refused.stderr
    assert "No space left" in project.zuno("session", "export", "-o", disk.path / "out", status=1).stderr
    assert not (disk.outside / "out").exists()
    disk.free()
    assert project.zuno("session", "export", "--format", "markdown").stdout == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this needs Linux's /dev/full")
@pytest.mark.parametrize("command", ["--version", "session list", "run --format json go"])
def test_output_to_a_full_disk_is_named_once(project, command):
    with open("/dev/full", "w") as full:
        process = project.start(*command.split(), stdout=full)
    assert process.communicate(timeout=40)[1] == "error: The output could not be written: No space left on device.\n"
    assert process.returncode == 1


@pytest.mark.parametrize("successor", [False, True])
async def test_a_database_that_is_moved_away_in_use_is_whole_and_the_next_one_is_untouched(project, successor):
    def titles(path):
        with closing(sqlite3.connect(path)) as connection:
            return [title for (title,) in connection.execute("SELECT title FROM sessions")]

    async with project.open() as host:
        await host.create_session(title="backed up")
    backup, moved = Path(shutil.copy(project.database, project.home)), project.home / "moved.db"
    async with project.open() as host:
        run = await finish(host, *await begin(host))
        project.database.rename(moved)
        if successor:
            backup.rename(project.database)
        else:
            await asyncio.to_thread(project.zuno, "session", "list")
        with pytest.raises(StoreError, match="deleted, moved or replaced while in use"):
            await host.submit(run.session, "more")
        assert titles(project.database) == ["backed up"] * successor
    assert titles(moved) == ["backed up", "test"]


def test_a_database_without_the_right_to_write_works_once_it_has_it(project):
    if os.getuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root may write anything")
        project.launcher = ["setpriv", "--bounding-set=-all"]
    project.zuno("session", "list")
    for path in (project.database, project.database.parent):
        path.chmod(0o500)
        assert "Make it and its folder writable" in project.zuno("session", "list", status=1).stderr
        path.chmod(0o700)
    project.zuno("run", "go")


def test_an_edit_on_a_full_disk_leaves_the_file_as_it_was(project, disk):
    (disk.outside / "work").mkdir()
    (file := disk.outside / "work/a.txt").write_text(before := "one\n" + "x\n" * 9000)
    project.env |= {"XDG_DATA_HOME": "", "XDG_CACHE_HOME": ""}
    project.script("root", read("a.txt"), lambda _: disk.fill() or edit("a.txt", "one", "two " * 9000), "done")
    project.zuno("run", "--dir", str(disk.path / "work"), "go")
    assert "No space left" in project.sent("root")[-1].results[-1]
    assert [(path.name, path.read_text()) for path in file.parent.iterdir()] == [("a.txt", before)]


def test_a_read_only_database_is_named_and_no_model_is_asked(project, disk):
    project.zuno("run", "go")
    asked = len(project.server.requests)
    subprocess.run([*disk.enter, "mount", "-o", "remount,ro", disk.path], check=True)
    assert "Make it and its folder writable, or set ZUNO_DB" in project.zuno("run", "-c", "more", status=1).stderr
    assert len(project.server.requests) == asked


@pytest.mark.parametrize("seed", seeds(2))
def test_damage_anywhere_in_the_database_is_named_or_harmless(project, seed):
    Errand(project)
    chance = random.Random(seed)
    project.zuno("run", "--title", "t", "go")
    data = bytearray(project.database.read_bytes())
    for _ in range(chance.choice([1, 5, 40])):
        size = chance.choice([1, 16, 4096])
        start = chance.randrange(len(data) // size) * size
        data[start : start + size] = chance.choice([bytes(size), chance.randbytes(size)])
    project.database.write_bytes(data[: chance.choice([len(data), len(data), chance.randrange(len(data))])])
    for command in ("session list", "job list", "session show", "session export", "run -c again"):
        process = project.start(*command.split())
        _, err = process.communicate(timeout=40)
        assert "Traceback" not in err, err
        assert process.returncode == 0 or "damaged" in err or "There is no session" in err, err


def test_a_row_that_cannot_be_read_is_named_and_the_file_is_left_in_place(project):
    project.zuno("run", "go")
    with closing(sqlite3.connect(project.database)) as connection, connection:
        connection.execute("UPDATE events SET data = x'7b00' WHERE type = 'assistant'")
    assert "It is damaged, and was left as it is" in project.zuno("run", "-c", "more", status=1).stderr
    assert "ses_" in project.zuno("session", "list").stdout
