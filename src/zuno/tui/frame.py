"""The screen: which part stands where, and drawing them all from the application's state."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import structs
from textual.geometry import Offset
from textual.screen import Screen
from textual.widget import Widget

from zuno.tui import panels
from zuno.tui.canvas import Canvas
from zuno.tui.lines import Line, pad
from zuno.tui.transcript import Transcript

if TYPE_CHECKING:
    from zuno.tui.app import ZunoApp

SIDEBAR_FROM = 120  # columns
CSS = """
Screen { background: $zuno-ground; color: $zuno-text; overflow: hidden; layout: horizontal; }
Canvas { height: 0; }
#main { width: 1fr; height: 100%; layout: vertical; }
#transcript { height: 1fr; }
#sidebar { width: 0; height: 100%; }
#input { height: auto; layout: horizontal; }
#sign { width: 3; }
Composer, Composer:focus {
    width: 1fr; height: 1; padding: 0 1 0 0; border: none; scrollbar-size: 0 0;
    background: $zuno-ground; color: $zuno-text;
    & .text-area--cursor, & .text-area--selection { background: $zuno-ground; color: $zuno-text; text-style: reverse; }
    & .text-area--placeholder { color: $zuno-muted; }
}
"""


class Ground(Screen[None]):
    BLANK = True  # which spares drawing what is covered anyway


class _Group(Widget):
    BLANK = True


class Frame:
    def __init__(self, app: "ZunoApp") -> None:
        self._app = app
        self.wants_sidebar: bool | None = None  # None leaves it to the width
        self.transcript = Transcript(lambda: app.palette, lambda: app.room.conversation)
        self.sidebar = Canvas("sidebar", lambda: app.palette, fitted=False)
        self._crumb, self.above, self._sign, self._below = (
            Canvas(name, lambda: app.palette) for name in ("crumb", "above", "sign", "below")
        )
        self._input = _Group(self._sign, app.composer, id="input")
        self._links: list[str | None] = []
        self.transcript.resized = self.above.resized = app.draw
        self.transcript.open_session = app.visit
        self.sidebar.clicked = self._click_sidebar
        self.above.clicked = self._click_dialog

    def compose(self) -> Iterator[Widget]:
        yield _Group(self._crumb, self.transcript, self.above, self._input, self._below, id="main")
        yield self.sidebar

    @property
    def has_sidebar(self) -> bool:
        app = self._app
        by_width = app.size.width >= SIDEBAR_FROM and app.room.chat.id is not None
        return by_width if self.wants_sidebar is None else self.wants_sidebar

    def draw(self) -> None:
        app, room = self._app, self._app.room
        side = min(max(app.size.width * 3 // 10, 40), 60, app.size.width // 2) if self.has_sidebar else 0
        width = max(app.size.width - side - 2, 12)
        self._crumb.show(_inset(panels.breadcrumb(room, app.keymap, width)))
        self._draw_sidebar(side)
        self.draw_input()
        self.transcript.look = structs.replace(self.transcript.look, width=width)
        self.transcript.draw([] if room.child else panels.welcome(room, app.keymap, width))

    def draw_input(self) -> None:
        """All that a key can change at once."""
        app, room, composer = self._app, self._app.room, self._app.composer
        width = max(app.size.width - int(self.sidebar.styles.width.value if self.sidebar.styles.width else 0) - 2, 12)
        height = app.size.height - len(self._crumb.rows) - 4
        request = None if app.dialog else app.request
        writing = not app.dialog and not (request and request.is_armed)
        rule: Line = [("─" * width, "warn" if request else "faint")]

        if dialog := app.dialog or request:
            room_for = height - (5 if request else 0) - (composer.size.height if writing else 0)
            above = [rule, *dialog.rows(width, max(room_for, 6))]
        else:
            above = [*panels.activity(room, app.keymap, width, with_team=not self.has_sidebar), rule]
        below = app.keyboard.completion.rows(width, height) if writing else []
        below = panels.leader_help(app.keymap, width) if app.keyboard.is_leading else below
        self.above.show(_inset(above))
        self._below.show(_inset([rule, *below, panels.status(room, app.flashed, width)]))

        self._input.display = writing
        if writing:
            own_command = composer.document[0].startswith("!") and not room.child
            self._sign.show([[(" $" if own_command else " ❯", "bold warn" if own_command else "bold accent")]])
            composer.placeholder = self._placeholder()
            composer.fit_height()
            if app.focused is not composer:
                app.screen.set_focus(composer)
            app.cursor_position = composer.cursor_screen_offset
        elif dialog and dialog.caret:
            app.cursor_position = self.above.region.offset + Offset(dialog.caret[0] + 1, dialog.caret[1] + 1)

    def _placeholder(self) -> str:
        room, keymap = self._app.room, self._app.keymap
        if room.child:
            return "Steer this agent" if room.is_viewed_busy else "Continue with this agent"
        if room.is_viewed_busy:
            return f"{keymap.key('send')} queues a message, {keymap.key('steer')} steers the turn"
        return "What shall we work on?" if not room.chat.id else ""

    def _draw_sidebar(self, width: int) -> None:
        app = self._app
        if self.sidebar.styles.width is None or self.sidebar.styles.width.value != width:
            self.sidebar.styles.width = width
        if width:
            others = [room for room in app.rooms if room is not app.room and room.is_busy]
            linked = panels.sidebar(app.room, others, width - 3, app.size.height)
            self._links = [session for _, session in linked]
            rows = [line for line, _ in linked] + [[]] * (app.size.height - len(linked))
            self.sidebar.show([[("│ ", "faint"), *pad(row, width - 2)] for row in rows])

    def _click_sidebar(self, row: int) -> None:
        if row < len(self._links) and (session := self._links[row]):
            self._app.visit(session)

    def _click_dialog(self, row: int) -> None:
        app = self._app
        if dialog := app.dialog or (app.request if app.request and app.request.is_armed else None):
            dialog.click(row - 1)
            app.redraw()


def _inset(rows: list[Line]) -> list[Line]:
    return [[(" ", ""), *row] for row in rows]
