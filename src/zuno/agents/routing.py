"""Which model an agent runs on, and why. The first candidate that is available wins."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from zuno.agents.presets import RECIPES, built_in_preset
from zuno.agents.roster import Agent
from zuno.agents.session_config import NO_OVERRIDES, InheritedLimits, Overrides, RouteRef, SessionConfig
from zuno.config.paths import Paths, is_first_time
from zuno.config.schema import Preset, RouteConfig
from zuno.config.settings import Settings
from zuno.config.untrusted import named_providers, provider_of, routes_of
from zuno.core.errors import ConfigError, NoModel, NotFound, NotLoggedIn
from zuno.core.events import Notice
from zuno.core.models import LEVELS, Model, Route
from zuno.core.text import choices
from zuno.models.catalog import Catalog, ModelUnavailable
from zuno.models.first_run import DefaultTeam, default_team, no_model_help, spares_for
from zuno.models.tiers import Tier, tiers_for
from zuno.providers.profiles import nearest_level

FIRST_RUN = "the first-run default"  # three of the sources that a route can have
_SAVED = "the session's saved route"
FROM_PARENT = "the parent's model"
_ROLE_OF_TIER = {"cheap": "explorer", "middle": "general", "strong": "oracle"}
LIGHT_WORK = ("explorer", "librarian")  # with the first-run default, these run on the cheaper model


class Candidate(Struct, frozen=True):
    """One route that the configuration or the session offers for an agent."""

    source: str  # where it comes from, in words for the user
    ref: RouteRef
    binding: bool = False  # if it is unavailable, that is an error: the next candidate may be another vendor's
    notice: str = ""  # to show if it wins


class ResolvedRoute(Struct, frozen=True):
    """The route that won, with where it came from and the candidates that it outranked."""

    route: Route
    fallbacks: tuple[Route, ...]
    source: str
    outranked: tuple[Candidate, ...]
    notices: tuple[Notice, ...]
    spares: tuple[Route, ...] = ()  # for a first-run default that the account turns out not to have

    @property
    def ref(self) -> RouteRef:
        """The route by name, as it is stored with a session."""
        return RouteRef(
            self.route.model.ref,
            self.route.reasoning,
            self.route.variant,
            tuple(route.model.ref for route in self.fallbacks),
        )


class Router:
    """Chooses routes from the configuration and the model catalog. `Resolver` owns it."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self._settings = settings
        self._config = settings.config
        self._catalog = catalog

    def route(self, agent: Agent, session_config: SessionConfig) -> ResolvedRoute:
        """Return the first candidate whose model is available, or raise `ConfigError`."""
        notices: list[Notice] = []
        inherited = session_config.inherited
        candidates = (
            self._for_child(agent, session_config, inherited) if inherited else self._for_root(agent, session_config)
        )
        for index, candidate in enumerate(candidates):
            try:
                model = self._find(candidate.ref.model, beside=inherited.parent_model if inherited else None)
            except ModelUnavailable as error:
                detail = f"{agent.name} cannot use {candidate.ref.model} ({candidate.source}): {error}"
                if candidate.binding:
                    raise (NotLoggedIn if isinstance(error, NotLoggedIn) else ConfigError)(detail) from None
                notices.append(Notice("warning", "route_unavailable", detail))
                continue
            if candidate.notice:
                notices.append(Notice("info", "route_default", candidate.notice))
            route = _route(agent, model, candidate.ref, session_config.overrides, notices)
            fallbacks = tuple(self._fallbacks(agent, candidate, route, notices))
            if model.deprecated:
                detail = f"{model.ref} is deprecated, and may stop working. `zuno models` lists others."
                notices.append(Notice("warning", "route_default", detail))
            outranked = tuple(candidates[index + 1 :])
            spares = self._spares(agent, session_config, route)
            return ResolvedRoute(route, fallbacks, candidate.source, outranked, tuple(notices), spares)
        raise NoModel(no_model_help(self._settings.env), *(notice.detail for notice in notices))

    def small(self, main: Route) -> Route:
        """Return the route for titles and summaries beside the `main` one."""
        ref = self._config.small_model or self._light_model(main.model.ref)
        if ref is None and self.is_built_in(self._config.preset):
            ref = tiers_for(self._catalog, main.model.ref).cheap
        if ref is None or self._leads_elsewhere(ref, main.model.ref):
            return Route(main.model)
        try:
            return Route(self._catalog.find(ref))
        except ModelUnavailable as error:
            raise ConfigError(f"small_model: {error}") from None

    def light_work_notices(
        self, lead: ResolvedRoute, delegates: Iterable[Agent], child_config: SessionConfig
    ) -> list[Notice]:
        """Return a notice if the user named the lead's model, and Zuno gives some of its delegates a cheaper one.

        Where Zuno chose the lead's model too, the first-run notice has said so.
        """
        main = lead.route.model.ref
        light = self._light_model(main)
        if light in (None, main) or lead.source in (FIRST_RUN, _SAVED):
            return []
        names = []
        for agent in delegates:
            with suppress(ConfigError):  # a route that is wrong is reported when the agent is given a task
                if agent.name in LIGHT_WORK and self.route(agent, child_config).source == FIRST_RUN:
                    names.append(agent.name)
        advice = 'To keep the whole team on one model, set "model" in zuno.json.'
        detail = f"Using {main}, with the cheaper {light} for {' and '.join(names)}. {advice}"
        return [Notice("info", "route_default", detail)] if names else []

    @property
    def preset_names(self) -> list[str]:
        """The names of the built-in presets, and then of the configured ones."""
        return list(dict.fromkeys((*RECIPES, *self._config.presets)))

    def is_built_in(self, preset_name: str | None) -> bool:
        """Return whether a name is that of a built-in preset, which no configured one has replaced."""
        return preset_name in RECIPES and preset_name not in self._config.presets

    def preset(self, name: str | None, beside: str | None = None) -> tuple[str | None, Preset]:
        """Return the named preset, or else the configured one, with its name. With neither, it is an empty one.

        A built-in preset keeps to the provider of the model `beside`, and is empty without one.
        """
        name = name or self._config.preset
        if name is None:
            return None, Preset()
        if self.is_built_in(name):
            return name, built_in_preset(name, self._catalog, beside) if beside else Preset()
        if name not in self._config.presets:
            raise NotFound(f'There is no preset "{name}". {choices(name, self.preset_names)}')
        self._settings.require("presets", name)
        return name, self._config.presets[name]

    def of_tier(self, tier: Tier, preset_name: str | None, beside: str) -> Candidate:
        """Return the team's route of a strength: that of the role which stands for it, or else the provider's model.

        The provider is that of the model `beside`, so no work goes where the user has not sent any.
        """
        role = _ROLE_OF_TIER[tier]
        configured = self._config.agents.get(role)
        route = (configured and configured.model) or self.preset(preset_name, beside)[1].agents.get(role)
        if route and not self._leads_elsewhere(_route_ref(route).model, beside):
            return Candidate(f"the {tier} tier, as {role} has it", _route_ref(route))
        return Candidate(f"the {tier} tier", RouteRef(getattr(tiers_for(self._catalog, beside), tier)))

    def why_unavailable(self, refs: Iterable[str], beside: str) -> str:
        """Return why one of these models cannot take work that comes from the model `beside`, or "" if all can."""
        for ref in refs:
            try:
                self._find(ref, beside)
            except ModelUnavailable as error:
                return f"it needs {ref}: {str(error).rstrip('.')}"
        return ""

    def _find(self, ref: str, beside: str | None) -> Model:
        """Return a model for work that comes from the model `beside`, or raise `ModelUnavailable`."""
        if beside and self._leads_elsewhere(ref, beside):
            raise ModelUnavailable("Only the project chose it, which is not trusted. Review it, then run `zuno trust`.")
        return self._catalog.find(ref)

    def _leads_elsewhere(self, ref: str, beside: str) -> bool:
        """Return whether only an untrusted project would take work from the provider of `beside` to that of `ref`.

        Loading lets such a project use the first-run provider, but a session may have chosen another, as with `-m`.
        """
        if self._settings.trusted or provider_of(ref) == provider_of(beside):
            return False
        layers = self._settings.layers
        is_projects = any(ref in routes_of(layer) for layer in layers if not layer.trusted)
        return is_projects and provider_of(ref) not in named_providers(layers)

    def _fallbacks(self, agent: Agent, winner: Candidate, first: Route, notices: list[Notice]) -> Iterator[Route]:
        for ref in winner.ref.fallback:
            try:
                model = self._find(ref, beside=first.model.ref)
                yield _route(agent, model, RouteRef(ref, first.reasoning), NO_OVERRIDES, notices=[])
            except ModelUnavailable as error:
                detail = f"{agent.name} cannot fall back to {ref} ({winner.source}): {error}"
                notices.append(Notice("warning", "route_unavailable", detail))

    def _spares(self, agent: Agent, session_config: SessionConfig, first: Route) -> tuple[Route, ...]:
        """Return the routes that may stand in for a first-run default. A model that the user named has none."""
        overrides = session_config.overrides
        if self._config.model or overrides.model:
            return ()
        named = (ref for layer in self._settings.layers for ref in routes_of(layer))
        if first.model.ref in named:
            return ()
        return tuple(
            _route(agent, model, RouteRef(model.ref, first.reasoning), NO_OVERRIDES, notices=[])
            for model in spares_for(self._catalog, first.model.ref)
        )

    def _for_root(self, agent: Agent, session_config: SessionConfig) -> list[Candidate]:
        """Return a root session's candidates, the strongest first."""
        overrides = session_config.overrides
        last: list[Candidate] = []
        if self._config.model:
            last = [Candidate("the top-level model", RouteRef(self._config.model), binding=True)]
        elif default := self._default_team:
            last = [Candidate(FIRST_RUN, RouteRef(default.model), notice=default.notice)]
        beside = None
        if self.is_built_in(overrides.preset or self._config.preset):
            # It keeps to the provider on which the agent would run without it.
            usual = (candidate.ref.model for candidate in (*self._configured(agent, None, beside=None), *last))
            beside = overrides.model or overrides.replaced_model or next(usual, None)
        return [*_saved(session_config), *self._configured(agent, overrides.preset, beside), *last]

    def _for_child(self, agent: Agent, session_config: SessionConfig, inherited: InheritedLimits) -> list[Candidate]:
        """Return a child's candidates, the strongest first. The last is its parent's model."""
        candidates = list(_saved(session_config))
        notice = ""
        if inherited.category is None:
            candidates += self._configured(agent, session_config.overrides.preset, inherited.parent_model)
            if tier := agent.config.tier:
                candidates.append(self.of_tier(tier, session_config.overrides.preset, inherited.parent_model))
        else:
            name, preset = self.preset(session_config.overrides.preset, inherited.parent_model)
            key = f"presets.{name or '<active>'}.categories.{inherited.category}"
            if route := preset.categories.get(inherited.category):
                candidates.append(Candidate(key, _route_ref(route)))
            else:
                notice = f'The category "{inherited.category}" runs on its parent\'s model, since {key} is not set.'
        if agent.name in LIGHT_WORK and (light := self._light_model(inherited.parent_model)):
            candidates.append(Candidate(FIRST_RUN, RouteRef(light)))
        return [
            *candidates,
            Candidate(FROM_PARENT, RouteRef(inherited.parent_model), binding=True, notice=notice),
        ]

    def _configured(self, agent: Agent, preset_name: str | None, beside: str | None) -> Iterator[Candidate]:
        """Yield the agent's own configured route, and then its preset's."""
        config = agent.config
        if config.model:
            yield Candidate(
                f"agents.{agent.name}.model", RouteRef(config.model, config.reasoning, config.variant, config.fallback)
            )
        name, preset = self.preset(preset_name, beside)
        route = preset.agents.get(agent.name)
        if beside and self.is_built_in(name):
            if route or agent.mode != "subagent":  # it may lead, and must not leave the provider then
                yield Candidate(f"the built-in preset {name}", _route_ref(route or beside), binding=True)
        elif route:
            yield Candidate(f"presets.{name}.agents.{agent.name}", _route_ref(route))

    def _light_model(self, main: str) -> str | None:
        """Return the cheaper companion of `main`, if that is a model that Zuno itself chose."""
        default = None if self._config.model else self._default_team
        return default.small_model if default and default.model == main else None

    @cached_property
    def _default_team(self) -> DefaultTeam | None:
        return default_team(self._catalog)


