"""Masking secrets in tool output, and putting them back when a model writes their masks into a file.

A mask looks like `[secret:API_KEY:1f3a9c0e]`. Its last part is a keyed digest of the value, so equal values have
equal masks, and nobody can test guesses against it.
"""

import codecs
import hashlib
import os
import re
import time
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from msgspec import json

from zuno.core.errors import ToolError
from zuno.core.secrets import MAX_PRIVATE_KEY_CHARS, Span, find_shapes, is_plain_words, merge_spans, replace_spans

MASK_PATTERN = r"\[secret:[\w.-]{1,64}:([0-9a-f]{8})\]"
MASK_NOTE = (
    "[Each [secret:…] stands for a value that Zuno keeps from you. Programs see the real one. "
    "When you change the file that holds it, keep the mask as it is, and the value stays.]"
)
_MASK_OR_PART = rf"{MASK_PATTERN}|\[secret:[^\s\]]{{0,80}}\]?"
_MAX_REMEMBERED = 10_000  # values behind masks
_SHORTEST_PART = 8  # of a known value that is cut short
_CUT = r"…|\.\.\.| \[\.\.\. omitted|\n\[\d+ characters left out|\Z"  # as titles, ripgrep and `shorten` mark it
_PROGRESS_WORD = r"\.[.FEsxX]*|[A-Za-z]{1,20}\.{2,}|[\d.]{1,6}%"  # such as a test runner's dots
_MAX_HELD_CHARS = 4 * MAX_PRIVATE_KEY_CHARS
_MAX_LEAD_CHARS = 200  # of what gives a secret away before it, such as `API_KEY=` or a URL's user
_REFRESH_SECONDS = 1.0


class Secret(NamedTuple):
    """A value that is known to be secret."""

    name: str
    value: str
    lead: str = ""  # an ordinary word is masked only after this text, such as `PASSWORD=`


class Known(NamedTuple):
    """What a masker goes by, besides shapes."""

    secrets: Sequence[Secret] = ()
    revealed: frozenset[str] = frozenset()  # values that the user lets the model see, whatever they look like
    files: frozenset[str] = frozenset()  # the env files that have been read, with links resolved


class Masks:
    """Makes the masks for one project, and remembers which values the latest ones stand for."""

    def __init__(self, key: Callable[[], bytes]) -> None:
        self._key = key
        self._values: dict[str, str] = {}  # by digest
        self.returned: set[tuple[str, str]] = set()  # each service, with the digest of a value in one of its results

    def make(self, name: str, value: str) -> str:
        """Return the mask for a value, and remember the value."""
        digest = self.digest(value)
        if len(self._values) >= _MAX_REMEMBERED:
            self._values.clear()
            self.returned.clear()
        self._values[digest] = value
        name = re.sub(r"[^\w.-]", "_", name[-64:])
        return f"[secret:{name}:{digest}]"

    def digest(self, value: str) -> str:
        return hashlib.blake2s(value.encode(errors="replace"), key=self._key(), digest_size=4).hexdigest()

    def values(self, digests: Iterable[str]) -> set[str]:
        """Return the values behind those of the digests that are remembered."""
        return {value for digest in digests if (value := self._values.get(digest))}


