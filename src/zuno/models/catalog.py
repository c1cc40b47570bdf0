"""Every model that can be named: the shipped snapshot, with the user's providers laid over it."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from zuno.config.credentials import stored_keys
from zuno.config.schema import ModelConfig, ProviderConfig
from zuno.config.secrets import configured_secrets, secret_variables
from zuno.config.settings import Settings
from zuno.config.tree import merge, quote, strings
from zuno.core.errors import ConfigError, NotLoggedIn
from zuno.core.models import Endpoint, Model, Price, Surface, Transport
from zuno.core.text import choices
from zuno.models import catalog_data, clouds
from zuno.models.catalog_data import Listing, Service
from zuno.models.clouds import place_of
from zuno.models.variables import (
    SECRET_VARIABLES,
    account_headers,
    address_from,
    custom_headers,
    header_secrets,
    token_headers,
)

T = TypeVar("T")

# Servers on the user's machine. They serve whatever was downloaded, so any model id is accepted, and it is free.
_LOCAL = {
    "ollama": Service("Ollama", api="http://127.0.0.1:11434/v1"),
    "lmstudio": Service("LM Studio", api="http://127.0.0.1:1234/v1", env=("LMSTUDIO_API_KEY",)),
}
# A ChatGPT plan serves OpenAI's models to a user who has signed in, with no price for a request.
_PLAN = "chatgpt"
_BUILT_IN = _LOCAL | {_PLAN: Service("ChatGPT plan", "chatgpt", "https://api.openai.com/v1")}
_FREE = Listing(prices=((0, Price(0, 0)),))
# In UTC, on weekdays. The data has only these hours' prices, and the others cost half.
_PEAK_HOURS = {"deepseek": (1, 2, 3, 6, 7, 8, 9)}
_SURFACES: dict[Transport, Surface] = {
    "openai": "responses",
    "chatgpt": "responses",
    "anthropic": "messages",
    "google": "gemini",
    "google-vertex": "gemini",
    "google-vertex-anthropic": "messages",
    "bedrock": "converse",
    "bedrock-mantle": "responses",
    "bedrock-runtime": "responses",
}
_CLOUDS = ("bedrock", "google-vertex")  # how the transports begin that can do without a key
_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_BEDROCK_TOKEN = "AWS_BEARER_TOKEN_BEDROCK"
_OTHER_SECRETS = ("ZUNO_AUTH_CONTENT", "ZUNO_CONFIG_CONTENT", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class ModelUnavailable(ConfigError):
    """A model cannot be used. The message says why, and what to do."""


class ModelMisconfigured(ModelUnavailable):
    """A model exists and is allowed, but something that it needs is missing or malformed."""


class KeyMissing(ModelMisconfigured, NotLoggedIn):
    """A model's provider has no key and no login."""


class ProviderInfo(Struct, frozen=True):
    """One provider, as listings show it."""

    id: str
    name: str
    env: tuple[str, ...]  # the variables that may hold its key
    configured: bool
    problem: str  # why it cannot be used, if so
    set_up: bool  # usable, and not only because its usual address is on this machine, where no key is needed

    @property
    def usable(self) -> bool:
        return not self.problem


