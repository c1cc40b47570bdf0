"""A model service on loopback that speaks Chat Completions, Responses, Messages, Gemini and Converse.

with ModelServer() as server:
    server.respond = lambda request: Answer("done") if request.results else Answer(calls=[Call("glob", {...})])
"""

import contextlib
import itertools
import json
import select
import socket
import socketserver
import time
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from support import cloud_protocols as clouds
from support.loopback import accepting

SURFACES = {  # by the end of the path
    "completions": "chat",
    "responses": "responses",
    "messages": "messages",
    "streamRawPredict": "messages",
    "streamGenerateContent": "gemini",
    "converse-stream": "converse",
}


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)  # a string is sent as it is, valid JSON or not
    freeform: bool = False  # on Responses, as a custom tool's call

    @property
    def fragments(self):
        text = self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)
        return text[: len(text) // 2], text[len(text) // 2 :]


@dataclass
class Answer:
    text: str | list[str] = ""  # a list is sent delta by delta; with an error status, the error's message
    calls: list[Call] = field(default_factory=list)
    reasoning: str = ""
    finish: str | None = None  # "length" or "refusal"
    delay: float = 0  # seconds before the first byte
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: bool = False  # drop the connection where the closing events would come
    hang: bool = False  # go silent there instead
    usage: tuple[int, int] | bool | None = None  # (input, output), or False to report none
    raw: bytes | None = None  # the whole body

    @property
    def deltas(self):
        return [delta for delta in ([self.text] if isinstance(self.text, str) else self.text) if delta]


class Request:
    """One request, with what tests ask about it in terms that are the same on every surface."""

    def __init__(self, path, headers, content):
        self.path = path
        *_, model, method = path.partition("?")[0].replace(":stream", "/stream").split("/")
        self.surface = SURFACES[method]
        self.headers = {name.lower(): value for name, value in headers.items()}
        self.content = content
        self.size = len(content)
        self.body = json.loads(content)
        self.model = self.body.get("model") or unquote(model)
        self.started = time.monotonic()
        self.ended = None
        self.tools = dict(declared_tools(self.body))
        self.added_tools = [tool["name"] for tool in added_tools(self.body)]  # by the history
        self.entries = list(ENTRIES[self.surface](self.body))  # (kind, call id, text)
        self.system = "\n\n".join(self._texts("system"))
        self.user = self._texts("user")
        self.results = self._texts("result")

    def _texts(self, wanted):
        return [text for kind, _, text in self.entries if kind == wanted]

    def objection(self):
        """Why a real service would refuse this request, if it would."""
        own = OBJECTIONS.get(self.surface)
        return self._disorder() or (own and own(self))

    def _disorder(self):
        waiting, previous = [], None
        for kind, call_id, text in self.entries:
            if kind == "result":
                if call_id not in waiting:
                    return f"the result for {call_id} follows no such call"
                waiting.remove(call_id)
            elif waiting and (kind in ("user", "system") or previous == "result"):
                break
            elif kind == "call":
                waiting.append(call_id)
            elif not text.strip():
                return f"a {kind} text block is empty"
            previous = kind
        if waiting:
            return f"the call {waiting[0]} has no result"
        ids = [call_id for kind, call_id, _ in self.entries if kind == "call"]
        return "call ids must be unique" if len(ids) != len(set(ids)) else None


def declared_tools(body):
    for entry in body.get("tools") or body.get("toolConfig", {}).get("tools", []):
        for tool in entry.get("functionDeclarations") or [entry.get("function") or entry.get("toolSpec") or entry]:
            schema = tool.get("parameters") or tool.get("input_schema") or tool.get("parametersJsonSchema")
            name = tool.get("name") or tool["type"]  # a tool that the service runs may have no name
            yield name, schema or tool.get("inputSchema", {}).get("json")


def added_tools(body):
    for entry in body.get("messages") or body.get("input") or []:
        if entry.get("type") == "additional_tools":
            yield from entry["tools"]
        elif entry.get("role") == "system" and isinstance(entry["content"], list):
            yield from (block["tool"].get("definition", block["tool"]) for block in entry["content"] if "tool" in block)


def texts(content):
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in content or [] if "text" in block]


def chat_entries(body):
    for message in body["messages"]:
        role, calls = message["role"], message.get("tool_calls", [])
        if role == "tool":
            yield "result", message["tool_call_id"], "".join(texts(message["content"]))
        elif message.get("content") or not calls:
            for text in texts(message.get("content") or ""):
                yield "system" if role == "developer" else role, None, text
        for call in calls:
            yield "call", call["id"], call["function"]["arguments"]


