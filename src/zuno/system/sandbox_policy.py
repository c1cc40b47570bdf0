"""The bounds on one agent's commands and file tools, with the credentials and histories that are kept from them."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct

from zuno.core.globs import FileSet
from zuno.core.permissions import SandboxMode

# Inside a writable root these stay read-only: what they hold is later run or obeyed outside the sandbox.
PROTECTED_NAMES = (".git", ".zuno", ".agents")

# Under the home folder. People type passwords and keys into these.
HISTORIES = (
    *(".bash_history", ".bash_sessions", ".zsh_history", ".zsh_sessions", ".zhistory", ".histfile", ".history"),
    *(".sh_history", ".ash_history", ".config/zsh/.zsh_history", ".local/state/zsh/history"),
    *(".local/state/bash/history", ".local/share/fish/fish_history", ".local/share/atuin", ".local/share/mcfly"),
    *(".config/nushell/history.txt", ".config/nushell/history.sqlite3", ".local/share/powershell/PSReadLine"),
    *(".python_history", ".node_repl_history", ".irb_history"),
    *(".psql_history", ".mysql_history", ".mariadb_history", ".sqlite_history", ".rediscli_history"),
)

# Where other programs keep the user's keys, logins and cookies, under the home folder.
# Files that builds need for other settings, such as Maven's, are hidden only if they hold a login.
CREDENTIALS = (
    # Keys and password managers
    *(".ssh", ".gnupg", ".password-store", ".local/share/keyrings", ".local/share/kwalletd", "Library/Keychains"),
    *(".config/op", ".config/1Password", ".config/Bitwarden", ".config/Bitwarden CLI", ".config/sops/age"),
    # Clouds, clusters and hosting
    *(".aws", ".azure", ".config/gcloud", ".oci", ".kube", ".docker", ".vault-token", ".boto", ".s3cfg"),
    *(".config/containers/auth.json", ".config/helm/registry", ".config/rclone", ".config/doctl", ".config/hcloud"),
    *(".fly/config.yml", ".config/.wrangler/config", ".wrangler/config", ".config/netlify", ".config/stripe"),
    *(".local/share/com.vercel.cli", ".config/configstore/firebase-tools.json", ".pulumi/credentials.json"),
    *(".terraform.d/credentials.tfrc.json", ".databrickscfg", ".kaggle", ".cache/huggingface/token"),
    *(".cache/huggingface/stored_tokens", ".config/temporalio", "Library/Application Support/temporalio"),
    # Git hosts, databases and package registries
    *(".netrc", ".authinfo", ".git-credentials", ".config/git/credentials", ".config/gh", ".config/hub"),
    *(".config/glab-cli", ".pgpass", ".my.cnf", ".mylogin.cnf", ".npmrc", ".pypirc", ".gem/credentials"),
    *(".local/share/gem/credentials", ".cargo/credentials", ".cargo/credentials.toml", ".config/composer/auth.json"),
    *(".composer/auth.json", ".config/pypoetry/auth.toml", ".local/share/uv/credentials"),
    # Other coding agents
    *(".claude/.credentials.json", ".claude.json", ".codex/auth.json", ".local/share/opencode/auth.json"),
    *(".gemini/oauth_creds.json", ".config/github-copilot", ".pi/agent/auth.json"),
    # Browsers and mail, with their cookies and saved passwords
    *(".mozilla", ".config/mozilla", ".thunderbird", ".config/google-chrome", ".config/chromium"),
    *(".config/BraveSoftware", ".config/microsoft-edge", "snap/firefox", "snap/chromium", "Library/Cookies"),
    *(f"Library/Application Support/{name}" for name in ("Firefox", "Google/Chrome", "BraveSoftware")),
)

# A variable that moves one of those, and what to add to its value.
_MOVED_BY = {
    **dict.fromkeys(("AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AZURE_CONFIG_DIR"), ""),
    **dict.fromkeys(("CLOUDSDK_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG", "GH_CONFIG_DIR"), ""),
    **dict.fromkeys(("GNUPGHOME", "PASSWORD_STORE_DIR", "SOPS_AGE_KEY_FILE", "NETRC", "PGPASSFILE"), ""),
    **dict.fromkeys(("RCLONE_CONFIG", "REGISTRY_AUTH_FILE", "NPM_CONFIG_USERCONFIG", "npm_config_userconfig"), ""),
    **dict.fromkeys(("TEMPORAL_CONFIG_FILE", "TEMPORAL_TLS_CLIENT_KEY_PATH"), ""),
    "DOCKER_CONFIG": "/config.json",
    "CARGO_HOME": "/credentials.toml",
    "HF_HOME": "/token",
    "CODEX_HOME": "/auth.json",
    "CLAUDE_CONFIG_DIR": "/.credentials.json",
}
_BASE_FOLDERS = {"XDG_CONFIG_HOME": ".config/", "XDG_DATA_HOME": ".local/share/", "XDG_CACHE_HOME": ".cache/"}


class SandboxPolicy(Struct, frozen=True, kw_only=True):
    """What one agent's commands and file tools may read, write and reach. All paths are absolute and resolved."""

    root: Path  # the workspace
    home: Path
    mode: SandboxMode = "workspace-write"
    network: bool = False
    local_ports: tuple[int, ...] = ()  # of the user's loopback, which commands reach even without the network
    writable: tuple[Path, ...] = ()  # besides the workspace
    protected: tuple[Path, ...] = ()  # read-only, even inside a writable root
    protect: tuple[str, ...] = ()  # globs, from the workspace, of files that stay as they are in every mode
    find_read_only: Callable[[], Sequence[str]] = tuple  # those files, for a backend that can hold them
    unreadable: tuple[Path, ...] = ()  # besides the well-known credential folders under `home`
    # Finds more such files, but none of the project's own. It is called only at need, and should remember its answer.
    find_unreadable: Callable[[], Sequence[Path]] = tuple
    readable: tuple[Path, ...] = ()  # outside the workspace, yet read without asking: saved output, Skills
    concealed: tuple[str, ...] = ()  # private files and folders that one command cannot read, even inside a root
    git_attributes: Path | None = None  # a file that keeps their content out of Git's diffs
    uses_virtualenv: bool = True  # whether the project's `.venv`, and relative entries, may be on `PATH`
    passed_variables: tuple[str, ...] = ()  # those that commands get although they look like secrets
    own_temp: str = ""  # the name of a temp folder that it does not share with the rest of its group

    @property
    def roots(self) -> tuple[Path, ...]:
        """The workspace and the other writable folders."""
        return (self.root, *self.writable)

    @property
    def open_roots(self) -> tuple[Path, ...]:
        """The roots that may be changed freely. A workspace that holds the whole home folder is not among them."""
        return self.writable if within(str(self.home), str(self.root)) else self.roots

    @property
    def hidden(self) -> tuple[str, ...]:
        """Every unreadable place. A root or a `readable` path inside one of them is still open."""
        return (*self._hidden_by_name, *map(str, self.find_unreadable()))

    @property
    def _hidden_by_name(self) -> tuple[str, ...]:
        """The unreadable places that are known without a search."""
        return (*_credentials(self.home), *map(str, self.unreadable))

    def why_unreadable(self, path: Path) -> str | None:
        """Return the reason that a file tool may not read this resolved path, if there is one."""
        if self.mode == "danger-full-access":
            return None
        name = str(path)
        if _exposes_the_machine(name):
            return f"{path} is a device or the state of a process, which may hold credentials"
        folded = fold(name)
        is_the_projects = within(name, str(self.root)) and not within(fold(str(self.home)), fold(str(self.root)))
        hidden = _folded(self._hidden_by_name if is_the_projects else self.hidden)
        if not folded.startswith(hidden):
            return None
        opened = [str(place) for place in (*self.roots, *self.readable) if within(name, str(place))]
        for place in hidden:
            if within(folded, place) and not any(within(fold(opening), place) for opening in opened):
                return f"{path} is in a place that holds credentials or private data"
        return None

    def protects(self, path: Path) -> bool:
        """Return whether one of the `protect` globs covers a resolved path."""
        if not (self.protect and path.is_relative_to(self.root)):
            return False
        return _file_set(self.protect).covers(str(path.relative_to(self.root)))

    def why_unwritable(self, path: Path) -> str | None:
        """Return the reason that a file tool may not write this resolved path, whatever the rules say, if any."""
        if self.protects(path):
            return f"{path} is protected: this work must leave {', '.join(self.protect)} unchanged"
        if self.mode == "danger-full-access":
            return None
        if self.mode == "read-only":
            return f"{path} cannot be changed: the sandbox is read-only"
        folded = fold(str(path))
        protected = list(map(str, self.protected))
        for root in map(str, self.roots):
            if within(folded, fold(root)):
                for name in folded.removeprefix(fold(root)).split("/"):
                    if name in PROTECTED_NAMES:
                        return f"{path} is protected: {name} is read-only in the sandbox"
            links = filter(os.path.islink, (f"{root}/{name}" for name in PROTECTED_NAMES))
            protected += map(os.path.realpath, links)
        for place in protected:
            if within(folded, fold(place)):
                return f"{path} is protected: {place} is read-only in the sandbox"
        return self.why_unreadable(path)


