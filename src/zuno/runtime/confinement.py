"""Keeps a session that was detached from going on with more authority, unless a person asks for that.

Its sandbox and some of its rules came from the flags and the environment of one process, and any other process may get
its next message. Those are stored, and carry over. Hooks and the like are not stored, since they may hold keys, so a
process that lacks one must not run the session.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct, structs

from zuno.config.layers import Layer
from zuno.config.rules import HeldRules
from zuno.config.schema import NOTIFYING_EVENTS
from zuno.config.settings import Settings
from zuno.config.tree import lookup
from zuno.core.errors import Conflict
from zuno.core.permissions import Rule

DOCUMENT = "confinement"
# The settings of the sandbox, each with its values from the tightest to the loosest.
_VALUES = {
    "mode": ("read-only", "workspace-write", "danger-full-access"),
    "network": ("deny", "allow"),
    "backend": ("auto", "native"),
    "onUnavailable": ("deny", "run-unconfined"),
}
_PROVIDER_LIMITS = ("enabled_providers", "disabled_providers")
_AGENT_LIMITS = ("tools", "delegates", "budget", "disable")


class Confinement(Struct, frozen=True):
    """What bound a root session when it was detached. It is stored as a document."""

    sandbox: dict[str, str]
    sources: tuple[str, ...]  # of its configuration
    permissions: HeldRules = HeldRules()  # those that came from the environment
    required: dict[str, str] = {}  # the environment's other limits, such as "hooks.guard", each with its source

    @classmethod
    def of(cls, settings: Settings, earlier: "Confinement | None" = None) -> "Confinement":
        """Return what binds work under these settings. A session that is detached again keeps its `earlier` rules."""
        sources = (layer.source for layer in settings.layers if not layer.project and layer.source in settings.sources)
        permissions = _permissions_of(settings, earlier.permissions if earlier else HeldRules())
        return cls(_sandbox_of(settings), tuple(sources), permissions, _required_by_environment(settings))

    def tighter_than(self, settings: Settings) -> dict[str, str]:
        """Return those of its sandbox's settings that are tighter than the given ones."""
        now = _sandbox_of(settings)
        held = self.sandbox.items()
        return {key: value for key, value in held if _VALUES[key].index(value) < _VALUES[key].index(now[key])}

    def rules_missing_from(self, settings: Settings) -> HeldRules | None:
        """Return its permissions, if the settings lack any that narrows."""
        held = self.permissions
        scopes = [(held.rules, settings.rules)]
        scopes += [(rules, settings.agent_rules.get(name, ())) for name, rules in held.agent_rules.items()]
        lacks_rule = any(not _limits(rules) <= _limits(present) for rules, present in scopes)
        lacks_mode = held.is_strict and settings.config.permission.mode != "strict"
        lacks_path = not set(held.protected_paths) <= set(settings.config.sandbox.protected_paths)
        return held if lacks_rule or lacks_mode or lacks_path else None

    def require(self, settings: Settings, root: str) -> None:
        """Raise `Conflict` if work under these settings would have more authority."""
        if missing := self._required_missing_from(settings):
            sources = dict.fromkeys(self.required[key] for key in missing)
            named = f"{', '.join(missing)} from {' and '.join(sources)}"
            raise Conflict(
                f"This session was detached with {named}, and does not go on with less. Set ZUNO_CONFIG, "
                f"ZUNO_CONFIG_DIR or ZUNO_CONFIG_CONTENT as it was then, and use: zuno attach {root}"
            )
        tighter = [f'sandbox.{key} "{value}"' for key, value in self.tighter_than(settings).items()]
        if self.rules_missing_from(settings):
            tighter.append("permissions from its environment")
        if tighter:
            held = ", ".join(tighter)
            raise Conflict(f"This session was detached with {held}, and Zuno runs looser here. Use: zuno attach {root}")

    def _required_missing_from(self, settings: Settings) -> list[str]:
        """Return the required keys that the settings lack, unless a person has taken them out of their file."""
        present = {*_required_by_environment(settings), *(key for one in settings.layers for key in _guards_of(one))}
        files = {layer.source for layer in settings.layers if layer.file}
        return [key for key, source in self.required.items() if key not in present and source not in files]


