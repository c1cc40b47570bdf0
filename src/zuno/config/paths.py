"""Where Zuno keeps things, and which project it was started in.

That includes telling a person's home folder from a project in which `HOME` merely points, as in many containers.
"""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from msgspec import DecodeError, Struct, json

from zuno.config.files import replace_text
from zuno.core.errors import ConfigError

_DATABASE = "zuno.db"
OWN_SKILL_FOLDERS = ("skill", "skills")
EXTERNAL_SKILL_FOLDERS = (".agents/skills", ".claude/skills")  # shared with other agents

# A folder in which somebody logs in has one of these.
_SIGNS_OF_A_PERSON = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".zshrc", ".zshenv", ".zprofile", ".zlogin"),
    *(".cshrc", ".tcshrc", ".kshrc", ".xprofile", ".vimrc", ".config/fish", ".config/nushell", ".config/autostart"),
    *("Desktop", "Library/Preferences"),
)
_SIGNS_OF_A_PROJECT = (
    *("README.md", "Dockerfile", "src", "Makefile", "CMakeLists.txt", "package.json", "pyproject.toml"),
    *("setup.py", "requirements.txt"),
    *("Cargo.toml", "go.mod", "pom.xml", "build.gradle", "build.gradle.kts", "Gemfile", "composer.json", "mix.exs"),
)
# What is later run or obeyed outside the sandbox because it is under `HOME`.
_HOME_SETTINGS = (
    *(name for name in _SIGNS_OF_A_PERSON if "/" not in name),
    ".config",
    ".local/bin",
    ".local/lib",
    ".ssh",
)


class Paths(Struct, frozen=True):
    """The user's folders and the project's. Finding them needs no configuration."""

    home: Path
    config: Path
    data: Path
    cache: Path
    database: Path | None  # None keeps the record in memory
    cwd: Path
    worktree: Path  # the root of the Git worktree around `cwd`, or `cwd` itself: see `repository_around`

    @classmethod
    def discover(cls, cwd: Path, env: Mapping[str, str]) -> "Paths":
        """Return the paths for a working directory, from `HOME`, the XDG variables and `ZUNO_DB`."""
        if not cwd.is_dir():
            raise ConfigError(f"{cwd} is not a directory")
        cwd = cwd.resolve()
        try:
            home = Path(env.get("HOME") or Path.home())
        except RuntimeError:
            raise ConfigError("HOME is not set, and this user has no home folder. Set HOME to a folder.") from None

        def xdg(variable: str, default: str) -> Path:
            value = env.get(variable, "")  # the XDG specification has relative values ignored
            return (Path(value) if value.startswith("/") else home / default) / "zuno"

        data = xdg("XDG_DATA_HOME", ".local/share")
        database = env.get("ZUNO_DB") or _DATABASE
        return cls(
            home=home,
            config=xdg("XDG_CONFIG_HOME", ".config"),
            data=data,
            cache=xdg("XDG_CACHE_HOME", ".cache"),
            database=None if database == ":memory:" else data / database,
            cwd=cwd,
            worktree=repository_around(cwd, home) or cwd,
        )

    @property
    def project_folders(self) -> list[Path]:
        """The folders that may hold project configuration, from the worktree's root down to the working directory."""
        depth = len(self.cwd.parts) - len(self.worktree.parts)
        return [*reversed(self.cwd.parents[:depth]), self.cwd]

    def error_log(self, root: str) -> Path:
        """Return the file that takes the standard error of a detached session's process."""
        return self.data / "detached" / f"{root}.log"

    def data_folder(self, kind: str) -> Path:
        """Return this project's own folder among Zuno's data of one kind, such as its snapshots."""
        return self.data.resolve() / kind / project_key(self.worktree)

    @property
    def named_worktrees(self) -> Path:
        """The folder of the worktrees that `--worktree` makes. It is beside the data, which commands may not read."""
        return self.data.with_name("zuno-worktrees").resolve()

    @property
    def logs(self) -> Path:
        return self.data / "log"

    @property
    def attachments(self) -> Path:
        """The folder of attached files.

        Each database has its own, since deleting a session removes those that its database no longer needs.
        """
        if self.database is None:
            return self.data / "attachments-in-memory"
        usual = self.data / _DATABASE
        if self.database == usual or (database := self.database.resolve()) == usual.resolve():
            return self.data / "attachments"

        return self.data / f"attachments-{database.stem}-{crc32(bytes(database)):08x}"

    @property
    def tool_output(self) -> Path:
        """The folder in which output that is too long for the model is saved whole."""
        return self.data / "tool-output"