class Catalog:
    """Answers which providers and models there are under one `Settings`, and remembers the models that it has found.

    The host's `Gateway` owns one. Commands that run with no host make their own.
    """

    def __init__(self, settings: Settings, fit_local: Callable[[Model], Model] = lambda model: model) -> None:
        """`fit_local` completes a model that Zuno runs itself with what its weights say."""
        self.settings = settings
        self._fit_local = fit_local
        self._config = settings.config
        self._found: dict[str, Model] = {}

    def find(self, ref: str) -> Model:
        """Return the model called `provider/model`, ready for requests, or raise `ModelUnavailable`."""
        if ref not in self._found:
            provider, _, name = ref.partition("/")
            if not provider or not name:
                raise ModelUnavailable(
                    f"The model {quote(ref)} must be written provider/model. {self._suggest_full_name(ref)}"
                )
            self._check_provider(provider)
            model = self._build_model(provider, name)
            if problem := self._why_unusable(provider, model.endpoint, name):
                error = KeyMissing if self._lacks_key(provider, model.endpoint) else ModelMisconfigured
                raise error(f"{ref} cannot be used. {problem}")
            self._found[ref] = self._fit_local(model) if _is_run_by_zuno(provider, model.endpoint) else model
        return self._found[ref]

    def providers(self) -> list[ProviderInfo]:
        """Return the configured providers, then the others in alphabetical order. Disabled ones are left out."""
        found = []
        for provider in filter(self._is_enabled, self._provider_ids()):
            configured = provider in self._config.provider
            name = self._provider_config(provider).name or self._service(provider).name or provider
            endpoint = self._endpoint(provider, "", ModelConfig(), Listing())
            problem = self._why_unusable(provider, endpoint, None)
            set_up = not problem and (configured or _has_key(endpoint) or not _is_loopback(endpoint.base_url))
            found.append(ProviderInfo(provider, name, self._key_variables_of(provider), configured, problem, set_up))
        return found

    def models(self, provider: str) -> list[Model]:
        """Return a provider's models for display, whether or not it has a credential. Configured ones come first."""
        self._check_provider(provider)
        return [self._build_model(provider, name) for name in self._model_ids(provider)]

    def given_key(self, provider: str) -> str | None:
        """Return the key that was given to Zuno itself, as opposed to one found in the environment."""
        return (
            str(self._provider_config(provider).options.get("apiKey", "")).strip()
            or self._stored_keys.get(provider)
            or None
        )

    def key_variables(self) -> frozenset[str]:
        """Return every environment variable that may hold a provider's key, set or not."""
        named = {name for service in (catalog_data.services() | _LOCAL).values() for name in service.env}
        named |= {name for provider in self._config.provider.values() for name in provider.env or ()}
        return frozenset(named | secret_variables(self.settings) | {*_OTHER_SECRETS, *SECRET_VARIABLES})

    def secrets(self) -> frozenset[str]:
        """Return every secret value that is known, from the environment, the stored keys and the configuration."""
        values = {self.settings.env.get(name, "") for name in self.key_variables()}
        values |= configured_secrets(self.settings) | set(self._stored_keys.values())
        values.update(header_secrets(self.settings.env))
        return frozenset(filter(None, map(str.strip, values)))

    @cached_property
    def _stored_keys(self) -> dict[str, str]:
        return stored_keys(self.settings)

    def _provider_config(self, provider: str) -> ProviderConfig:
        return self._config.provider.get(provider) or ProviderConfig()

    def _kind(self, provider: str) -> str:
        """Return the name under which the shipped data knows a provider, which the user may have called otherwise."""
        return self._provider_config(provider).id or provider

    def _service(self, provider: str) -> Service:
        kind = self._kind(provider)
        return _BUILT_IN.get(kind) or catalog_data.services().get(kind) or Service()

    def _key_variables_of(self, provider: str) -> tuple[str, ...]:
        return _or_default(self._provider_config(provider).env, self._service(provider).env)

    def _provider_ids(self) -> list[str]:
        return list(dict.fromkeys([*self._config.provider, *sorted([*catalog_data.services(), *_BUILT_IN])]))

    def _is_enabled(self, provider: str) -> bool:
        allowed = self._config.enabled_providers
        return provider not in self._config.disabled_providers and (allowed is None or provider in allowed)

    def _is_offered(self, provider: str, name: str) -> bool:
        own = self._provider_config(provider)
        return name not in own.blacklist and (own.whitelist is None or name in own.whitelist)

    def _model_ids(self, provider: str) -> list[str]:
        kind = self._kind(provider)
        listed = catalog_data.model_ids("openai" if kind == _PLAN else kind)
        names = dict.fromkeys([*self._provider_config(provider).models, *listed])
        return [name for name in names if self._is_offered(provider, name)]

    def _check_provider(self, provider: str) -> None:
        """Raise `ModelUnavailable` if there is no such provider, or it is disabled."""
        if provider not in (*self._config.provider, *_BUILT_IN, "local") and provider not in catalog_data.services():
            fix = f'{_nearest(provider, self._provider_ids())}Define it under "provider", or see `zuno models`.'
            raise ModelUnavailable(f"There is no provider {quote(provider)}. {fix}")
        if not self._is_enabled(provider):
            key = "disabled_providers" if provider in self._config.disabled_providers else "enabled_providers"
            where = f"{key} in {self.settings.origin(key)}"
            raise ModelUnavailable(f"The provider {quote(provider)} is disabled. To use it, change {where}.")

    def _suggest_full_name(self, name: str) -> str:
        """Return advice for a model that was named without its provider."""
        offering = (one.id for one in self.providers() if one.set_up and name in self._model_ids(one.id))
        provider = next(offering, None)
        return f'Did you mean "{provider}/{name}"?' if provider else "`zuno models` lists them."

    def _build_model(self, provider: str, name: str) -> Model:
        """Return a model with the user's configuration laid over its listing. It may still lack a key."""
        config = self._provider_config(provider)
        kind = self._kind(provider)
        if not self._is_offered(provider, name):
            key = ("provider", provider, "blacklist" if name in config.blacklist else "whitelist")
            raise ModelUnavailable(str(self.settings.mistake(key, f"rules out {quote(name)}. Change it to use that.")))
        own = config.models.get(name) or ModelConfig()
        free = kind in _LOCAL or _is_run_by_zuno(provider, self._endpoint(provider, name, own, _FREE))
        # The id may be that of the user's own deployment of the model that is named.
        listed = _FREE if free else _listing(kind, own.id or name) or _listing(kind, name)
        if listed is None and name not in config.models:
            nearest = _nearest(f"{provider}/{name}", [f"{provider}/{one}" for one in self._model_ids(provider)])
            fix = f"See `zuno models {provider}`, or add it under provider.{provider}.models."
            raise ModelUnavailable(f"{provider} has no model {quote(name)}. {nearest}{fix}")
        listed = listed or (_FREE if kind == _PLAN else Listing())
        options = merge(config.options, own.options)
        return Model(
            ref=f"{provider}/{name}",
            id=own.id or name,
            name=own.name or listed.name or name,
            endpoint=self._endpoint(provider, name, own, listed),
            context=own.limit.context or listed.context,
            max_input=own.limit.input or listed.max_input,
            max_output=own.limit.output or listed.max_output,
            prices=((0, own.cost),) if own.cost else listed.prices,
            peak_hours=() if own.cost else _PEAK_HOURS.get(kind, ()),
            deprecated=listed.deprecated,
            reasoning=_or_default(own.reasoning, listed.reasoning),
            tool_call=_or_default(own.tool_call, True),
            temperature=_or_default(own.temperature, listed.temperature),
            modalities=_input_modalities(own, listed),
            interleaved_field=own.interleaved.field if own.interleaved else listed.interleaved_field,
            variants=own.variants,
            options={key: value for key, value in options.items() if key not in ("apiKey", "baseURL")},
        )

    def _endpoint(self, provider: str, name: str, own: ModelConfig, listed: Listing) -> Endpoint:
        """Return where and how a model is reached. The model's settings outrank the provider's, and those the data."""
        config = self._provider_config(provider)
        service = self._service(provider)
        env = self.settings.env
        options = config.options | own.options
        chosen = own.provider.transport or config.transport
        transport = chosen or listed.transport or service.transport
        surface = own.provider.surface or config.surface or (None if chosen else listed.surface)
        url = str(own.provider.api or options.get("baseURL") or config.api or "").strip()
        endpoint = Endpoint(
            transport=transport,
            surface=surface or _SURFACES.get(transport, "chat"),
            base_url=url,
            api_key=self._key(provider, transport, own),
            headers=config.headers | own.headers,
        )
        if transport.startswith(_CLOUDS):
            usual = listed.api if transport == listed.transport else None
            place = place_of(transport, endpoint.surface, usual, own.id or name, options, env)
            account = None if _has_key(endpoint) else place.account
            return replace(endpoint, base_url=(url or place.address).rstrip("/"), account=account)
        if not url and (usual := listed.api or address_from(env, self._kind(provider)) or service.api):
            url = _expand_variables(usual, env)
        if not url and transport == "google":
            url = catalog_data.services()["google"].api or ""
        endpoint = replace(endpoint, base_url=url.strip().rstrip("/"))
        return replace(endpoint, headers=self._with_variable_headers(provider, endpoint))

    def _with_variable_headers(self, provider: str, endpoint: Endpoint) -> dict[str, str]:
        """Return an endpoint's headers over those of the vendor's variables, if it is the address that they are for.

        The variables never replace a credential, nor say who pays for a key that did not come with them.
        """
        env = self.settings.env
        kind = self._kind(provider)
        meant_for = address_from(env, kind) or self._service(provider).api or ""
        if endpoint.base_url != meant_for.strip().rstrip("/"):
            return endpoint.headers
        asked_for = custom_headers(env, kind)
        taken = set(map(str.lower, endpoint.headers))
        if _has_key(endpoint):
            taken.update(_KEY_HEADERS)
        elif self._provider_config(provider).env is None:
            asked_for = token_headers(env, kind) | asked_for
        usual_keys = [env.get(name, "").strip() for name in self._service(provider).env]
        if endpoint.api_key in usual_keys or not _has_key(endpoint):
            asked_for = account_headers(env, kind) | asked_for
        return {name: value for name, value in asked_for.items() if name not in taken} | endpoint.headers

    def _key(self, provider: str, transport: Transport, own: ModelConfig) -> str | None:
        """Return the first key there is: in the configuration, Bedrock's token, a stored key, or a variable."""
        env = self.settings.env
        config = self._provider_config(provider)
        written = (own.options.get("apiKey", ""), config.options.get("apiKey", ""))
        token = env.get(_BEDROCK_TOKEN, "") if transport.startswith("bedrock") and config.env is None else ""
        variables = (env.get(name, "") for name in self._key_variables_of(provider))
        keys = (*written, token, self.given_key(provider) or "", *variables)
        return next(filter(None, (str(key).strip() for key in keys)), None)

    def _why_unusable(self, provider: str, endpoint: Endpoint, model: str | None) -> str:
        """Return why no request can be made to a model or, with none, to the provider. It is empty if one can."""
        for key, substitution in self.settings.substitutions.items():
            if substitution.problem and key[:2] == ("provider", provider):
                is_of_another_model = key[2] == "models" and key[3] != model
                if not is_of_another_model:
                    return str(self.settings.mistake(key, substitution.problem))
        if _is_run_by_zuno(provider, endpoint):
            return self._why_untrusted(f"{provider}/{model}")
        url = endpoint.base_url
        needs_cloud = endpoint.transport.startswith(_CLOUDS) or endpoint.surface == "converse"
        if needs_cloud and (problem := clouds.obstacle(provider, endpoint)):
            return problem
        if "${" in url:
            return f"Set {url.partition('${')[2].partition('}')[0]}, which is part of the provider's address."
        if not url.startswith(("http://", "https://")):
            key = ("provider", provider, "options", "baseURL")
            return str(self.settings.mistake(key, 'must be a URL that starts with "https://" or "http://".'))
        if endpoint.api_key and not (endpoint.api_key.isascii() and endpoint.api_key.isprintable()):
            return f"The key for {provider} has a line break or another character that no key has. Copy it again."
        if not self._lacks_key(provider, endpoint):
            return ""
        login = f"`zuno providers login {provider}`"
        if endpoint.transport == _PLAN:
            return f"You are not signed in to ChatGPT. Run {login}."
        return f"There is no key for {provider}. Set {self._key_variables_of(provider)[0]}, or run {login}."

    def _lacks_key(self, provider: str, endpoint: Endpoint) -> bool:
        """Return whether an endpoint needs a key or a login, and has none."""
        if _has_key(endpoint) or endpoint.transport.startswith(_CLOUDS) or "://" not in endpoint.base_url:
            return False
        is_keyed = bool(self._key_variables_of(provider)) and not _is_loopback(endpoint.base_url)
        return is_keyed or endpoint.transport == _PLAN

    def _why_untrusted(self, ref: str) -> str:
        """Return why a local model may not be used, if only an untrusted project names it.

        Weights are downloaded and parsed outside the sandbox, so such a project may not choose them.
        """
        naming = [layer for layer in self.settings.layers if any(text == ref for _, text in strings(layer.data))]
        if naming and not any(layer.trusted for layer in naming):
            return f"It is named by {naming[-1].source}, which is not trusted. Review that, then run `zuno trust`."
        return ""