def _sandbox_of(settings: Settings) -> dict[str, str]:
    config = settings.config.sandbox
    network = config.network or ("allow" if config.mode == "danger-full-access" else "deny")
    return dict(zip(_VALUES, (config.mode, network, config.backend, config.on_unavailable), strict=True))


def _permissions_of(settings: Settings, earlier: HeldRules) -> HeldRules:
    """Return the `earlier` permissions, with those that only this process's environment gives."""
    layers = [layer for layer in settings.layers if _is_from_environment(layer, settings)]
    sources = {layer.source for layer in layers}

    def joined(kept: Iterable[Rule], present: Iterable[Rule]) -> tuple[Rule, ...]:
        # As untrusted rules, their allows make exceptions to their own limits, and open nothing else.
        added = [structs.replace(rule, trusted=False) for rule in present if rule.origin in sources]
        return (*(rule for rule in kept if rule not in added), *added)

    names = {*earlier.agent_rules, *settings.agent_rules}
    by_agent = {name: joined(earlier.agent_rules.get(name, ()), settings.agent_rules.get(name, ())) for name in names}
    was_made_strict = earlier.is_strict or any(lookup(one.data, ("permission", "mode")) == "strict" for one in layers)
    named = {path for layer in layers for path in lookup(layer.data, ("sandbox", "protectedPaths")) or ()}
    protected = (path for path in settings.config.sandbox.protected_paths if path in named)
    return HeldRules(
        rules=joined(earlier.rules, settings.rules),
        agent_rules={name: rules for name, rules in by_agent.items() if rules},
        is_strict=was_made_strict and settings.config.permission.mode == "strict",
        protected_paths=tuple(dict.fromkeys((*earlier.protected_paths, *protected))),
    )


def _required_by_environment(settings: Settings) -> dict[str, str]:
    """Return the keys by which only this process's environment limits agents, and which are not stored."""
    layers = (layer for layer in settings.layers if _is_from_environment(layer, settings))
    return {key: layer.source for layer in layers for key in (*_guards_of(layer), *_narrowing_keys(layer))}


def _guards_of(layer: Layer) -> Iterator[str]:
    """Yield the keys of a layer's hooks and plugins, whose code can refuse what an agent does."""
    for name, hook in (layer.data.get("hooks") or {}).items():
        if hook and hook.get("event") not in NOTIFYING_EVENTS:
            yield f"hooks.{name}"
    yield from (f"plugins.{name}" for name, plugin in (layer.data.get("plugins") or {}).items() if plugin is not None)
    if layer.package and layer.package.manifest.hooks:
        yield f"extensions.{layer.extension}"


def _narrowing_keys(layer: Layer) -> Iterator[str]:
    """Yield the keys by which a layer takes away providers or tools, or limits an agent."""
    yield from (key for key in _PROVIDER_LIMITS if layer.data.get(key) is not None)
    yield from (f"tools.{name}" for name, is_on in (layer.data.get("tools") or {}).items() if is_on is False)
    for name, agent in (layer.data.get("agents") or {}).items():
        yield from (f"agents.{name}.{key}" for key in _AGENT_LIMITS if lookup(agent, (key,)) not in (None, False))
        if lookup(agent, ("permission", "mode")) == "strict":
            yield f"agents.{name}.permission.mode"


def _is_from_environment(layer: Layer, settings: Settings) -> bool:
    """Return whether a process with other variables would not read this layer."""
    is_users_own = layer.file and layer.file.is_relative_to(settings.paths.config)
    return not (layer.project or layer.product or is_users_own)


def _limits(rules: Iterable[Rule]) -> set[tuple[str, str, str]]:
    return {(rule.key, rule.pattern, rule.action) for rule in rules if rule.action != "allow"}
