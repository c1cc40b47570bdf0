"""Sixteen processes on one database."""

import json

import pytest
from support.faults import seeds
from support.project import read, said, task

CROWD = 16


@pytest.mark.parametrize("seed", seeds(1))
def test_sixteen_processes_begin_one_database_and_each_input_is_heard_once(project, seed):
    """First each has a session and a child of its own, and then all write to one session."""
    project.database.parent.mkdir(parents=True)
    project.database.write_bytes(b"not a database" * 99)
    project.script("root", lambda request: "done" if request.results else [read(), task("explorer")])

    def together(commands):
        processes = [project.start("run", *command) for command in commands]
        errors = [process.communicate(timeout=80)[1] for process in processes]
        assert [process.returncode for process in processes] == [0] * len(processes), errors
        return "".join(errors)

    assert together(["--title", f"t{n}", "go"] for n in range(CROWD)).count("was damaged") == 1
    sessions = json.loads(project.zuno("session", "list", "--format", "json").stdout)
    assert sorted(session["title"] for session in sessions) == sorted(f"t{n}" for n in range(CROWD))
    assert [job["status"] for job in project.jobs()] == ["completed"] * CROWD

    together(["-s", sessions[0]["id"], f"word {n}"] for n in range(CROWD))
    heard = [line for line in said(project.sent("root")[-1]).splitlines() if line.startswith("word")]
    assert sorted(heard) == sorted(f"word {n}" for n in range(CROWD))
