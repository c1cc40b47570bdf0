"""Whole data folders that the release wrote in /tmp/example, with version 3 of the database, each with its project.

`version-3` also has an export. Its session had three turns: an isolated child whose work conflicted, with long output,
a to-do list and a picture; an edit and a command; and a write, which was then undone.

`version-3-cut-off` has a stored key, and trust in a project with a workflow and an extension. One of a Council's three
seats gave an opinion. Zuno was then killed in the workflow's second node, which had written a file in its own copy.
"""

import json
import sqlite3
import tarfile
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest
from support.model_server import Call
from support.project import ASIDE, read, said

from zuno.config.paths import project_key
from zuno.host.actions.undo import Undo

RELEASED = Path(__file__).with_name("released")
MADE_IN = "/tmp/example/work"
MODEL_WAS_AT = "http://127.0.0.1:33849"


def unpack(name, project, tmp_path):
    """Give the project an archive's files and data, as if the release had worked at this test's paths."""
    with tarfile.open(RELEASED / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    project.root.rename(tmp_path / "unused")
    (tmp_path / "released/work").rename(project.root)
    (tmp_path / "released/home/.local").rename(project.home / ".local")
    data = project.database.parent
    for folder in data.glob(f"*/{project_key(MADE_IN)}"):
        folder.rename(folder.with_name(project_key(project.root)))
    for alternates in data.rglob("alternates"):
        alternates.write_text(alternates.read_text().replace(MADE_IN, str(project.root)))
    for trusted in list(data.glob("trust/*.json")):
        moved = trusted.rename(trusted.with_stem(sha256(bytes(project.root)).hexdigest()))
        moved.write_text(moved.read_text().replace(MADE_IN, str(project.root)))
    with closing(sqlite3.connect(project.database)) as connection, connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (3,)
        connection.execute("UPDATE sessions SET project = ?", [str(project.root)])


@pytest.fixture
def upgraded(project, tmp_path):
    unpack("version-3", project, tmp_path)
    project.serve(modalities={"input": ["text", "image"]})
    return project


def listed(project, what):
    return json.loads(project.zuno(what, "list", "--format", "json").stdout)


async def test_its_undo_history_works_and_asks_about_what_a_command_may_have_written(upgraded):
    async with upgraded.open() as host:
        undo, session = Undo(host), host.records.session().id
        assert (await undo.redo(session)).restored == ("undone.txt",)
        await undo.undo(session)
        undone = await undo.undo(session)
        assert (undone.restored, undone.unsure) == (("notes.txt",), ("by-command.txt",))
        await undo.undo_unsure(session, undone.unsure)
    assert upgraded.sh("git status --porcelain") == "?? shared.txt\n"


def test_its_kept_work_and_the_reason_for_it_are_there(upgraded):
    (work,), (job,) = listed(upgraded, "work"), listed(upgraded, "job")
    assert "conflict with the files as they are now" in upgraded.zuno("job", "show", job["id"]).stdout
    assert "+kept" in upgraded.zuno("work", "show", work["id"]).stdout
    (upgraded.root / "shared.txt").unlink()
    upgraded.zuno("work", "apply", work["id"])
    assert (upgraded.text("shared.txt"), upgraded.text("kept.txt")) == ("theirs\n", "kept\n")


def test_its_session_goes_on_with_its_picture_list_and_saved_output(upgraded):
    (saved,) = upgraded.database.parent.glob("tool-output/*")
    upgraded.script("root", [read(str(saved)), Call("todo_get", {})], "done")
    upgraded.zuno("run", "-c", "go on")
    request = upgraded.sent("root")[-1]
    assert b"data:image/png" in request.content
    assert "1500" in request.results[-2]
    assert "Mend the notes" in request.results[-1]


def test_its_export_can_be_imported_and_continued(upgraded, tmp_path):
    upgraded.env["ZUNO_DB"] = "other.db"
    session = upgraded.zuno("session", "import", str(tmp_path / "released/export.json")).stdout.strip()
    upgraded.zuno("run", "-s", session, "go on")
    assert "Look at the dot." in said(upgraded.sent("root")[-1])
    assert [job["status"] for job in listed(upgraded, "job")] == ["failed"]


def test_its_cut_off_jobs_resume_with_its_key_and_its_trust_and_repeat_no_finished_part(project, tmp_path):
    unpack("version-3-cut-off", project, tmp_path)
    credentials = project.database.with_name("auth.json")
    credentials.write_text(credentials.read_text().replace(MODEL_WAS_AT, project.server.url.removesuffix("/v1")))
    del project.env["LAB_KEY"]
    opinion = {"verdict": "LATE", "confidence": 0.5, "evidence": [], "risks": [], "recommendation": "Wait."}
    project.script("oracle", json.dumps(opinion))

    council, workflow = (job for job in listed(project, "job") if job["kind"] != "task")
    assert (council["status"], workflow["status"]) == ("failed", "uncertain")
    project.zuno("job", "resume", council["id"])
    assert "EARLY" in said(project.sent(ASIDE)[0])
    project.zuno("job", "resume", workflow["id"])

    assert (project.text("b.txt"), project.sent("explorer")) == ("b\n", [])
    assert "outcome is uncertain" in project.sent("fixer")[0].results[-1]
    assert "prose: Write plainly" in said(project.sent("general")[0])
    assert project.sent("general")[0].headers["authorization"] == "Bearer made-up-stored-key"
