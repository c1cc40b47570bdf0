"""Streams of every protocol, whole and damaged, cut at random places. No server takes part."""

import itertools
import json
import random

import msgspec
import pytest
from support.cloud_protocols import frame
from support.model_server import STREAMS, Answer, Call

from zuno.core.errors import ProviderError
from zuno.core.messages import AssistantMessage, Output, ToolResult, UserMessage
from zuno.core.models import Endpoint, Model, Price, Route
from zuno.providers import sse
from zuno.providers.assembler import Assembler
from zuno.providers.client import _read, wire_for
from zuno.providers.failures import from_event
from zuno.providers.wire import Bodies

WORDS = ["a", " ", "\n", "\r\n", "文😀", "\u2028", "{}", "}", '{"', "\\", "data: [DONE]", "\0"]
ODD_VALUES = [None, True, 0, 1, -1, 2**63, 10**400, 1.5, "", "x", "error", "{}", [], [{}], {}, {"x": [None]}]
ODD_KEYS = [
    *("error", "usage", "index", "id", "name", "text", "type", "delta", "signature", "data", "thinking", "content"),
    *("reasoning_details", "refusal", "item", "extra_content", "arguments", "input", "tool_calls", "finish_reason"),
    *("stop_reason", "output_index", "item_id", "summary", "thoughtSignature", "functionCall", "redactedContent"),
    *("cost", "cost_in_usd_ticks", "total_tokens", "cachedContentTokenCount", "promptFeedback"),
]


def some_answer(rng):
    def text():
        return "".join(rng.choices(WORDS, k=rng.randint(1, 4)))

    calls = [Call(rng.choice(["read", "edit"]), {"path": text()}) for _ in range(rng.randrange(3))]
    return Answer([text() for _ in range(rng.randrange(4))], calls, rng.choice(["", text()]))


def events_of(surface, answer):
    return [*itertools.chain(*STREAMS[surface](answer, (70, 30), itertools.count()))]


def damaged(rng, surface, event):
    """The event with one value replaced, added or removed."""
    start = 12 + int.from_bytes(event[4:8]) if surface == "converse" else event.index(b"data: ") + 6
    if event.startswith(b"[DONE]", start):
        return event
    node = data = json.loads(event[start : -4 if surface == "converse" else None])
    while (inner := [one for one in members(node) if isinstance(one, dict | list)]) and rng.random() < 0.7:
        node = rng.choice(inner)
    if isinstance(node, list):
        node.append(rng.choice(ODD_VALUES))
    elif node and rng.random() < 0.3:
        del node[rng.choice([*node])]
    else:
        node[rng.choice(rng.choice([[*node] or ODD_KEYS, ODD_KEYS]))] = rng.choice(ODD_VALUES)
    return frame("any", data) if surface == "converse" else f"data: {json.dumps(data)}\n\n".encode()


def members(node):
    return node.values() if isinstance(node, dict) else node


def wire_of(surface):
    endpoint = Endpoint(transport="openrouter", surface=surface, base_url="http://127.0.0.1")
    model = Model(ref="lab/m", id="m", endpoint=endpoint, prices=((0, Price(input=2, output=10)),))
    return wire_for(Route(model), "", (), "")


def received(surface, chunks):
    """The reply, or None if it is refused."""
    wire, reply = wire_of(surface), Assembler(lambda *_: None)
    parse, read = wire.parser(), wire.reader(reply)
    try:
        for chunk in (*chunks, b""):
            if not reply.ended:
                _read(parse, read, chunk)
                reply.flush()
        return reply.message(wire.model, 100) if reply.finish else None
    except ProviderError:
        return None


def cut(rng, stream):
    cuts = sorted({rng.randrange(1, len(stream)) for _ in range(rng.choice([1, 10, 200]))})
    return [stream[a:b] for a, b in itertools.pairwise([0, *cuts, len(stream)])]


def check_whole(rng, surface):
    answer = some_answer(rng)
    reply = received(surface, cut(rng, b"".join(events_of(surface, answer))))
    assert reply.text == "".join(answer.deltas)
    assert [Call(call.name, json.loads(call.arguments)) for call in reply.calls] == answer.calls
    assert reply.usage.total == 100


