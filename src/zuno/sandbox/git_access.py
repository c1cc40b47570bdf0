"""What one command may do to the repository beyond committing: settings, worktrees, submodules, Skills and hooks.

Where Git has to replace a protected path, the path gets no read-only mount, and the `Watch` judges it afterwards.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from zuno.sandbox import authorship, repositories
from zuno.sandbox.api import Command, Exit
from zuno.sandbox.git_config import ConfigDraft, additions_to_report
from zuno.sandbox.plan import Openings
from zuno.sandbox.repositories import entries, read
from zuno.sandbox.watch import MAX_SAVED_BYTES, Watch
from zuno.system.sandbox_policy import SandboxPolicy, within

MAX_SHOWN_BYTES = 4000  # of a hook that has been installed
_DELETION_FAILED = 255  # the exit code of `git worktree remove`, whose refusals have 128

# Words in a script that make it worth opening something. They grant nothing: the outcome is judged either way.
_SETS_CONFIG = r"\s(?:branch|checkout|switch|push|worktree|config|remote|submodule|lfs|sparse-checkout)\b"
_CHECKS_OUT = r"\b(?:checkout|switch|merge|rebase|pull|cherry-pick|revert|reset|restore|stash|bisect|worktree)\b"
_REMOVES_WORKTREES = r"\bworktree\s+(?:remove|prune|move)\b"
_ONLY_REMOVES_A_WORKTREE = r"\A\s*git\s+worktree\s+remove\s[^;&|`(\n]+\s*\Z"
_UPDATES_SUBMODULES = r"\bsubmodule\b|--recurse-submodules"
_RUNS_PREPARE = r"\b(?:npm|pnpm|yarn|bun)\b"


class GitAccess:
    """Prepares the repository for one command, and settles afterwards what it did. The session makes one for each."""

    def __init__(self, command: Command, sandbox_policy: SandboxPolicy) -> None:
        self._command = command
        self._policy = sandbox_policy
        self._root = str(sandbox_policy.root)
        self._is_granted = command.git_metadata and sandbox_policy.mode != "read-only"
        self._folder = repositories.git_folder(f"{self._root}/.git") if self._is_granted else None
        self._common = repositories.common_folder(self._folder) if self._folder else ""
        self._draft: ConfigDraft | None = None
        self._old_config: bytes | None = None  # if the command writes the real file, for want of a draft
        self._old_hooks: dict[str, bytes] = {}  # as they were before an installer
        self._commits: list[str] = []  # as they were before a command that may check files out
        self._old_worktrees = [path for path in command.git.passing_worktrees if os.path.exists(f"{path}/.git")]

    def widen(self, sandbox_policy: SandboxPolicy) -> SandboxPolicy:
        """Return a policy in which the approved worktrees that the command works in are writable too."""
        used = map(Path, self._command.git.used_worktrees)
        return replace(sandbox_policy, writable=(*sandbox_policy.writable, *used))

    def new_names(self) -> list[str]:
        """Return the `.git` of each worktree that the command adds or removes outside the writable folders."""
        return [f"{path}/.git" for path in self._command.git.passing_worktrees]

    async def open(self, new_folder: Callable[[], str] | None) -> Openings:
        """Return what the command's plan must open. `new_folder` names one for a draft, if the backend can show it."""
        if not self._folder:
            return Openings()
        grant = self._command.git
        self._old_hooks = self._hooks() if grant.installs_hooks else {}
        watched = [*self._hook_folders(), *self._removable_worktrees()]
        config = f"{self._common}/config"
        if (grant.installs_hooks or self._names(_SETS_CONFIG)) and not self._user_protects(config):
            if new_folder:
                self._draft = ConfigDraft(config, new_folder())
            else:
                watched.append(config)
                self._old_config = read(config)
        if self._names(_UPDATES_SUBMODULES):
            watched += self._submodule_files()
        if self._names(r"\ssparse-checkout\b"):
            watched.append(f"{self._folder}/config.worktree")
        if self._names(_CHECKS_OUT):
            self._commits = await authorship.known_commits(self._policy.root)
            if not self._command.sink and _can_be_put_back(skills := f"{self._root}/.agents"):
                watched.append(skills)
        for path in grant.passing_worktrees:
            os.makedirs(path, exist_ok=True)
        return Openings(self._draft, grant.passing_worktrees, tuple(watched))

    async def accept_checkouts(self, watch: Watch) -> list[str]:
        """Have the watch accept each protected folder in which only Git's own content has come or gone.

        A command that cannot change the repository has not chosen that content, so it came by the user's Git. A
        command's own checkout may bring Skills, which run nothing outside the sandbox, from commits older than itself.
        What it replaces may also be in a commit that it made, as with `git stash`.
        """
        root = self._policy.root
        notices = []
        for folder, change in watch.changed_folders().items():
            written = authorship.was_written(self._command.journal, change.paths)
            if written is False or not entries(os.path.dirname(folder)):
                continue  # the watch keeps it anyway, or it went with its worktree
            if self._is_granted:
                commits = self._commits if folder.endswith("/.agents") else []
            else:
                commits = ["HEAD"] if written is None else []
            if not commits or not await authorship.are_committed(root, commits, folder, change.new.values()):
                continue
            if self._is_granted:
                commits = [*commits, *await authorship.known_commits(root)]
            if await authorship.are_committed(root, commits, folder, change.old.values()):
                watch.accept(folder)
                if self._is_granted:
                    count = len(change.paths)
                    notices.append(f"Git changed {count} of the files in {folder}, to what a commit holds.")
        return notices

    def settle(self, watch: Watch, names: Sequence[str]) -> list[str]:
        """Remove the folders of worktrees that are gone, enforce the watch and save the draft. Return the notices."""
        grant = self._command.git
        notices = []
        for path in grant.passing_worktrees if self._folder else ():
            with suppress(OSError):
                os.rmdir(path)
                if path in self._old_worktrees and self._names(_REMOVES_WORKTREES):
                    notices.append(f"The worktree {path} is gone: Zuno has deleted the folder that Git emptied.")
        installs_hooks = grant.installs_hooks and bool(self._folder)
        for folder in self._hook_folders() if installs_hooks else ():
            watch.accept(folder)
        notices += watch.enforce(names)
        if self._draft:
            notices += self._draft.settle(
                lambda path: watch.reaches(os.path.join(self._root, path)), installs_hooks=grant.installs_hooks
            )
        if self._old_config is not None:
            config = f"{self._common}/config"
            notices += [f"{config} now has {added}" for added in additions_to_report(self._old_config, read(config))]
        return notices + self._describe_new_hooks() if installs_hooks else notices

    def outcome(self, result: Exit) -> Exit:
        """Return a success in place of Git's failure to delete a worktree's folder, if `settle` has deleted it.

        The failure of a longer script stands, since it may have kept the rest from running.
        """
        is_gone = self._old_worktrees and not any(map(os.path.exists, self._old_worktrees))
        if is_gone and result.code == _DELETION_FAILED and self._names(_ONLY_REMOVES_A_WORKTREE):
            return replace(result, text="", code=0)
        return result

    def _hooks(self) -> dict[str, bytes]:
        """Return the content of each file in the folders where Git looks for hooks."""
        named = repositories.configured_paths(self._common, self._root, str(self._policy.home))
        files = (file for folder in (f"{self._common}/hooks", *named) for file in sorted(Path(folder).rglob("*")))
        return {str(file): read(str(file)) for file in files if file.is_file()}

    def _describe_new_hooks(self) -> list[str]:
        """Return notices that show each hook which Git would not have run before, whoever wrote it."""
        by_content: dict[bytes, list[str]] = {}
        for path, content in self._hooks().items():
            if self._old_hooks.get(path) != content:
                by_content.setdefault(content, []).append(os.path.relpath(path, self._root))
        return [f"Installed as {', '.join(paths)}:\n{_excerpt(content)}" for content, paths in by_content.items()]

    def _names(self, pattern: str) -> bool:
        return re.search(pattern, self._command.script) is not None

    def _user_protects(self, path: str) -> bool:
        return any(within(path, str(protected)) for protected in self._policy.protected)

    def _hook_folders(self) -> list[str]:
        """Return the folders of hooks that an approved installer writes, or that husky writes again unchanged."""
        named = repositories.configured_paths(self._common, self._root, str(self._policy.home))
        husky = [path for path in named if path.endswith("/_")]
        if self._command.git.installs_hooks:
            return [f"{self._common}/hooks", *husky]
        return husky if self._names(_RUNS_PREPARE) else []

    def _submodule_files(self) -> Iterator[str]:
        """Yield each submodule's configuration and `.git` file, which Git writes anew or removes."""
        for member in repositories.family(self._common):
            if "/modules/" in member.removeprefix(self._common):
                yield f"{member}/config"
                for key, value in repositories.settings(read(f"{member}/config")):
                    dot_git = os.path.realpath(os.path.join(member, value, ".git"))
                    if key == "core.worktree" and repositories.git_folder(dot_git) == member:
                        yield dot_git

    def _removable_worktrees(self) -> list[str]:
        """Return the other linked worktrees and Git's records of them, if the command may remove one."""
        if not self._names(_REMOVES_WORKTREES):
            return []
        paths = []
        for name in entries(f"{self._common}/worktrees"):
            record = f"{self._common}/worktrees/{name}"
            dot_git = os.path.realpath(os.path.join(record, os.fsdecode(read(f"{record}/gitdir")).strip("\n\0")))
            worktree = os.path.dirname(dot_git)
            if record != self._folder:
                paths.append(record)
                if repositories.git_folder(dot_git) == record and not within(self._root, worktree):
                    paths.append(worktree)
        return paths


def _excerpt(content: bytes) -> str:
    text = content[:MAX_SHOWN_BYTES].decode(errors="replace").rstrip()
    return text if len(content) <= MAX_SHOWN_BYTES else f"{text}\n[{len(content) - MAX_SHOWN_BYTES} more bytes]"


def _can_be_put_back(folder: str) -> bool:
    """Return whether a watch could restore all that is in a folder."""
    try:
        return not os.path.islink(folder) and all(
            path.lstat().st_size < MAX_SAVED_BYTES for path in Path(folder).rglob("*")
        )
    except OSError:
        return False
