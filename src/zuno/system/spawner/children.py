"""Starting a child, and finding all that it has started, wherever that has moved."""

import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`
import os
import resource
import stat

from . import LINUX

Launch = tuple[list[str], dict[str, str], str, list[int]]  # argv, env, cwd, streams

IGNORED_SIGNALS = (1, 2, 13, 15)  # HUP, INT, PIPE and TERM: only the end of Zuno ends the spawner
_RESET_SIGNALS = _signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP}  # a child inherits none as ignored
# Linux no longer enforces this limit, but it is inherited through setsid, exec and the loss of a parent.
_RLIMIT_LOCKS = 10


def mark_next(mark: int) -> None:
    """Have the next child, and every process that descends from it, carry this mark. Only Linux can."""
    if LINUX and resource.getrlimit(_RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.RLIM_INFINITY))


def start(launch: Launch) -> int:
    """Start a child and return its process id. It leads a new session, so it has no terminal to prompt on."""
    argv, env, cwd, streams = launch
    # Opened here, since a descriptor from outside would lead back to a writable mount.
    # Not by the child: a supervisor may have to answer that call, and cannot run until `posix_spawn` returns.
    no_input = os.open(os.devnull, os.O_RDONLY)
    actions = [(os.POSIX_SPAWN_DUP2, no_input, 0)]
    actions += [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams, 3 - len(streams))]
    try:
        os.chdir(cwd)
        return os.posix_spawn(
            _find(argv[0], env),
            argv,
            env,
            file_actions=actions,
            setsid=True,
            setsigmask=(),
            setsigdef=_RESET_SIGNALS,
        )
    except NotImplementedError:  # a Python that was built for an old C library, as conda's and uv's are
        return _fork(_find(argv[0], env), launch)
    finally:
        os.close(no_input)
        os.chdir("/")


def _fork(program: str, launch: Launch) -> int:
    """Start a child as `start` does, where `posix_spawn` cannot begin a session."""
    argv, env, _, streams = launch
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for number, stream in enumerate(streams, 3 - len(streams)):
            os.dup2(stream, number)
        for number in _RESET_SIGNALS:
            _signal.signal(number, _signal.SIG_DFL)
        _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
        os.execve(program, argv, env)
    except OSError as error:
        os.write(2, f"{program}: {error.strerror}\n".encode(errors="replace"))
    finally:
        os._exit(126)


def _find(program: str, env: dict[str, str]) -> str:
    """Return the path of a program, looked up on the child's PATH. Raises `OSError`."""
    if "/" in program:
        return program
    for folder in env.get("PATH", os.defpath).split(":"):
        path = f"{folder}/{program}"
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    raise OSError(f"{program} is not installed, or is not on PATH")


def signal_tree(signal: int, leader: int = 0, mark: int = 0) -> int:
    """Signal one child's tree, or with no leader every descendant, and return how many were alive to get it."""
    processes = _processes()
    children: dict[int, list[int]] = {}
    for pid, parent, _ in processes:
        children.setdefault(parent, []).append(pid)
    # Orphans are adopted by the spawner on Linux. Elsewhere only their process group gives them away.
    tree = [pid for pid in children.get(os.getpid(), ()) if not leader or mark_of(pid) == mark]
    tree += [pid for pid, _, group in processes if leader and group == leader]
    for pid in tree:
        tree += children.pop(pid, ())
    return sum(send_signal(pid, signal) for pid in dict.fromkeys(tree))


def send_signal(pid: int, signal: int) -> bool:
    """Signal a process, or a group by its negated id, and return whether that succeeded."""
    try:
        os.kill(pid, signal)
    except OSError:
        return False
    return True


def mark_of(pid: int) -> int:
    """Return the mark that a process or a thread carries, or -1."""
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0] if LINUX else -1
    except OSError:
        return -1


def files_being_written(marks: set[int]) -> list[tuple[int, int]]:
    """Return the device and inode behind each descriptor that a process with one of these marks can write to."""
    files = []
    for pid in os.listdir("/proc"):
        if pid.isdigit() and mark_of(int(pid)) in marks:
            try:
                links = [f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")]
            except OSError:  # it has ended
                continue
            for link in links:
                try:
                    if os.lstat(link).st_mode & stat.S_IWUSR:
                        status = os.stat(link)
                        files.append((status.st_dev, status.st_ino))
                except OSError:  # it has been closed
                    continue
    return files


def _processes() -> list[tuple[int, int, int]]:
    """Return the id, parent and group of every live process."""
    if not LINUX:
        with os.popen("exec /bin/ps -A -o pid= -o state= -o ppid= -o pgid=") as listing:
            rows = [line.encode().split() for line in listing]
    else:
        rows = [row for name in os.listdir("/proc") if name.isdigit() and (row := _status(name))]
    return [(int(row[0]), int(row[2]), int(row[3])) for row in rows if not row[1].startswith(b"Z")]


def _status(pid: str) -> list[bytes] | None:
    """Return a process's id and the fields of its `stat` file from the state on, or None if it has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            return [pid.encode(), *file.read(512).rpartition(b")")[2].split()]
    except OSError:
        return None
