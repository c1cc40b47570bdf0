"""What takes the composer's place for a moment: a list to choose from, a line to fill in, a text to read."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeVar

from zuno.tui.lines import Line, fit, hints, pad, restyle, shade, spread, width_of, wrap

T = TypeVar("T")
LIST_ROWS = 12
PAGE_KEYS = {"up": -1, "down": 1, "ctrl+p": -1, "ctrl+n": 1, "pageup": -10, "pagedown": 10}


class Dialog(ABC, Generic[T]):
    """Its result is None if it is dismissed."""

    def __init__(self) -> None:
        self.result: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        self.caret: tuple[int, int] | None = None  # where typing goes, among its rows

    @abstractmethod
    def rows(self, width: int, height: int) -> list[Line]: ...

    def key(self, key: str) -> None:
        if key == "escape":
            self.close(None)

    def write(self, text: str) -> None:
        """Typed or pasted."""

    def click(self, row: int) -> None:
        pass

    def scroll(self, lines: int) -> None:
        pass

    def close(self, value: T | None) -> None:
        if not self.result.done():
            self.result.set_result(value)


class Field:
    """One line of input."""

    def __init__(self, text: str = "", placeholder: str = "", *, secret: bool = False) -> None:
        self.text, self._placeholder, self._secret = text, placeholder, secret

    def write(self, text: str) -> None:
        self.text += re.sub(r"[\r\n]+", " ", text)

    def key(self, key: str) -> None:
        if key == "backspace":
            self.text = self.text[:-1]
        elif key in ("ctrl+w", "alt+backspace"):
            self.text = self.text[: self.text.rstrip().rfind(" ") + 1]
        elif key == "ctrl+u":
            self.text = ""

    def draw(self, width: int) -> tuple[Line, int]:
        """With the caret's column."""
        shown = ("•" * len(self.text) if self._secret else self.text)[-width:]
        while width_of(wrap([(shown, "")], width * 8, words=False)[0]) > max(width - 4, 0):
            shown = shown[1:]
        line = fit([("❯ ", "bold accent"), (shown, "")], width)
        hint = "" if self.text else self._placeholder
        return fit([*line, (hint[:1] or " ", "reverse"), (hint[1:], "muted")], width), width_of(line)


class Entry(Dialog[str]):
    def __init__(self, title: str, field: Field, intro: str = "") -> None:
        super().__init__()
        self._title, self._field, self._intro = title, field, intro

    def rows(self, width: int, height: int) -> list[Line]:
        head = heading(self._title, self._intro, width, height - 3)
        line, x = self._field.draw(width)
        self.caret = x, len(head)
        return [*head, line, [], hints(("enter", "confirm"), ("esc", "cancel"))]

    def key(self, key: str) -> None:
        super().key(key)
        self._field.key(key)
        if key == "enter" and self._field.text.strip():
            self.close(self._field.text.strip())

    def write(self, text: str) -> None:
        self._field.write(text)


class Item(Generic[T]):
    def __init__(self, value: T, label: str, detail: str = "", note: str = "") -> None:
        self.value, self.label, self.detail, self.note = value, label, detail, note

    def line(self, width: int, column: int) -> Line:
        label = pad(fit([(self.label, "")], column if self.detail else width), column)
        return spread([*label, (f"  {self.detail}" if self.detail else "", "muted")], [(self.note, "muted")], width)


def matching(items: Sequence[Item[T]], query: str) -> list[Item[T]]:
    """Those that hold every word, with the ones whose label begins so first."""
    words = query.casefold().split()
    found = [item for item in items if all(word in f"{item.label} {item.detail}".casefold() for word in words)]
    if not words:
        return found
    return sorted(found, key=lambda item: item.label.casefold().lstrip("/").find(words[0]) % 1000)


