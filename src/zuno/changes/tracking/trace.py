"""Reading the journals in which the sandbox notes what commands write.

A file is shown to be a command's work if the command touched its path, every state in which the command found it was
an accounted one, and so is its state now. A state is accounted for if an agent left it, or if the last scan saw it.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from zuno.system.spawner import journal_format as kinds

# A file that a command holds open to update, as a database is, may be written by others who hold it open too.
MAX_UPDATE_NS = 10**9

_BEGINS_A_WRITE = (kinds.OPEN, kinds.UPDATE, kinds.SET_TIMES, kinds.MAKE_LINK)


class FileState(NamedTuple):
    """What tells one content of a file from another without reading it."""

    inode: int
    size: int
    mtime: int
    ctime: int  # left out of comparisons, since a rename or a `chmod` changes it

    @classmethod
    def at(cls, root: Path, path: bytes) -> "FileState | None":
        """Return the present state of a path below `root`, or None if it cannot be found."""
        try:
            status = os.lstat(bytes(root) + b"/" + path)
        except OSError:
            return None
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Sighting(NamedTuple):
    """The state in which a path was found, and the time just before that, in nanoseconds."""

    path: bytes
    state: FileState | None
    time: int


class JournalRecord(NamedTuple):
    """One entry of a journal: when what was done to a path, and the file's state at that moment."""

    time: int
    kind: bytes
    path: bytes
    state: FileState | None


class AccountedStates:
    """The states of files that hold nothing of the user's that a scan has not seen. One serves a whole tree."""

    def __init__(self) -> None:
        self.last_scan = 0  # when it began, in nanoseconds
        self._states: set[tuple[int, ...]] = set()

    def add(self, state: FileState | None) -> None:
        if state:
            self._states.add(state[:3])

    def has(self, state: FileState) -> bool:
        """Return whether the last scan saw a file in this state, or an agent left it so."""
        return state.ctime < self.last_scan or state[:3] in self._states

    def clear(self) -> None:
        self._states.clear()


class Trace:
    """What one command's journal has said so far. It owns the journal's file."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.descriptor = os.open(file, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self.began = 0  # when tracing began; 0 for a command that is not traced
        self._has_gap = False
        self._read_to = 0
        self._last: dict[bytes, JournalRecord] = {}  # by path, the last thing that the command did to it
        self._writing: dict[bytes, list[JournalRecord]] = {}  # by path, the writes that have not ended
        self._ended: dict[bytes, int] = {}  # by path, when its last write ended
        self._mixed: set[bytes] = set()  # the paths that something else wrote too
        self._times: dict[bytes, int] = {}  # by path, when its last record was made

    def close(self) -> None:
        os.close(self.descriptor)

    def delete(self) -> None:
        self.close()
        with suppress(OSError):
            self.file.unlink()

    def first_time(self) -> int:
        """Return when the journal was begun, without reading on in it, or 0."""
        kind, _, rest = os.pread(self.descriptor, 40, 0).partition(b" ")
        return int(rest.partition(b" ")[0]) if kind == kinds.TRACED and b" " in rest else 0

    def sees(self, path: bytes) -> bool:
        """Return whether a change to this path that the journal does not explain was made outside the sandbox."""
        return bool(self.began) and not self._has_gap and kinds.is_traced(path) and path not in self._mixed

    def touched(self, path: bytes) -> bool:
        """Return whether the command wrote, removed or moved this path, or moved a folder above it."""
        return self._last_action(path) is not None

    def is_mixed(self, path: bytes) -> bool:
        """Return whether something else is known to have written the file too."""
        return path in self._mixed

    def explains(self, seen: Sighting, accounted: AccountedStates, is_running: bool) -> bool:
        """Return whether a path that the command touched was seen as the command left it, or while it wrote there."""
        path, state, time = seen
        if state is None:
            return self._last_action(path) in (kinds.REMOVE, kinds.MOVE_FROM)
        has_ended_since = self._ended.get(path, 0) > time
        return accounted.has(state) or has_ended_since or (is_running and bool(self._writing.get(path)))

    def new_records(self) -> Iterator[JournalRecord]:
        """Yield the records that were added since the last call. One that cannot be parsed counts as a gap."""
        data = os.pread(self.descriptor, os.fstat(self.descriptor).st_size - self._read_to, self._read_to)
        for line in data.split(b"\0")[:-1]:
            self._read_to += len(line) + 1
            try:
                kind, time, inode, size, mtime, ctime, path = line.split(b" ", 6)
                state = FileState(int(inode), int(size), int(mtime), int(ctime))
                yield JournalRecord(int(time), kind, path, state if state.inode else None)
            except ValueError:  # it was cut short on a full disk
                self._has_gap = True

    def forget_before(self, moment: int) -> None:
        """Forget the finished writes that a scan has dealt with, so that the files' next changes are judged afresh."""
        for path in [path for path, time in self._times.items() if time < moment and not self._writing.get(path)]:
            del self._times[path]
            self._last.pop(path, None)
            self._writing.pop(path, None)
            self._ended.pop(path, None)
            self._mixed.discard(path)

    def apply(self, record: JournalRecord, accounted: AccountedStates) -> None:
        """Take in one record, and add to `accounted` the states that it explains."""
        self._times[record.path] = record.time
        if record.kind == kinds.TRACED:
            self.began = record.time
        elif record.kind == kinds.GAP:
            self._has_gap = True
        elif record.kind == kinds.OTHER:
            self._mixed.add(record.path)
        elif record.kind == kinds.DONE:
            self._end_write(record, accounted)
        else:
            self._touch(record, accounted)

    def _touch(self, record: JournalRecord, accounted: AccountedStates) -> None:
        """Take in the start of an action on a file. If the file was in no accounted state, another writer had it."""
        path, found = record.path, record.state
        if found and not self._writing.get(path):
            if accounted.has(found):
                accounted.add(found)  # it stays so when this call changes its ctime
            else:
                self._mixed.add(path)
        if record.kind in _BEGINS_A_WRITE:
            self._writing.setdefault(path, []).append(record)
        elif record.kind == kinds.MOVE_FROM:
            self._writing.pop(path, None)
        self._last[path] = record

    def _end_write(self, record: JournalRecord, accounted: AccountedStates) -> None:
        """Take in the end of a write, and account for the file's state unless others may have written it too."""
        self._ended[record.path] = record.time
        writes = self._writing.get(record.path)
        began = writes.pop(0) if writes else None
        was_shared = began is not None and began.kind == kinds.UPDATE and record.time - began.time > MAX_UPDATE_NS
        if not was_shared and record.path not in self._mixed:
            accounted.add(record.state)

    def _last_action(self, path: bytes) -> bytes | None:
        """Return what the command last did to the path or, by moving it, to a folder above."""
        last = self._last.get(path)
        folder = path
        while folder := folder.rpartition(b"/")[0]:
            move = self._last.get(folder)
            if move and move.kind in (kinds.MOVE_FROM, kinds.MOVE_TO) and (last is None or move.time > last.time):
                return kinds.MOVE_FROM  # either way, what was at the path has left it
        return last.kind if last else None


def read_journals(traces: Iterable[Trace], accounted: AccountedStates) -> None:
    """Bring the traces up to date, in the order of events, since one command may build on what another wrote."""
    records = [(record, trace) for trace in traces for record in trace.new_records()]
    for record, trace in sorted(records, key=lambda pair: pair[0].time):
        trace.apply(record, accounted)
