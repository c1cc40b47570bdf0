"""Notes which files each command writes, so that undo can tell an agent's changes from the user's.

Seccomp shows each call before it is made, with its caller. Inotify then shows when a file is closed, and the state in
which the command left it is noted too. Whoever changes the file after that leaves another state.
"""

import _thread
import errno
import os
import stat
import struct
import time

from . import Tracing, children, write_calls
from . import journal_format as kinds
from .libc import call as system_call
from .supervisor import Call, Handler, Supervisor
from .write_calls import status_of
from .write_guard import Guard

_IN_CLOSE_WRITE, _IN_CREATE = 0x8, 0x100
_IN_NEW_TIMES = 0x7  # IN_ACCESS, IN_MODIFY or IN_ATTRIB, by which of a file's times are set
_IN_DONT_FOLLOW, _IN_ONESHOT = 0x2000000, 0x80000000
_EVENT = struct.Struct("iIII")  # inotify_event, without its name
_MAX_RECORDS = 500_000  # in one journal
_QUIET_SECONDS = 0.02  # after which an open that was let through has surely been made


class _Journal:
    """The journal of one running command."""

    def __init__(self, tracing: Tracing, descriptors: list[int]) -> None:
        root, guarded = tracing
        self.descriptor = os.dup(descriptors[0])
        self.root = root.rstrip(b"/") + b"/"
        self.guard = Guard(self.root, guarded, descriptors[1]) if guarded else None
        self.paths: set[bytes] = set()  # that the command has touched
        self._records = 0

    def covers(self, path: bytes) -> bool:
        """Return whether writes to this absolute path belong in the journal."""
        return path.startswith(self.root) and kinds.is_traced(path[len(self.root) :])

    def allows(self, call: Call, changes: list[tuple[bytes, bytes]]) -> bool:
        """Return whether the guard, if there is one, lets a call go ahead."""
        if not self.guard:
            return True
        threats = [(write_calls.threat_of(call, kind), path) for kind, path in changes if self.covers(path)]
        return all(self.guard.allows(threat, path) for threat, path in threats)

    def note(self, kind: bytes, path: bytes = b"", status: os.stat_result | None = None) -> None:
        """Append a record. The one that reaches the limit becomes a GAP, and later ones are dropped."""
        self._records += 1
        if self._records > _MAX_RECORDS:
            return
        if self._records == _MAX_RECORDS:
            kind = kinds.GAP
        self.paths.add(path)
        state = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status else (0, 0, 0, 0)
        try:  # noqa: SIM105  # contextlib is slow to import
            os.write(
                self.descriptor, b"%s %d %d %d %d %d %s\0" % (kind, time.time_ns(), *state, path[len(self.root) :])
            )
        except OSError:  # on a full disk; a change with no record is never taken back
            pass


