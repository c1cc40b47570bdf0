"""Reads the change that is to be reviewed, and words it as briefings: texts that all who read them share."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec import Struct

from zuno.changes.branch import Branch
from zuno.changes.comparison import Comparison, FileDiff, Text, text_of
from zuno.changes.generated import generated_paths, is_lock_file, says_it_is_generated
from zuno.changes.merge_base import Base, commit_messages
from zuno.changes.snapshots.manifest import listing, shown
from zuno.config.settings import Settings
from zuno.core.errors import UsageError, ZunoError
from zuno.core.secrets import Span, replace_spans
from zuno.core.text import count_tokens, headline, packaged_prompt, shorten
from zuno.jobs.review.steering import base_instructions, steering_files
from zuno.tools.files.headings import Entry
from zuno.tools.files.outline import parts_of
from zuno.tools.workspace import Workspace

MAX_BRIEFINGS = 8
MAX_BRIEFING_TOKENS = 40_000
FILES_AT_ONCE = 100
MAX_MESSAGE_CHARS = 2000
MOST_NAMED = 60  # files in one list of a briefing

Why = Literal["lock file", "generated", "binary", "too large", "secret", "not readable", "submodule"]
_WITHHELD: dict[str, Why] = {"binary": "binary", "large": "too large", "secret": "secret"}


class Skipped(Struct, frozen=True):
    """A changed file that is only named."""

    file: str
    why: Why


class Change(Struct, frozen=True):
    """What a review covers. Paths start at the project's root, and have their secrets masked."""

    base: Base
    paths: tuple[str, ...]  # to which it was narrowed, if any
    line_counts: dict[str, int]  # of each file that is reviewed: as it is now, or as it was if it is deleted
    added: int
    removed: int
    skipped: tuple[Skipped, ...]
    suspect: tuple[str, ...] = ()  # the files by which it may have swayed its review, or hidden from it


class Briefing(Struct, frozen=True):
    """The diff, or one part of it, as the agents are given it."""

    text: str
    changed_lines: int
    stand_ins: dict[str, str]  # for changed instructions; see `base_instructions`


class _Piece(Struct, frozen=True):
    """A file's diff, or as much of it as fits into a briefing."""

    file: str
    text: str
    changed_lines: int