def check_damaged(rng, surface):
    events = events_of(surface, some_answer(rng))
    for at in rng.sample(range(len(events)), min(rng.randint(1, 3), len(events))):
        events[at] = damaged(rng, surface, events[at])
    for _ in range(rng.randrange(3) * (len(events) > 1)):  # one is moved or repeated, but the last stays last
        event = rng.choice([events.pop, events.__getitem__])(rng.randrange(len(events) - 1))
        events.insert(rng.randrange(len(events)), event)
    stream = bytearray(b"".join(events))
    if rng.random() < 0.1:
        stream[rng.randrange(len(stream))] = rng.randrange(256)
    reply = received(surface, cut(rng, bytes(stream)))
    assert reply == received(surface, [bytes(stream)])
    if reply is None:
        return
    usage = reply.usage
    assert all(0 <= amount < 2**40 for amount in (*msgspec.structs.astuple(usage)[:5], usage.usd or 0)), usage
    assert msgspec.json.decode(msgspec.json.encode(reply), type=AssistantMessage) == reply
    assert len({"", *(call.id for call in reply.calls)}) == len(reply.calls) + 1
    history = [UserMessage("Go"), reply, *(ToolResult(call.id, call.name, Output("x")) for call in reply.calls)]
    assert json.loads(Bodies(wire_of(surface), None).build(history, 100))


def test_a_reply_is_what_was_sent_wherever_it_is_cut(surface):
    for seed in range(40):
        check_whole(random.Random(seed), surface)


def test_a_damaged_stream_is_refused_or_gives_a_reply_that_can_be_stored_and_sent_back(surface):
    for seed in range(200):
        check_damaged(random.Random(seed), surface)


@pytest.mark.parametrize("surface", ["chat", "responses", "messages"])
def test_what_follows_the_end_of_a_stream_is_not_read(surface):
    stream = b"".join(events_of(surface, Answer("hi")))
    assert received(surface, [stream + b'data: {"type": "error", "error": "late"}\n\n']).text == "hi"


def chat(delta, **more):
    return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': 'stop'}], **more})}\n\n".encode()


@pytest.mark.parametrize("name", ["prompt_tokens", "completion_tokens", "cost", "cost_in_usd_ticks"])
@pytest.mark.parametrize("value", [-1, 2**63, 10**400], ids=["negative", "large", "vast"])
def test_an_impossible_figure_neither_loses_the_reply_nor_upsets_the_budget(name, value):
    reply = received("chat", [chat({"content": "hi"}, usage={"prompt_tokens": 9, name: value})])
    assert reply.text == "hi"
    assert 0 < reply.usage.total < 100
    assert 0 < reply.usage.usd < 0.01


@pytest.mark.parametrize(
    ("delta", "message"),
    [
        ({"tool_calls": [{"index": n, "function": {"name": "read"}} for n in range(1001)]}, "over 1000 tool calls"),
        ({"content": "x" * 2**21}, "the reply is over 1 MiB"),
        ({"reasoning_details": [json.loads('{"a":' * 40 + "1" + "}" * 40)]}, "nested more than 32 deep"),
    ],
)
async def test_a_reply_past_a_limit_is_refused(lab, delta, message, monkeypatch):
    monkeypatch.setattr("zuno.providers.assembler.MAX_REPLY_CHARS", 2**20)
    lab.answer(raw=chat(delta))
    with pytest.raises(ProviderError, match=message):
        await lab.ask(lab.model())


async def test_a_stream_that_never_ends_is_given_up(lab, surface, monkeypatch):
    monkeypatch.setattr(sse, "MAX_STREAM_BYTES", 2**20)
    lab.answer(["x" * 2**16] * 20, hang=True)
    with pytest.raises(ProviderError, match="the stream is over 1 MiB"):
        await lab.ask(lab.model(surface))


async def test_a_vast_error_or_tool_name_is_cut_short(lab):
    lab.answer(raw=chat({"tool_calls": [{"function": {"name": "x" * 10**6}}]}))
    assert len((await lab.ask(lab.model())).calls[0].name) == 256
    assert len(str(from_event("invalid request " * 10**5))) == 2**16
