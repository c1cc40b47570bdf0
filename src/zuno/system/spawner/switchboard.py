"""Makes connections for commands, on a kernel whose Landlock cannot tell their own Unix sockets from the host's.

Seccomp cannot see what kind of socket a call is for, so it hands over every `listen` and `connect`. A thread outside
the filter connects, from copies of the socket and the address, so a command cannot change either once it is checked.

A signal interrupts a call that has not been received yet, and before Linux 5.19 also one that has. So threads always
wait in the kernel to receive, and a call that is started again is answered as if it were the first.
"""

import _thread
import errno
import fcntl
import os
import select
import struct
import time
from _queue import SimpleQueue

from . import libc, seccomp, sockets
from .libc import call

_RECEIVE, _SEND, _IS_VALID, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40082104  # SECCOMP_IOCTL_NOTIF_*
_CONTINUE = 1  # the kernel makes the call after all
_WAKE_ON_THIS_CPU = 1
_ERESTARTSYS = 512  # the kernel runs the signal's handler, and then starts the call again or fails it, as that asks
_SIGCHLD = 17  # the spawner has a handler for it, so it interrupts a thread's wait
_CAP_SYS_PTRACE = 1 << 19
_MAX_ADDRESS_BYTES = 128
_MIN_RECEIVERS, _MAX_RECEIVERS = 2, 8
_MAX_REMEMBERED = 4096
_NUDGE_SECONDS = 0.05


