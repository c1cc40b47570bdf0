"""Saving the team's routes to the user's own configuration. What is saved counts from the next reload."""

from contextlib import suppress
from functools import reduce
from itertools import count
from pathlib import Path
from typing import Any

from msgspec import structs

from zuno.agents.presets import RECIPES, built_in_preset
from zuno.agents.routing import FIRST_RUN
from zuno.agents.session_config import Overrides, SessionConfig
from zuno.config.edit import save_setting
from zuno.config.paths import is_first_time
from zuno.config.schema import RouteConfig
from zuno.config.tree import lookup, merge
from zuno.config.tui_settings import own_file
from zuno.config.untrusted import provider_of
from zuno.core.errors import Conflict, NoModel
from zuno.core.messages import Json
from zuno.host.host import Host
from zuno.host.session import SessionHandle
from zuno.host.views.team_routes import Member, TeamRoutes, in_brief
from zuno.models.catalog import Catalog
from zuno.models.first_run import default_team

OWN_PRESET = "mine"  # the name under which a team is saved that began as a built-in one


class RouteEditor:
    """Writes each change of the team to the user's file at once. A client makes one, and shows its `routes`."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.routes = TeamRoutes(host.settings_on_disk())
        self.has_saved = False

    @property
    def file(self) -> Path:
        return own_file(self._host.settings.paths.config, "zuno")

    @property
    def saved_preset(self) -> str | None:
        """The preset that the user's own file chooses."""
        name: str | None = self._saved("preset")
        return name

    def use_preset(self, name: str | None) -> None:
        """Choose a preset, or none. The team does not fall back to a provider that only the first run would take."""
        before = self._own_model()
        self._save(["preset"], name)
        is_ours = name is None or (name in RECIPES and name not in self.routes.settings.config.presets)
        if before and is_ours and not self._saved("model"):
            default = default_team(self.routes.catalog)
            if not default or provider_of(default.model) != provider_of(before):
                self._save(["model"], before)

    def keep_team(self) -> None:
        """Save the team that is running, if a key that was just stored would move the first-run default elsewhere."""
        old = default_team(self._host.service(Catalog))
        new = default_team(self.routes.catalog)
        if old and new and new.model != old.model and not self.routes.settings.config.model:
            light = [member.name for member in self._members() if member.is_light_default]
            self._save(["model"], old.model)
            if not self.routes.settings.config.small_model:
                self._save(["small_model"], old.small_model)
            for agent in light:
                self.set_route(agent, old.small_model)

    def move_to(self, ref: str) -> None:
        """Move the team to the provider of a model, under the built-in preset that it has, or else `balanced`."""
        self._save(["model"], ref)
        if self.saved_preset not in RECIPES:
            self._save(["preset"], "balanced")
        if origin := self.routes.foreign_origin("model"):
            raise Conflict(f"That is saved, but here the model of {origin} wins.")

    def set_route(self, agent: str, ref: str, effort: str | None = None) -> None:
        """Save an agent's model and reasoning level, in the place from which the user's file routes it."""
        self.routes.catalog.find(ref)
        is_fixed = self._saved("agents", agent, "model")
        key = ["agents", agent] if is_fixed else ["presets", self._editable_preset(), "agents", agent]
        old = self._saved(*key)
        if not isinstance(old, dict):
            return self._save(key, {"model": ref, "reasoning": effort} if effort else ref)
        for name, value in {"model": ref, "reasoning": effort, "variant": None}.items():
            if old.get(name) != value:
                self._save([*key, name], value)
        return None

    def _editable_preset(self) -> str:
        """Return the user's active preset. If that is built in, or there is none, save and choose a copy first."""
        active = self.saved_preset
        presets = self.routes.settings.config.presets
        if active and (active not in RECIPES or self._saved("presets", active) is not None):
            return active
        names = (OWN_PRESET if number == 1 else f"{OWN_PRESET}-{number}" for number in count(1))
        name = next(name for name in names if name not in presets)
        self._save(["presets", name], self._copy_of(active))
        self._save(["preset"], name)
        return name

    def _copy_of(self, built_in: str | None) -> Json:
        """Return, as configuration, the routes that Zuno has chosen: by a built-in preset, or else at the first run."""
        if built_in and (beside := self._own_model()):
            preset = built_in_preset(built_in, self.routes.catalog, beside)
            agents = {name: _written(route) for name, route in preset.agents.items()}
            return {"agents": agents, "categories": preset.categories}
        return {"agents": {member.name: member.model.ref for member in self._members() if member.is_light_default}}

    def _own_model(self) -> str | None:
        """Return the leader's model, or where a project has chosen that, the one that the user has elsewhere.

        The user's file holds in every project, so it must not take on one project's provider.
        """
        members = self._members()
        is_model_foreign = self.routes.settings.config.model and self.routes.foreign_origin("model")
        if members and not (members[0].overridden_by or is_model_foreign):
            return members[0].model.ref
        default = default_team(self.routes.catalog)
        saved: str | None = self._saved("model")
        return saved or (default.model if default else None)

    def _members(self) -> list[Member]:
        """Return the team as it is configured, which is empty if only a flag has given it a model."""
        try:
            return self.routes.members()
        except NoModel:
            return []

    def _saved(self, *key: str) -> Any:
        """Return what the user's own file has at a key."""
        layers = filter(self.routes.is_users_own, self.routes.settings.layers)
        own: Json = reduce(merge, (layer.data for layer in layers), {})
        return lookup(own, key)

    def _save(self, key: list[str], value: object) -> None:
        save_setting(self.file, key, value, spread=isinstance(value, dict) and "agents" in value)
        self.has_saved = True
        self.routes = TeamRoutes(self._host.settings_on_disk())


async def route_anew(session: SessionHandle, *, keep_choices: bool) -> None:
    """Have a root session take its route from the configuration again, at its next turn.

    With `keep_choices`, a model or a preset that was chosen for the session still wins.
    """
    old = session.overrides
    overrides = old if keep_choices else Overrides(old.agent)
    if not (stored := session.session):
        session._overrides = overrides
        return
    host = session.host
    async with host.working_on(stored.id), host._store.transaction():
        config = structs.replace(SessionConfig.of(stored), overrides=overrides, route=None)
        host._store.sessions.configure(stored.id, stored.agent, config)


def introduce(host: Host, overrides: Overrides) -> str:
    """Return what runs where, if Zuno has chosen that and has never told this user. Otherwise return nothing."""
    mark = host.settings.paths.data / "introduced"
    if mark.exists():
        return ""
    is_built_in = host._runtime.resolver.router.is_built_in(overrides.preset)
    is_default = host.resolve(overrides=overrides).routed.source == FIRST_RUN
    if not (is_built_in or is_default):
        return ""
    with suppress(OSError):  # it is then said again
        mark.touch()
    team = in_brief(TeamRoutes(host.settings).members(overrides))
    default = default_team(host.service(Catalog)) if is_default else None
    if default and is_first_time(host.settings.paths, default.notice):  # so that the first turn does not repeat it
        return f"{default.reason}. {team}"
    return team


def _written(route: str | RouteConfig) -> str | Json:
    """Return a route in its shortest spelling."""
    if isinstance(route, str):
        return route
    return {"model": route.model, "reasoning": route.reasoning} if route.reasoning else route.model
