"""From a confinement and the files as they are now, to the rules that every backend enforces."""

import os
import stat
import sys
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct

from zuno.sandbox import repositories
from zuno.sandbox.git_config import ConfigDraft
from zuno.sandbox.repositories import CONTROL_FILES, lstat
from zuno.system.sandbox_policy import SandboxPolicy, within
from zuno.system.spawner import Rule, View

_INSIDE_HIDDEN = {"open": "read", "read": "hide", "refuse": "hide"}  # what an access means under a hidden folder


class MountPlan(Struct, frozen=True):
    """What one command may see and change. A backend enforces `view`, and a `Watch` covers the rest."""

    view: View
    protected: list[str]  # to be read-only, including those that cannot be mounted on: links, and what is missing
    git_folders: list[str]
    watched: list[str]  # those of the protected paths that have been left writable


class Openings(Struct, frozen=True):
    """The exceptions to the usual rules that one Git command gets."""

    draft: ConfigDraft | None = None
    writable: tuple[str, ...] = ()
    watched: tuple[str, ...] = ()  # the protected paths at and beneath these are left to the `Watch`


_NO_OPENINGS = Openings()


def make_plan(
    sandbox_policy: SandboxPolicy,
    names: Sequence[str],
    *,
    temp: str,
    caches: str,
    shown_as_tmp: str = "",
    needed: Sequence[str] = (),
    git_metadata: bool = False,
    openings: Openings = _NO_OPENINGS,
    holds_nested_rules: bool = True,
) -> MountPlan:
    """Return the plan for one command.

    `names` are the protected names in the roots. `needed` paths stay in sight even if they are under /tmp. With
    `git_metadata`, repositories are writable apart from their hooks and configuration. `shown_as_tmp` is a second
    temp folder, which takes the first one's place at /tmp.
    """
    shown_as_tmp = shown_as_tmp or temp
    home = str(sandbox_policy.home)
    roots = list(map(str, sandbox_policy.roots))
    writable = [temp, shown_as_tmp, caches, *openings.writable]
    protected = [*map(str, sandbox_policy.protected), f"{home}/.gitconfig", f"{home}/.config/git"]
    if sandbox_policy.mode == "read-only":
        git_metadata = False
    else:
        writable += map(str, sandbox_policy.open_roots)
    git_folders: list[str] = []
    for name in names:
        folder = repositories.git_folder(name) if name.endswith("/.git") else None
        if folder != name or not git_metadata:
            protected.append(name)
        if not folder:
            continue
        common = repositories.common_folder(folder)
        git_folders += (folder, common)
        protected += repositories.configured_paths(common, os.path.dirname(name), home)
        if not git_metadata:
            protected += (folder, common)
            continue
        if folder != name and repositories.belongs_to(folder, name):
            writable.append(common)
        protected += (f"{member}/{file}" for member in repositories.family(folder) for file in CONTROL_FILES)
    real = {path: _real(path, writable) for path in _inside(dict.fromkeys(protected), writable)}

    # Later entries win.
    access = dict.fromkeys((*sandbox_policy.hidden, os.path.dirname(temp)), "hide")
    access |= dict.fromkeys((*roots, *map(str, sandbox_policy.readable)), "open")
    access |= dict.fromkeys(writable, "write")
    access |= dict.fromkeys(_inside(writable, map(str, sandbox_policy.protected)), "read")
    if holds_nested_rules:  # elsewhere, a change to these is taken back after the command
        read_only = _inside(sandbox_policy.find_read_only(), writable)
        access |= {path: "read" for path in read_only if access.get(path) != "hide"}
    users_own = set(map(str, sandbox_policy.protected))
    watched = set(_inside(real.values(), openings.watched)) - users_own
    if git_metadata and not holds_nested_rules:  # there is no draft, and Git replaces these files to change them
        watched |= {path for path in real.values() if path.endswith(("/config", "/config.worktree"))} - users_own
    access |= {path: "read" for path in real.values() if access.get(path) != "hide" and path not in watched}
    if (draft := openings.draft) and access.get(draft.config) == "read":
        access |= {draft.folder: "write", draft.config: draft.path}
    kept = _kept_in_tmp((*access, *git_folders, *needed, home, sys.executable, sys.base_prefix, __file__))
    for path in sandbox_policy.concealed:  # only now, since hiding a file must not bring its folder in /tmp into sight
        if holds_nested_rules or not _inside([path], writable):  # or nothing new beside it could be read
            access[path] = "hide" if os.path.isdir(path) else "refuse"
    view = (_existing_rules(access), sandbox_policy.network, shown_as_tmp, kept)
    guarded = {*real, *real.values()} - (set() if holds_nested_rules else users_own)  # these may be too large to watch
    return MountPlan(view, list(guarded), git_folders, sorted(watched))


def _existing_rules(access: dict[str, str]) -> tuple[Rule, ...]:
    """Return the rules for paths that exist. With the inode in a rule, a replaced file makes a new view."""
    existing = {path: status for path in access if (status := lstat(path)) and not stat.S_ISLNK(status.st_mode)}
    return _effective_rules(tuple((path, access[path], status.st_ino) for path, status in existing.items()))


@lru_cache(maxsize=64)
def _effective_rules(existing: tuple[Rule, ...]) -> tuple[Rule, ...]:
    """Return the rules that change what a path inherits, parents first, after the pins that they need.

    A pin keeps a writable folder above a rule from being renamed.
    """
    rules: list[Rule] = []
    pins: dict[str, None] = {}
    above = [("/", "read")]
    for path, asked, inode in sorted(existing, key=lambda rule: rule[0].split("/")):
        while not within(path, above[-1][0]):
            above.pop()
        parent, inherited = above[-1]
        wanted = _INSIDE_HIDDEN.get(asked, asked) if inherited == "hide" else asked
        if wanted in ("open", inherited):
            continue
        rules.append((path, wanted, inode))
        above.append((path, wanted))
        while inherited == "write" and (path := os.path.dirname(path)) != parent:
            pins[path] = None  # or it could be moved aside, protection and all, and made anew
    return (*((path, "pin", 0) for path in sorted(pins)), *rules)


def _kept_in_tmp(paths: tuple[str, ...]) -> tuple[str, ...] | None:
    """Return the entries of the host's /tmp that a private one must not cover, or None if /tmp itself is named."""
    names = _names_in_tmp(paths)
    if "" in names or os.path.islink("/tmp"):
        return None
    return tuple(name for name in names if (status := lstat(f"/tmp/{name}")) and stat.S_ISDIR(status.st_mode))


@lru_cache(maxsize=64)
def _names_in_tmp(paths: tuple[str, ...]) -> list[str]:
    return sorted({f"{path}/".split("/")[2] for path in _inside(paths, ["/tmp"])})


def _inside(paths: Iterable[str], folders: Iterable[str]) -> list[str]:
    """Return those of the paths that are one of the folders, or lie within one."""
    starts = tuple(f"{folder.removesuffix('/')}/" for folder in folders)
    return [path for path in paths if f"{path}/".startswith(starts)]


def _real(path: str, resolved_folders: list[str]) -> str:
    """Return a path with its links resolved, which is quick if its parent is one of the `resolved_folders`."""
    return repositories.resolved(path) if path.rpartition("/")[0] in resolved_folders else os.path.realpath(path)
