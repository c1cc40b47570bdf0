"""A language server for .toy files, where `def NAME` defines a name and BUG is an error.

Its arguments are how it reports (pull, versioned or unversioned) and its encoding. SLOW in a file delays the report
until the file's next change. Hovering over certain words makes it misbehave, or tell of itself.
"""

import json
import os
import re
import socket
import sys
import time
from pathlib import Path
from urllib.parse import unquote

MODE, ENCODING = sys.argv[1:3]
CODEC, WIDTH = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}[ENCODING]
IDENTITY = os.urandom(4).hex()
texts, held, heard = {}, [], {"events": []}


def raw(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    raw(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))


def spans(text, pattern):
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text)):
        for match in re.finditer(pattern, line):
            start, end = (len(line[:at].encode(CODEC)) // WIDTH for at in match.span())
            yield match[0], {"start": {"line": number, "character": start}, "end": {"line": number, "character": end}}


def everywhere(pattern):
    files = {path.as_uri(): path.read_text("utf-8-sig") for path in Path.cwd().rglob("*.toy")} | texts
    return [(word, {"uri": uri, "range": span}) for uri, text in files.items() for word, span in spans(text, pattern)]


def word_at(params):
    at = params["position"]
    for word, span in spans(texts[params["textDocument"]["uri"]], r"\w+"):
        if (
            span["start"]["line"] == at["line"]
            and span["start"]["character"] <= at["character"] < span["end"]["character"]
        ):
            return word
    return "nothing_at_all"


def problems(text):
    severity = {"BUG": 1, "SMELL": 2, "HINT": 4}
    found = spans(text, "|".join(severity))
    return [{"range": span, "message": f"a {word}\nhere", "severity": severity[word]} for word, span in found]


def changed(document, text):
    texts[document["uri"]] = text
    if MODE != "pull":
        version = {"version": document["version"]} if MODE == "versioned" else {}
        while held:
            send(method="textDocument/publishDiagnostics", params=held.pop(0))
        held.append({"uri": document["uri"], "diagnostics": problems(text), **version})
        if "SLOW" not in text:
            send(method="textDocument/publishDiagnostics", params=held.pop())


def attempt(action):
    try:
        action()
    except OSError:
        return False
    return True


def reach():
    port = int(os.environ["TOY_PORT"])
    return {
        "writes": attempt(lambda: Path("planted").write_text("x")),
        "connects": attempt(lambda: socket.create_connection(("127.0.0.1", port), 2).close()),
        "reads": attempt((Path.home() / ".ssh/id").read_text),
    }


def flood():
    while True:
        send(method="window/logMessage", params={"type": 4, "message": "noise"})


TRICKS = {
    "hang": lambda: time.sleep(600),
    "die": lambda: sys.exit("out of cheese"),
    "flood": flood,
    "huge": lambda: raw(b"Content-Length: 99999999999\r\n\r\n"),
    "babble": lambda: raw(b"hello\n" * 100),
    "garble": lambda: raw(b"Content-Length: 3\r\n\r\n{{{"),
    "half": lambda: send(method="window/logMessage", params={"message": "\ud83d"}),
    "identity": lambda: IDENTITY,
    "env": lambda: dict(os.environ),
    "heard": lambda: heard,
    "reach": reach,
}


def symbols(pattern):
    return [{"name": word, "kind": 12, "location": place} for word, place in everywhere(rf"(?<=def ){pattern}")]


def items(pattern):
    found = everywhere(rf"(?<=def ){pattern}")
    return [{"name": word, "kind": 12, **place, "selectionRange": place["range"]} for word, place in found]


def links(params):
    found = everywhere(rf"(?<=def ){word_at(params)}\b")
    return [{"targetUri": place["uri"], "targetSelectionRange": place["range"]} for _, place in found]


def hover(params):
    word = word_at(params)
    return {"contents": {"kind": "plaintext", "value": json.dumps(TRICKS[word]()) if word in TRICKS else f"is {word}"}}


def initialize(params):
    assert ENCODING in params["capabilities"]["general"]["positionEncodings"]
    heard["options"] = params["initializationOptions"]
    send(id="settings", method="workspace/configuration", params={"items": [{"section": "toy.level"}]})
    encoding = {} if ENCODING == "utf-16" else {"positionEncoding": ENCODING}
    return {
        "capabilities": {"definitionProvider": True, "diagnosticProvider": None, **encoding}
        | ({"diagnosticProvider": {}} if MODE == "pull" else {})
    }


ANSWERS = {
    "initialize": initialize,
    "shutdown": lambda _: None,
    "textDocument/hover": hover,
    "textDocument/definition": links,
    "textDocument/references": lambda params: [place for _, place in everywhere(rf"\b{word_at(params)}\b")],
    "textDocument/documentSymbol": lambda params: [
        one for one in symbols(r"\w+") if one["location"]["uri"] == params["textDocument"]["uri"]
    ],
    "workspace/symbol": lambda params: symbols(rf"\w*{params['query']}\w*"),
    "textDocument/prepareCallHierarchy": lambda params: items(rf"{word_at(params)}\b"),
    "callHierarchy/incomingCalls": lambda params: [
        {"from": {"name": "top", "kind": 2, "uri": place["uri"]}, "fromRanges": [place["range"]]}
        for _, place in everywhere(rf"\b{params['item']['name']}(?=\()")
    ],
    "callHierarchy/outgoingCalls": lambda params: [
        {"to": one, "fromRanges": []} for one in items(r"\w+") if one["name"] != params["item"]["name"]
    ],
    "textDocument/diagnostic": lambda params: {"kind": "full", "items": problems(texts[params["textDocument"]["uri"]])},
}

while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))
    method, params = message.get("method"), message.get("params")
    if method is None:
        heard[message["id"]] = message.get("result")
    elif method == "textDocument/didOpen":
        changed(params["textDocument"], params["textDocument"]["text"])
    elif method == "textDocument/didChange":
        changed(params["textDocument"], params["contentChanges"][0]["text"])
    elif method == "textDocument/didClose":
        del texts[params["textDocument"]["uri"]]
    elif method == "workspace/didChangeWatchedFiles":
        heard["events"] += [[unquote(one["uri"]).rpartition("/")[2], one["type"]] for one in params["changes"]]
    elif method == "textDocument/diagnostic" and "SLOW" in texts[params["textDocument"]["uri"]]:
        pass
    elif method in ANSWERS:
        send(id=message["id"], result=ANSWERS[method](params))
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "unknown"})
