"""The widget behind everything but the composer: rows of text, of which only those that change are painted."""

from collections.abc import Callable
from itertools import zip_longest

from rich.segment import Segment
from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from zuno.tui.lines import Line
from zuno.tui.themes import Palette


class Canvas(Widget):
    def __init__(self, name: str, palette: Callable[[], Palette], *, fitted: bool = True) -> None:
        """A `fitted` one is as high as its rows."""
        super().__init__(id=name)
        self.rows: list[Line] = []
        self.clicked: Callable[[int], object] = lambda row: None
        self.resized: Callable[[], object] = lambda: None
        self._palette = palette
        self._fitted = fitted
        self._strips: dict[int, Strip] = {}  # the rows that have not changed since they were painted
        self._painted_for: object = None

    def show(self, rows: list[Line]) -> None:
        old, self.rows = self.rows, rows
        if self._fitted and len(rows) != len(old):
            self.styles.height = len(rows)
        if changed := [y for y, (before, after) in enumerate(zip_longest(old, rows)) if before != after]:
            for y in changed:
                self._strips.pop(y, None)
            width = self.outer_size.width
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual's own would work out borders, padding and tints for every row, and a canvas has none."""
        if self._painted_for != (wanted := (crop.column_span, self._palette())):
            self._painted_for, self._strips = wanted, {}
        for y in crop.line_range:
            if y not in self._strips:
                self._strips[y] = self._strip(self.rows[y] if y < len(self.rows) else [], crop)
        return [self._strips[y] for y in crop.line_range]

    def _strip(self, row: Line, crop: Region) -> Strip:
        style = self._palette().style
        strip = Strip([Segment(text, style(words)) for text, words in row if text])
        strip = strip.adjust_cell_length(crop.right, style("")).crop(crop.x)
        for line_filter in self.get_line_filters():  # such as that of NO_COLOR
            strip = strip.apply_filter(line_filter, self.background_colors[1])
        return strip

    def on_click(self, event: events.Click) -> None:
        self.clicked(event.y)

    def on_resize(self) -> None:
        self.resized()