class Masker:
    """Masks known values, and all that looks like a secret, for one agent. It holds what was known at `refresh`."""

    def __init__(
        self, look_up: Callable[[Iterable[str]], Known], masks: Masks, committed: Callable[[Collection[str]], set[str]]
    ) -> None:
        """`committed` returns those of some texts that the project's own committed files hold, env files aside."""
        self._look_up = look_up
        self._masks = masks
        self._committed = committed
        self._known: Known | None = None

    def refresh(self, more_files: Iterable[str] = ()) -> Known:
        """Learn the secrets in the project's env files as they are now, and in those among `more_files`."""
        self._known = self._look_up(more_files)
        return self._known

    def knows(self, path: str) -> bool:
        """Return whether the values in this env file are known, and so are masked wherever they show."""
        return path in (self._known or self.refresh()).files

    def first_words(self) -> list[str]:
        """Return the first word of each known secret that has several."""
        values = (secret.value.split() for secret in (self._known or self.refresh()).secrets)
        return [words[0] for words in values if len(words) > 1]

    def find(self, text: str, spoken: str = "") -> list[Span]:
        """Return where the secrets in a text are, in order. A mask is none, so masking twice changes nothing.

        `spoken` is text that the model wrote itself. That is not masked for its shape, since a person must see all that
        they approve.
        """
        spans = self._spans(text, spoken)
        if "\x1b[" in text:  # a search colours its match, which may be a part of a secret
            plain, position = _without_colour(text)
            spans += (
                Span(position(start), position(end - 1) + 1, name) for start, end, name in self._spans(plain, spoken)
            )
        if spans and "[secret:" in text:
            masks = [Span(*found.span(), "") for found in re.finditer(MASK_PATTERN, text)]
            return merge_spans(_outside(sorted(spans, key=lambda span: span.start), masks))
        return merge_spans(spans)

    def mask(self, text: str, spoken: str = "") -> str:
        """Return the text with a mask in place of each secret that `find` finds."""
        return self.mask_spans(text, self.find(text, spoken)) if text else text

    def mask_path(self, path: bytes) -> bytes:
        """Return a path with its secrets masked. A command may name a file after a token, as a download does."""
        text = path.decode(errors="backslashreplace")
        masked = self.mask(text)
        return path if masked == text else masked.encode()

    def mask_spans(self, text: str, spans: Iterable[Span]) -> str:
        return replace_spans(text, ((span, self._masks.make(span.name, text[span.start : span.end])) for span in spans))

    def unmask(self, text: str, original: str, file_name: str) -> str:
        """Return text that is to go into a file, with each mask replaced by its value.

        The value must be in the file's `original` content, or be committed in the project, as a test's fixture is.
        Raises `ToolError` for any other mask, so that no secret spreads, and for a damaged one, which would replace it.
        """
        own = {original[span.start : span.end] for span in self.find(original)}
        values = {self._masks.digest(value): value for value in own}
        foreign = self._masks.values(digest for digest in re.findall(MASK_PATTERN, text) if digest not in values)
        values |= {self._masks.digest(value): value for value in self._committed(foreign)}

        def restore(mask: re.Match[str]) -> str:
            if mask[1] in values:
                return values[mask[1]]
            if mask[0] in original or not (mask[1] or own):  # the file really says this, or has no secret to lose
                return mask[0]
            if not mask[1]:
                raise ToolError(
                    f"{mask[0]} is not a whole mask, so nothing was written. Copy it exactly.", "invalid_arguments"
                )
            raise ToolError(
                f"{mask[0]} is a mask for a secret that is neither in {file_name} nor known to be committed, so "
                "nothing was written. If it is either, read it again. Otherwise have the code read the value from its "
                "environment, copy it with a command that does not spell it out, or ask the user to fill it in.",
                "invalid_arguments",
            )

        return re.sub(_MASK_OR_PART, restore, text)

    def note_result(self, service: str, masked: str) -> None:
        """Remember which masked values an outside service has returned."""
        self._masks.returned.update((service, digest) for digest in re.findall(MASK_PATTERN, masked))

    def hand_back(self, service: str, arguments: str) -> str:
        """Return a call's JSON arguments with the values that this same service returned in place of their masks."""

        def restore(mask: re.Match[str]) -> str:
            values = self._masks.values([mask[1]]) if (service, mask[1]) in self._masks.returned else ()
            return next((json.encode(value).decode()[1:-1] for value in values), mask[0])

        return re.sub(MASK_PATTERN, restore, arguments)

    def _spans(self, text: str, spoken: str) -> list[Span]:
        known = self._known or self.refresh()
        spans = self._known_spans(known.secrets, text)
        for span in find_shapes(text):
            value = text[span.start : span.end]
            if not any(value in seen for seen in (spoken, *known.revealed)):
                spans.append(span)
        return spans

    def _known_spans(self, secrets: Sequence[Secret], text: str) -> list[Span]:
        """Find the known values, apart from plain words that the project's committed files use too.

        A local database's password is often the project's own name, and masking that would garble its code and paths.
        """
        found = {secret: spans for secret in secrets if (spans := list(_occurrences(secret, text)))}
        plain = [secret.lead + secret.value for secret in found if secret.lead or is_plain_words(secret.value)]
        ordinary = self._committed(plain)
        return [span for secret, spans in found.items() if secret.lead + secret.value not in ordinary for span in spans]


