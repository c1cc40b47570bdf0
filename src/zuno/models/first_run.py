"""The team's models when the user has named none."""

from collections.abc import Mapping

from msgspec import Struct

from zuno.config.paths import Paths
from zuno.config.schema import Config
from zuno.config.settings import Settings
from zuno.core.models import Model
from zuno.models.catalog import Catalog, ModelMisconfigured, ModelUnavailable

# In order of preference: provider -> the only variable that selects it, its model for coding, and a cheaper one.
DEFAULTS = {
    "anthropic": ("ANTHROPIC_API_KEY", "claude-opus-5-6", "claude-haiku-5-5"),
    "chatgpt": ("", "gpt-6.2-sol", "gpt-6-luna"),  # only a sign-in selects it
    "openai": ("OPENAI_API_KEY", "gpt-6.2-sol", "gpt-6-luna"),
    "google": ("GEMINI_API_KEY", "gemini-4-carbon", "gemini-3.8-flash"),
    "openrouter": ("OPENROUTER_API_KEY", "anthropic/claude-opus-5.6", "anthropic/claude-haiku-5.5"),
    "deepseek": ("DEEPSEEK_API_KEY", "deepseek-v4-pro", "deepseek-flash"),
}
# What stands in for a default that is deprecated, or that an account does not have, in order. Former defaults stay
# here, since sessions keep the model that they began with.
SPARES = {
    "anthropic/claude-opus-5-6": ("claude-opus-5-5", "claude-sonnet-5-6"),
    "anthropic/claude-haiku-5-5": ("claude-sonnet-5-6",),
    "openai/gpt-6.2-sol": ("gpt-6.1-sol", "gpt-6-luna"),
    "openai/gpt-6-luna": ("gpt-6.2-sol",),
    "chatgpt/gpt-6.2-sol": ("gpt-6.1-sol", "gpt-6-luna"),
    "chatgpt/gpt-6-luna": ("gpt-6.2-sol",),
    "google/gemini-4-argon": ("gemini-4-carbon", "gemini-4-neon", "gemini-3.8-flash"),
    "google/gemini-4-carbon": ("gemini-4-neon", "gemini-3.8-flash"),
    "google/gemini-3.8-flash": ("gemini-4-hydrogen",),
    "openrouter/anthropic/claude-opus-5.6": ("anthropic/claude-opus-5.5", "anthropic/claude-sonnet-5.6"),
    "openrouter/anthropic/claude-haiku-5.5": ("anthropic/claude-sonnet-5.6",),
    "deepseek/deepseek-v4-pro": ("deepseek-flash",),
    "deepseek/deepseek-flash": ("deepseek-v4-pro",),
}

# For a user with no key. Apache-2.0, 2.7 GB, trained for tool use, and small enough for a laptop's CPU.
SUGGESTED_LOCAL_MODEL = "unsloth/Qwen3.5-4B-GGUF:Q4_K_M"

# Variables that are often set for other tools, and so count only once a model is named -> their provider.
SHARED_VARIABLES = {"ANTHROPIC_AUTH_TOKEN": "anthropic", "GOOGLE_API_KEY": "google"}

_WAYS_TO_A_MODEL = f"""\
  - Set one of {", ".join(variable for variable, _, _ in DEFAULTS.values() if variable)}.
  - Store a key or log in: zuno providers login PROVIDER. For a ChatGPT plan, PROVIDER is chatgpt.
  - Use a model on this machine: -m ollama/NAME, -m lmstudio/NAME or -m local/REPO.
  - Set another provider's key and name its model: -m provider/model. `zuno models` lists them.
  - Describe your own endpoint under "provider" in ~/.config/zuno/zuno.json."""


class DefaultTeam(Struct, frozen=True):
    """The models that Zuno has chosen, and the notice that tells the user so."""

    model: str
    small_model: str  # for explorer, librarian and titles
    notice: str
    reason: str = ""  # with which the notice begins, such as "Found OPENAI_API_KEY"


def no_model_help(env: Mapping[str, str]) -> str:
    """Return the ways to get a model, beginning with any credential that the user has already."""
    at_hand = [
        f'  - To use your {variable}, name a model with -m or "model": {provider}/{DEFAULTS[provider][1]}.'
        for variable, provider in SHARED_VARIABLES.items()
        if env.get(variable, "").strip()
    ]
    return "\n".join(["Zuno has no model to work with. Do one of these:", *at_hand, _WAYS_TO_A_MODEL])


def first_run_provider(paths: Paths, env: Mapping[str, str]) -> str | None:
    """Return the provider that Zuno would take with no configuration at all."""
    team = default_team(Catalog(Settings(config=Config(), paths=paths, env=env)))
    return team.model.partition("/")[0] if team else None


def default_team(catalog: Catalog) -> DefaultTeam | None:
    """Choose models from the first usual key there is, or else from the configured ones. Return None if none.

    If a key is there but cannot be used, the user hears why: in the notice, or from the model's own failure.
    """
    broken: dict[str, str] = {}  # model -> why it cannot be used
    for provider, (variable, best, cheap) in DEFAULTS.items():
        given = catalog.given_key(provider)
        if not (given or catalog.settings.env.get(variable, "").strip()):
            continue
        model = _current(catalog, f"{provider}/{best}")
        small = _current(catalog, f"{provider}/{cheap}")
        stored = "your ChatGPT plan" if provider == "chatgpt" else f"your key for {provider}"
        source = stored if given else variable
        reason = " ".join([*broken.values(), f"Found {source}"])
        if _is_usable(catalog, model):
            if not _is_usable(catalog, small):
                return _one_model(model, reason)
            team = f"{model}, with {small} for explorer and librarian"
            return DefaultTeam(model, small, f'{reason}: using {team}. Choose another with -m or "model".', reason)
        if problem := _misconfiguration(catalog, model):
            broken[model] = problem
    for provider, config in catalog.settings.config.provider.items():
        for name in config.models:
            model = f"{provider}/{name}"
            if _is_usable(catalog, model):
                return _one_model(model, " ".join([*broken.values(), "No model is chosen"]))
    return next((DefaultTeam(model, model, problem) for model, problem in broken.items()), None)


def spares_for(catalog: Catalog, ref: str) -> list[Model]:
    """Return the usable models that may stand in for one of Zuno's defaults. Any other model has none."""
    provider = ref.partition("/")[0]
    refs = (f"{provider}/{name}" for name in SPARES.get(ref, ()))
    models = (catalog.find(spare) for spare in refs if _is_usable(catalog, spare))
    return [model for model in models if not model.deprecated]


def _current(catalog: Catalog, ref: str) -> str:
    """Return a default, or its first spare if the catalog says that it is deprecated."""
    if _is_usable(catalog, ref) and catalog.find(ref).deprecated:
        return next((model.ref for model in spares_for(catalog, ref)), ref)
    return ref


def _misconfiguration(catalog: Catalog, ref: str) -> str:
    """Return what a model needs and lacks, or nothing if it is usable, unknown or disabled."""
    try:
        catalog.find(ref)
    except ModelUnavailable as error:
        return str(error) if isinstance(error, ModelMisconfigured) else ""
    return ""


def _one_model(model: str, reason: str) -> DefaultTeam:
    return DefaultTeam(model, model, f'{reason}: using {model}. Choose another with -m or "model".', reason)


def _is_usable(catalog: Catalog, ref: str) -> bool:
    """Return whether a model can be reached and can call tools."""
    try:
        return catalog.find(ref).tool_call
    except ModelUnavailable:
        return False
