"""What is said only once to someone who comes from another product. Every run loads this, so it stays light."""

import os
from pathlib import Path

from zuno.config.paths import is_first_time
from zuno.config.settings import Settings

PRODUCTS = {"claude": "Claude Code", "codex": "Codex", "opencode": "opencode"}


def take_import_offers(settings: Settings) -> list[str]:
    """Return the products whose settings the user could import, and has not been offered before."""
    home = settings.paths.home
    claude = settings.env.get("CLAUDE_CONFIG_DIR")
    places = {
        "claude": (Path(claude or home / ".claude", "settings.json"), Path(claude or home, ".claude.json")),
        "codex": (Path(settings.env.get("CODEX_HOME") or home / ".codex", "config.toml"),),
        "opencode": (settings.paths.config.parent / "opencode",),
    }
    found = [product for product, files in places.items() if any(map(os.path.exists, files))]
    if not (new := [product for product in found if is_first_time(settings.paths, f"import {product}")]):
        return []
    from zuno.host.actions.importing import plan_import  # only this one run needs it

    return [product for product in new if plan_import(settings, product).edits]


def import_offer(settings: Settings) -> str:
    """Return one line that offers the imports which have not been offered before, or ""."""
    if not (products := take_import_offers(settings)):
        return ""
    names = " and ".join(PRODUCTS[product] for product in products)
    commands = " and ".join(f"`zuno import {product}`" for product in products)
    return f"Your settings for {names} do not apply here yet, nor their deny rules. To bring them over: {commands}."
