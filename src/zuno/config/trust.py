"""The user's trust in a project's files, which holds only for the content that was accepted."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import msgspec

from zuno.config import manifest
from zuno.config.files import read_text, replace_text
from zuno.config.layers import MANIFEST, Layer, brought_layers, discover
from zuno.config.paths import NamedWorktree, Paths
from zuno.config.settings import Settings
from zuno.config.substitution import referenced_file, references, substitute
from zuno.config.tree import lookup
from zuno.core.errors import ConfigError
from zuno.core.messages import Json

_BROUGHT = ":brought"  # after a folder, it names the record of other products' agents and commands there
_RULES = ":rules"  # likewise, of the rules that their settings have had
_SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php")


def trust_project(paths: Paths, env: Mapping[str, str]) -> list[str]:
    """Accept the project's layers as they are now, with the files that they include or run. Return all of these."""
    read = cache(read_text)
    records: dict[Path, dict[str, str]] = {folder: {} for folder in paths.project_folders}
    for layer in discover(paths, env):
        if not (layer.project and layer.file):
            continue
        try:
            layer.read(read)
        except ConfigError:
            if not layer.entry:  # loading says what is wrong with an agent or a command
                raise
        if layer.extension:
            manifest.digest(layer.file, read(layer.file))  # it raises for a package that cannot be trusted
        files = [layer.file, *_files_used_by(layer, layer.file.parent, paths, env, read)]
        records[layer.base] |= {str(file): _digest(file, read) for file in files}
    for layer in brought_layers(paths, env, []):
        if layer.project and layer.file:
            records.setdefault(layer.base / _BROUGHT, {})[str(layer.file)] = _digest(layer.file, read)
    distrust_project(paths, env)
    for folder, digests in records.items():
        if digests:
            replace_text(_record_file(paths, folder), msgspec.json.encode(digests).decode())
    trusted = [file for digests in records.values() for file in digests]
    return trusted + _accept_foreign_rules(paths)


def rules_record(paths: Paths, folder: Path) -> Path:
    """Return the file that remembers the rules which other products' settings in a project folder have had."""
    return _record_file(paths, folder / _RULES)


def _accept_foreign_rules(paths: Paths) -> list[str]:
    """Let the rules in other products' settings hold as they now are, and return a line for each folder with any."""
    folders = [folder for folder in paths.project_folders if rules_record(paths, folder).exists()]
    for folder in folders:
        rules_record(paths, folder).unlink()
    return [f"the deny and ask rules for Claude Code or opencode in {folder}" for folder in folders]


def _files_used_by(
    layer: Layer, folder: Path, paths: Paths, env: Mapping[str, str], read: Callable[[Path], str]
) -> list[Path]:
    """Return the project's files that a layer in `folder` includes with `{file:...}`, or runs as scripts."""
    data, substitutions = substitute(layer.data, env, folder, paths.home, read)
    files = []
    for substitution in substitutions.values():
        for kind, argument in references(substitution.written):
            if kind == "file":
                files.append(referenced_file(argument, folder, paths.home))
    files += _scripts(data, layer.base, paths.worktree)
    return [file for file in files if Path(os.path.normpath(file)).is_relative_to(paths.worktree)]


class TrustedScripts:
    """The project's scripts that one of its hooks or servers runs, as they were when the configuration was read.

    Agents can write them, and they run outside the sandbox, so whoever starts the command checks them first.
    """

    def __init__(self, settings: Settings, section: str, name: str) -> None:
        paths = settings.paths
        self._paths = paths
        layer = settings.layer_of(section, name, "command")
        entry = {section: {name: lookup(layer.data, (section, name))}}
        scripts = _scripts(entry, layer.base, paths.worktree) if layer.project else ()
        self._digests = {file: _digest(file, read_text) for file in scripts if file.is_relative_to(paths.worktree)}

    def require_unchanged(self) -> None:
        """Raise `ConfigError` if a script has changed, unless the user has since trusted it as it is."""
        for file, trusted in self._digests.items():
            now = _digest(file, read_text)
            if now != trusted and now != _recorded_digests(self._paths).get(str(file)):
                raise ConfigError(f"{file} has changed since it was trusted. Review it, then run `zuno trust`.")


def _scripts(data: Json, base: Path, worktree: Path) -> Iterator[Path]:
    """Yield the scripts that a layer names to be run outside the sandbox, without the data that they are given."""
    commands = [(data.get("shell"), "")]
    for section in ("mcp", "hooks", "productAgent"):
        entries = data[section].values() if isinstance(data.get(section), dict) else ()
        commands += [(lookup(entry, ["command"]), lookup(entry, ["cwd"])) for entry in entries]
    for command, cwd in commands:
        folder = base / cwd if cwd and isinstance(cwd, str) else worktree
        arguments = command if isinstance(command, list) else [command]
        words = [word for argument in arguments for word in _words(argument)]
        for file in (Path(os.path.normpath(folder / word)) for word in words):
            if os.path.isfile(file) and (file.suffix in _SCRIPT_SUFFIXES or _has_shebang(file)):
                yield file