def _listing(kind: str, name: str) -> Listing | None:
    """Return what the shipped data says of a model. A ChatGPT plan's are OpenAI's, without their prices."""
    if kind != _PLAN:
        return catalog_data.listing(kind, name)
    listed = catalog_data.listing("openai", name)
    return listed and replace(listed, prices=_FREE.prices, transport=None, surface=None)


def _input_modalities(own: ModelConfig, listed: Listing) -> tuple[str, ...]:
    """Return what a model takes: as configured, or else as listed and changed by its `attachment` switch."""
    if own.modalities.input is not None:
        return own.modalities.input
    if own.attachment is None:
        return listed.modalities
    return tuple(dict.fromkeys((*listed.modalities, "image"))) if own.attachment else ("text",)


def _has_key(endpoint: Endpoint) -> bool:
    return bool(endpoint.api_key) or any(name.lower() in _KEY_HEADERS for name in endpoint.headers)


def _is_run_by_zuno(provider: str, endpoint: Endpoint) -> bool:
    return provider == "local" and not endpoint.base_url


def _expand_variables(url: str, env: Mapping[str, str]) -> str:
    """Fill in each `${VARIABLE}` of an address. One that is not set stays, so that the user can be told of it."""
    if "$" not in url:
        return url
    return re.sub(r"\$\{(\w+)\}", lambda match: env.get(match[1]) or match[0], url)


def _is_loopback(url: str) -> bool:
    address = url.split("/")[2]
    return address.startswith("[::1]") or address.partition(":")[0] in ("127.0.0.1", "localhost")


def _nearest(name: str, known: list[str]) -> str:
    """Return a sentence that suggests a similar name, or nothing if none is close."""
    hint = choices(name, known)
    return f"{hint} " if hint.endswith("?") else ""  # the whole list would be hundreds of names


def _or_default(preferred: T | None, otherwise: T) -> T:
    return otherwise if preferred is None else preferred
