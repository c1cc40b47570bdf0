"""`zuno models`: listing the models that can be used."""

from collections.abc import Mapping

import click

from zuno.cli.command import Command
from zuno.cli.options import HostFlags
from zuno.cli.terminal import say, table, warn
from zuno.core.display import count
from zuno.core.errors import ConfigError, ZunoError
from zuno.core.models import Model
from zuno.models import models_dev
from zuno.models.auth.origins import origin_of
from zuno.models.catalog import Catalog
from zuno.models.first_run import no_model_help
from zuno.providers.http import Http
from zuno.providers.profiles import reasoning_levels

CATALOG_URL = "https://models.dev/api.json"
MAX_CATALOG_BYTES = 64 << 20


@click.command(cls=Command)
@click.argument("provider", required=False, help="list only this provider's models, whether or not it has a key")
@click.option("--verbose", is_flag=True, help="also show limits, prices and capabilities")
@click.option("--refresh", is_flag=True, help="first fetch the latest catalog from models.dev")
async def models(flags: HostFlags, *, provider: str | None, verbose: bool, refresh: bool) -> None:
    """List the models that can be used."""
    settings = flags.options().settings()
    if refresh:
        await _refresh_catalog(settings.env)
    catalog = Catalog(settings)
    providers = catalog.providers()
    names = [provider] if provider else [one.id for one in providers if one.set_up]
    found = [model for name in names for model in catalog.models(name)]
    if verbose:
        table(("MODEL", "CONTEXT", "OUTPUT", "$/M IN", "$/M OUT", "INPUT", "REASONING", "VARIANTS"), map(_row, found))
    elif found:
        say("\n".join(model.ref for model in found))
    for one in providers:
        is_listed = one.id == provider if provider else one.configured
        if one.problem and is_listed:
            warn(f"warning: {one.problem}")
    if not found and not provider:
        warn(f"{no_model_help(settings.env)}\n\nFor one provider's models: zuno models PROVIDER. The providers:")
        warn(", ".join(one.id for one in providers))


async def _refresh_catalog(env: Mapping[str, str]) -> None:
    """Fetch the latest catalog and store it. If that fails, the old one stays."""
    address = env.get("ZUNO_MODELS_URL", "").strip() or CATALOG_URL
    if not (origin := origin_of(address)):
        raise ConfigError('ZUNO_MODELS_URL must be a URL that starts with "https://" or "http://".')
    http = Http(env)
    try:
        provider_count, model_count = models_dev.refresh(await http.get(address, MAX_CATALOG_BYTES, seconds=60))
    except ZunoError as error:
        raise ZunoError(f"The catalog stays as it was, since the one at {origin} cannot be used: {error}") from None
    finally:
        await http.close()
    warn(f"Fetched {model_count} models of {provider_count} providers from {origin}.")


def _row(model: Model) -> list[str]:
    limits = [count(limit) if limit else "?" for limit in (model.context, model.max_output)]
    prices = ["?", "?"]
    if model.prices:
        _, first_tier = model.prices[0]
        prices = [f"{first_tier.input:g}", f"{first_tier.output:g}"]
    levels = ",".join(reasoning_levels(model)) or ("fixed" if model.reasoning else "none")
    return [model.ref, *limits, *prices, ",".join(model.modalities), levels, ",".join(model.variants)]
