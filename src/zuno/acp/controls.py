"""The mode and the options that an editor offers for a session."""

from collections.abc import Iterator
from functools import cached_property

from zuno.acp import wire
from zuno.config.catalog import Catalog
from zuno.core.errors import ConfigError
from zuno.core.text import choices
from zuno.host.chat import PLANNER, Chat
from zuno.orchestration.session_setup import Choice
from zuno.providers.profiles import reasoning_levels

UNSET = "default"  # on offer only while nothing has been chosen
_MODES = {"build": "Does the work", "plan": "Researches and plans, changing nothing"}
_CATEGORIES = {"mode": "mode", "model": "model", "reasoning": "thought_level"}


class Controls:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._told = self.state()  # a session that has no route is refused here, before anything is shown

    def state(self) -> wire.SessionState:
        offers = self._offers()
        mode, modes = offers["mode"]
        return wire.SessionState(
            wire.Modes(mode, [wire.Named(name, name.title(), about) for name, about in modes.items()]),
            [_select(name, current, values) for name, (current, values) in offers.items()],
        )

    def changes(self) -> Iterator[wire.Update]:
        before, self._told = self._told, self.state()
        if self._told.modes != before.modes:
            yield wire.ModeChanged(self._told.modes.current_mode_id)
        if self._told.config_options != before.config_options:
            yield wire.OptionsChanged(self._told.config_options)

    def forget_models(self) -> None:
        vars(self).pop("_models", None)

    async def choose(self, option: str, value: str) -> None:
        offers = self._offers()
        if option not in offers:
            raise ConfigError(f'This session has no option "{option}". {choices(option, offers)}')
        current, values = offers[option]
        if value not in values and option != "model":  # a service may have models that no catalog lists
            raise ConfigError(f'There is no {option} "{value}". {choices(value, values)}')
        if value != current and option == "mode":
            await (self._chat.start_planning() if value == "plan" else self._chat.stop_planning())
        elif value != current:
            await self._chat.choose(Choice(**{"variant" if option == "reasoning" else option: value}))  # type: ignore[arg-type]

    def _offers(self) -> dict[str, tuple[str, dict[str, str]]]:
        """Each option's current value, and its values with their descriptions."""
        host, resolution = self._chat.host, self._chat.resolve()
        route, config, agent = resolution.routed.route, host.settings.config, resolution.agent.name
        leaders = {one.name: one.description for one in host.team.resolver.roster if one.mode != "subagent"}
        modes = {mode: about for mode, about in _MODES.items() if mode == "build" or PLANNER in leaders}
        efforts = dict.fromkeys((*reasoning_levels(route.model), *route.model.variants), "")
        offers = {
            "mode": ("plan" if agent == PLANNER else "build", modes),
            "agent": (agent, leaders),
            "model": (route.model.ref, self._models or {route.model.ref: ""}),
            "reasoning": (route.variant or route.reasoning or UNSET, efforts),
            "preset": (resolution.setup.choice.preset or config.preset or UNSET, dict.fromkeys(config.presets, "")),
        }
        return {
            name: (current, values if current in values else {current: "", **values})
            for name, (current, values) in offers.items()
            if values
        }

    @cached_property
    def _models(self) -> dict[str, str]:
        catalog = self._chat.host.kernel.services[Catalog]
        set_up = (provider.id for provider in catalog.providers() if provider.set_up)
        return {model.ref: model.name for provider in set_up for model in catalog.models(provider) if model.tool_call}


def _select(option: str, current: str, values: dict[str, str]) -> wire.Select:
    offered = [
        wire.Value(one, one.title() if option == "mode" else one, about or None) for one, about in values.items()
    ]
    return wire.Select(option, option.title(), current, offered, _CATEGORIES.get(option))