def _words(argument: object) -> list[str]:
    """Return an argument whole and word by word, since it may be a script for `sh -c`."""
    if not isinstance(argument, str):
        return []
    # Claude Code's hooks name theirs as `"$CLAUDE_PROJECT_DIR"/check.sh`.
    bare = re.sub(r"\$\{?CLAUDE_PROJECT_DIR(:-[^}]*)?\}?", ".", re.sub(r"[\"']", "", argument))
    return [argument, *argument.split(), bare, *re.split(r"[\s;&|()]+", bare)]


def _has_shebang(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return stream.read(2) == b"#!"
    return False


def distrust_project(paths: Paths, env: Mapping[str, str]) -> list[str]:
    """Withdraw trust from the layers that apply here, and return the files that had it."""
    files = [*_recorded_digests(paths), *_recorded_digests(paths, _BROUGHT)]
    try:
        for folder in paths.project_folders:
            _record_file(paths, folder).unlink(missing_ok=True)
            _record_file(paths, folder / _BROUGHT).unlink(missing_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot remove {error.filename}: {error.strerror}.") from None
    if NamedWorktree.at(paths.worktree, paths):  # an empty record of its own keeps out its origin's
        for kind in ("", _BROUGHT):
            replace_text(_record_file(paths, paths.worktree / kind), "{}")
    return files


def trusted_files(paths: Paths) -> list[Path]:
    """Return the files that were trusted here, whether or not they have changed since."""
    return list(map(Path, _recorded_digests(paths)))


def forget_trust(paths: Paths, project: Path) -> None:
    """Withdraw trust from every layer in a folder that has moved or been replaced."""
    for record in (paths.data / "trust").glob("*.json"):
        with suppress(msgspec.DecodeError, FileNotFoundError):
            files = msgspec.json.decode(record.read_bytes(), type=dict[str, str])
            if any(Path(file).is_relative_to(project) for file in files):
                record.unlink()


def accepted_files(paths: Paths, read: Callable[[Path], str]) -> dict[Path, str]:
    """Return the trusted files with their digests.

    Once any has changed or gone, there are none: it may have been the one that tightened another.
    """
    digests = {Path(file): digest for file, digest in _recorded_digests(paths).items()}
    return digests if all(_digest(file, read) == digest for file, digest in digests.items()) else {}


def accepted_brought(paths: Paths, read: Callable[[Path], str]) -> set[str]:
    """Return the trusted agents and commands of other products. None tightens another, so each stands alone."""
    return {file for file, digest in _recorded_digests(paths, _BROUGHT).items() if _digest(Path(file), read) == digest}


def _recorded_digests(paths: Paths, kind: str = "") -> dict[str, str]:
    """Return the digest of each file that was trusted here. A record that cannot be read voids them all.

    A named worktree with no record of its own has its origin's, so the same content is trusted in both.
    """
    named = NamedWorktree.at(paths.worktree, paths)
    if named and not any(_record_file(paths, folder / kind).exists() for folder in paths.project_folders):
        root = Path(named.origin)
        origin = msgspec.structs.replace(paths, worktree=root, cwd=root / paths.cwd.relative_to(paths.worktree))
        trusted = _recorded_digests(origin, kind).items()
        return {str(paths.worktree / os.path.relpath(file, root)): digest for file, digest in trusted}
    digests: dict[str, str] = {}
    for folder in paths.project_folders:
        try:
            digests |= msgspec.json.decode(_record_file(paths, folder / kind).read_bytes(), type=dict[str, str])
        except FileNotFoundError:
            continue
        except (OSError, msgspec.DecodeError):
            return {}
    return digests


def _record_file(paths: Paths, folder: Path) -> Path:
    """Return the file that records the trust in one project folder."""
    return paths.data / "trust" / f"{sha256(os.fsencode(folder)).hexdigest()}.json"


def _digest(file: Path, read: Callable[[Path], str]) -> str:
    """Return a file's digest, or for an extension's manifest the whole package's."""
    try:
        if file.match(f".zuno/extensions/*/{MANIFEST}"):
            return manifest.digest(file, read(file))
        return sha256(read(file).encode()).hexdigest()
    except ConfigError:
        with suppress(OSError):
            if file.is_file() and file.name != MANIFEST:  # a script may be larger than configuration, or not text
                return sha256(file.read_bytes()).hexdigest()
        return "unreadable"