class MaskedStream:
    """Masks output that comes in chunks. It holds back an unfinished line or private key until the rest has come."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._held = ""
        self._refresh_at = 0.0

    def feed(self, data: bytes) -> bytes:
        """Take a chunk, and return what is now safe to keep."""
        if time.monotonic() >= self._refresh_at:  # the command may have written an env file
            self._masker.refresh()
            self._refresh_at = time.monotonic() + _REFRESH_SECONDS
        text = self._held + self._decoder.decode(data)
        cut = _end_of_finished_lines(text)
        if len(text) - cut > _MAX_HELD_CHARS:
            return self._cut_long_line(text)
        self._held = text[cut:]
        return self._masked(text[:cut])

    def peek(self) -> bytes:
        """Return what is held back, masked as far as can be told yet."""
        return self._masked(self._held)

    def preview(self) -> bytes:
        """Return as much of the unfinished line as cannot be the start of a secret, masked."""
        text = self._held
        if "\n" in text:  # a private key has begun
            return b""
        for opening in ('"', "'", *self._masker.first_words()):  # of a secret that may have spaces in it
            text = text.partition(opening)[0]
        words, space, last_word = text.rpartition(" ")
        if not re.fullmatch(_PROGRESS_WORD, last_word):
            text = words + space
        return self._masked(text)

    def finish(self) -> bytes:
        """Return the rest, masked, once the output has ended."""
        text = self._held + self._decoder.decode(b"", final=True)
        self._held = ""
        return self._masked(text)

    def _masked(self, text: str) -> bytes:
        return self._masker.mask(text).encode(errors="surrogateescape")

    def _cut_long_line(self, text: str) -> bytes:
        """Let most of a line with no end go, without parting a secret from itself or from the name before it."""
        spans = self._masker.find(text)
        cut = len(text) - MAX_PRIVATE_KEY_CHARS
        following = next((span for span in spans if span.end > cut), None)
        if following and following.start - _MAX_LEAD_CHARS < cut:
            cut = following.end
        self._held = text[cut:]
        masked = self._masker.mask_spans(text[:cut], (span for span in spans if span.end <= cut))
        return masked.encode(errors="surrogateescape")


def _end_of_finished_lines(text: str) -> int:
    """Return where the last whole line ends, or where a private key starts that has not ended yet."""
    end = max(text.rfind("\n"), text.rfind("\r")) + 1
    key = text.rfind("-----BEGIN ", max(end - MAX_PRIVATE_KEY_CHARS, 0), end)
    if key >= 0 and "PRIVATE KEY" in text[key : key + 60] and text.find("-----END ", key, end) < 0:
        return text.rfind("\n", 0, key) + 1
    return end


def _without_colour(text: str) -> tuple[str, Callable[[int], int]]:
    """Return the text without its colour codes, and a function that gives a character's position in the original."""
    pieces = re.split(r"((?:\x1b\[[\d;:]*+[mK]|\x1b\(B)++)", text)  # the last is a part of `tput sgr0`
    plain_ends = list(accumulate(map(len, pieces[::2])))
    removed = [0, *accumulate(map(len, pieces[1::2]))]
    return "".join(pieces[::2]), lambda index: index + removed[bisect_right(plain_ends, index)]


def _occurrences(secret: Secret, text: str) -> Iterator[Span]:
    """Yield each place where the value stands whole, or where its beginning stands before a cut."""
    whole = secret.lead + secret.value
    beginning = whole if secret.lead or "://" in whole else whole[:_SHORTEST_PART]
    start = text.find(beginning)
    while start >= 0:
        if text.startswith(whole, start):
            end = start + len(whole)
            yield Span(start + len(secret.lead), end, secret.name)
        else:
            end = start + len(os.path.commonprefix([whole, text[start : start + len(whole)]]))  # noqa: RUF071
            if re.compile(_CUT).match(text, end):
                yield Span(start, end, secret.name)
            else:
                end = start + 1
        start = text.find(beginning, end)


def _outside(spans: list[Span], masks: list[Span]) -> Iterator[Span]:
    """Yield the spans that touch no mask. Both lists are in order."""
    index = 0
    for span in spans:
        while index < len(masks) and masks[index].end <= span.start:
            index += 1
        if index == len(masks) or span.end <= masks[index].start:
            yield span
