"""Lets a command change Git's harmless settings, though the configuration is read-only to it.

In its view the file is a link to a draft, and Git follows links when it writes. The draft is then saved, unless it
changes a setting that could make Git run a program, or the address of a remote that is in use.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from zuno.sandbox.repositories import read

# By section, the keys that run no program whatever their value. A URL is judged further by `refused_change`.
_HARMLESS = {
    "advice": "*",
    "color": "*",
    "column": "*",
    "branch": "remote merge rebase pushremote description vscode-merge-base sort autosetupmerge autosetuprebase",
    "checkout": "defaultremote",
    "commit": "gpgsign verbose cleanup",
    "core": "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf "
    "eol safecrlf quotepath whitespace abbrev longpaths untrackedcache sparsecheckout sparsecheckoutcone",
    "diff": "algorithm renames renamelimit colormoved mnemonicprefix context",
    "extensions": "objectformat refstorage worktreeconfig relativeworktrees",
    "fetch": "prune prunetags",
    "gc": "auto",
    "index": "sparse",
    "init": "defaultbranch",
    "lfs": "repositoryformatversion access locksverify",
    "log": "date decorate follow",
    "merge": "ff conflictstyle renamelimit",
    "pull": "rebase ff",
    "push": "default autosetupremote followtags",
    "rebase": "autosquash autostash updaterefs",
    "remote": "url fetch tagopt prune promisor partialclonefilter gh-resolved",
    "rerere": "enabled autoupdate",
    "status": "short branch",
    "submodule": "url active",
    "tag": "gpgsign sort",
    "user": "name email",
}
# Git ends a key at a NUL, so a heading with one could name any setting.
_HEADING = r'\[([A-Za-z0-9-]+)(?: "([^"\\\x00-\x1f]+)")?\]'
_QUOTED_TEXT = r'(?:[^"\\\x00-\x1f]|\\["\\nt])*+'
_BARE_TEXT = r'(?:[^"\\#;\x00-\x1f]|\\["\\nt])*+'
_COMMENT = r"[ \t]*+[#;].*"
_ENTRY = rf'([A-Za-z][A-Za-z0-9-]*)[ \t]*+=[ \t]*+(?:"({_QUOTED_TEXT})"|({_BARE_TEXT}))(?:{_COMMENT})?'
_NETWORK_URL = r"(?:(?:https?|ssh|git)://\w|\w[\w.@-]*:(?!:|//))[^\s\\#;]*"
_BRANCH_REMOTES = ("branch.remote", "branch.pushremote")  # Git takes any value that names no remote for a URL or a path


class Setting(NamedTuple):
    """One line of a configuration. A line that is not understood has no key, and its text as the value."""

    key: str  # `section.name`, in lower case
    subsection: str
    value: str

    def __str__(self) -> str:
        section, _, name = self.key.partition(".")
        full_key = f"{section}.{self.subsection}.{name}" if self.subsection else self.key
        return f"{full_key} = {self.value}" if self.key else self.value


_LFS_FILTER = (
    Setting("filter.clean", "lfs", "git-lfs clean -- %f"),
    Setting("filter.smudge", "lfs", "git-lfs smudge -- %f"),
    Setting("filter.process", "lfs", "git-lfs filter-process"),
    Setting("filter.required", "lfs", "true"),
)


def is_harmless(key: str) -> bool:
    """Return whether no value of a `section.name` makes Git run a program."""
    section, dot, name = key.partition(".")
    names = _HARMLESS.get(section, "").split()
    return bool(dot) and name.replace("-", "").isalnum() and (name in names or names == ["*"])


def refused_change(old: bytes, new: bytes, can_write: Callable[[str], bool], *, installs_hooks: bool = False) -> str:
    """Return the first change between two configurations that a command may not make, in words, or "" if none.

    `can_write` says whether commands can write to a path from the worktree's root. A push to a repository there would
    run its hooks.
    """
    if re.search(rb"\\\r?\n", old + new):  # it could swallow a heading
        return "a file with a continued line"
    before, after = list(_settings(old)), list(_settings(new))
    tracked = {value for key, _, value in before if key in _BRANCH_REMOTES}
    fixed_remotes = {"origin", *tracked} & _remotes(before)
    branch_notes = _branch_notes(before)

    def is_fixed(setting: Setting) -> bool:
        if setting.key == "remote.url":
            return setting.subsection in fixed_remotes
        if (setting.key, setting.value) in branch_notes:
            return False
        is_approved = installs_hooks and (setting.key == "core.hookspath" or setting in _LFS_FILTER)
        return not is_harmless(setting.key) and not is_approved

    fixed_before, fixed_after = list(filter(is_fixed, before)), list(filter(is_fixed, after))
    if fixed_before != fixed_after:
        changed = sorted(set(fixed_before) ^ set(fixed_after))
        return (changed[0].key or "an unusual line") if changed else "the order of settings"
    known = {".", *tracked, *_remotes(after)}
    for key, _, value in sorted(set(after) - set(before)):
        if key in (*_BRANCH_REMOTES, "checkout.defaultremote") and value not in known:
            return f"{key}, to what is not a remote's name"
        if key == "remote.url" and not re.fullmatch(_NETWORK_URL, value):
            is_plain = re.fullmatch(r"[\w./][\w./ +-]*", value) and os.path.normpath(value) == value.rstrip("/")
            if not is_plain or can_write(value):
                return f"{key}, to a place where commands could plant a hook"
    return ""


def additions_to_report(old: bytes, new: bytes) -> list[str]:
    """Return the new settings of which the user should hear: where a push would go, and all that is not harmless."""
    before = set(_settings(old))
    branch_notes = _branch_notes(before)

    def is_notable(setting: Setting) -> bool:
        if setting.key in _BRANCH_REMOTES:
            return setting.value not in ("origin", ".")
        if (setting.key, setting.value) in branch_notes:
            return False
        return setting.key == "remote.url" or not is_harmless(setting.key)

    return [str(setting)[:200] for setting in sorted(set(_settings(new)) - before) if is_notable(setting)]


def _remotes(settings: Iterable[Setting]) -> set[str]:
    """Return the names of the remotes that have a URL. Git ignores one whose name starts with a slash."""
    return {name for key, name, _ in settings if key == "remote.url" and not name.startswith("/")}


def _branch_notes(settings: Iterable[Setting]) -> set[tuple[str, str]]:
    """Return the keys and values that any branch has.

    Editors keep keys of their own for a branch, which Git moves or removes when the branch is renamed or deleted.
    """
    return {(key, value) for key, _, value in settings if key.startswith("branch.")}


def _settings(config: bytes) -> Iterator[Setting]:
    section = subsection = ""
    for raw in os.fsdecode(config).split("\n"):
        line = raw.strip(" \t\r")
        if heading := re.fullmatch(_HEADING, line):
            section, subsection = heading[1].lower(), heading[2] or ""
        elif section and (entry := re.fullmatch(_ENTRY, line)):
            name, quoted, bare = entry.groups("")
            yield Setting(f"{section}.{name.lower()}", subsection, quoted or bare.rstrip(" "))
        elif line and line[0] not in "#;":
            yield Setting("", f"{section} {subsection}".strip(), line)
            if "[" in line:  # it may open any section
                section = subsection = ""


class ConfigDraft:
    """A copy of a repository's configuration, which one command may write in place of the real file."""

    def __init__(self, config: str, folder: str) -> None:
        self.config = config
        self.folder = folder
        self.path = f"{folder}/config"
        self._original = read(config)
        os.mkdir(folder, 0o700)
        with open(self.path, "xb") as file:
            file.write(self._original)

    def settle(self, can_write: Callable[[str], bool], *, installs_hooks: bool) -> list[str]:
        """Save the draft's changes if `refused_change` has nothing against them, and return the notices."""
        if (drafted := read(self.path)) == self._original:
            return []
        refused = refused_change(self._original, drafted, can_write, installs_hooks=installs_hooks)
        if refused or not drafted:
            return [
                f"{self.config} is protected against this change ({refused or 'its removal'}), so no change to it was "
                'saved. `git -c KEY=VALUE` sets a key for one call; to keep it takes escalate="host".'
            ]
        if not self._save(drafted):
            return [f"{self.config} was in use, changed meanwhile or unwritable, so the settings were not saved."]
        return [f"{self.config} now has {setting}" for setting in additions_to_report(self._original, drafted)]

    def _save(self, drafted: bytes) -> bool:
        """Write the draft to the real file, and return whether that worked.

        It is done in place and under Git's own lock, since replacing the file would drop the read-only mounts on it.
        """
        lock = f"{self.config}.lock"
        with suppress(OSError):
            os.close(os.open(lock, os.O_CREAT | os.O_EXCL, 0o600))
            try:
                with open(os.open(self.config, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as file:
                    if file.read() != self._original:
                        return False
                    # Blank lines first, which do no harm if the disk fills before there are enough.
                    growth = b"\n" * (len(drafted) - len(self._original))
                    if file.write(growth) == len(growth):
                        file.truncate(os.pwrite(file.fileno(), drafted, 0))
                        return True
            finally:
                os.unlink(lock)
        return False
