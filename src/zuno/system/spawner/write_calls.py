"""The system calls that change a file, and which paths each is about to change."""

import errno
import os
import stat

from . import journal_format as kinds
from . import libc, seccomp
from .supervisor import Call

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = 0x100, 0x400
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

# Where a call's arguments name a file: the index of a folder's descriptor, and that of the path, if there are any.
Place = tuple[int | None, int | None]
_PATH, _SECOND_PATH, _AT, _SECOND_AT, _DESCRIPTOR = (None, 0), (None, 1), (0, 1), (2, 3), (0, None)

_TRACED_CALLS: dict[str, tuple[tuple[bytes, Place], ...]] = {
    "open": ((kinds.OPEN, _PATH),),
    "creat": ((kinds.OPEN, _PATH),),
    "openat": ((kinds.OPEN, _AT),),
    "openat2": ((kinds.OPEN, _AT),),
    "unlink": ((kinds.REMOVE, _PATH),),
    "unlinkat": ((kinds.REMOVE, _AT),),
    "rename": ((kinds.MOVE_FROM, _PATH), (kinds.MOVE_TO, _SECOND_PATH)),
    "renameat": ((kinds.MOVE_FROM, _AT), (kinds.MOVE_TO, _SECOND_AT)),
    "renameat2": ((kinds.MOVE_FROM, _AT), (kinds.MOVE_TO, _SECOND_AT)),
    "link": ((kinds.ALTER, _PATH), (kinds.MAKE_LINK, _SECOND_PATH)),
    "linkat": ((kinds.ALTER, _AT), (kinds.MAKE_LINK, _SECOND_AT)),
    "symlink": ((kinds.MAKE_LINK, _SECOND_PATH),),
    "symlinkat": ((kinds.MAKE_LINK, (1, 2)),),
    "truncate": ((kinds.ALTER, _PATH),),
    "ftruncate": ((kinds.ALTER, _DESCRIPTOR),),
    "chmod": ((kinds.ALTER, _PATH),),
    "fchmod": ((kinds.ALTER, _DESCRIPTOR),),
    "fchmodat": ((kinds.ALTER, _AT),),
    "fchmodat2": ((kinds.ALTER, _AT),),
    "utime": ((kinds.SET_TIMES, _PATH),),
    "utimes": ((kinds.SET_TIMES, _PATH),),
    "futimesat": ((kinds.SET_TIMES, _AT),),
    "utimensat": ((kinds.SET_TIMES, _AT),),
}
# These change folders, owners and attributes, of which undo keeps no record.
_UNTRACED_CALLS: dict[str, tuple[tuple[bytes, Place], ...]] = {
    **dict.fromkeys(("mkdir", "mknod"), ((kinds.MAKE_LINK, _PATH),)),
    **dict.fromkeys(("mkdirat", "mknodat"), ((kinds.MAKE_LINK, _AT),)),
    "rmdir": ((kinds.REMOVE, _PATH),),
    **dict.fromkeys(("chown", "setxattr", "removexattr"), ((kinds.ALTER, _PATH),)),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), ((kinds.ALTER, _PATH),)),
    **dict.fromkeys(("fchown", "fsetxattr", "fremovexattr"), ((kinds.ALTER, _DESCRIPTOR),)),
    **dict.fromkeys(("fchownat", "setxattrat", "removexattrat"), ((kinds.ALTER, _AT),)),
}
_CALLS = _TRACED_CALLS | _UNTRACED_CALLS
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}  # the filter lets these pass if they only read
_FOLLOWS_LINKS = (kinds.OPEN, kinds.ALTER, kinds.SET_TIMES)  # unless the call's flags say otherwise
_NEVER_FOLLOW = ("link", "lchown", "lsetxattr", "lremovexattr")
_NOFOLLOW_ARGUMENT = {"utimensat": 3, "fchmodat2": 3, "fchownat": 4, "setxattrat": 2, "removexattrat": 2}
_MAX_LINKS = 40  # in one path, as in the kernel
_RESOLVE_IN_ROOT = 0x10
_DELETED = b" (deleted)"  # what /proc adds to the last known path of a file that has been removed