def within(path: str, folder: str) -> bool:
    """Return whether a normalised path is a folder or lies in it, at a twentieth of `Path.is_relative_to`'s cost."""
    return path.startswith(folder) and (folder == "/" or path[len(folder) : len(folder) + 1] in ("", "/"))


@cache
def _credentials(home: Path) -> tuple[str, ...]:
    """Return the well-known private places with their links resolved, since dotfile managers make them links."""

    @cache
    def resolved(name: str) -> str:
        if not name:
            return os.path.realpath(home)
        parent, _, last = name.rpartition("/")
        path = os.path.join(resolved(parent), last)
        return os.path.realpath(path) if os.path.islink(path) else path

    return tuple(map(resolved, (*CREDENTIALS, *HISTORIES)))


@cache
def _file_set(globs: tuple[str, ...]) -> FileSet:
    return FileSet(globs)


def fold(path: str) -> str:
    """Return the form of a path in which two spellings of one file compare equal.

    Many filesystems ignore case, and macOS has a second path to each user's file, which is no link.
    """
    return path.casefold().removeprefix("/system/volumes/data") or "/"


@cache
def _folded(places: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(fold, places))


def _exposes_the_machine(path: str) -> bool:
    """Return whether a path is a device, the state of a process, or another way to reach any file."""
    top, entry, *_ = f"{path}//".split("/")[1:]
    if top == "proc":
        return entry.isdigit() or entry in ("", "self", "thread-self", "kcore", "keys")
    if top.casefold() in (".vol", ".nofollow", ".resolve"):  # macOS reaches any file through these
        return True
    return top == "dev" and entry not in ("null", "shm")


def moved_credentials(env: Mapping[str, str]) -> list[str]:
    """Return the existing credential files and folders that the user's variables put elsewhere, with links resolved."""
    places = (os.path.realpath(path) for path in _named_places(env) if os.path.isabs(path))
    return [place for place in places if os.path.isfile(place) or os.path.isdir(place)]


def _named_places(env: Mapping[str, str]) -> Iterator[str]:
    for variable, suffix in _MOVED_BY.items():
        yield from (value + suffix for value in env.get(variable, "").split(os.pathsep) if value)
    for variable, usual in _BASE_FOLDERS.items():
        if base := env.get(variable):
            yield from (f"{base}/{name.removeprefix(usual)}" for name in CREDENTIALS if name.startswith(usual))