def responses_entries(body):
    if body.get("instructions"):
        yield "system", None, body["instructions"]
    for item in body["input"]:
        if item.get("type") == "function_call":
            yield "call", item["call_id"], item["arguments"]
        elif item.get("type") == "custom_tool_call":
            yield "call", item["call_id"], item["input"]
        elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
            yield "result", item["call_id"], "".join(texts(item["output"]))
        elif "role" in item and item.get("type") != "additional_tools":
            for text in texts(item["content"]):
                yield "system" if item["role"] == "developer" else item["role"], None, text


def messages_entries(body):
    for text in texts(body.get("system")):
        yield "system", None, text
    for message in body["messages"]:
        content = message["content"] or ""
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "text":
                yield message["role"], None, block["text"]
            elif block["type"] == "tool_use":
                yield "call", block["id"], json.dumps(block["input"])
            elif block["type"] == "tool_result":
                yield "result", block["tool_use_id"], "".join(texts(block.get("content")))


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


# Each of these returns the events that carry the content, and those that close the stream.


def chat_stream(answer, usage, serial):
    def chunk(delta, finish=None):
        overrides = {"index": 0, "delta": delta, "finish_reason": finish}
        return event({"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [overrides]})

    content = [chunk({"role": "assistant"})]
    if answer.reasoning:
        content.append(chunk({"reasoning_content": answer.reasoning}))
    content += [chunk({"refusal" if answer.finish == "refusal" else "content": delta}) for delta in answer.deltas]
    for index, call in enumerate(answer.calls):
        first, rest = call.fragments
        opening = {"id": f"call_{next(serial)}", "type": "function"}
        content += [
            chunk({"tool_calls": [{"index": index, **opening, "function": {"name": call.name, "arguments": first}}]}),
            chunk({"tool_calls": [{"index": index, "function": {"arguments": rest}}]}),
        ]
    closing = [chunk({}, "length" if answer.finish == "length" else "tool_calls" if answer.calls else "stop")]
    if usage:
        closing.append(event({"choices": [], "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}}))
    return content, [*closing, b"data: [DONE]\n\n"]


def responses_stream(answer, usage, serial):
    content, output = [event({"type": "response.created", "response": {"status": "in_progress"}})], []

    def add(item, finished, kind, deltas):
        where = {"output_index": len(output)}
        output.append(item | finished)
        content.append(event({"type": "response.output_item.added", **where, "item": item}))
        content.extend(event({"type": f"response.{kind}.delta", **where, "delta": delta}) for delta in deltas)
        content.append(event({"type": "response.output_item.done", **where, "item": output[-1]}))

    if answer.reasoning:
        item = {"type": "reasoning", "id": f"rs_{next(serial)}", "summary": []}
        finished = {"summary": [{"type": "summary_text", "text": answer.reasoning}], "encrypted_content": "sealed"}
        add(item, finished, "reasoning_summary_text", [answer.reasoning])
    if answer.deltas:
        kind, key = ("refusal", "refusal") if answer.finish == "refusal" else ("output_text", "text")
        item = {"type": "message", "id": f"msg_{next(serial)}", "role": "assistant", "content": []}
        add(item, {"content": [{"type": kind, key: "".join(answer.deltas)}]}, kind, answer.deltas)
    for call in answer.calls:
        number = next(serial)
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}", "name": call.name}
        if call.freeform:
            item |= {"type": "custom_tool_call", "id": f"ctc_{number}", "input": ""}
            add(item, {"input": call.arguments}, "custom_tool_call_input", call.fragments)
            continue
        add(item | {"arguments": ""}, {"arguments": "".join(call.fragments)}, "function_call_arguments", call.fragments)
    response = {"status": "completed", "output": output}
    if answer.finish == "length":
        response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    if usage:
        response["usage"] = {"input_tokens": usage[0], "output_tokens": usage[1]}
    return content, [event({"type": f"response.{response['status']}", "response": response})]


def messages_stream(answer, usage, serial):
    opening = {"usage": {"input_tokens": usage[0], "output_tokens": 1}} if usage else {}
    content = [event({"type": "message_start", "message": {"role": "assistant", "content": [], **opening}})]
    indexes = itertools.count()

    def add(block, deltas):
        index = next(indexes)
        content.append(event({"type": "content_block_start", "index": index, "content_block": block}))
        content.extend(event({"type": "content_block_delta", "index": index, "delta": delta}) for delta in deltas)
        content.append(event({"type": "content_block_stop", "index": index}))

    if answer.reasoning:
        signature = {"type": "signature_delta", "signature": "signed"}
        add({"type": "thinking", "thinking": ""}, [{"type": "thinking_delta", "thinking": answer.reasoning}, signature])
    if answer.deltas:
        add({"type": "text", "text": ""}, [{"type": "text_delta", "text": delta} for delta in answer.deltas])
    for call in answer.calls:
        block = {"type": "tool_use", "id": f"toolu_{next(serial)}", "name": call.name, "input": {}}
        add(block, [{"type": "input_json_delta", "partial_json": fragment} for fragment in call.fragments])
    stop = {"length": "max_tokens", "refusal": "refusal", None: "tool_use" if answer.calls else "end_turn"}
    ending = {"type": "message_delta", "delta": {"stop_reason": stop[answer.finish]}}
    if usage:
        ending["usage"] = {"output_tokens": usage[1]}
    return content, [event(ending), event({"type": "message_stop"})]


ENTRIES = {"chat": chat_entries, "responses": responses_entries, "messages": messages_entries}
STREAMS = {"chat": chat_stream, "responses": responses_stream, "messages": messages_stream}
ENTRIES |= {"gemini": clouds.gemini_entries, "converse": clouds.converse_entries}
STREAMS |= {"gemini": clouds.gemini_stream, "converse": clouds.converse_stream}
OBJECTIONS = {"gemini": clouds.gemini_objection, "converse": clouds.converse_objection}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections.append(self.connection)
        with contextlib.suppress(OSError):  # clients leave when they are cancelled or killed
            super().handle()

    def do_POST(self):
        size = int(self.headers["content-length"])
        content = self.rfile.read(size)
        if len(content) < size:
            raise ConnectionResetError
        request = Request(self.path, self.headers, content)
        self.server.requests.append(request)
        try:
            answer = self.decide(request)
            if answer.delay:
                self.pause(answer.delay)
            if answer.status == 200:
                self.stream(request, answer)
            else:
                self.fail(request, answer)
        finally:
            request.ended = request.ended or time.monotonic()

    def decide(self, request):
        if objection := request.objection():
            self.server.rejected.append(objection)
            return Answer(objection, status=400)
        try:
            return self.server.respond(request)
        except Exception:
            self.server.rejected.append(traceback.format_exc())
            return Answer(f"the test's script failed: {self.server.rejected[-1]}", status=400)

    def pause(self, seconds):
        """Wait, unless the client leaves or the server stops."""
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        if poll.poll(None if seconds is None else seconds * 1000):
            raise ConnectionAbortedError

    def begin(self, answer, headers):
        self.send_response(answer.status)
        for name, value in (headers | {name.lower(): value for name, value in answer.headers.items()}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def fail(self, request, answer):
        error = {"error": {"message": "".join(answer.deltas) or f"status {answer.status}"}}
        body = json.dumps(error).encode() if answer.raw is None else answer.raw
        request.ended = time.monotonic()
        self.begin(answer, {"content-type": "application/json", "content-length": len(body)})
        self.wfile.write(body)

    def stream(self, request, answer):
        usage = (request.size // 4, 10) if answer.usage is None else answer.usage
        if answer.raw is None:
            content, closing = STREAMS[request.surface](answer, usage, self.server.serial)
        else:
            content, closing = [answer.raw], []
        kind = "application/vnd.amazon.eventstream" if request.surface == "converse" else "text/event-stream"
        self.begin(answer, {"content-type": kind, "transfer-encoding": "chunked"})
        self.wfile.write(chunked(content))
        if answer.hang:
            self.pause(None)
        if answer.cut:
            raise ConnectionAbortedError
        request.ended = time.monotonic()  # before the client can react, so that requests in turn never overlap
        self.wfile.write(chunked(closing) + b"0\r\n\r\n")


def chunked(pieces):
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces if piece)


class ModelServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, host="127.0.0.1"):
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_address[1]}/v1"
        self.respond = lambda request: Answer("Done.")
        self.requests = []
        self.rejected = []  # why each malformed request was refused, and the failures of `respond`
        self.connections = []
        self.serial = itertools.count(1)

    def __enter__(self):
        self._running = contextlib.ExitStack()
        self._running.enter_context(accepting(self))
        return self

    def __exit__(self, *_):
        self._running.close()
        self.server_close()
        self.drop_connections()

    def drop_connections(self):
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
