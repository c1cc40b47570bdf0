"""The variables that a command sees, and the tool caches and Python environment to which they point.

Each project has caches of its own, so that none can poison another's. Its Python environment is made active for
confined commands, as its developer would do before working in it.
"""

import os
import re
import zlib
from collections.abc import Collection, Mapping
from itertools import chain
from pathlib import Path

from zuno.core.patterns import LazyPattern
from zuno.core.secrets import is_secret_variable
from zuno.sandbox.api import Command
from zuno.system.sandbox_policy import within
from zuno.system.search_path import GIVEN_PATH, absolute_folders

# Nobody is there to page, edit or type a password.
_UNATTENDED = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",  # keeps the message that Git proposes, so `git rebase --continue` works
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
}
TEMP_VARIABLES = ("TMPDIR", "TMP", "TEMP")
_ZUNO_SECRETS = ("ZUNO_AUTH_CONTENT", "ZUNO_CONFIG_CONTENT", "ZUNO_SERVER_PASSWORD")
# These start empty on every backend. `stores` has the folders whose content is worth keeping.
_CACHES = {
    "CHROME_CONFIG_HOME": "chrome",  # even a headless one writes beside the user's profile, which is hidden
    "UV_PYTHON_BIN_DIR": "bin",
    "MPLCONFIGDIR": "matplotlib",
    "GOCACHE": "go-build",
    "GOLANGCI_LINT_CACHE": "golangci-lint",
    "YARN_CACHE_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "DENO_DIR": "deno",
    "CCACHE_DIR": "ccache",
    "ZIG_GLOBAL_CACHE_DIR": "zig",
}

# Zuno judges these as the system's programs, and lets `git` write in `.git`. No real environment has its own, so one
# that does is not used.
_SYSTEM_PROGRAMS = (
    *("sh", "bash", "dash", "zsh", "env", "git", "ssh", "curl", "wget", "ls", "cat", "head", "tail", "wc", "sort"),
    *("grep", "find", "xargs", "sed", "awk", "diff", "cp", "mv", "rm", "mkdir", "touch", "tee"),
)
_STARTS_WITH_PYTHON = LazyPattern(r"\s*(?:cd [\w./-]+ && )?(?:python[\d.]*|pip[\d.]*|pytest|uv)(?:\s|$)")


def unconfined(env: Mapping[str, str], secret_names: Collection[str]) -> dict[str, str]:
    """Return the environment of an unconfined command: the user's own, less the keys that Zuno itself uses."""
    kept = {name: value for name, value in env.items() if name not in secret_names and name not in _ZUNO_SECRETS}
    return kept | _UNATTENDED