class NamedWorktree(Struct, frozen=True):
    """The record of a Git worktree that `--worktree` has made. It is kept beside it, where no agent writes.

    It outlasts the worktree, whose sessions thus stay with its name.
    """

    name: str
    origin: str  # the project that it was made from
    copied: tuple[str, ...] = ()  # the configuration that it was given, since that was not committed
    linked: tuple[str, ...] = ()  # its dependency folders, which link to the origin's
    sources: tuple[str, ...] = ()  # its folders that must come before the origin's editable install
    is_set_up: bool = False
    is_being_made: bool = False  # no session has worked in these files
    is_removed: bool = False

    @classmethod
    def at(cls, root: Path, paths: Paths) -> "NamedWorktree | None":
        """Return the record of the worktree at `root`, or None if that is any other project."""
        if root.parent.parent == paths.named_worktrees:
            with suppress(OSError, DecodeError):
                return json.decode(cls.file_of(root).read_bytes(), type=cls)
        return None

    @classmethod
    def all_of(cls, origin: str, paths: Paths) -> "dict[Path, NamedWorktree]":
        """Return the records of a project's worktrees by root. They stay where they were made if the project moves."""
        roots = (file.with_name(file.stem[1:]) for file in paths.named_worktrees.glob("*/.*.json"))
        return {root: record for root in roots if (record := cls.at(root, paths)) and record.origin == origin}

    def save(self, root: Path) -> None:
        """Write this as the record of the worktree at `root`."""
        replace_text(self.file_of(root), json.encode(self).decode())

    @staticmethod
    def file_of(root: Path) -> Path:
        return root.with_name(f".{root.name}.json")

    @property
    def branch(self) -> str:
        return f"zuno/{self.name}"


def is_first_time(paths: Paths, topic: str) -> bool:
    """Return whether a topic has yet to be told, and record that it now is."""
    marker = paths.data / "told" / hashlib.sha256(os.fsencode(topic)).hexdigest()[:16]
    if os.path.exists(marker):
        return False
    with suppress(OSError):  # it is then told again
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return True


def project_key(project: Path | str) -> str:
    """Return the name of a project's folder among Zuno's data of each kind."""
    return hashlib.sha256(os.fsencode(project)).hexdigest()[:16]


def repository_around(folder: Path, home: Path) -> Path | None:
    """Return the root of the nearest Git worktree that holds a resolved folder, if there is one.

    A repository in or above a person's home folder keeps dotfiles. It does not make one project of all below it.
    """
    root = next((place for place in (folder, *folder.parents) if is_repository(place)), None)
    if root and root != folder and (home := home.resolve()).is_relative_to(root):
        return root if is_project_around_home(root, home, is_chosen=False) else None
    return root


def is_repository(folder: Path) -> bool:
    """Return whether a folder is the root of a Git worktree.

    Other tools leave empty `.git` folders behind, and one in /tmp must not make all of /tmp the workspace.
    """
    return (folder / ".git").is_file() or (folder / ".git/HEAD").exists()


def is_project_around_home(root: Path, home: Path, *, is_chosen: bool) -> bool:
    """Return whether a folder that is or holds the resolved home folder is a project, in which nobody lives.

    Being a repository shows that only for a folder that `is_chosen`, by starting Zuno in it. Dotfiles have one too.
    """
    if root == root.parent or not home.is_relative_to(root):
        return False
    is_lived_in = any(os.path.lexists(home / name) for name in _SIGNS_OF_A_PERSON)
    signs = (*_SIGNS_OF_A_PROJECT, ".git") if is_chosen else _SIGNS_OF_A_PROJECT
    return not is_lived_in and any(os.path.exists(root / name) for name in signs)


def settings_in(home: Path) -> list[Path]:
    """Return the places in a home folder that stay protected when the project around it is writable."""
    return [home / name for name in _HOME_SETTINGS]
