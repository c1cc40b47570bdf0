"""Threads that confine themselves and then start children, which inherit the confinement.

Mounts, the network, capabilities, Landlock and seccomp all belong to a thread on Linux. So one process serves any
number of views, and only a view's first command pays for it.
"""

import _thread
import os
import select
from _queue import SimpleQueue

from . import STALE, View, landlock, libc, namespaces, seccomp
from .children import Launch, start

MAX_VIEWS = 64


class Views:
    def __init__(self, backend: str) -> None:
        self._backend = backend
        self._threads: dict[View, _Thread] = {}

    def start(self, launch: Launch, view: View) -> int:
        thread = self._threads.get(view)
        if thread and thread.stale():
            if self._backend == "bubblewrap":
                raise OSError(STALE)
            self._threads.pop(view).stop()
        thread = self._threads.pop(view) if view in self._threads else _Thread(self._backend, view)
        self._threads[view] = thread
        if len(self._threads) > MAX_VIEWS:
            self._threads.pop(next(iter(self._threads))).stop()  # the one that has been idle longest
        return thread.start(launch)


class _Thread:
    def __init__(self, backend: str, view: View) -> None:
        self._launches: SimpleQueue[Launch | None] = SimpleQueue()
        self._results: SimpleQueue[int | Exception] = SimpleQueue()
        self._mount_changes = select.poll()
        self._has_changed = False
        _thread.start_new_thread(self._serve, (backend, view))
        self._result()

    def start(self, launch: Launch) -> int:
        self._launches.put(launch)
        return self._result()

    def stale(self) -> bool:
        """Whether the host has replaced a file that had a mount on it, which makes the kernel drop the mount."""
        self._has_changed |= bool(self._mount_changes.poll(0))  # the kernel tells only once
        return self._has_changed

    def stop(self) -> None:
        self._launches.put(None)

    def _result(self) -> int:
        result = self._results.get()
        if isinstance(result, Exception):
            raise result
        return result

    def _serve(self, backend: str, view: View) -> None:
        try:
            _confine(backend, view)
            mounts = os.open("/proc/thread-self/mountinfo", os.O_RDONLY)
        except Exception as error:
            self._results.put(OSError(f"the sandbox could not be set up: {error}"))
            return
        self._mount_changes.register(mounts, select.POLLPRI)
        self._results.put(0)
        while launch := self._launches.get():
            try:
                self._results.put(start(launch))
            except Exception as error:
                self._results.put(error)
        os.close(mounts)


def _confine(backend: str, view: View) -> None:
    network = view[1]
    if backend == "namespaces":
        if not network:
            namespaces.leave_network()
        namespaces.mount_view(view)
    switchboard = None
    if landlock.version() < landlock.UNIX_SOCKETS:
        from .switchboard import Switchboard

        switchboard = Switchboard()
    libc.drop_privileges()
    unix = "any" if switchboard is None else "connected" if switchboard.open() else "pairs"
    alone = backend == "landlock"
    landlock.restrict(view, alone=alone)
    seccomp.restrict(internet=network or not alone, unix=unix)
