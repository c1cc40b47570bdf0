"""The way to every model. What serves a local one, or uses a stored login, is loaded only by a route that needs it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from zuno.config.catalog import Catalog
from zuno.config.settings import Settings
from zuno.core.events import Notice
from zuno.core.models import Conversation, Model, Provider, Route
from zuno.core.tools import ToolSpec
from zuno.providers.client import Providers

if TYPE_CHECKING:
    from zuno.auth.provider import LoginProvider
    from zuno.local.models import LocalModels


class Gateway:
    def __init__(self, settings: Settings, notify: Callable[[Notice], None]) -> None:
        self.catalog = Catalog(settings, lambda model: self._local.fit(model))
        self.providers = Providers(settings.env, settings.paths.attachments)
        self._settings = settings
        self._notify = notify

    def converse(self, route: Route, system: str, tools: Sequence[ToolSpec], *, cache_key: str) -> Conversation:
        provider: Provider = self.providers
        name = route.model.ref.partition("/")[0]
        if name == "local" and not route.model.endpoint.base_url:  # with an address, it is a server that the user runs
            from zuno.local.provider import LocalProvider

            provider = LocalProvider(provider, self._local)
        elif self._needs_login(name, route.model):
            provider = self._logins
        return provider.converse(route, system, tools, cache_key=cache_key)

    async def close(self) -> None:
        if "_logins" in vars(self):
            await self._logins.close()
        if "_local" in vars(self):
            await self._local.close()
        await self.providers.close()

    def _needs_login(self, name: str, model: Model) -> bool:
        """Not if the key comes from the configuration or the environment."""
        if not (key := model.endpoint.api_key):
            return bool(model.options.get("oauth"))
        own = self._settings.config.provider.get(name)
        return key == self.catalog.given_key(name) and not (own and str(own.options.get("apiKey", "")).strip())

    @cached_property
    def _logins(self) -> "LoginProvider":
        from zuno.auth.provider import LoginProvider

        return LoginProvider(self.providers, self.catalog)

    @cached_property
    def _local(self) -> "LocalModels":
        from zuno.local.models import LocalModels

        def progress(detail: str) -> None:
            self._notify(Notice("info", "local_model", detail))

        paths = self._settings.paths
        return LocalModels(paths.cache, self._settings.env, progress, cwd=paths.cwd)