def listing(items: Sequence[Item[T]], index: int, width: int, most: int) -> tuple[list[Line], int]:
    """The rows around the chosen item, and the index of the first."""
    first = max(min(index - most // 2, len(items) - most), 0)
    shown = items[first : first + most]
    column = min(max((width_of([(item.label, "")]) for item in shown), default=0), width * 3 // 5)
    rows = [[(" ", ""), *item.line(width - 2, column)] for item in shown]
    if index < len(items):
        rows[index - first] = shade(restyle(rows[index - first], "bold"), width, "chosen")
    return rows, first


class Picker(Dialog[T]):
    def __init__(
        self,
        title: str,
        items: Sequence[Item[T]] | Callable[[], Sequence[Item[T]]],
        *,
        current: T | None = None,
        intro: str = "",
        searchable: bool = True,
        actions: Mapping[str, tuple[str, Callable[[T], object]]] | None = None,
        preview: Callable[[T], object] | None = None,
    ) -> None:
        """Items from a function are live. `actions` are further keys, each with its meaning and its effect."""
        super().__init__()
        self._title, self._intro, self._source = title, intro, items
        self._actions, self._preview = actions or {}, preview
        self._query = Field(placeholder="type to search")
        self._searchable = searchable
        self._chosen = current
        self._top = self._first = 0

    def rows(self, width: int, height: int) -> list[Line]:
        items, index = self._found()
        head = heading(self._title, self._intro, width, height - 3 - min(len(items), 3))
        search, x = self._query.draw(width - 12)
        self.caret, self._top = (x, len(head)) if self._searchable else None, len(head) + self._searchable
        most = max(min(height - self._top - 2, max(LIST_ROWS, height // 2)), 1)
        rows, self._first = listing(items, index, width, most)
        place = [(f"{index + 1}/{len(items)}" if len(items) > most else "", "muted")]
        keys = hints(("enter", "choose"), *((key, what) for key, (what, _) in self._actions.items()), ("esc", "close"))
        nothing = [[(" Nothing matches." if self._query.text else " There is nothing here yet.", "muted")]]
        return [*head, *[spread(search, place, width)] * self._searchable, *(rows or nothing), [], fit(keys, width)]

    def key(self, key: str) -> None:
        super().key(key)
        self._query.key(key)
        items, index = self._found()
        if key in PAGE_KEYS:
            self.scroll(PAGE_KEYS[key])
        elif items and key == "enter":
            self.close(items[index].value)
        elif items and key in self._actions:
            self._actions[key][1](items[index].value)

    def write(self, text: str) -> None:
        if self._searchable:
            self._query.write(text)
            self._chosen = None
            self.scroll(0)

    def scroll(self, lines: int) -> None:
        items, index = self._found()
        if items:
            self._chosen = items[min(max(index + lines, 0), len(items) - 1)].value
            if self._preview:
                self._preview(self._chosen)

    def click(self, row: int) -> None:
        items, _ = self._found()
        if row >= self._top and (index := self._first + row - self._top) < len(items):
            self.close(items[index].value)

    def _found(self) -> tuple[list[Item[T]], int]:
        items = matching(self._source() if callable(self._source) else self._source, self._query.text)
        return items, next((index for index, item in enumerate(items) if item.value == self._chosen), 0)


class Window:
    """A part of some lines, which scrolls."""

    def __init__(self, draw: Callable[[int], list[Line]]) -> None:
        self._draw = draw
        self._lines: list[Line] = []
        self._width = 0
        self.top = 0

    def rows(self, width: int, height: int) -> list[Line]:
        if width != self._width:
            self._lines, self._width = self._draw(width), width
        if len(self._lines) <= height:
            return self._lines
        height = max(height - 1, 1)
        self.top = max(min(self.top, len(self._lines) - height), 0)
        place = f"lines {self.top + 1}–{self.top + height} of {len(self._lines)} · ↑↓ to scroll"
        return [*self._lines[self.top : self.top + height], fit([(place, "warn")], width)]


class Pager(Dialog[None]):
    def __init__(self, title: str, draw: Callable[[int], list[Line]], *, at_end: bool = False) -> None:
        super().__init__()
        self._title, self._window = title, Window(draw)
        self._window.top = 10**9 * at_end
        self._height = 1

    def rows(self, width: int, height: int) -> list[Line]:
        self._height = max(height - 3, 1)
        title = spread([(self._title, "bold")], hints(("esc", "close")), width)
        return [title, [], *self._window.rows(width, height - 2)]

    def key(self, key: str) -> None:
        if key in ("escape", "enter", "q"):
            self.close(None)
        pages = {"pageup": -self._height, "pagedown": self._height, "space": self._height}
        self.scroll((PAGE_KEYS | pages | {"k": -1, "j": 1, "home": -(10**9), "end": 10**9}).get(key, 0))

    def scroll(self, lines: int) -> None:
        self._window.top = max(self._window.top + lines, 0)


def heading(title: str, intro: str, width: int, most: int) -> list[Line]:
    lines = [fit([(title, "bold")], width), *([*wrap([(intro, "muted")], width), []] if intro else [])]
    return lines if len(lines) <= max(most, 2) else [*lines[: max(most, 2) - 1], [("…", "muted")]]
