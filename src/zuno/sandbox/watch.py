"""Covers the protected paths that a backend cannot, such as a `.zuno` that does not exist yet.

It compares them before and after a command. Nothing is deleted: what gained authority is renamed, unless the
user is known to have written it.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from zuno.sandbox import git_config, repositories
from zuno.sandbox.api import Command
from zuno.sandbox.authorship import was_written
from zuno.sandbox.plan import MountPlan
from zuno.sandbox.repositories import CONTROL_FILES, entries, lstat, read
from zuno.system.sandbox_policy import within

MAX_SAVED_BYTES = 1 << 20
_OWN_FOLDERS = (".zuno", ".agents")
_REBASE_STEPS = "rebase-merge/git-rebase-todo"

State = tuple[int, bytes]  # the mode, and a file's content or a link's target


class FolderChange(Struct):
    """The files that differ in one protected folder: what they held before a command, and what they hold now."""

    old: dict[str, bytes] = {}
    new: dict[str, bytes] = {}

    @property
    def paths(self) -> set[str]:
        return {*self.old, *self.new}


class Watch:
    """Holds the state of the protected paths from before one command, and enforces it afterwards."""

    def __init__(self, plan: MountPlan, names: Sequence[str], command: Command, *, enforced: bool) -> None:
        """`enforced` says whether the backend holds read-only rules inside a writable root."""
        self._protected = sorted(set(plan.protected) - set(plan.git_folders))
        self._left_writable = plan.watched
        self._journal = command.journal
        self._installs_hooks = command.git.installs_hooks
        self._git_folders: set[str] = set()
        unenforced = ("pin",) if enforced else ("pin", "read")
        self._rules = [rule for rule in reversed(plan.view[0]) if rule[1] not in unenforced]  # the innermost first
        self._names = list(names)
        self._before = self._states(None)
        self._users_links = self._with_hard_links(self._before)

    def enforce(self, names: Sequence[str]) -> list[str]:
        """Undo what the command may not do, and return notices that say so. `names` may hold new submodules."""
        self._names = list(dict.fromkeys((*self._names, *names)))
        notices = self._accept_outside_changes()
        after = self._states(self._before)
        moved: list[str] = []
        for path, state in after.items():
            old = self._before.get(path)
            if state != old and not any(within(path, gone) for gone in moved) and self._is_dangerous(path, old, state):
                moved.append(path)
                notices.append(_set_aside(path))
        for path, state in self._before.items():
            lost = path not in after or any(within(path, gone) for gone in moved)
            if path not in after and path.endswith("/.git") and path in self._left_writable:
                continue  # a worktree or submodule has been removed
            if lost and not path.endswith((_REBASE_STEPS, "/HEAD")) and _restore(path, state):
                notices.append(f"{path} is protected, and has been put back.")
        for path in self._with_hard_links(after) - self._users_links:
            _separate(path)
        return notices

    def changed_folders(self) -> dict[str, FolderChange]:
        """Return each `.zuno` and `.agents` in which files differ."""
        folders = [path for path in self._protected if os.path.basename(path) in _OWN_FOLDERS]
        folders = [path for path in folders if path in self._before or (self._can_change(path) and lstat(path))]
        after = self._states(None) if folders else {}
        changed: dict[str, FolderChange] = {}
        for path, (mode, content) in self._before.items() ^ after.items():
            folder = next((folder for folder in folders if within(path, folder)), None)
            if folder and not stat.S_ISDIR(mode):
                change = changed.setdefault(folder, FolderChange())
                side = change.new if after.get(path) == (mode, content) else change.old
                side[path] = content
        return changed

    def accept(self, place: str) -> None:
        """Take what is now at and beneath a path for its rightful state."""
        self._before = {path: state for path, state in self._before.items() if not within(path, place)}
        self._before |= {path: state for path, state in self._states(None).items() if within(path, place)}

    def reaches(self, path: str) -> bool:
        """Return whether commands can write at a path, at the one that it leads to, or at its name with `.git`."""
        spellings = (os.path.normpath(path), os.path.realpath(path), os.path.realpath(f"{path}.git"))
        return any(within(one, place) for one in spellings for place, access, _ in self._rules if access == "write")

    def _accept_outside_changes(self) -> list[str]:
        """Accept what the journal shows to be the user's work. The notices name what Git could now run."""
        notices = []
        for folder, change in self.changed_folders().items():
            if was_written(self._journal, change.paths) is False:
                self.accept(folder)
        for folder in list(self._git_folders):
            if (config := f"{folder}/config") not in self._before:
                continue
            old, new = self._before[config][1], read(config)
            if old != new and was_written(self._journal, [config]) is False:
                self.accept(config)
                if self._redirects_git(folder, "config", old, new):
                    added = ", ".join(git_config.additions_to_report(old, new))
                    notices.append(f"{config} was changed from outside the sandbox, and now has {added}")
        return notices

    def narrow_to_git(self) -> None:
        """Watch only Git's files and those left writable. A watch that lasts must leave the user the others."""
        self._protected = [path for path in self._protected if path in self._left_writable]
        self._installs_hooks = False
        current = self._states(None)
        self._before = {path: state for path, state in self._before.items() if path in current}

    def _states(self, known: dict[str, State] | None) -> dict[str, State]:
        """Return the state of each watched path that a command could change, parents before what they hold.

        A folder that is not among the `known` is judged whole.
        """
        paths = [path for path in self._protected if not (path.endswith("/.git") and os.path.isdir(path))]
        for name in self._names:
            if name.endswith("/.git"):
                paths += self._git_files(name)
        states: dict[str, State] = {}
        for path in paths:
            if (
                path not in states
                and (status := lstat(path))
                and (self._can_change(path) or self._may_lose_mount(path))
            ):
                states[path] = _state(path, status)
                if stat.S_ISDIR(status.st_mode) and (known is None or path in known or path.endswith("/hooks")):
                    paths += [f"{path}/{name}" for name in entries(path)]
        return states

    def _with_hard_links(self, paths: Iterable[str]) -> set[str]:
        """Return those of the files left writable that have a second name, through which any command could write."""
        opened = (path for path in paths if any(within(path, place) for place in self._left_writable))
        return {path for path in opened if (now := lstat(path)) and stat.S_ISREG(now.st_mode) and now.st_nlink > 1}

    def _git_files(self, dot_git: str) -> Iterator[str]:
        """Yield the paths through which a repository could be made to run a program."""
        yield f"{os.path.dirname(dot_git)}/HEAD"  # with it, Git may take the folder itself for a repository
        folder = repositories.git_folder(dot_git)
        if folder and (self._can_change(folder) or folder != dot_git):
            for member in repositories.family(folder):
                self._git_folders.add(member)
                yield from (f"{member}/{name}" for name in (*CONTROL_FILES, _REBASE_STEPS))

    def _can_change(self, path: str) -> bool:
        return next((access for place, access, _ in self._rules if within(path, place)), "read") == "write"

    def _may_lose_mount(self, path: str) -> bool:
        """Return whether this is a Git configuration in a writable folder.

        Git replaces its configuration by renaming. Done from outside, that drops the read-only mount on it.
        """
        folder, name = os.path.split(path)
        return name == "config" and folder in self._git_folders and self._can_change(folder)

    def _is_dangerous(self, path: str, old: State | None, new: State) -> bool:
        """Return whether a changed path could now steer Git or Zuno, and so must be set aside."""
        folder, name = os.path.split(path)
        mode, content = new
        if os.path.realpath(folder) != folder:
            return False  # the link is dealt with; what lies behind it may not be the command's
        if name == "HEAD" and f"{folder}/.git" in self._names:
            return stat.S_ISLNK(mode) or content.startswith(b"ref:") or content.strip().isalnum()
        if name == ".git":
            return old is not None  # a new repository is judged by its files
        if stat.S_ISLNK(mode) or len(content) >= MAX_SAVED_BYTES:
            return True
        if folder in self._git_folders and name in CONTROL_FILES:
            return self._redirects_git(folder, name, old[1] if old else b"", content)
        if path.endswith(_REBASE_STEPS):
            return bool(_exec_steps(content) - _exec_steps(old[1] if old else b""))
        return not (name.endswith(".sample") and folder.endswith("/hooks"))

    def _redirects_git(self, folder: str, name: str, old: bytes, new: bytes) -> bool:
        """Return whether a change to one of Git's control files goes beyond the harmless settings."""
        if name == "commondir":
            return new.strip() != b"../.." or not os.path.dirname(folder).endswith("/worktrees")
        if name in ("hooks", "gitdir"):
            return False  # each hook is judged by itself
        if old and was_written(self._journal, [f"{folder}/{name}"]):  # judged as a draft would be
            worktree = os.path.dirname(folder)
            return bool(
                git_config.refused_change(
                    old,
                    new,
                    lambda path: self.reaches(os.path.join(worktree, path)),
                    installs_hooks=self._installs_hooks,
                )
            )
        for key, value in set(repositories.settings(new)) - set(repositories.settings(old)):
            if key == "core.worktree" and self._can_change(os.path.realpath(os.path.join(folder, value))):
                continue
            if not git_config.is_harmless(key):
                return True
        return False


