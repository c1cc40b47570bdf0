"""Deciding who made a change that a scan has found while commands ran.

| What is known | The change is |
|---|---|
| A command's journal explains it | That command's |
| Every running command is traced, and none touched the file | The user's, and stays off the record |
| An untraced command names the file, and it changed as that command began | That command's |
| Anything else | Unsure: it goes on record, and undo asks before it takes it back |
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import Struct

from zuno.changes.snapshots.manifest import TICK_NS
from zuno.changes.tracking.rescue import Rescuer
from zuno.changes.tracking.trace import AccountedStates, FileState, Sighting, Trace, read_journals
from zuno.core.events import FileChange
from zuno.store.file_history import Cause
from zuno.system.process import Journal

NAMED_WRITE_NS = 10**9  # what changes later than this in an untraced command may be the user's, even if it is named


class TrackedCommand:
    """A command, or another call that may write anywhere in a tree, from just before it starts until it has ended.

    A recorder makes it. The tracker and `attribute` fill in what it changed.
    """

    def __init__(
        self,
        session: str,
        cause: Cause,
        targets: Collection[bytes] = (),
        *,
        destroys: Collection[bytes] = (),
        journal: Journal | None = None,
    ) -> None:
        self.session = session
        self.cause = cause
        self.targets = targets  # the paths that its text says it writes
        self.destroys = destroys  # those of them whose content it removes or replaces
        self.journal = journal
        self.trace: Trace | None = None
        self.at_risk: Collection[bytes] = ()  # the files that `destroys` covers
        self.began = time.time_ns()
        self.is_running = True
        self.in_background = False  # it may outlast its call, and its turn
        self.may_serve = False  # it may be a server, through which the user saves notebooks or fills a database
        self.turn_ended = 0  # when its turn did, in nanoseconds, if it has outlasted that
        self.background_id = ""  # by which `bg` knows it, once it has started
        self.finished = asyncio.Event()  # set once other writers of its targets need no longer wait for it
        self.watched = False  # the tree was scanned before it, and no scan has failed since
        self.unwatched_because = ""  # the error of the scan that failed
        self.changes: list[FileChange] = []
        self.shared: set[bytes] = set()  # paths that another session's command, or the user, may have changed instead
        self.reported: dict[bytes, str] = {}  # the versions of `changes` that the session's log has been told of
        self.rescuer: Rescuer | None = None

    def has_traced_leftovers(self) -> bool:
        """Return whether it has left processes behind, whose writes are still being noted."""
        return bool(self.journal and self.journal.leftovers and self.trace and self.trace.first_time())

    def may_have_written_for_the_user(self, state: FileState | None) -> bool:
        """Return whether this is a server, and a file came to be as it is after the agent had finished."""
        return self.may_serve and self.turn_ended > 0 and (state is None or state.ctime > self.turn_ended - TICK_NS)

    def names(self, path: bytes) -> bool:
        """Return whether the command's text names this path, or a folder above it, as something that it writes."""
        return any(path == target or path.startswith(target + b"/") for target in self.targets)


class Attributed(Struct, frozen=True):
    """A change, with the turn that it belongs to."""

    cause: Cause
    change: FileChange
    unsure: bool = False  # it may be the user's, wholly or in part


def attribute(
    root: Path, changes: Sequence[FileChange], commands: Sequence[TrackedCommand], accounted: AccountedStates
) -> list[Attributed]:
    """Return the changes that are or may be the work of these commands, and add each to those that may have made it."""
    if not commands:
        return []
    # In this order, so that the journals cover all that led to these states.
    now = time.time_ns()
    sightings = [Sighting(change.path, FileState.at(root, change.path), now) for change in changes]
    read_journals((command.trace for command in commands if command.trace), accounted)
    attributed = []
    for change, seen in zip(changes, sightings, strict=True):
        suspects, is_sure = _suspects(seen, commands, accounted)
        for command in suspects:
            command.changes.append(change)
            if not is_sure or any(other.session != command.session for other in suspects):
                command.shared.add(change.path)
        if suspects:
            attributed.append(Attributed(suspects[0].cause, change, unsure=not is_sure))
    return attributed


def _suspects(
    seen: Sighting, commands: Sequence[TrackedCommand], accounted: AccountedStates
) -> tuple[list[TrackedCommand], bool]:
    """Return the commands that may have changed a file, and whether it is sure that nothing else did."""
    path, state = seen.path, seen.state
    traced = {command: command.trace for command in commands if command.trace and command.trace.touched(path)}
    if traced:
        is_explained = any(trace.explains(seen, accounted, command.is_running) for command, trace in traced.items())
        has_other_writer = any(trace.is_mixed(path) for trace in traced.values())
        may_be_for_user = any(command.may_have_written_for_the_user(state) for command in traced)
        return list(traced), is_explained and not has_other_writer and not may_be_for_user
    untraced = [command for command in commands if not (command.trace and command.trace.sees(path))]
    naming = [command for command in untraced if command.names(path)]
    if naming:
        return naming, state is None or any(state.ctime < command.began + NAMED_WRITE_NS for command in naming)
    return untraced, False
