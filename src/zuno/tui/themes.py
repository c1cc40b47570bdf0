"""Palettes: what the words of a style mean."""

from rich.style import Style
from textual.color import Color, ColorParseError
from textual.theme import BUILTIN_THEMES

from zuno.core.errors import ConfigError
from zuno.core.text import choices

_ROLES = ("text", "ground", "accent", "second", "good", "warn", "bad")
_OWN = {
    "dark": ("#d9dce3", "#15171c", "#74b3f7", "#c3a1f5", "#86cf94", "#e9bd6c", "#f2848a"),
    "light": ("#23272f", "#fcfcfa", "#1660c4", "#7a3fc4", "#1a7537", "#946000", "#c22836"),
}
_ANSI = dict(zip(_ROLES, ("default", "default", "cyan", "magenta", "green", "yellow", "red"), strict=True))
_BORROWED = {name: theme for name, theme in BUILTIN_THEMES.items() if not name.startswith(("ansi", "textual"))}
NAMES = ("system", *_OWN, "ansi", *sorted(_BORROWED))
# Shades, as how far they are from the background toward another colour.
_SHADES = {
    "muted": ("text", 0.64),
    "faint": ("text", 0.26),
    "tint": ("text", 0.06),
    "chosen": ("accent", 0.2),
    "added": ("good", 0.14),
    "removed": ("bad", 0.14),
}
_WITHOUT_SHADES = {
    "muted": "dim",
    "faint": "dim",
    "on:chosen": "reverse",
    "on:added": "green",
    "on:removed": "red",
}


class Palette:
    def __init__(self, name: str, terminal_background: str | None = None) -> None:
        """The "system" theme keeps the terminal's own text and background, and its 16 colours if it tells nothing."""
        if name not in NAMES:
            raise ConfigError(f'There is no theme "{name}". {choices(name, NAMES)}')
        self.name = name
        self._styles: dict[str, Style] = {}
        if name == "ansi" or (name == "system" and not terminal_background):
            self.colours = _ANSI
        elif name == "system" and terminal_background:
            own = _OWN["light" if Color.parse(terminal_background).brightness > 0.5 else "dark"]
            self.colours = _shaded(own[0], terminal_background, *own[2:]) | {"text": "default", "ground": "default"}
        else:
            self.colours = _shaded(*(_OWN.get(name) or _borrow(name)))

    def style(self, words: str) -> Style:
        if words not in self._styles:
            spelt = (self._spell(word) for word in ("text", "on:ground", *words.split()))
            self._styles[words] = Style.parse(" ".join(spelt))
        return self._styles[words]

    def css(self) -> dict[str, str]:
        """For the few parts that Textual draws."""
        text, ground = (self.colours[role].replace("default", "ansi_default") for role in ("text", "ground"))
        return {"zuno-text": text, "zuno-ground": ground, "zuno-muted": self.colours.get("muted", "ansi_bright_black")}

    def _spell(self, word: str) -> str:
        if colour := self.colours.get(word.removeprefix("on:")):
            return f"on {colour}" if word.startswith("on:") else colour
        return _WITHOUT_SHADES.get(word, "" if word.startswith("on:") else word)


def colour_of(name: str | None) -> str:
    """The style word for an agent's `color`. Agent files written for other programs may name one that is unknown."""
    try:
        return Color.parse(name.lower()).hex6 if name else ""
    except ColorParseError:
        return ""


def _shaded(*values: str) -> dict[str, str]:
    colours = dict(zip(_ROLES, values, strict=True))
    ground = Color.parse(colours["ground"])
    return colours | {name: ground.blend(Color.parse(colours[to]), far).hex6 for name, (to, far) in _SHADES.items()}


def _borrow(name: str) -> tuple[str, ...]:
    theme = _BORROWED[name]
    given = (theme.foreground, theme.background, theme.primary, theme.accent, theme.success, theme.warning, theme.error)
    own = _OWN["dark" if theme.dark else "light"]
    return tuple(Color.parse(colour or fallback).hex6 for colour, fallback in zip(given, own, strict=True))