async def read_change(
    settings: Settings, branch: Branch, base: Base, paths: Sequence[str], readers: Sequence[Workspace]
) -> tuple[Change, list[Briefing]]:
    """Return the change since `base`, with as much of its content as each of the `readers` may see unasked.

    Raises `UsageError` if it is too large to review, and `ZunoError` if Git cannot give its content.
    """
    root = readers[0].sandbox_policy.root
    room = min([MAX_BRIEFING_TOKENS, *(reader.window // 3 for reader in readers if reader.window)])
    texts: dict[str, Text] = {}  # of the files at hand, which are read in batches since each read starts Git

    async def read(versions: Sequence[str]) -> dict[str, Text]:
        return texts if texts.keys() >= set(versions) else await branch.read(versions)

    async def masked_text(version: str) -> str:
        text = text_of((await branch.read([version])).get(version, "missing"))
        return _masked(text.decode("utf-8-sig", "replace").strip(), readers) if isinstance(text, bytes) else ""

    named = partial(_name, readers)
    comparison = Comparison(read)
    changes = await branch.changes(base.commit)
    diffs = [diff for diff in await comparison.files(changes) if _is_within(diff.path, paths)]
    # The base says what is generated, so that a change cannot hide a file by marking it or by moving it.
    generated = await generated_paths(root, base.commit, [path for diff in diffs for path in (diff.source, diff.path)])
    stand_ins = await base_instructions(settings, changes, masked_text)
    suspect = await steering_files(settings, changes, stand_ins, masked_text)

    skipped = [Skipped(named(path), "submodule") for path in branch.submodules if _is_within(path, paths)]
    reviewed: list[FileDiff] = []
    line_counts = {}
    pieces: list[_Piece] = []
    tokens = 0
    for index, diff in enumerate(diffs):
        if index % FILES_AT_ONCE == 0:
            batch = diffs[index : index + FILES_AT_ONCE]
            texts = await branch.read([version for one in batch for version in one.steps[0] if version])
        name = named(diff.path)
        old, new = diff.steps[0]
        why = "generated" if {diff.source, diff.path} <= generated else _why_withheld(diff, readers)
        if why:
            skipped.append(Skipped(name, why))
            if why in ("binary", "too large") and _can_be_reviewed(texts.get(old), room):
                suspect.append(diff.path)
            continue
        contents = [text for version in (old, new) if isinstance(text := texts.get(version), bytes)]
        if all(map(says_it_is_generated, contents)):  # adding the mark to a file does not hide its change
            skipped.append(Skipped(name, "generated"))
            continue
        patch = await comparison.patch(diff, lambda text: _masked(text, readers))
        parts = _parts(name, contents[-1], readers) if old and new else []
        lines = list(_numbered(patch, parts, is_deleted=not new))
        if any(count_tokens(line) > room for line in lines):
            skipped.append(Skipped(name, "too large"))
            if _can_be_reviewed(texts.get(old), room):
                suspect.append(diff.path)
            continue
        reviewed.append(diff)
        line_counts[name] = _count_lines(contents[-1])
        status = f"renamed from {named(diff.source)}" if diff.status == "renamed" else diff.status
        pieces += _pieces(name, status, lines, room)
        tokens += sum(map(count_tokens, lines))
        if tokens > MAX_BRIEFINGS * room:
            raise _too_large(diffs, base, room)

    groups = _packed(pieces, room)
    if len(groups) > MAX_BRIEFINGS:
        raise _too_large(diffs, base, room)
    added = sum(diff.added for diff in reviewed)
    removed = sum(diff.removed for diff in reviewed)
    change = Change(base, tuple(paths), line_counts, added, removed, tuple(skipped), tuple(map(named, suspect)))
    messages = shorten(_masked(await commit_messages(root, base), readers), MAX_MESSAGE_CHARS)
    return change, [_briefing(change, messages, group, stand_ins) for group in groups]


def _is_within(path: bytes, folders: Sequence[str]) -> bool:
    return not folders or any(Path(os.fsdecode(path)).is_relative_to(folder) for folder in folders)


def _why_withheld(diff: FileDiff, readers: Sequence[Workspace]) -> Why | None:
    """Return why a file's lines are left out, as far as that can be told without looking at them."""
    if diff.withheld == "missing":
        raise ZunoError(f"Git lacks the earlier content of {shown(diff.source)}.")
    if is_lock_file(diff.source) and is_lock_file(diff.path):
        return "lock file"
    if diff.withheld:
        return _WITHHELD[diff.withheld]
    for reader in readers:
        for name in (diff.source, diff.path):
            path = reader.sandbox_policy.root / os.fsdecode(name)
            if reader.read_action(str(path)) != "allow" or reader.sandbox_policy.why_unreadable(path):
                return "not readable"
    return None


def _can_be_reviewed(text: Text | None, room: int) -> bool:
    """Return whether a version of a file is text, with no line that is too long for a briefing."""
    if not text or not isinstance(text := text_of(text), bytes):
        return False
    return count_tokens(max(text.split(b"\n"), key=len).decode(errors="replace")) <= room


def _masked(text: str, readers: Sequence[Workspace]) -> str:
    """Mask the secrets in a text. One of several lines, such as a private key, leaves them empty, so none moves."""
    for reader in readers:
        masker = reader.limits.masker
        assert masker
        replacements = []
        for span in masker.find(text):
            secret = text[span.start : span.end]
            mask = masker.mask_spans(secret, [Span(0, len(secret), span.name)])
            replacements.append((span, mask + "\n" * secret.count("\n")))
        text = replace_spans(text, replacements)
    return text


def _name(readers: Sequence[Workspace], path: bytes) -> str:
    """Return a file's name as the review gives it. The name too may hold a secret."""
    return _masked(shown(path), readers)


def _count_lines(text: bytes) -> int:
    """Return the number of a file's last line. An empty file counts as one line, so that a finding can name it."""
    return text.removesuffix(b"\n").count(b"\n") + 1


def _parts(name: str, content: bytes, readers: Sequence[Workspace]) -> list[Entry]:
    """Return a file's functions, classes or headings, with any secret in their titles masked."""
    return parts_of(_masked(content.decode(errors="backslashreplace"), readers), Path(name).suffix.lower())


def _hunk_heading(parts: Sequence[Entry], line: int) -> str:
    """Return the line that begins a hunk, which names the parts that hold its first line."""
    titles = [headline(part.title).rstrip(" :{") for part in parts if part.first <= line <= part.last]
    return f"@@ {' > '.join(titles)}".rstrip()


def _numbered(patch: str, parts: Sequence[Entry], *, is_deleted: bool) -> Iterator[str]:
    """Yield the lines of a patch with their numbers, since a model that has to count lines gets them wrong."""
    numbered_signs = ("-",) if is_deleted else (" ", "+")
    number = None
    for line in patch.removesuffix("\n").split("\n"):
        if hunk := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
            number = int(hunk[1] if is_deleted else hunk[2])
            yield _hunk_heading(parts, number)
        elif number is None:
            if line.startswith(("old mode", "new mode")):
                yield line
        elif line.startswith(numbered_signs):
            yield f"{number} {line}"
            number += 1
        else:
            yield f"{' ' * len(str(number))} {line}"


def _pieces(name: str, status: str, lines: Sequence[str], room: int) -> Iterator[_Piece]:
    """Yield a file's diff under its heading, in several pieces if it has more tokens than there is room for."""
    runs: list[list[str]] = [[]]
    size = 0
    for line in lines:
        tokens = count_tokens(line) + 1
        if runs[-1] and size + tokens > room:
            runs.append([])
            size = 0
        runs[-1].append(line)
        size += tokens
    for number, run in enumerate(runs, 1):
        part = f", piece {number} of {len(runs)}" if len(runs) > 1 else ""
        changed_lines = sum(bool(re.match(r"(?:\d+| +) [-+]", line)) for line in run)
        yield _Piece(name, "\n".join([f"### {name} ({status}{part})", *run]), changed_lines)


def _packed(pieces: Sequence[_Piece], room: int) -> list[list[_Piece]]:
    """Return the pieces in groups that each fit a briefing. They keep their order, so a folder stays together."""
    groups: list[list[_Piece]] = []
    size = 0
    for piece in pieces:
        tokens = count_tokens(piece.text)
        if not groups or size + tokens > room:
            groups.append([])
            size = 0
        groups[-1].append(piece)
        size += tokens
    return groups


def _briefing(change: Change, messages: str, pieces: Sequence[_Piece], stand_ins: dict[str, str]) -> Briefing:
    files = {piece.file for piece in pieces}
    sections = [f"It is compared with the commit {change.base.commit[:12]}."]
    if messages:
        sections.append(f"Its commit messages:\n{messages}")
    if elsewhere := [name for name in change.line_counts if name not in files]:
        sections.append(f"Also changed, and read by other reviewers: {listing(elsewhere, MOST_NAMED)}.")
    if skipped := [f"{one.file} ({one.why})" for one in change.skipped]:
        sections.append(f"Also changed, and not part of the review: {listing(skipped, MOST_NAMED)}.")
    body = "\n\n".join([*sections, *(piece.text for piece in pieces)]).replace("</change", "<\\/change")
    text = f"{packaged_prompt(__file__, 'briefing')}\n\n<change>\n{body}\n</change>"
    return Briefing(text, sum(piece.changed_lines for piece in pieces), stand_ins)


def _too_large(diffs: Sequence[FileDiff], base: Base, room: int) -> UsageError:
    largest = sorted(diffs, key=lambda diff: diff.added + diff.removed, reverse=True)[:3]
    sizes = ", ".join(f"{shown(diff.path)} ({diff.added + diff.removed:,} lines)" for diff in largest)
    return UsageError(
        f"The change since {base.name} is too large: a review takes {MAX_BRIEFINGS} parts of {room:,} tokens. "
        f"Its largest files are {sizes}. Name a nearer base, or the paths to review: zuno review BASE PATH..."
    )