NAMES = {seccomp.number(name): name for name in _CALLS if seccomp.exists(name)}
TRACED = frozenset(number for number, name in NAMES.items() if name in _TRACED_CALLS)


class UnresolvedPath(OSError):
    """A path cannot be followed from the root, though the kernel may reach it from the caller's folder."""


def write_filter(numbers: frozenset[int] = TRACED, *, with_reads: bool = False) -> list[seccomp.Instruction]:
    """Return the instructions that hand over these calls, apart from opens that only read, unless `with_reads`."""
    program = []
    for number in sorted(numbers):
        name = NAMES[number]
        if name in _FLAGS_ARGUMENT and not with_reads:
            program += seccomp.hand_over_with_flags(number, _FLAGS_ARGUMENT[name], _WRITING)
        else:
            program += seccomp.hand_over(number)
    return program


def open_flags(call: Call) -> int:
    """Return the flags of a call that opens a file."""
    name = NAMES[call.number]
    if name == "creat":
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    if name == "openat2":  # they begin its `open_how`
        return int.from_bytes(libc.read_memory(call.thread, call.arguments[2], 8), "little")
    return call.integer(_FLAGS_ARGUMENT[name])


def only_reads(call: Call) -> bool:
    """Return whether a call opens a file without changing it."""
    return _CALLS[NAMES[call.number]][0][0] == kinds.OPEN and not open_flags(call) & _WRITING


def has_own_root(call: Call) -> bool:
    """Return whether a call resolves its path as if a folder were the root, which `changes_of` does not follow."""
    if NAMES[call.number] != "openat2":
        return False
    return bool(int.from_bytes(libc.read_memory(call.thread, call.arguments[2] + 16, 8), "little") & _RESOLVE_IN_ROOT)


def changes_of(call: Call) -> list[tuple[bytes, bytes]]:
    """Return what the call does, as pairs of a kind of record and a resolved path. An open may only read.

    A path is left out if the call is bound to fail on it. Raises `OSError` if the caller cannot be looked into.
    """
    changes = []
    for kind, place in _CALLS[NAMES[call.number]]:
        if path := _resolve(call, kind, place):
            changes.append((kind, path))
    return changes


def threat_of(call: Call, kind: bytes) -> bytes | None:
    """Return how a change endangers what a file holds: OPEN, UPDATE, REMOVE or MOVE_FROM, or else None."""
    if kind == kinds.MOVE_FROM:
        return kind
    if kind in (kinds.REMOVE, kinds.MOVE_TO):
        return kinds.REMOVE
    if NAMES[call.number] in ("truncate", "ftruncate"):
        return kinds.UPDATE if call.arguments[1] else kinds.OPEN
    if kind != kinds.OPEN:
        return None
    flags = open_flags(call)
    if flags & os.O_EXCL:
        return None
    if flags & os.O_TRUNC:
        return kinds.OPEN
    return None if flags & os.O_APPEND else kinds.UPDATE


def _follows_link(call: Call, kind: bytes) -> bool:
    """Return whether a change goes to the target of a symbolic link, and not to the link itself."""
    name = NAMES[call.number]
    if kind not in _FOLLOWS_LINKS or name in _NEVER_FOLLOW:
        return False
    if name == "linkat":
        return bool(call.integer(4) & _AT_SYMLINK_FOLLOW)
    if name in _NOFOLLOW_ARGUMENT:
        return not call.integer(_NOFOLLOW_ARGUMENT[name]) & _AT_SYMLINK_NOFOLLOW
    if kind != kinds.OPEN:
        return True
    flags = open_flags(call)
    return not (flags & os.O_NOFOLLOW or (flags & os.O_CREAT and flags & os.O_EXCL))


