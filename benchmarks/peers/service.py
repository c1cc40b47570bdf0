"""The tests' model server, fitted to other vendors' agents and to timing them."""

import json
import time

from support.model_server import STREAMS, Answer, Handler, Request, chunked, event


class Service(Handler):
    """Answers with `server.respond`, whose `Answer` may give a whole Messages usage object as its `usage`.

    A request's `started` is when its last byte arrived, and its `ended` is when the encoded reply began to leave, so
    the server's own work is outside the time between two requests.
    """

    def do_POST(self):  # noqa: N802
        content = self.rfile.read(int(self.headers["content-length"]))
        arrived = time.monotonic()
        if self.path.partition("?")[0].endswith("/count_tokens"):
            return self.send_json({"input_tokens": len(content) // 4})
        request = Request(self.path, self.headers, content)
        request.started = arrived
        try:
            answer = self.server.respond(request)
        except Exception as error:
            self.server.rejected.append(error)
            return self.fail(request, Answer("the script has stopped", status=400))
        reply = chunked(self.events(request, answer)) + b"0\r\n\r\n"
        time.sleep(max(arrived + answer.delay - time.monotonic(), 0))
        self.server.requests.append(request)
        request.ended = time.monotonic()
        self.begin(answer, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        return self.wfile.write(reply)

    def send_json(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def events(self, request, answer):
        """Encode a reply, with the ids and totals that Zuno does without but other agents require."""
        usage = answer.usage or {"input_tokens": request.size // 4, "output_tokens": 10}
        counts = usage["input_tokens"], usage["output_tokens"]
        content, closing = STREAMS[request.surface](answer, counts, self.server.serial)
        name = {"id": f"reply_{next(self.server.serial)}", "model": request.model}
        if request.surface == "messages":
            content[0] = _amended(content[0], "message", type="message", usage=usage, **name)
        elif request.surface == "responses":
            total = {"total_tokens": sum(counts)}
            content[0] = _amended(content[0], "response", **name)
            closing[0] = _amended(closing[0], "response", usage=usage | total, **name)
        return content + closing


def _amended(encoded, key, **fields):
    data = json.loads(encoded.partition(b"data: ")[2])
    return event(data | {key: data[key] | fields})