class Switchboard:
    """Make it in the view's namespaces, before that thread confines itself, and call `open` afterwards."""

    def __init__(self) -> None:
        self._own: set[int] = set()  # the cookies of the sockets on which this view's commands have listened
        self._addresses: dict[int, bytes] = {}  # by cookie, what each socket was last asked to connect to
        self._threads = 0
        self._receiving: set[int] = set()  # the ids of threads
        self._connecting: set[int] = set()
        self._handover: SimpleQueue[int | None] = SimpleQueue()
        self._requests = self._busy = -1
        self._can_work = _can_work()
        _thread.start_new_thread(self._supervise, ())

    def open(self) -> bool:
        """Routes this thread's children through it. False where that cannot be done, as inside another such filter."""
        requests = seccomp.hand_over_connections() if self._can_work else None
        self._handover.put(requests)
        return requests is not None

    def _supervise(self) -> None:
        """Wakes the threads whose connections are slow, and in the end those that wait to receive."""
        if (requests := self._handover.get()) is None:
            return
        try:
            libc.set_capabilities(_CAP_SYS_PTRACE)  # with any other, a connection could get what its command may not
        except PermissionError:
            libc.set_capabilities(0)
        self._requests = requests
        self._busy = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_CLOEXEC)  # counts the connections that may block
        self._tell(_SET_FLAGS, _WAKE_ON_THIS_CPU)  # from Linux 6.6
        for _ in range(_MIN_RECEIVERS + 1):
            self._add_thread()
        waiting = select.poll()
        waiting.register(requests, select.POLLHUP)
        waiting.register(self._busy, select.POLLIN)
        while self._threads:
            waiting.poll()
            time.sleep(_NUDGE_SECONDS)
            for thread in self._connecting | (self._receiving if self._is_over() else set()):
                libc.signal_thread(thread, _SIGCHLD)
        os.close(requests)
        os.close(self._busy)

    def _is_over(self) -> bool:
        """Whether the view and its processes are gone."""
        waiting = select.poll()
        waiting.register(self._requests, select.POLLHUP)
        return any(events & select.POLLHUP for _, events in waiting.poll(0))

    def _add_thread(self) -> None:
        try:
            _thread.start_new_thread(self._serve, ())
        except RuntimeError:  # at the limit on processes, calls wait for the threads that there are
            return
        self._threads += 1

    def _serve(self) -> None:
        me = _thread.get_native_id()
        while len(self._receiving) < _MAX_RECEIVERS:
            self._receiving.add(me)
            try:
                request = fcntl.ioctl(self._requests, _RECEIVE, bytes(80))
            except OSError:  # this thread was interrupted, or the caller was
                if self._is_over():
                    break
                continue
            finally:
                self._receiving.remove(me)
            if len(self._receiving) < _MIN_RECEIVERS:
                self._add_thread()
            self._answer(request)
        self._threads -= 1

    def _answer(self, request: bytes) -> None:
        thread, number, descriptor = struct.unpack_from("=8xI4xi12xi", request)
        listens = number == seccomp.number("listen")
        failure = errno.EACCES
        try:
            handle = _borrow(thread, descriptor)
            try:
                if listens:
                    self._own.update([sockets.cookie(handle)] if sockets.is_unix(handle) else [])
                    failure = 0
                else:
                    failure = self._connect(handle, request, thread)
            finally:
                os.close(handle)
        except OSError as error:
            failure = error.errno or failure
        finally:
            self._tell(_SEND, request[:8] + struct.pack("qiI", 0, *((0, _CONTINUE) if listens else (-failure, 0))))

    def _connect(self, handle: int, request: bytes, thread: int) -> int:
        """The call's error number."""
        start, size = struct.unpack_from("=Qi", request, 40)
        if not 0 <= size <= _MAX_ADDRESS_BYTES:
            return errno.EINVAL
        address, cookie = libc.read_memory(thread, start, size), sockets.cookie(handle)
        is_repeat = self._addresses.get(cookie) == address
        if is_repeat and sockets.is_connected(handle):  # quickly, or frequent signals could outrun every answer
            return 0
        if len(self._addresses) > _MAX_REMEMBERED:
            self._addresses.clear()
        self._addresses[cookie] = address
        while self._tell(_IS_VALID, request[:8]):  # so the thread's id has not been reused, and it still waits
            failure = self._attempt(handle, address, thread)
            if is_repeat and failure in (errno.EISCONN, errno.EALREADY):
                return 0 if failure == errno.EISCONN else errno.EINPROGRESS
            if failure != errno.EINTR:
                return failure
            if _has_signal(thread):
                return _ERESTARTSYS
        return errno.EINTR

    def _attempt(self, handle: int, address: bytes, thread: int) -> int:
        me = _thread.get_native_id()
        if may_block := os.get_blocking(handle):
            self._connecting.add(me)
            os.eventfd_write(self._busy, 1)
        try:
            sockets.connect(handle, address, thread, self._own)
        except OSError as error:
            return error.errno or errno.EACCES
        finally:
            if may_block:
                os.eventfd_read(self._busy)
                self._connecting.remove(me)
        return 0

    def _tell(self, order: int, argument: int | bytes) -> bool:
        while True:
            try:
                call("ioctl", self._requests, order, argument)
            except InterruptedError:
                continue
            except OSError:  # the caller has gone, or the kernel is too old
                return False
            return True


def _can_work() -> bool:
    """Once the filter is on, no connection of any kind can be made without these."""
    try:
        os.close(_borrow(os.getpid(), 0))
        sample = b"sample"
        libc.read_memory(os.getpid(), libc.address(sample), len(sample))
        sockets.listeners()
        scope = "/proc/sys/kernel/yama/ptrace_scope"
        return not os.path.exists(scope) or int(sockets.text(scope)) <= 1  # a parent may look into its descendants
    except OSError:
        return False


def _borrow(thread: int, descriptor: int) -> int:
    try:
        process = call("pidfd_open", thread, 0)
    except OSError:  # it is not the first thread of its process
        process = call("pidfd_open", int(sockets.field(sockets.text(f"/proc/{thread}/status"), b"Tgid")), 0)
    try:
        return call("pidfd_getfd", process, descriptor, 0)
    finally:
        os.close(process)


def _has_signal(thread: int) -> bool:
    """Whether one waits for this very thread. A process's signals go to its first, but SIGCHLD may go to any."""
    status = sockets.text(f"/proc/{thread}/status")
    own, shared, blocked = (int(sockets.field(status, name), 16) for name in (b"SigPnd", b"ShdPnd", b"SigBlk"))
    is_first = int(sockets.field(status, b"Tgid")) == thread
    return bool((own | (shared & ~(1 << _SIGCHLD - 1) if is_first else 0)) & ~blocked)
