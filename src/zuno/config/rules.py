"""Permission rules, which concatenate across layers where everything else merges."""

import os
from collections.abc import Iterable

from msgspec import Struct

from zuno.config.files import expand_home
from zuno.config.layers import Layer
from zuno.config.paths import NamedWorktree, Paths
from zuno.config.tree import ABSENT, lookup, mistake
from zuno.core.permissions import GOVERNED_BY, Rule

_PATH_KEYS = ("read", "edit", "external_directory")


class HeldRules(Struct, frozen=True):
    """Permissions that a detached session keeps from an environment that is gone. They can only narrow."""

    rules: tuple[Rule, ...] = ()
    agent_rules: dict[str, tuple[Rule, ...]] = {}
    is_strict: bool = False
    protected_paths: tuple[str, ...] = ()


def collect_rules(layers: Iterable[Layer], paths: Paths, *scope: str) -> tuple[Rule, ...]:
    """Return the rules below `scope`, which is nothing or ("agents", name), weakest first.

    A null, at any depth, clears the weaker rules that it covers.
    """
    key = (*scope, "permission", "rules")
    rules: list[Rule] = []
    for layer in layers:
        if any(lookup(layer.data, key[: depth + 1], ABSENT) is None for depth in range(len(key))):
            rules = []
        for name, entry in (lookup(layer.data, key) or {}).items():
            if name in GOVERNED_BY:
                problem = f'has no effect: that tool is judged under "{GOVERNED_BY[name]}". Use that key.'
                raise mistake(layer.source, (*key, name), problem)
            if entry is None:
                rules = [rule for rule in rules if rule.key != name]
                continue
            for written, action in entry.items() if isinstance(entry, dict) else [("*", entry)]:
                patterns = _patterns(name, written, paths)
                if action is None:
                    rules = [rule for rule in rules if rule.key != name or rule.pattern not in patterns]
                else:
                    may_loosen = layer.trusted and not layer.is_translated
                    rules += (Rule(name, pattern, action, layer.source, may_loosen) for pattern in patterns)
    return tuple(rules)


def _patterns(key: str, written: str, paths: Paths) -> list[str]:
    """Return a pattern in each spelling that the key's subjects may have. A command keeps its `./` and its `~`."""
    if written == "*":
        return [written]
    expanded = expand_home(written, os.path.realpath(paths.home))
    spellings = [] if key in _PATH_KEYS else [written, expanded]
    if key in _PATH_KEYS or "*" in key or "?" in key:
        spellings.append(_path_pattern(expanded, str(paths.worktree)))
        named = NamedWorktree.at(paths.worktree, paths)
        if named and expanded.startswith(f"{named.origin}/"):  # it holds for the worktree's copies of those files too
            copies = f"{paths.worktree}{expanded.removeprefix(named.origin)}"
            spellings.append(_path_pattern(copies, str(paths.worktree)))
    return list(dict.fromkeys(spellings))


def _path_pattern(pattern: str, root: str) -> str:
    """Return a pattern spelt as paths are when judged: relative within the worktree, absolute outside it."""
    pattern = os.path.normpath(f"{pattern}*" if pattern.endswith("/") else pattern)
    if pattern.partition("/")[0] == "..":
        pattern = os.path.normpath(os.path.join(root, pattern))
    relative = pattern.removeprefix(f"{root}/")
    # Without the root, a leading wildcard would match the absolute paths outside as well.
    return pattern if relative.startswith(("*", "?")) else relative