def passed(env: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    """Return the variables that the user lets commands have, however secret they look."""
    return {name: env[name] for name in names if name in env and name not in _ZUNO_SECRETS}


def withheld(env: Mapping[str, str], passed_names: Collection[str]) -> list[str]:
    """Return the names of the user's variables that confined commands lack, and that the user could pass."""
    secret = (name for name, value in env.items() if value and is_secret_variable(name, value))
    return [name for name in secret if name not in (*passed_names, *_ZUNO_SECRETS) and not _is_address(name)]


def _is_address(name: str) -> bool:
    """Return whether a variable names a proxy, a registry or a socket, which passing it would not put in reach."""
    return re.search(r"(?i)_(?:proxy|sock)$|^goproxy$|index(?:_url)?$|registry$", name) is not None


def confined(env: Mapping[str, str], *, caches: str, temp: str, network: bool) -> dict[str, str]:
    """Return the environment of a confined command: without secrets, and with its own caches and temp folder."""
    # Offline a proxy is out of reach, and would only swallow requests to the loopback.
    proxies = {name for name in env if name.upper().endswith("_PROXY")}
    kept = {name: value for name, value in env.items() if name not in proxies and not is_secret_variable(name, value)}
    if network:
        kept |= {name: env[name] for name in sorted(proxies)}
    kept |= {name: f"{caches}/{folder}" for name, folder in _CACHES.items()}
    kept["UV_LINK_MODE"] = "copy"  # a hard link cannot cross mounts, and uv would warn each time
    kept["TMPPREFIX"] = f"{temp}/zsh"  # for zsh's here-documents
    return kept | dict.fromkeys(TEMP_VARIABLES, temp)


def with_git_attributes(env: dict[str, str], file: Path | None) -> dict[str, str]:
    """Return the variables, with those added that make Git take its global attributes from `file`.

    It is the variable that `git -c` sets. Git before 2.31 would ignore `GIT_CONFIG_COUNT`, and show the denied files.
    """
    if file is None:
        return env
    setting = f"core.attributesFile={file}".replace("'", r"'\''")
    given = env.get("GIT_CONFIG_PARAMETERS", "")
    return env | {"GIT_CONFIG_PARAMETERS": f"{given} '{setting}'".lstrip()}


def may_activate_virtualenv(command: Command) -> bool:
    """Return whether a command may have the project's Python environment active.

    Agents can write to `.venv`. Whoever approves the network for `gh` or `npm` expects the system's program, so an
    approved command has it only if it plainly runs Python's own tools.
    """
    return not command.escalate or bool(_STARTS_WITH_PYTHON.compiled.match(command.script))


def with_relative_path(env: dict[str, str], cwd: Path) -> dict[str, str]:
    """Return the variables with the relative entries of the user's PATH, such as `./bin`, taken from `cwd`.

    Agents can write to those, so one that has its own `git`, `sh` or the like is left out, as a `.venv` would be.
    """
    if not env.get("PATH"):
        return env
    folders = absolute_folders(env["PATH"])  # in a copy of the workspace, these differ from the user's
    place = 0
    for entry in given_path(env):
        if entry.startswith("/"):
            place = folders.index(entry, place) + 1 if entry in folders[place:] else place
        elif _is_harmless(folder := os.path.normpath(os.path.join(cwd, entry))):
            folders.insert(place, folder)
            place += 1
    return env | {"PATH": ":".join(folders)}


def given_path(env: Mapping[str, str]) -> list[str]:
    """Return the entries of PATH as the user has it, the relative ones too."""
    return (env.get(GIVEN_PATH) or env.get("PATH", "")).split(":")


def with_virtualenv(env: dict[str, str], cwd: Path, root: Path) -> dict[str, str]:
    """Return the variables with the nearest `.venv` from `cwd` up to `root` active, unless the user has one active."""
    if _has_active_environment(env):
        return env
    for folder in chain([cwd], cwd.parents) if within(str(cwd), str(root)) else (root,):
        venv = f"{folder}/.venv"
        if _is_usable(venv):
            return env | {"VIRTUAL_ENV": venv, "PATH": f"{venv}/bin:{env.get('PATH') or os.defpath}"}
        if folder == root:
            break
    return env


def _has_active_environment(env: Mapping[str, str]) -> bool:
    """Return whether the user has chosen an environment. Conda activates its `base` in every shell, unasked."""
    return bool(env.get("VIRTUAL_ENV") or (env.get("CONDA_PREFIX") and env.get("CONDA_DEFAULT_ENV") != "base"))


def _is_usable(venv: str) -> bool:
    return os.path.isfile(f"{venv}/pyvenv.cfg") and _is_harmless(f"{venv}/bin")


def _is_harmless(folder: str) -> bool:
    """Return whether a folder may be on PATH: it stands in for no system program, and has no colon in its name."""
    return ":" not in folder and not any(os.path.lexists(f"{folder}/{name}") for name in _SYSTEM_PROGRAMS)


def caches_folder(cache: Path) -> Path:
    """Return the folder that holds every project's tool caches, given Zuno's cache folder."""
    return Path(os.path.realpath(cache / "sandbox"))


def cache_name(project: Path, *, read_only: bool) -> str:
    """Return the name of a project's folder there. Read-only agents have one of their own."""
    name = f"{project.name[:40]}-{zlib.crc32(bytes(project)):08x}"
    return f"{name}-read-only" if read_only else name
