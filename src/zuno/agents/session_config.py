"""What is stored with a session so that any later process builds its turns alike."""

from pathlib import Path
from typing import Literal

from msgspec import field, json, structs

from zuno.config.schema import BUILT_IN_PRESETS
from zuno.core.messages import Record
from zuno.core.models import Level
from zuno.core.permissions import PermissionMode, SandboxMode
from zuno.engine.permissions import Policy
from zuno.store.sessions import Session

SANDBOX_MODES: tuple[SandboxMode, ...] = ("read-only", "workspace-write", "danger-full-access")


class Overrides(Record, frozen=True):
    """What a person chose for a root session. It outranks the configuration."""

    agent: str | None = None
    preset: str | None = None
    model: str | None = None
    reasoning: Level | None = None
    variant: str | None = None
    replaced_model: str | None = None  # the choice that a built-in preset has cleared, to whose provider it keeps


NO_OVERRIDES = Overrides()


ApprovalMode = Literal[PermissionMode, "auto"]  # "auto" is "standard" as it is under `--auto`


class Access(Record, frozen=True):
    """What a person has allowed or forbidden within a root session. Where it is silent, the configuration holds."""

    network: bool | None = None
    approvals: ApprovalMode | None = None
    folders: tuple[str, ...] = ()  # writable, besides the configured ones
    protect: tuple[str, ...] = ()  # globs of files that may not change, from the project's root

    def describe(self) -> str:
        """Return the choices in words, or "" if there are none."""
        parts = []
        if self.network is not None:
            parts.append(f"network {'on' if self.network else 'off'}")
        if self.approvals:
            parts.append(f"approvals {self.approvals}")
        parts += (f"writable {folder}" for folder in self.folders)
        parts += (f"protected {glob}" for glob in self.protect)
        return ", ".join(parts)


NO_ACCESS_CHOSEN = Access()


class RouteRef(Record, frozen=True):
    """A route by name."""

    model: str
    reasoning: Level | None = None
    variant: str | None = None
    fallback: tuple[str, ...] = ()


class InheritedLimits(Record, frozen=True):
    """The most that a child may do. It is set when its parent delegates, and narrowed by each turn that it takes."""

    depth: int
    ceiling: tuple[str, ...]  # identities of the tools that it may have
    authority: tuple[Policy, ...]  # of its ancestors, nearest first; then those that it has run under
    sandbox: SandboxMode
    network: bool
    parent_model: str
    category: str | None = None
    worktrees: tuple[str, ...] = field(default=(), name="trees")  # its ancestors' and its own; it works in the last
    # The configured `sandbox.writableRoots` and `sandbox.protectedPaths`. Older records do not limit the first.
    writable: tuple[str, ...] | None = None
    protected: tuple[str, ...] = ()
    local_ports: tuple[int, ...] = ()  # of `sandbox.localPorts`
    hosts: tuple[str, ...] = ()  # the configured `sandbox.allowHosts`
    access: Access = NO_ACCESS_CHOSEN  # its root's, when it was delegated to
    protect: tuple[str, ...] = ()  # the globs of its root, and of each node from there down to itself
    temp: str = ""  # the name of its own temp folder, if it is an item or an attempt, or works for one


class Isolation(Record, frozen=True):
    """Marks a child that has a worktree of its own."""

    setup: str | None = None  # a command that prepares the tree


class SessionConfig(Record, frozen=True):
    """A session's own configuration: what was chosen for it and, for a child, what it inherited."""

    overrides: Overrides = field(default=NO_OVERRIDES, name="choice")
    route: RouteRef | None = None  # as last resolved
    inherited: InheritedLimits | None = field(default=None, name="lineage")  # of a child
    isolation: Isolation | None = None  # of a child that has a tree of its own
    access: Access = NO_ACCESS_CHOSEN  # of a root

    @property
    def access_in_force(self) -> Access:
        """A root's own access, or the one that a child was started with."""
        return self.inherited.access if self.inherited else self.access

    @property
    def tree(self) -> str | None:
        """The isolated tree in which it works, be it its own or an ancestor's."""
        return self.inherited.worktrees[-1] if self.inherited and self.inherited.worktrees else None

    @classmethod
    def of(cls, session: Session) -> "SessionConfig":
        """Decode the config that is stored with a session."""
        return json.decode(session.setup, type=cls)

    def with_overrides(self, overrides: Overrides) -> "SessionConfig":
        """Return the config with new overrides laid over the old. Another agent or preset brings its own route.

        A child keeps its agent, its route and its bounds, whatever is chosen.
        """
        if self.inherited:
            return self
        old = self.overrides
        agent = overrides.agent or old.agent
        preset = overrides.preset or old.preset
        replaced = overrides.replaced_model or old.replaced_model
        if overrides.preset or agent != old.agent:
            replaced = (old.model or replaced) if preset in BUILT_IN_PRESETS else None
            chosen = structs.replace(overrides, agent=agent, preset=preset, replaced_model=replaced)
            return structs.replace(self, overrides=chosen, route=None)
        is_new_model = overrides.model not in (None, old.model)
        effort = overrides if overrides.reasoning or overrides.variant or is_new_model else old
        model = overrides.model or old.model
        chosen = Overrides(agent, preset, model, effort.reasoning, effort.variant, replaced)
        return structs.replace(self, overrides=chosen)

    def within(self, bounds: InheritedLimits) -> "SessionConfig":
        """Return a child's config, narrowed so that it also keeps within `bounds`."""
        old = self.inherited
        assert old
        inherited = structs.replace(
            old,
            ceiling=tuple(identity for identity in old.ceiling if identity in bounds.ceiling),
            authority=(*old.authority, *(policy for policy in bounds.authority if policy not in old.authority)),
            sandbox=narrowest(old.sandbox, bounds.sandbox),
            network=old.network and bounds.network,
            writable=common_roots(old.writable, bounds.writable),
            protected=tuple(dict.fromkeys((*old.protected, *bounds.protected))),
            protect=tuple(dict.fromkeys((*old.protect, *bounds.protect))),
            hosts=tuple(host for host in old.hosts if host in bounds.hosts),
        )
        return structs.replace(self, inherited=inherited)


def narrowest(*modes: SandboxMode) -> SandboxMode:
    """Return the sandbox mode that allows the least."""
    return min(modes, key=SANDBOX_MODES.index)


def common_roots(first: tuple[str, ...] | None, second: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Return the folders that lie within both lists of roots. None stands for no limit."""
    if first is None or second is None:
        return second if first is None else first
    pairs = ((Path(one), Path(other)) for one in first for other in second)
    nested = (inner for outer, inner in map(sorted, pairs) if inner.is_relative_to(outer))
    return tuple(dict.fromkeys(map(str, nested)))
