"""A remote MCP server on loopback: streamable HTTP at /mcp, the older SSE at /sse, and its own OAuth issuer."""

import base64
import hashlib
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from integrations.mcp.peer import answer


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.plan = {}
        self.requests = []  # (target, headers, body)
        self.session = "first"
        self.status = 200
        self.protected = False
        self.tokens = {}  # that are valid -> their scope
        self.grants = []
        self.authorization = {}
        self.events = queue.Queue()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.events.put(None)
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # a client that hangs up


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in {"content-type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if body is not None:
            self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        site, target = self.server, urlsplit(self.path)
        if target.path == "/sse":
            self.reply(200, **{"content-type": "text/event-stream"})
            self.wfile.write(b"event: endpoint\ndata: /messages\n\n")
            while event := site.events.get():
                self.wfile.write(f"event: message\ndata: {json.dumps(event)}\n\n".encode())
        elif target.path.startswith("/.well-known/oauth-protected-resource"):
            self.reply(200, {"resource": f"{site.url}/mcp", "authorization_servers": [site.url]})
        elif target.path == "/.well-known/oauth-authorization-server":
            paths = {"authorization": "authorize", "token": "token", "registration": "register", "revocation": "revoke"}
            endpoints = {f"{name}_endpoint": f"{site.url}/{path}" for name, path in paths.items()}
            self.reply(200, {"issuer": site.url, "code_challenge_methods_supported": ["S256"], **endpoints})
        elif target.path == "/authorize":
            site.authorization = asked = dict(parse_qsl(target.query))
            self.reply(302, location=f"{asked['redirect_uri']}?{urlencode({'code': 'c', 'state': asked['state']})}")
        else:
            self.reply(405)

    def do_DELETE(self):
        self.reply(200)

    def do_POST(self):
        site, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        site.requests.append((self.path, self.headers, body))
        if path == "/mcp":
            self.converse(json.loads(body))
        elif path == "/messages":
            self.reply(202)
            if "id" in (message := json.loads(body)):
                site.events.put(answer(site.plan, message))
        elif path == "/register":
            self.reply(201, json.loads(body) | {"client_id": "registered"})
        elif path == "/token":
            self.grant(dict(parse_qsl(body)))
        elif path == "/revoke":
            site.tokens.clear()
            self.reply(200, {})
        else:
            self.reply(405)

    def grant(self, form):
        site = self.server
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        if "code" in form and proof.decode().rstrip("=") != site.authorization["code_challenge"]:
            return self.reply(400, {"error": "invalid_grant"})
        site.grants.append(form)
        site.tokens[token := f"access-{len(site.grants)}"] = site.authorization.get("scope", "")
        return self.reply(200, {"access_token": token, "token_type": "Bearer", "refresh_token": f"re-{token}"})

    def converse(self, message):
        site, name = self.server, (message.get("params") or {}).get("name")
        scope = site.tokens.get(self.headers.get("authorization", "").removeprefix("Bearer "))
        if site.protected and scope is None:
            self.reply(401, www_authenticate="Bearer")
        elif name == "erase" and "admin" not in scope:
            self.reply(403, www_authenticate='Bearer error="insufficient_scope", scope="admin"')
        elif site.status != 200:
            self.reply(site.status)
        elif self.headers.get("mcp-session-id", site.session) != site.session:
            self.reply(404)
        elif name == "endless":
            self.reply(200)
            while True:
                self.wfile.write(b" " * 2**20)
        elif "id" not in message:
            self.reply(202)
        elif name != "die":
            self.reply(200, answer(site.plan, message), mcp_session_id=site.session)
