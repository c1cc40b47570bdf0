"""Finding and reading files of instructions: Zuno's own, other agents', and those that they import with `@path`."""

import codecs
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from zuno.config import frontmatter
from zuno.config.files import expand_home
from zuno.config.secrets import configured_secrets
from zuno.config.settings import Settings
from zuno.core.env_files import is_env_file
from zuno.core.errors import ConfigError, ZunoError
from zuno.core.globs import compile_glob
from zuno.core.patterns import LazyPattern
from zuno.core.secrets import redact

SHARED_NAMES = ("AGENTS.md", "CLAUDE.md")
PERSONAL_NAMES = ("CLAUDE.local.md", "AGENTS.local.md")  # they add to the shared file, and outrank it
NAMES = (*SHARED_NAMES, *PERSONAL_NAMES)
MAX_BYTES = 256 * 1024
MAX_IMPORTED_BYTES = 512 * 1024
MAX_HOPS = 4  # of imports within imports, as in Claude Code
MAX_RULES = 1000  # files and folders in one `.claude/rules`
MAX_POINTER_CHARS = 200  # of a `CLAUDE.md` that is taken to say no more than "see AGENTS.md"
_PUNCTUATION = ".,;:!?)*"  # which may follow an import in a sentence

# Code and comments are matched only so that they are passed over. A fence that is never closed runs to the end.
_IMPORT = LazyPattern(
    r"""(?msx)
      ^[ \t>]*+ (?:[-*+][ ]|\d+\.[ ])? (?P<fence>`{3,}+(?![^\n]*`)|~{3,}+) .*? (?:^[ \t>]*(?P=fence)[`~]*[ \t]*$|\Z)
    | (?<!`) (?P<ticks>`++) (?:(?!\n[ \t]*\n).){1,2000}? (?<!`)(?P=ticks)(?!`)
    | <!-- .*? (?:-->|\Z)
    | (?<![^\s(*]) @ (?P<path>(?:\\[ ]|[^\s`\#\0]){1,1000})
    """
)

Warn = Callable[[str], None]


class Source(Struct, frozen=True):
    """A file of instructions."""

    file: Path
    is_users: bool = False  # the user put it there, so it may import from outside the project
    is_optional: bool = False  # it was written for another agent, so a fault in it must not fail a turn
    is_masked: bool = False  # it may be any file of the project, so secrets in it are masked
    is_rule: bool = False  # it may have a header, with the `paths` to which it applies


class ScopedRule(Struct, frozen=True):
    """A rule that applies once a file that it matches has been read."""

    source: Source
    patterns: tuple[re.Pattern[str], ...]  # of absolute paths


def user_sources(settings: Settings) -> list[Source]:
    """Return the user's files, the weakest first: those for other agents, and then Zuno's own."""
    paths = settings.paths
    claude = Path(settings.env.get("CLAUDE_CONFIG_DIR") or paths.home / ".claude")
    codex = Path(settings.env.get("CODEX_HOME") or paths.home / ".codex")
    override = codex / "AGENTS.override.md"
    others = (
        paths.config.parent / "opencode/AGENTS.md",
        override if os.path.isfile(override) else codex / "AGENTS.md",
        claude / "CLAUDE.md",
    )
    sources = []
    if settings.env.get("ZUNO_DISABLE_EXTERNAL_INSTRUCTIONS", "") in ("", "0", "false"):
        sources += [Source(file, is_users=True, is_optional=True) for file in others]
        sources += [Source(file, is_users=True, is_optional=True, is_rule=True) for file in _rules(claude)]
    for folder in filter(None, (str(paths.config), settings.env.get("ZUNO_CONFIG_DIR"))):
        sources += [Source(Path(folder, name), is_users=True) for name in ("AGENTS.md", "AGENTS.local.md")]
    return [source for source in sources if os.path.isfile(source.file)]


def folder_sources(folder: Path, root: Path, warn: Warn) -> list[Source]:
    """Return the files of one of the project's folders, the weakest first."""
    sources = [
        *_shared_sources(folder, warn),
        Source(folder / ".claude/CLAUDE.md", is_optional=True),
        *(Source(file, is_optional=True, is_rule=True) for file in _rules(folder / ".claude")),
        Source(folder / "CLAUDE.local.md", is_optional=True),
        Source(folder / "AGENTS.local.md"),
    ]
    return [source for source in sources if os.path.isfile(source.file) and is_safe(source.file, root, warn)]


