"""Conversations with any model over HTTP: the provider that the host's gateway hands requests to."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path

from zuno.core import timeouts
from zuno.core.errors import Fault, ProviderError
from zuno.core.messages import AssistantMessage, Message
from zuno.core.models import Account, DeltaSink, Route, Surface
from zuno.core.tools import ToolSpec
from zuno.providers.assembler import Assembler, StreamError
from zuno.providers.cloud import Login, authorised
from zuno.providers.failures import from_event, from_response
from zuno.providers.http import Http, NotConnected, Stream
from zuno.providers.metering import Meter
from zuno.providers.options import seconds
from zuno.providers.profiles import output_limit
from zuno.providers.wire import Bodies, Parser, Reader, Wire

MAX_ERROR_BYTES = 64 << 10
MAX_MESSAGE_CHARACTERS = 1000
# Fields that Zuno sends unasked and can do without, with the words by which a service refuses each.
EXTRAS = {
    "eager_input_streaming": "eager_input_streaming",  # gateways that check every field
    "prompt_cache_breakpoint": "prompt_cache_breakpoint",  # gateways in front of OpenAI
    "reasoning.summary": "reasoning summaries",  # OpenAI, for an organisation that is not verified
}
USAGE_WAIT = 5.0  # seconds that a whole reply waits for its usage
CLOSING_WAIT = 0.1  # seconds that it then waits for the body's end, which lets the connection be used again

# The module and the class of each protocol. Only one that is spoken is loaded; Converse alone needs botocore.
WIRES: dict[Surface, tuple[str, str]] = {
    "chat": ("zuno.providers.chat", "ChatWire"),
    "converse": ("zuno.providers.converse", "ConverseWire"),
    "gemini": ("zuno.providers.gemini", "GeminiWire"),
    "messages": ("zuno.providers.messages", "MessagesWire"),
    "responses": ("zuno.providers.responses", "ResponsesWire"),
}
CHATGPT_WIRE = ("zuno.providers.chatgpt", "ChatGptWire")


def wire_for(route: Route, system: str, tools: Sequence[ToolSpec], cache_key: str) -> Wire:
    """Return the wire protocol that the route's endpoint speaks, set up for one prompt."""
    endpoint = route.model.endpoint
    module, name = CHATGPT_WIRE if endpoint.transport == "chatgpt" else WIRES[endpoint.surface]
    protocol: type[Wire] = getattr(import_module(module), name)
    return protocol(route, system, tools, cache_key)


Redact = Callable[[str, Iterable[str]], str]  # masks the secrets given, and any other that it knows or recognises


class Providers:
    """Owns the HTTP connections and the cloud logins that all of a host's conversations share."""

    def __init__(self, env: Mapping[str, str], redact: Redact, attachments: Path | None = None) -> None:
        """`attachments` is the folder that holds each attachment's bytes under its digest."""
        self._redact = redact
        self.http = Http(env)
        self._env = env
        self._attachments = attachments
        self._logins: dict[Account, Login] = {}
        self._refused_extras: dict[str, set[str]] = {}  # by model

    def converse(self, route: Route, system: str, tools: Sequence[ToolSpec], *, cache_key: str) -> "HttpConversation":
        wire = wire_for(route, system, tools, cache_key)
        wire.refused_extras = self._refused_extras.setdefault(route.model.ref, set())
        account = route.model.endpoint.account
        login = self._login(account) if account else None
        return HttpConversation(
            self.http, login, wire, Bodies(wire, self._attachments), output_limit(route), self._redact
        )

    async def close(self) -> None:
        while self._logins:
            await self._logins.popitem()[1].close()
        await self.http.close()

    def _login(self, account: Account) -> Login:
        return self._logins.setdefault(account, Login(account, self._env))


