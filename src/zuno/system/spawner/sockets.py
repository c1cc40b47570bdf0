"""Unix sockets on a kernel whose Landlock cannot tell a command's own from the host's.

There seccomp hands every `listen` and `connect` to a thread outside the filter. It makes each connection itself, from
copies of the socket and the address, so a command cannot change either once it has been checked.
"""

import _socket
import _thread
import errno
import fcntl
import os
import select
import struct
from _queue import SimpleQueue

from . import libc, seccomp
from .libc import call

_RECEIVE, _SEND, _IS_VALID = 0xC0502100, 0xC0182101, 0x40082102  # SECCOMP_IOCTL_NOTIF_*
_CONTINUE = 1  # the kernel makes the call after all
_SO_DOMAIN, _SO_COOKIE = 39, 57
_CAP_SYS_PTRACE = 1 << 19
_MAX_ADDRESS_BYTES = 128
# A request to sock_diag for every listening Unix socket, with its name and its file.
_LIST_LISTENERS = struct.pack("IHH8xB3xI4xI8x", 40, 20, 0x301, _socket.AF_UNIX, 1 << 10, 3)
_ERROR, _DONE = 2, 3
_NAME, _FILE = 0, 1


class Switchboard:
    """Make it in the view's namespaces, before that thread confines itself, and call `open` afterwards."""

    def __init__(self) -> None:
        self._own: set[int] = set()  # the cookies of the sockets on which this view's commands have listened
        self._handover: SimpleQueue[int | None] = SimpleQueue()
        self._requests = -1
        self._can_work = _can_work()
        _thread.start_new_thread(self._serve, ())

    def open(self) -> bool:
        """Routes this thread's children through it. False where that cannot be done, as inside another such filter."""
        requests = seccomp.hand_over_connections() if self._can_work else None
        self._handover.put(requests)
        return requests is not None

    def _serve(self) -> None:
        if (requests := self._handover.get()) is None:
            return
        try:
            libc.set_capabilities(_CAP_SYS_PTRACE)  # with any other, a connection could get what its command may not
        except PermissionError:
            libc.set_capabilities(0)
        self._requests, waiting = requests, select.poll()
        waiting.register(requests, select.POLLIN)
        while not waiting.poll()[0][1] & select.POLLHUP:  # which comes once the view and its processes are gone
            try:
                request = fcntl.ioctl(requests, _RECEIVE, bytes(80))
                _thread.start_new_thread(self._answer, (request,))  # a connection may take long
            except OSError:  # the caller was interrupted
                continue
            except RuntimeError:
                self._reply(request, errno.EAGAIN)
        os.close(requests)

    def _answer(self, request: bytes) -> None:
        thread, number, descriptor, address, size = struct.unpack("=8xI4xi12xi4xQi28x", request)
        listens = number == seccomp.number("listen")
        failure = errno.EACCES
        try:
            handle = _borrow(thread, descriptor)
            try:
                if listens:
                    self._note(handle)
                elif not 0 <= size <= _MAX_ADDRESS_BYTES:
                    raise OSError(errno.EINVAL, "")
                else:
                    target = libc.read_memory(thread, address, size)
                    call("ioctl", self._requests, _IS_VALID, request[:8])  # so the thread's id has not been reused
                    self._connect(handle, target, thread)
            finally:
                os.close(handle)
            failure = 0
        except OSError as error:
            failure = error.errno or failure
        finally:
            self._reply(request, *((0, _CONTINUE) if listens else (failure,)))

    def _note(self, handle: int) -> None:
        if _is_unix(handle):
            self._own.add(libc.socket_option(handle, _SO_COOKIE))

    def _connect(self, handle: int, address: bytes, thread: int) -> None:
        if not _is_unix(handle):
            call("connect", handle, address, len(address))
        elif (name := address[2:]).startswith(b"\0"):
            self._check(_NAME, name)
            call("connect", handle, address, len(address))
        else:
            path = name.partition(b"\0")[0]
            for own in (b"/proc/self/", b"/proc/thread-self/"):  # as programs shorten a long path
                path = b"/proc/%d/%s" % (thread, path.removeprefix(own)) if path.startswith(own) else path
            file = os.open(os.path.join(b"/proc/%d/cwd" % thread, path), os.O_PATH)
            try:
                self._check(_FILE, _identity(file, thread))
                address = address[:2] + b"/proc/self/fd/%d" % file
                call("connect", handle, address, len(address))
            finally:
                os.close(file)

    def _check(self, kind: int, place: bytes) -> None:
        found = {cookie for cookie, attributes in _listeners() if attributes.get(kind) == place}
        if not (found and found <= self._own):
            raise OSError(errno.EACCES if found else errno.ECONNREFUSED, "")

    def _reply(self, request: bytes, failure: int, flags: int = 0) -> None:
        try:  # noqa: SIM105  # contextlib is slow to import
            call("ioctl", self._requests, _SEND, request[:8] + struct.pack("qiI", 0, -failure, flags))
        except OSError:  # the caller has gone
            pass


