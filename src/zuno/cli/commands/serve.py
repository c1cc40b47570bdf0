"""`zuno serve`: the HTTP API and the live page."""

import ctypes
import os
from collections.abc import Sequence

import click
from msgspec import structs

from zuno.cli.command import Command
from zuno.cli.options import HostFlags, permission_options
from zuno.cli.signals import stop_on_signal
from zuno.cli.terminal import say
from zuno.core.errors import ConfigError
from zuno.host.host import Host
from zuno.server.access import Access
from zuno.server.backend import Backend
from zuno.server.listener import address_of, bind, serving

PASSWORD = "ZUNO_SERVER_PASSWORD"


@click.command(cls=Command)
@click.option(
    "--hostname", metavar="ADDRESS", help=f"listen here, not on 127.0.0.1; any but a loopback address needs {PASSWORD}"
)
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="PORT", help="the port to listen on; by default, any free one"
)
@click.option(
    "--allow-host", multiple=True, metavar="NAME", help="another host name by which it is reached, such as a proxy's"
)
@click.option("--single-project", is_flag=True, help="serve only this project's sessions")
@permission_options()
async def serve(
    flags: HostFlags, *, hostname: str | None, port: int | None, allow_host: Sequence[str], single_project: bool
) -> None:
    """Serve the HTTP API and the live page."""
    password = _take_password()
    username = os.environ.get("ZUNO_SERVER_USERNAME") or "zuno"
    if ":" in username:
        raise ConfigError("ZUNO_SERVER_USERNAME cannot hold a colon.")
    stop = stop_on_signal()
    options = structs.replace(flags.options(), interactive=True)
    async with Host.open(options) as host:
        configured = host.settings.config.server
        hostname = hostname or configured.hostname
        listening = bind(hostname, configured.port if port is None else port, loopback_only=not password)
        access = Access(password, username, [hostname, *allow_host])
        address = address_of(listening)
        async with serving(Backend(host, access, options, single_project=single_project), listening):
            say(f"Listening on {address}")
            say(f"Page:     {address}/#token={access.link_token()}")
            say(f"User:     {username}")
            say(f"Password: {f'from {PASSWORD}' if password else access.password}")
            await stop.wait()


def _take_password() -> str | None:
    """Return the password and remove it from the environment, so that no child inherits it.

    `ps e` reads the environment as it was at the start, so that copy is wiped too.
    """
    if password := os.environ.get(PASSWORD):
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        ctypes.memset(getenv(PASSWORD.encode()), 0, len(os.fsencode(password)))
        del os.environ[PASSWORD]
    return password or None
