"""What a process has left behind, read without Zuno's code and without disturbing it."""

import json
import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from support.kills.scenario import ISOLATED

OPEN = ("queued", "running")


class State:
    def __init__(self, scenario):
        project, database = scenario.project, scenario.database
        copy = project.home / "copy.db"  # so that it is Zuno that meets the log which the kill left
        for suffix in ("", "-wal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{database}{suffix}", f"{copy}{suffix}")
        with closing(sqlite3.connect(copy)) as connection:
            connection.row_factory = sqlite3.Row
            self.damage = [tuple(row) for row in connection.execute("PRAGMA integrity_check") if row[0] != "ok"]
            self.damage += map(tuple, connection.execute("PRAGMA foreign_key_check"))
            exists = connection.execute("PRAGMA user_version").fetchone()[0]
            self.sessions, self.jobs, inbox, events = (
                list(map(dict, connection.execute(f"SELECT * FROM {table} ORDER BY rowid"))) if exists else []
                for table in ("sessions", "jobs", "inbox", "events")
            )
        self.events = [row | json.loads(row.pop("data")) for row in events]
        self.inbox = [row | json.loads(row.pop("message")) for row in inbox]
        self.root = self.sessions[0] if self.sessions else None
        self.files = files_of(project.root)
        trees = database.parent.glob("worktrees/*/*/about.json")
        self.trees = {path.parent.name: files_of(path.with_name("tree")) for path in trees if not path.parent.suffix}

    def of(self, *kinds, session=None):
        return [event for event in self.events if event["type"] in kinds and session in (None, event["session"])]

    def input_to(self, session):
        """Heard or waiting."""
        return [*self.of("user", session=session), *(item for item in self.inbox if item["session"] == session)]

    def calls(self):
        """Each with its session, and its result's status: None before it starts, and "running" after."""
        sessions = {session["id"]: session for session in self.sessions}
        statuses = {event["call_id"]: "running" for event in self.of("tool_started")}
        for result in self.of("result"):
            if result["call_id"] in statuses:
                statuses[result["call_id"]] = result["output"].get("status", "ok")
        for reply in self.of("assistant"):
            for call in (part for part in reply["parts"] if part["type"] == "call"):
                yield sessions[reply["session"]], call, statuses.get(call["id"])

    def unfinished(self):
        return [job["id"] for job in self.jobs if job["status"] != "completed" and not job["parent_job"]]

    def goal_status(self):
        codes = [notice["code"] for notice in self.of("notice") if notice["code"].startswith("goal_")]
        return codes[-1].removeprefix("goal_") if codes else None

    def phases(self):
        """All that was under way."""
        if not self.of("request_sent"):
            return ["start-up"]
        last = {event["session"]: event for event in self.events if event["type"] not in ("job_changed", "delta")}
        jobs = [job for job in self.jobs if job["status"] in OPEN]
        running = {call["name"] for _, call, status in self.calls() if status == "running"}
        root_is_done = last[self.root["id"]]["type"] == "turn_ended"
        phases = {
            "the root's turn": not root_is_done and "workflow" not in running,
            "a workflow": any(job["kind"] == "workflow" for job in jobs),
            "a contest": any(job["kind"] == "contest" for job in jobs),
            "a fan-out": any(job["kind"] == "fanout" for job in jobs),
            "a background job": any(job["delivery"] == "nextStep" for job in jobs),
            "a queued job": any(job["status"] == "queued" for job in jobs),
            "a background command": self.background_commands() and not self.command_reports(),
            "a command": "shell" in running,
            "a file tool": running & {"edit", "write", "apply_patch"},
            "a compaction": any(map(self._is_compacting, last)),
            "making an isolated tree": any(
                job["agent"] in ISOLATED and job["status"] == "running" and job["child"] not in (*last, None)
                for job in jobs
            ),
            "a check or a merge": any(
                job["agent"] in ISOLATED and job["child"] and self._has_answered(job["child"]) for job in jobs
            ),
            "shutdown": root_is_done and not jobs and not self.inbox and self.command_reports(),
        }
        return [phase for phase, holds in phases.items() if holds]

    def background_commands(self):
        return [call for _, call, status in self.calls() if status and "late-" in call["arguments"]]

    def command_reports(self):
        return [item for item in self.input_to(self.root["id"]) if item["text"].startswith("The background command")]

    def _is_compacting(self, session):
        steps = self.of("assistant", "compacted", "request_sent", session=session)
        is_full = steps and steps[-1].get("usage", {}).get("input", 0) > 50_000
        return is_full and self.of("assistant", "result", session=session)[-1]["type"] == "result"

    def _has_answered(self, child):
        return [event["type"] for event in self.of("turn_started", "turn_ended", session=child)][-1:] == ["turn_ended"]


def files_of(root):
    paths = (path for path in root.rglob("*") if path.relative_to(root).parts[0] != ".git" and not path.is_dir())
    return {str(path.relative_to(root)): path.read_text() for path in paths}


def branded(brand):
    """The live processes that descend from one with this brand."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if f"Max msgqueue size         {brand} " in Path(f"/proc/{pid}/limits").read_text():
                found += filter(None, [Path(f"/proc/{pid}/cmdline").read_text()])  # a zombie has none
    return found
