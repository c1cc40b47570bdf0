"""`zuno providers`: listing providers, and logging in to them."""

import getpass
import sys

import click

from zuno.cli.command import Group
from zuno.cli.options import HostFlags, format_option
from zuno.cli.terminal import emit, prompted, say, table, warn
from zuno.config.credentials import ApiKey, Credential, auth_file, stored_credentials
from zuno.config.settings import Settings
from zuno.core.errors import ConfigError, UsageError
from zuno.models.auth import browser, store
from zuno.models.auth import login as logins
from zuno.models.auth.origins import misdirection
from zuno.models.catalog import Catalog, ProviderInfo
from zuno.models.first_run import DEFAULTS
from zuno.models.variables import TOKENS


@click.group(cls=Group)
def providers() -> None:
    """List providers, and log in to them."""


@providers.command("list")
@click.option("--all", "everything", is_flag=True, help="include those with no credential")
@format_option("table")
async def list_providers(flags: HostFlags, *, everything: bool, output_format: str) -> None:
    """List the providers that are set up, and where each one's credential comes from."""
    catalog = Catalog(flags.options().settings())
    stored = stored_credentials(catalog.settings)
    rows = []
    for provider in catalog.providers():
        credential = stored.pop(provider.id, None)
        if (source := _source(catalog.settings, provider, credential)) or provider.configured or everything:
            rows.append((provider.id, source or "none", _problem(catalog, provider, source, credential) or "ready"))
    rows += [(name, _kind(credential), "No such provider is enabled here.") for name, credential in stored.items()]
    if output_format == "json":
        emit([dict(zip(("id", "credential", "status"), row, strict=True)) for row in rows], indent=2)
    elif rows:
        table(("PROVIDER", "CREDENTIAL", "STATUS"), rows)
    else:
        warn("No provider is set up. See `zuno providers list --all`, then run `zuno providers login PROVIDER`.")


@providers.command()
@click.argument("provider")
async def methods(flags: HostFlags, *, provider: str) -> None:
    """List the ways to log in to a provider."""
    offered = logins.methods(flags.options().settings(), provider)
    table(("METHOD", "HOW"), ((name, logins.METHODS[name]) for name in offered))


@providers.command()
@click.argument("provider", required=False)
@click.option(
    "--method",
    type=click.Choice(list(logins.METHODS)),
    help="how to log in; by default the provider's first way, or key if input is piped",
)
async def login(flags: HostFlags, *, provider: str | None, method: str | None) -> None:
    """Store an API key, or log in with OAuth."""
    await log_in_at_terminal(flags.options().settings(), provider, method)


async def log_in_at_terminal(settings: Settings, provider: str | None = None, method: str | None = None) -> None:
    """Log in, and say how it went. At a terminal, a provider that is not named is asked for."""
    interactive = _is_attended()
    if interactive and not provider:
        provider = prompted(input, f"Provider, such as {', '.join(DEFAULTS)}: ").strip()
    if not provider:
        raise UsageError("Name the provider. `zuno providers list --all` lists them.")
    first, *others = logins.methods(settings, provider)
    if interactive and others and not method:
        warn(f"Logging in with --method {first}. There is also: {', '.join(others)}.")
    usual = "key" if not interactive and "key" in others else first
    await logins.log_in(settings, provider, method or usual, TerminalPerson())
    say(f"Logged in to {provider}. The credential is in {auth_file(settings)}.")
    if logins.is_chatgpt(settings, provider):
        say(logins.USING_PLAN)
    if _has_own_key(settings, provider):
        warn(f"warning: provider.{provider}.options.apiKey is set, and is used instead. Remove it.")


@providers.command()
@click.argument("provider")
async def logout(flags: HostFlags, *, provider: str) -> None:
    """Remove a provider's stored credential."""
    revocation = await logins.log_out(flags.options().settings(), provider)
    say(f"Logged out of {provider}. {revocation}")


class TerminalPerson:
    """The user's side of a login: messages go to stderr, and a secret comes from the terminal or a pipe."""

    def browse(self, address: str) -> None:
        warn(f"To log in, open {address}")
        browser.open_page(address)

    def tell(self, text: str) -> None:
        warn(text)

    async def ask_secret(self, prompt: str) -> str:
        return prompted(getpass.getpass if _is_attended() else _piped, f"{prompt}: ")


def _is_attended() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _piped(_prompt: str) -> str:
    return sys.stdin.buffer.read(2 * store.MAX_KEY_CHARACTERS).decode(errors="replace") if sys.stdin else ""


def _has_own_key(settings: Settings, provider: str) -> bool:
    return bool((own := settings.config.provider.get(provider)) and own.options.get("apiKey"))


def _kind(credential: Credential) -> str:
    return "stored key" if isinstance(credential, ApiKey) else "stored OAuth login"


def _source(settings: Settings, provider: ProviderInfo, credential: Credential | None) -> str:
    """Return where the provider's credential comes from, or nothing if it has none."""
    if _has_own_key(settings, provider.id):
        return "options.apiKey"
    variables = (name for name in (*provider.env, TOKENS.get(provider.id, "")) if settings.env.get(name, "").strip())
    return _kind(credential) if credential else next(variables, "")


def _problem(catalog: Catalog, provider: ProviderInfo, source: str, credential: Credential | None) -> str:
    """Return why the provider cannot be used, or nothing if it can."""
    try:
        if logins.configured_client(catalog.settings, provider.id) and not source:
            return f"Run `zuno providers login {provider.id}`."
    except ConfigError as error:
        return str(error)
    if provider.problem or not credential or source != _kind(credential):
        return provider.problem
    problems = (misdirection(provider.id, credential, model.endpoint.base_url) for model in catalog.models(provider.id))
    return next(filter(None, problems), "")