def _saved(session_config: SessionConfig) -> Iterator[Candidate]:
    """Yield what is stored with the session: the user's choice, and then the route of its last turn."""
    if session_config.overrides.model:
        yield Candidate("your choice", RouteRef(session_config.overrides.model), binding=True)
    if session_config.route:
        yield Candidate(_SAVED, session_config.route)


def _route_ref(route: str | RouteConfig) -> RouteRef:
    return RouteRef(route) if isinstance(route, str) else RouteRef(route.model, route.reasoning, None, route.fallback)


def still_news(notices: Iterable[Notice], paths: Paths) -> list[Notice]:
    """Return a root agent's notices, less those on Zuno's choice of models that the user has had before.

    Such a notice counts as given from now on. Another key or another model makes another notice.
    """
    return [
        notice
        for notice in notices
        if (notice.severity, notice.code) != ("info", "route_default") or is_first_time(paths, notice.detail)
    ]


def _route(agent: Agent, model: Model, ref: RouteRef, overrides: Overrides, notices: list[Notice]) -> Route:
    """Return the route on a model, and add to `notices` what had to be adjusted.

    Effort comes from the person's choice, else from the winning candidate, within what the model declares.
    """
    effort = overrides if overrides.reasoning or overrides.variant else ref
    reasoning = effort.reasoning
    variant = effort.variant
    if variant and variant not in model.variants:
        if variant in LEVELS:
            reasoning = variant
        else:
            detail = f'{model.ref} has no variant "{variant}". {choices(variant, [*model.variants, *LEVELS])}'
            if effort is overrides:
                raise ConfigError(detail)
            notices.append(Notice("warning", "route_variant", detail))
        variant = None
    if reasoning and (nearest := nearest_level(model, reasoning)) != reasoning:
        if nearest or reasoning != "off":
            using = f'it runs at "{nearest}"' if nearest else "it runs without"
            detail = f'{model.ref} has no reasoning level "{reasoning}"; for {agent.name} {using}.'
            notices.append(Notice("info", "route_reasoning", detail))
        reasoning = nearest
    sampling = {"temperature": agent.config.temperature, "topP": agent.config.top_p}
    options = agent.config.options | {name: value for name, value in sampling.items() if value is not None}
    return Route(model, reasoning, variant, options)
