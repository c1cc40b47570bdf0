"""The terminal application's own settings, in `tui.json` or `tui.jsonc`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from zuno.config import jsonc
from zuno.config.files import read_text, stays_within
from zuno.config.paths import Paths
from zuno.config.schema import Section
from zuno.config.tree import merge, mistake
from zuno.config.validation import Invalid, conform
from zuno.core.messages import Json

NAMES = ("tui.json", "tui.jsonc")


class TuiSettings(Section, frozen=True):
    """The merged contents of those files. The string below each field describes it in the manual."""

    theme: str = "system"
    """"system" suits the colours to your terminal's background. Also "dark", "light", "ansi" and those in /theme."""
    keybinds: dict[str, str] = field(default_factory=dict)
    """Maps an action, or a command without its slash, to comma-separated keys. A plain letter must follow <leader>."""
    leader_timeout: Annotated[int, Meta(ge=100, le=60_000)] = 5000
    """How long the leader key waits for the next key, in milliseconds."""
    mouse: bool = True
    """false leaves selection and the wheel to the terminal."""
    diff_style: Literal["auto", "stacked", "split"] = "auto"
    """"auto" shows a diff side by side if the terminal is wide enough."""
    scroll_speed: Annotated[int, Meta(ge=1, le=50)] = 3
    """How many lines one notch of the wheel scrolls."""
    attention: bool = True
    """Set the title, and notify you of a request or a turn's end while the terminal is not in focus."""


def tui_files(paths: Paths, env: Mapping[str, str]) -> list[Path]:
    """Return the files that hold these settings, weakest first."""
    projects = (folder / ".zuno" / name for folder in paths.project_folders for name in NAMES)
    files = (*(paths.config / name for name in NAMES), *(one for one in projects if stays_within(one, paths.worktree)))
    named = [Path(value).absolute()] if (value := env.get("ZUNO_TUI_CONFIG")) else []
    return [*(file for file in files if file.exists()), *named]


def load_tui_settings(paths: Paths, env: Mapping[str, str]) -> TuiSettings:
    """Read, check and merge the files. A project's cannot change key bindings."""
    merged: Json = {}
    for file in tui_files(paths, env):
        data = jsonc.parse(read_text(file), str(file))
        try:
            conform(TuiSettings, data, partial=True)
        except Invalid as error:
            raise mistake(str(file), error.key, error.problem) from None
        if file.parent.name == ".zuno" and file.parent.parent in paths.project_folders:
            data.pop("keybinds", None)  # or Enter could approve a plan
        merged = merge(merged, data)
    settings: TuiSettings = conform(TuiSettings, merged)
    return settings


def own_file(folder: Path, stem: str) -> Path:
    """Return the user's file to which a setting is saved: of `.json` and `.jsonc`, the one that would win."""
    commented = folder / f"{stem}.jsonc"
    return commented if commented.exists() else folder / f"{stem}.json"