def _can_work() -> bool:
    """Once the filter is on, no connection of any kind can be made without these."""
    try:
        os.close(_borrow(os.getpid(), 0))
        sample = b"sample"
        libc.read_memory(os.getpid(), libc.address(sample), len(sample))
        _listeners()
        scope = "/proc/sys/kernel/yama/ptrace_scope"
        return not os.path.exists(scope) or int(_text(scope)) <= 1  # a parent may look into its descendants
    except OSError:
        return False


def _borrow(thread: int, descriptor: int) -> int:
    process = call("pidfd_open", int(_field(f"/proc/{thread}/status", b"Tgid")), 0)
    try:
        return call("pidfd_getfd", process, descriptor, 0)
    finally:
        os.close(process)


def _is_unix(handle: int) -> bool:
    return libc.socket_option(handle, _SO_DOMAIN) == _socket.AF_UNIX


def _identity(file: int, thread: int) -> bytes:
    """As sock_diag gives it. The device is the mount's, which on Btrfs and overlays is not that of `stat`."""
    mount = _field(f"/proc/self/fdinfo/{file}", b"mnt_id")
    for line in _text(f"/proc/{thread}/mountinfo").splitlines():
        if line.startswith(mount + b" "):
            major, minor = map(int, line.split()[2].split(b":"))
            return struct.pack("II", os.fstat(file).st_ino & 0xFFFFFFFF, major << 20 | minor)
    raise OSError(errno.ECONNREFUSED, "")


def _listeners() -> list[tuple[int, dict[int, bytes]]]:
    """The cookie and the attributes of each listening Unix socket in this thread's network."""
    found: list[tuple[int, dict[int, bytes]]] = []
    kernel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, 4)  # NETLINK_SOCK_DIAG
    try:
        kernel.connect((0, 0))  # after which only the kernel can write to it
        kernel.send(_LIST_LISTENERS)
        while True:
            for kind, body in _records(kernel.recv(65_536), "IH10x"):
                if kind in (_ERROR, _DONE):
                    if any(body[:4]):
                        raise OSError(errno.EACCES, "Unix sockets cannot be listed")
                    return found
                found.append((int.from_bytes(body[8:16], "little"), dict(_records(body[16:], "HH"))))
    finally:
        kernel.close()


def _records(data: bytes, header: str) -> list[tuple[int, bytes]]:
    """Netlink's messages, and the attributes within one, each begin with their size and kind."""
    records, start = [], 0
    while start < len(data):
        size, kind = struct.unpack_from(header, data, start)
        records.append((kind, data[start + struct.calcsize(header) : start + size]))
        start += (size + 3) & ~3
    return records


def _field(path: str, name: bytes) -> bytes:
    return _text(path).partition(b"\n%s:" % name)[2].split()[0]


def _text(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