def _resolve(call: Call, kind: bytes, place: Place) -> bytes | None:
    """Return the resolved path that a call's arguments name, or None if the call must fail."""
    descriptor_index, path_index = place
    descriptor = _AT_FDCWD if descriptor_index is None else call.integer(descriptor_index)
    address = 0 if path_index is None else call.arguments[path_index]
    written = libc.read_string(call.thread, address) if address else b""
    if not written.startswith(b"/"):
        link = b"/proc/%d/%s" % (call.thread, b"cwd" if descriptor == _AT_FDCWD else b"fd/%d" % descriptor)
        start = os.readlink(link)
        if not written:
            return start
        written = b"%s/%s" % (link if start.endswith(_DELETED) else start.rstrip(b"/"), written)
    follow = _follows_link(call, kind) or (kind in _FOLLOWS_LINKS and written.endswith(b"/"))
    folder, _, name = written.rpartition(b"/")
    if name not in (b"", b".", b"..") and _is_resolved(folder) and not (follow and _is_link(written)):
        return b"%s/%s" % (folder.rstrip(b"/"), name)
    return _follow_links(call.thread, written, follow_last=follow)


def _is_resolved(folder: bytes) -> bool:
    """Return whether a folder's path has no link in it. That takes three calls, however many names it has."""
    try:
        handle = os.open(folder, os.O_PATH)
    except OSError:
        return False
    try:
        return os.readlink(b"/proc/self/fd/%d" % handle) == folder
    finally:
        os.close(handle)


def _follow_links(thread: int, path: bytes, *, follow_last: bool) -> bytes | None:
    """Resolve a path name by name, as the kernel would for this thread, to which /proc/self means its own folder."""
    resolved = b""
    names = path.rstrip(b"/").split(b"/")[::-1]
    links = 0
    while names:
        name = names.pop()
        if name == b"..":
            resolved = resolved.rpartition(b"/")[0]
        elif resolved == b"/proc" and name in (b"self", b"thread-self"):
            resolved = b"/proc/%d" % thread + (b"/task/%d" % thread if name == b"thread-self" else b"")
        elif name not in (b"", b"."):
            entry = b"%s/%s" % (resolved, name)
            status = _look_up(entry)
            if names and not status:
                return None
            if not (status and stat.S_ISLNK(status.st_mode) and (names or follow_last)):
                resolved = entry
                continue
            links += 1
            if links > _MAX_LINKS:
                return None
            target = os.readlink(entry)
            if target.endswith(_DELETED) and entry.startswith(b"/proc/"):
                target = _climb(entry, names)
            names += target.split(b"/")[::-1]
            if target.startswith(b"/"):
                resolved = b""
    return resolved or b"/"


def _climb(link: bytes, names: list[bytes]) -> bytes:
    """Return where the `..` at the top of `names` lead from a removed folder, and take them off. Only /proc knows."""
    while names and names[-1] in (b"", b".", b".."):
        link += b"/" + names.pop()
    handle = os.open(link, os.O_PATH)
    try:
        return os.readlink(b"/proc/self/fd/%d" % handle)
    finally:
        os.close(handle)


def _is_link(path: bytes) -> bool:
    status = _look_up(path)
    return status is not None and stat.S_ISLNK(status.st_mode)


def _look_up(path: bytes) -> os.stat_result | None:
    """Like `status_of`, but raise `UnresolvedPath` unless it is certain that nothing is there."""
    try:
        return os.lstat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR):
            return None
        raise UnresolvedPath(error.errno, error.strerror) from None


def status_of(path: bytes, folder: int | None = None) -> os.stat_result | None:
    """Return the status of what is at a path, without following a link, or None if there is nothing.

    A relative path starts at the descriptor `folder`.
    """
    try:
        return os.lstat(path, dir_fd=folder)
    except OSError:
        return None