class WriteTracer(Handler):
    """Owns the journals of a spawner's commands. The supervisors' threads and the spawner's loop all call it."""

    def __init__(self) -> None:
        self.numbers = write_calls.TRACED
        self.filter = write_calls.write_filter()
        # Readable when `collect` has work. Raises `OSError` past the user's limit of inotify instances.
        self.events = system_call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        self._top = os.open("/", os.O_PATH)  # with the mounts of the spawner's loop, which is in no view
        self._lock = _thread.allocate_lock()
        self._journals: dict[int, _Journal] = {}  # by the mark of the command's processes
        self._folders: dict[int, bytes] = {}  # by the number of their watch
        self._files: dict[int, bytes] = {}  # likewise, those whose times are about to be set
        self._unfinished: dict[bytes, list[tuple[_Journal, int]]] = {}  # by path, each with the event that ends it
        self._to_recount: dict[bytes, float] = {}  # paths that seem open after a close, with the time of the last use
        self._is_recounting = False

    def begin(self, mark: int, tracing: Tracing, descriptors: list[int]) -> None:
        """Note the writes of the processes with this mark from now on. The descriptors are copied."""
        with self._lock:
            journal = self._journals[mark] = _Journal(tracing, descriptors)
            journal.note(kinds.TRACED)

    def end(self, mark: int) -> None:
        """Complete a command's journal, if it has one, and close it."""
        with self._lock:
            self._collect()
            if not (journal := self._journals.pop(mark, None)):
                return
            os.close(journal.descriptor)
            for path in journal.paths & self._unfinished.keys():
                self._unfinished[path] = [write for write in self._unfinished[path] if write[0] is not journal]
            if not self._journals:
                self._unfinished.clear()
                self._stop_watching()

    def collect(self) -> None:
        """Note the writes that have ended since the last time."""
        with self._lock:
            self._collect()

    def handle(self, call: Call, supervisor: Supervisor) -> int | None:
        if not self._journals:
            return None
        try:
            changes = [] if write_calls.only_reads(call) else write_calls.changes_of(call)
            if any(journal.covers(path) for journal in list(self._journals.values()) for _, path in changes):
                own = self._journals.get(children.mark_of(call.thread))
                if own and not own.allows(call, changes):
                    return errno.EPERM
                with self._lock:
                    self._note(call, changes)
        except PermissionError:  # as for a program that has made itself undumpable
            with self._lock:
                if journal := self._journals.get(children.mark_of(call.thread)):
                    journal.note(kinds.GAP)
        except OSError:  # the call is bound to fail as well, or its caller has gone
            pass
        return None

    def _note(self, call: Call, changes: list[tuple[bytes, bytes]]) -> None:
        """Record a call's changes in its command's journal, or as OTHER in all journals if it has none."""
        self._collect()  # what has ended comes first, and this call may move it
        own = self._journals.get(children.mark_of(call.thread))
        for kind, path in changes:
            if own is None:
                self._note_other(path, [journal for journal in self._journals.values() if journal.covers(path)])
            elif own.covers(path):
                self._note_own(own, call, kind, path)
        if own and [kind for kind, _ in changes] == [kinds.MOVE_FROM, kinds.MOVE_TO]:
            (_, source), (_, target) = changes
            if own.guard:
                own.guard.follow_move(source, target)
            for journal, event in self._unfinished.pop(source, ()):
                self._expect(journal, target, event)

    def _note_own(self, journal: _Journal, call: Call, kind: bytes, path: bytes) -> None:
        """Record one change by a command, unless it is bound to fail or says nothing new."""
        status = status_of(path)
        if kind == kinds.OPEN:
            flags = write_calls.open_flags(call)
            if _cannot_open(path, flags, exists=status is not None):
                return
            if status and not flags & os.O_TRUNC:
                kind = kinds.UPDATE
            journal.note(kind, path, status)
            self._expect(journal, path, _IN_CLOSE_WRITE)
        elif kind == kinds.SET_TIMES:
            is_open = bool(self._unfinished.get(path))  # then its closing shows the new times
            if status and not is_open and not stat.S_ISDIR(status.st_mode):
                journal.note(kind, path, status)
                self._expect(journal, path, _IN_NEW_TIMES)
        elif kind == kinds.MAKE_LINK:
            if not status:
                journal.note(kind, path)
                self._expect(journal, path, _IN_CREATE)
        elif kind == kinds.REMOVE:
            if status and not stat.S_ISDIR(status.st_mode):
                journal.note(kind, path, status)
        elif kind == kinds.ALTER and any(writer is journal for writer, _ in self._unfinished.get(path, ())):
            pass  # its closing shows the outcome; a database would otherwise add a record for each transaction
        elif status or kind == kinds.MOVE_TO:
            journal.note(kind, path, status)

    def _note_other(self, path: bytes, journals: list[_Journal]) -> None:
        for journal in journals:
            journal.note(kinds.OTHER, path)

    def _expect(self, journal: _Journal, path: bytes, event: int) -> None:
        """Watch for the end of a write. Without a watch, no state is ever noted as the command's own."""
        if not journal.covers(path):
            return
        if event == _IN_NEW_TIMES:  # on a folder, this watch would report every read and write
            self._files[self._watch(path, event | _IN_DONT_FOLLOW | _IN_ONESHOT)] = path
        else:
            folder = path.rpartition(b"/")[0]
            self._folders[self._watch(folder, _IN_CLOSE_WRITE | _IN_CREATE)] = folder
        self._unfinished.setdefault(path, []).append((journal, event))
        if path in self._to_recount:
            self._to_recount[path] = time.monotonic()
        journal.paths.add(path)  # so that `end` finds this write, also where another command has moved the file

    def _watch(self, path: bytes, events: int) -> int:
        return system_call("inotify_add_watch", self.events, path, events)

    def _collect(self) -> None:
        """Act on the queued inotify events. The caller holds the lock."""
        while queued := self._read_events():
            start = 0
            while start < len(queued):
                watch, event, _, size = _EVENT.unpack_from(queued, start)
                start += _EVENT.size + size
                if watch in self._files:
                    self._finish(self._files.pop(watch), event)
                elif size and watch in self._folders:
                    self._finish(b"%s/%s" % (self._folders[watch], queued[start - size : start].rstrip(b"\0")), event)

    def _finish(self, path: bytes, event: int) -> None:
        """End the write that waits for this event. A close that none waits for is someone else's write."""
        writes = self._unfinished.get(path, [])
        for index, (journal, awaited) in enumerate(writes):
            if event & awaited:
                del writes[index]
                journal.note(kinds.DONE, path, self._status_outside_views(path))
                if writes:
                    self._recount_soon(path)
                return
        if event & _IN_CLOSE_WRITE:
            self._note_other(path, [journal for journal in self._journals.values() if path in journal.paths])

    def _recount_soon(self, path: bytes) -> None:
        """Have a path's open descriptors counted once it is quiet.

        Inotify reports closes that follow each other as one. The user's next save must not pass for the other.
        """
        self._to_recount[path] = time.monotonic()
        if not self._is_recounting:
            try:
                _thread.start_new_thread(self._recount_when_quiet, ())
            except RuntimeError:  # at the limit on processes
                return
            self._is_recounting = True

    def _recount_when_quiet(self) -> None:
        """End the writes that are awaited although no descriptor is left for them, until no path is in doubt."""
        while True:
            time.sleep(_QUIET_SECONDS)
            with self._lock:
                self._collect()
                now = time.monotonic()
                quiet = [path for path, used in self._to_recount.items() if now - used >= _QUIET_SECONDS]
                held = children.files_being_written(set(self._journals)) if quiet else []
                self._collect()  # what was closed while they were counted
                for path in quiet:
                    if self._to_recount[path] < now:
                        del self._to_recount[path]
                        self._end_surplus_writes(path, held)
                if not self._to_recount:
                    self._is_recounting = False
                    return

    def _end_surplus_writes(self, path: bytes, held: list[tuple[int, int]]) -> None:
        """End a path's oldest writes, until no more are awaited than descriptors are `held` on it."""
        status = self._status_outside_views(path)
        writes = self._unfinished.get(path, [])
        descriptors = held.count((status.st_dev, status.st_ino)) if status else 0
        while len(writes) > descriptors:
            writes.pop(0)[0].note(kinds.DONE, path, status)

    def _status_outside_views(self, path: bytes) -> os.stat_result | None:
        """Return a file's status, even on a thread whose view hides it. Any view's thread may end another's write."""
        return status_of(path.lstrip(b"/"), self._top)

    def _read_events(self) -> bytes:
        try:
            return os.read(self.events, 1 << 16)
        except BlockingIOError:
            return b""

    def _stop_watching(self) -> None:
        watches = [*self._folders, *self._files]
        self._folders = {}
        self._files = {}
        for watch in watches:
            try:  # noqa: SIM105
                system_call("inotify_rm_watch", self.events, watch)
            except OSError:  # it went with its folder
                pass


def _cannot_open(path: bytes, flags: int, *, exists: bool) -> bool:
    """Return whether an open is bound to fail. The next close, which may be the user's, must not pass for its end."""
    if not exists:
        return not flags & os.O_CREAT
    return bool(flags & os.O_EXCL) or os.path.isdir(path) or not os.access(path, os.W_OK)