class HttpConversation:
    """A `Conversation` with a model service. It owns the encoded history, and makes one request at a time."""

    def __init__(
        self, http: Http, login: Login | None, wire: Wire, bodies: Bodies, limit: int | None, redact: Redact
    ) -> None:
        self._redact = redact
        self._http = http
        self._login = login
        self._wire = wire
        self._bodies = bodies
        self._limit = limit
        self._headers = wire.headers()
        self._address = wire.address

    async def ask(
        self, history: Sequence[Message], on_delta: DeltaSink, *, max_output: int | None = None
    ) -> AssistantMessage:
        """Return the model's reply. If the service refuses one of the `EXTRAS`, ask again without it.

        The message of a `ProviderError` from here names the model, and holds no credential.
        """
        limit = min(filter(None, (self._limit, max_output)), default=None)
        dropped: set[str] = set()
        while True:
            reply = Assembler(on_delta)
            if isinstance(on_delta, Meter):
                on_delta.reply = reply
            try:
                return await self._ask(self._bodies, history, reply, limit)
            except ProviderError as error:
                is_unbilled = not (reply.has_output or reply.usage)  # only then is it free to try something else
                refused = _extras_refused_by(error) - dropped
                if not (refused and is_unbilled):
                    error.suspects = error.suspects if is_unbilled else ()
                    raise error.reworded(self._user_message(error)) from None
            dropped |= refused
            self._wire.refused_extras.update(refused)
            self._bodies.rebuild()

    async def _ask(
        self, bodies: Bodies, history: Sequence[Message], reply: Assembler, limit: int | None
    ) -> AssistantMessage:
        """Build one request, send it, and return the reply that `reply` has assembled."""
        body = bodies.build(history, limit)
        try:
            await (self._exchange_as(self._login, body, reply) if self._login else self._exchange(body, reply))
        except ProviderError as error:
            # A connection that fails after the reply's last word costs only its usage.
            if reply.finish is None or error.fault is not Fault.NETWORK:
                raise self._wire.explain(error) from None
        excess = bodies.attachments.excess_bytes if bodies.attachments else 0
        return reply.message(self._wire.model, len(body) - excess)

    async def _exchange_as(self, login: Login, body: bytes, reply: Assembler) -> None:
        """Send the request with a cloud credential, and once more if a refused one has since been replaced."""
        request = (self._wire.model.endpoint, self._address, self._headers, body)
        grant = await login.grant()
        try:
            await self._exchange(body, reply, await authorised(grant, *request))
        except ProviderError as error:
            if error.fault is not Fault.AUTH or reply.has_output:
                raise
            if (fresh := await login.grant(refused=grant)).secrets == grant.secrets:
                raise
            await self._exchange(body, reply, await authorised(fresh, *request))

    async def _exchange(self, body: bytes, reply: Assembler, headers: dict[str, str] | None = None) -> None:
        """Send the request and read its response into `reply`, within the route's three time limits."""
        options = self._wire.options
        header_timeout = seconds(options.header_timeout)
        chunk_timeout = seconds(options.chunk_timeout)
        whole = timeouts.timeout(seconds(options.timeout))
        silence = timeouts.timeout(header_timeout)  # `_receive` restarts it for each chunk
        stream = None
        reply.was_sent = True
        reply.status = None
        try:
            async with (
                whole,
                silence,
                self._http.post(self._address, headers or self._headers, body, is_billed=True) as stream,
            ):
                reply.status = stream.status
                await self._receive(stream, reply, silence)
        except NotConnected:
            reply.was_sent = False
            raise
        except TimeoutError:
            if whole.expired():
                problem = f"the reply took over {seconds(options.timeout):g} s (timeout)"
            elif not silence.expired():
                raise
            elif stream is None:
                problem = f"no answer came in {header_timeout:g} s (headerTimeout)"
            else:
                problem = f"the stream was silent for {chunk_timeout or USAGE_WAIT:g} s (chunkTimeout)"
            raise ProviderError(Fault.NETWORK, problem) from None

    async def _receive(self, stream: Stream, reply: Assembler, silence: timeouts.Timeout) -> None:
        """Read a response to its end. One that is no event stream is raised as the failure that it reports."""
        chunk_timeout = seconds(self._wire.options.chunk_timeout)
        usage_timeout = min(chunk_timeout or USAGE_WAIT, USAGE_WAIT)
        parse = self._wire.parser()
        read = self._wire.reader(reply)
        is_stream = stream.status < 300 and self._wire.stream_type in (stream.header("content-type") or "")
        streaming = False
        other = bytearray()  # the body, until it proves to be an event stream
        while not reply.ended and len(other) < MAX_ERROR_BYTES:
            silence.restart(usage_timeout if reply.finish else chunk_timeout)
            chunk = await stream.read()
            if stream.status < 300 and _read(parse, read, chunk):
                streaming = True
                reply.flush()
            if not chunk:
                break
            if not streaming and not is_stream:
                other += chunk
        if not streaming and (other.strip() or stream.status >= 300):
            raise from_response(stream.status, stream.header, bytes(other[:MAX_ERROR_BYTES]))
        if reply.finish is None:
            raise ProviderError(Fault.NETWORK, "the stream ended before the reply was complete")
        silence.restart(CLOSING_WAIT)
        while chunk:
            chunk = await stream.read()

    def _user_message(self, error: ProviderError) -> str:
        """Return the error as the user is told it, with a hint if the key is at fault."""
        model = self._wire.model
        hint = ""
        if error.fault is Fault.AUTH and not self._login:
            has_credential = model.endpoint.api_key or "authorization" in self._headers
            hint = self._wire.auth_hint if has_credential else " (no API key is set for this provider)"
        return f"{model.ref}: {self._masked(error)}{hint}"

    def _masked(self, error: ProviderError) -> str:
        """Return the error as one short, printable line without credentials, which services quote back."""
        endpoint = self._wire.model.endpoint
        words = [word for value in endpoint.headers.values() for word in value.split() if len(word) >= 8]
        granted = self._login.secrets if self._login else ()
        text = self._redact(str(error), [(endpoint.api_key or "").strip(), *words, *granted])
        return "".join(filter(str.isprintable, " ".join(text.split())[:MAX_MESSAGE_CHARACTERS]))


def _extras_refused_by(error: ProviderError) -> set[str]:
    text = str(error) if error.fault is Fault.REJECTED else ""
    return {field for field, words in EXTRAS.items() if field in text or words in text}


def _read(parse: Parser, read: Reader, chunk: bytes) -> bool:
    """Pass on the events that a chunk completes, and return whether there were any."""
    try:
        if events := parse(chunk):
            read(events)
        return bool(events)
    except StreamError as report:
        raise from_event(report.args[0]) from None
    except (ValueError, RecursionError) as error:
        raise ProviderError(Fault.NETWORK, f"the stream is garbled: {error}") from None