def _shared_sources(folder: Path, warn: Warn) -> list[Source]:
    """Return a folder's `AGENTS.md`, or else its `CLAUDE.md`; or both, if the second imports the first to add to it."""
    files = [folder / name for name in SHARED_NAMES if (folder / name).is_file()]
    if len(files) < 2:
        return [Source(file) for file in files]
    agents, claude = files
    with suppress(ConfigError):  # it is raised again if the file is used
        agents_text, claude_text = _read(agents), _read(claude)
        if re.search(r"@(?:\./)?AGENTS\.md", claude_text):
            return [Source(agents), Source(claude, is_optional=True)]
        is_pointer = agents.name in claude_text and len(claude_text) <= MAX_POINTER_CHARS
        if not (is_pointer or claude_text in agents_text or _names_as_import(agents_text, claude.name)):
            warn(f"{claude} is not read, since AGENTS.md is beside it. To have both, add @CLAUDE.md to AGENTS.md.")
    return [Source(agents)]


def _import_words(text: str) -> list[str]:
    """Return each word of a text that is written as an import, once, without its `@`."""
    words = (match["path"] for match in _IMPORT.compiled.finditer(text)) if "@" in text else ()
    return list(dict.fromkeys(filter(None, words)))


def _names_as_import(text: str, name: str) -> bool:
    """Return whether a text imports the file of this name beside it. A mention, or an import in code, is none."""
    return any(os.path.normpath(word.rstrip(_PUNCTUATION)) == name for word in _import_words(text))


def _rules(claude_folder: Path) -> list[Path]:
    """Return the Markdown files below a `.claude` folder's `rules`. Links are followed, each folder once."""
    found: list[Path] = []
    visited: set[str] = set()
    for folder, folders, names in os.walk(claude_folder / "rules", followlinks=True):
        if (real := os.path.realpath(folder)) in visited or len(visited) + len(found) > MAX_RULES:
            folders.clear()
            continue
        visited.add(real)
        folders.sort()
        found += [Path(folder, name) for name in sorted(names) if name.endswith(".md")]
    return found


def is_safe(file: Path, root: Path, warn: Warn) -> bool:
    """Return whether a file may be read, and warn if not.

    A repository must not be able to have any file of the user's sent to the model by linking to it.
    """
    target = file.resolve()
    if target == file or not file.is_relative_to(root) or (target.is_relative_to(root) and target.suffix == ".md"):
        return True
    warn(f"{file} is ignored: it links to {target}, which is not a Markdown file of this project.")
    return False