def _exec_steps(rebase_steps: bytes) -> set[bytes]:
    """Return the lines of a rebase's to-do list that run a command."""
    return {line for line in rebase_steps.split(b"\n") if line.split()[:1] in ([b"x"], [b"exec"])}


def _state(path: str, status: os.stat_result) -> State:
    if stat.S_ISLNK(status.st_mode):
        return status.st_mode, os.fsencode(os.readlink(path))
    return status.st_mode, read(path, MAX_SAVED_BYTES) if stat.S_ISREG(status.st_mode) else b""


def _set_aside(path: str) -> str:
    """Rename a path so that nothing obeys it, and return the notice for that."""
    aside = f"{path}.blocked-{os.urandom(3).hex()}"
    try:
        folder = os.path.dirname(path)
        if not os.access(folder, os.W_OK):
            os.chmod(folder, os.stat(folder).st_mode | stat.S_IWUSR)
        os.rename(path, aside)
    except OSError as error:
        return f"{path} is protected, but was changed and cannot be renamed ({error.strerror}). Check it."
    renamed = f"{path} is protected, and was written while a command ran. It has been renamed to {aside}."
    return f"{renamed} If a person made it, they can rename it back once the command has ended."


def _separate(path: str) -> None:
    """Replace a file by a copy, so that its hard links no longer lead to it."""
    copy = f"{path}.{os.urandom(3).hex()}"
    with suppress(OSError):
        if _restore(copy, _state(path, os.lstat(path))):
            os.replace(copy, path)


def _restore(path: str, state: State) -> bool:
    """Make a path again as it was, and return whether that worked."""
    mode, content = state
    with suppress(OSError):
        if os.path.realpath(os.path.dirname(path)) != os.path.dirname(path) or len(content) >= MAX_SAVED_BYTES:
            return False
        if stat.S_ISDIR(mode):
            os.mkdir(path, stat.S_IMODE(mode))
        elif stat.S_ISLNK(mode):
            os.symlink(content, path)
        else:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, stat.S_IMODE(mode))) as file:
                file.write(content)
        return True
    return False