class Reader:
    """Reads instructions with their imports for one turn. It remembers what it has given, so that nothing goes twice.

    `may_read` says whether the agent could read a file without asking. `stand_ins` has texts, by their absolute paths,
    that are given in place of what is on disk.
    """

    def __init__(
        self, settings: Settings, may_read: Callable[[Path], bool], stand_ins: Mapping[str, str] | None = None
    ) -> None:
        self._stand_ins = stand_ins or {}
        self._settings = settings
        self._may_read = may_read
        self._files: set[str] = set()
        self._texts: set[str] = set()
        self._imported_bytes = 0
        self.scoped_rules: list[ScopedRule] = []  # those that `read` has put off

    @property
    def files(self) -> frozenset[str]:
        """The real paths of the files that it has given, with their imports."""
        return frozenset(self._files)

    def copy(self) -> "Reader":
        """Return a reader that goes on from here without changing this one."""
        other = Reader(self._settings, self._may_read, self._stand_ins)
        other._files = set(self._files)
        other._texts = set(self._texts)
        other._imported_bytes = self._imported_bytes
        other.scoped_rules = list(self.scoped_rules)
        return other

    def read(self, source: Source, warn: Warn, *, is_matched: bool = False) -> list[tuple[Path, str]]:
        """Return the file and its imports, each with its text, less what was given before. Raises `ConfigError`.

        A rule with `paths` joins `scoped_rules` instead, unless it `is_matched` already.
        """
        text = self._text(source.file)
        if source.is_masked:
            text = redact(text, configured_secrets(self._settings))
        if source.is_rule:
            fields, text = frontmatter.parse(text, str(source.file))
            if fields.get("paths") and not is_matched:
                self.scoped_rules.append(ScopedRule(source, self._patterns(source, fields["paths"])))
                return []
        return list(self._with_imports(source.file, text, source.is_users, 0, warn))

    def is_new(self, text: str) -> bool:
        """Return whether a text has yet to be given, and note that it now is."""
        was_given = text in self._texts
        self._texts.add(text)
        return bool(text) and not was_given

    def why_private(self, file: Path, *, is_users: bool = False) -> str:
        """Return why a file that instructions name may not be sent, or "" if it may."""
        target = Path(os.path.realpath(file))
        if not is_users and not target.is_relative_to(self._settings.paths.worktree):
            return "it is outside the project. To have it read, list it in `instructions` in your own zuno.json"
        if is_env_file(file.name) or is_env_file(target.name) or ".git" in target.parts:
            return "it may hold secrets"
        # Agents cannot read Zuno's own folder, but the user's instructions there may be split into several files.
        is_own = is_users and target.suffix == ".md" and target.is_relative_to(self._settings.paths.config.resolve())
        return "" if is_own or self._may_read(file) else "this agent may not read it"

    def _text(self, file: Path) -> str:
        for path in (str(file), os.path.realpath(file)) if self._stand_ins else ():
            if path in self._stand_ins:
                return self._stand_ins[path]
        return _read(file)

    def _with_imports(self, file: Path, text: str, is_users: bool, hops: int, warn: Warn) -> Iterator[tuple[Path, str]]:
        if (real := os.path.realpath(file)) in self._files:
            return
        self._files.add(real)
        if self.is_new(text):
            yield file, text
        for target in self._imports(file, text, warn):
            if os.path.realpath(target) in self._files:
                continue
            try:
                imported = self._import(target, is_users, hops + 1)
            except ConfigError as error:
                warn(f"An import in {file} is left out. {error}")
            else:
                yield from self._with_imports(target, imported, is_users, hops + 1, warn)

    def _imports(self, file: Path, text: str, warn: Warn) -> Iterator[Path]:
        """Yield the files that a text imports. A word such as `@types/node`, which names none, is only a word."""
        for word in _import_words(text):
            written = expand_home(word.replace("\\ ", " "), self._settings.paths.home)
            unpunctuated = written.rstrip(_PUNCTUATION)
            folders = (file.parent, file.resolve().parent)  # a linked file's imports may be meant from either
            places = (os.path.normpath(folder / name) for folder in folders for name in (written, unpunctuated))
            if found := next(filter(os.path.isfile, places), None):
                yield Path(found)
            elif unpunctuated.endswith(".md"):
                warn(f"{file} imports {unpunctuated}, which does not exist.")

    def _import(self, file: Path, is_users: bool, hops: int) -> str:
        """Return an imported file's text, with secrets masked. Raises `ConfigError` if it is to be left out."""
        if reason := self.why_private(file, is_users=is_users):
            raise ConfigError(f"{file} is not read: {reason}.")
        if hops > MAX_HOPS:
            raise ConfigError(f"{file} is more than {MAX_HOPS} imports deep.")
        text = self._text(file)
        size = self._imported_bytes + len(text.encode())
        if size > MAX_IMPORTED_BYTES:
            raise ConfigError(f"With {file}, the imports would be over {MAX_IMPORTED_BYTES // 1024} KiB in all.")
        self._imported_bytes = size
        return redact(text, configured_secrets(self._settings))

    def _patterns(self, rule: Source, paths: object) -> tuple[re.Pattern[str], ...]:
        """Compile a rule's `paths`. They start beside its `.claude` folder, or for the user's rule at the root."""
        globs = re.split(r",(?![^{]*\})", paths) if isinstance(paths, str) else paths
        if not isinstance(globs, list) or not all(isinstance(glob, str) for glob in globs):
            raise ConfigError(f"{rule.file}: paths must be a list of glob patterns.")
        base = self._settings.paths.worktree
        if not rule.is_users:
            base = next(folder.parent for folder in rule.file.parents if folder.name == ".claude")
        try:
            return tuple(compile_glob(glob.strip().removeprefix("/"), f"{base}/") for glob in globs)
        except ZunoError as error:
            raise ConfigError(f"{rule.file}: {error}") from None


def _read(file: Path) -> str:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{file} is over {MAX_BYTES // 1024} KiB, the limit for instructions. Shorten it.")
        with file.open("rb") as stream:
            is_utf16 = stream.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # as Windows PowerShell saves text
        return file.read_text("utf-16" if is_utf16 else "utf-8-sig").strip()
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise ConfigError(f"Cannot read the instructions in {file}: {error.strerror}.") from None
