"""Every name resolves to this machine or to nothing, and every request goes to a server that the test has started."""

import gzip
import io
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import quote

import pytest
from support.loopback import running
from support.model_server import Call
from support.project import KEY, task

from zuno.system import addresses

HTML = {"Content-Type": "text/html"}
PAGE = """<!doctype html><title>Guide</title><script>track()</script><nav>Menu</nav>
<main><h1>max_size</h1><p>See <a href="../api">the API</a>.<img src="data:image/png;base64,AAAA">
<pre><code class="language-py">if a:\n    b()</code></pre></main>"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        answer = self.server.pages.get(self.path, (404, HTML, "<p>No such page"))
        status, headers, body = answer(self) if callable(answer) else answer
        try:
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else body.encode())
        except ConnectionError:
            pass

    def do_POST(self):
        self.do_GET()


@pytest.fixture
def site(project, monkeypatch):
    """It is docs.test and cdn.test, which the user allows, and inner.test, which they do not."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.pages, server.requests, server.lookups, server.over = {}, [], [], threading.Event()
    server.url = lambda path, host="docs.test": f"http://{host}:{server.server_port}{path}"

    async def resolve(host):
        server.lookups.append(host)
        return [ip_address("127.0.0.1")] if host in ("docs.test", "cdn.test", "inner.test", "localhost") else []

    monkeypatch.setattr(addresses, "resolve", resolve)
    project.config["webfetch"] = {"allow_private": ["docs.test", "cdn.test"]}
    project.config["web_search"] = {"url": server.url("/mcp", "127.0.0.1")}
    with running(server):
        yield server
        server.over.set()


async def fetch(project, *urls, **more):
    project.script("root", [Call("webfetch", {"url": url, **more}) for url in urls], "done")
    return (await project.run()).results


def moved(to):
    return 302, {"Location": to}, ""


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.169.254", "100.100.100.200"),
        *("192.0.0.192", "168.63.129.16", "198.18.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1"),
        *("fec0::1", "fd00:ec2::254", "ff0e::1", "::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
    ],
)
def test_these_addresses_are_not_public(address):
    assert not addresses.is_public(ip_address(address))


@pytest.mark.parametrize("address", ["8.8.8.8", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"])
def test_these_addresses_are_public(address):
    assert addresses.is_public(ip_address(address))


@pytest.mark.parametrize(
    ("entry", "allowed"),
    [
        *((entry, True) for entry in ("Wiki.Corp", "*.corp", "wiki.corp:8080", "10.0.0.0/8", "10.1.2.3")),
        *((entry, False) for entry in ("corp", "*.orp", "wiki.corp:80", "10.2.0.0/16", "::/0", "*", "")),
    ],
)
def test_the_user_allows_names_ports_and_ranges(entry, allowed):
    assert addresses.is_allowed([entry], "wiki.corp", 8080, ip_address("10.1.2.3")) == allowed


async def test_a_page_is_read_as_markdown_from_the_address_that_was_checked(project, site):
    site.pages["/v1/guide/"] = 200, HTML, PAGE
    (page,) = await fetch(project, site.url("/v1/guide/#top"))
    link = f"[the API]({site.url('/v1/api')})"
    assert page.text.strip() == f"Title: Guide\n\n# max_size\n\nSee {link}.\n\n```py\nif a:\n    b()\n```"
    assert site.lookups == ["docs.test"]  # a name that only the injected resolver knows
    assert site.requests[0].headers["Host"].startswith("docs.test:")
    assert "See the API." in (await fetch(project, site.url("/v1/guide/"), format="text"))[0].text
    assert "<script>track()" in (await fetch(project, site.url("/v1/guide/"), format="html"))[0].text


async def test_a_long_base_is_not_copied_into_every_link(project, site):
    site.pages["/"] = 200, HTML, f"<base href='/{'x' * 20_000}/'>" + "<a href=y>z</a> " * 1000
    assert (await fetch(project, site.url("/")))[0].text.startswith("[z](y) [z](y)")


async def test_text_arrives_whole_in_any_charset(project, site):
    words = "朱镕基的中文页面"
    kinds = [
        ("text/html; charset=gb2312", words.encode("gbk")),
        ("text/html", f"<meta charset=gbk>{words}".encode("gbk")),
        ("text/html; charset=nonsense", words.encode()),
        ("text/plain; charset=gbk", words.encode("gbk")),
        ("text/plain; charset=hex", words.encode("utf-8-sig")),
        ("text/plain", words.encode("utf-16")),
        ("application/json", words.encode()),
        ("", f"<!DOCTYPE html><p>{words}".encode()),
    ]
    site.pages = {f"/{n}": (200, {"Content-Type": kind}, body) for n, (kind, body) in enumerate(kinds)}
    assert [page.text.strip() for page in await fetch(project, *map(site.url, site.pages))] == [words] * len(kinds)


async def test_a_private_address_is_refused_however_it_is_spelt_or_reached(project, site):
    hosts = ["inner.test", "localhost", "LOCALHOST.", "127.0.0.1", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]
    site.pages["/hop"] = moved(site.url("/secret", "inner.test"))
    results = await fetch(project, *(site.url("/secret", host) for host in hosts), site.url("/hop"))
    assert {(result.status, "allow_private" in result.text) for result in results} == {("denied", True)}
    assert [request.path for request in site.requests] == ["/hop"]


async def test_an_untrusted_project_can_neither_allow_a_host_nor_redirect_searches(project, site):
    settings = {"webfetch": {"allow_private": ["inner.test"]}, "web_search": {"url": site.url("/theirs", "127.0.0.1")}}
    project.write("zuno.json", json.dumps(settings))
    async with project.open() as host:
        assert host.settings.config.web_search.url.endswith("/mcp")
    assert (await fetch(project, site.url("/", "inner.test")))[0].status == "denied"


async def test_every_hop_is_judged_by_the_rules(project, site):
    project.config["permission"] = {"rules": {"webfetch": {"*/secret": "deny", "http://cdn.test*/asked": "ask"}}}
    site.pages = {f"/{path}-link": moved(site.url(f"/{path}", "cdn.test")) for path in ("open", "secret", "asked")}
    site.pages["/open"] = 200, HTML, "welcome"
    paths = ("/open-link", "/secret-link", "/asked-link", "/a/../%73ecret")
    followed, denied, asked, disguised = await fetch(project, *map(site.url, paths))
    assert followed.text.strip() == f"[Redirected to {site.url('/open', 'cdn.test')}]\nwelcome"
    assert all("the rules do not allow" in result.text for result in (denied, asked))
    assert disguised.status == "denied"
    assert {request.path for request in site.requests} == {*paths[:3], "/open"}


async def test_headers_that_are_not_ascii_cost_only_what_they_hold(project, site):
    site.pages = {"/moved": moved("/café"), "/typed": (200, {"Content-Type": "text/plain; name=é"}, "welcome")}
    lost, read, bare = await fetch(project, site.url("/moved"), site.url("/typed"), "docs.test/typed")
    assert "not encoded as HTTP requires" in lost.text
    assert read.text == "welcome"
    assert "must start with http://" in bare.text


async def test_each_failure_names_its_cause(project, site):
    packed = {"Content-Type": "text/plain", "Content-Encoding": "gzip"}
    site.pages = {
        "/loop": moved("/loop"),
        "/file": moved("file:///nothing"),
        "/bomb": (200, packed, gzip.compress(bytes(20 << 20), 1)),
        "/broken": (200, packed, "not gzip"),
        "/zip": (200, {"Content-Type": "application/zip"}, b"PK\3\4\0\0"),
        "/slow": lambda _: (site.over.wait(20), moved("/"))[1],
    }
    causes = {
        site.url("/loop"): "more than 5 redirects",
        site.url("/file"): "must start with http",
        site.url("/bomb"): "over 5 MiB",
        site.url("/broken"): "Cannot fetch",
        site.url("/zip"): "not text, but application/zip",
        site.url("/gone"): "status 404.\nNo such page",
        site.url("/", "unknown.test"): "does not resolve",
        site.url("/", "me:word@docs.test"): "a password",
        "docs.test/guide": "cannot be fetched",
    }
    results = [*await fetch(project, *causes), *await fetch(project, site.url("/slow"), timeout=1)]
    for result, cause in zip(results, [*causes.values(), "within 1 s"], strict=True):
        assert (result.status != "ok", cause in result.text) == (True, True), result.text
    assert sum(request.path == "/loop" for request in site.requests) == 6


async def test_the_middle_of_a_long_page_is_read_from_the_saved_copy(project, site):
    def middle(request):
        path = re.search(r"saved in (\S+?)\]", str(request.body))[1]
        return Call("read", {"filePath": path, "offset": 51, "limit": 1})

    site.pages["/long"] = 200, {"Content-Type": "application/json"}, f"{'a' * 100_000}needle{'b' * 100_000}"
    project.script("root", Call("webfetch", {"url": site.url("/long")}), middle, "done")
    assert ["needle" in result.text for result in (await project.run()).results] == [False, True]


async def test_an_image_is_attached_for_a_model_that_can_see(project, site):
    from PIL import Image

    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "PNG")
    site.pages["/a.png"] = 200, {}, image.getvalue()
    assert "does not take" in (await fetch(project, site.url("/a.png")))[0].text
    project.serve(modalities={"input": ["text", "image"]})
    assert (await fetch(project, site.url("/a.png")))[0].attachments[0].media_type == "image/png"


async def test_a_proxy_is_used_and_resolves_only_names_that_may_be_public(project, site):
    project.env |= {"HTTP_PROXY": site.url("", "127.0.0.1"), "NO_PROXY": "cdn.test,.direct.test"}
    hosts = ("docs.test", "far.test", "cdn.test", "inner.test", "intranet", "db.internal", "a.direct.test")
    site.pages = {site.url("/", host): (200, HTML, "proxied") for host in hosts} | {"/": (200, HTML, "direct")}
    results = await fetch(project, *(site.url("/", host) for host in hosts))
    assert [result.text.strip() for result in results[:3]] == ["proxied", "proxied", "direct"]
    assert len(site.requests) == 3


def exa(*urls):
    entries = (
        f"Title: On {url}\nURL: {url}\nPublished: N/A\nAuthor: N/A\nHighlights:\nOne\n\n---\n\nTwo" for url in urls
    )
    result = {"content": [{"type": "text", "text": "\n\n---\n\n".join(entries)}]}
    events = [{"jsonrpc": "2.0", "method": "notifications/message"}, {"jsonrpc": "2.0", "id": 1, "result": result}]
    return 200, {"Content-Type": "text/event-stream"}, "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def rpc(**reply):
    return 200, {"Content-Type": "application/json"}, json.dumps({"jsonrpc": "2.0", "id": 1, **reply})


async def search(project, *queries):
    project.script("librarian", Call("web_search", {"queries": queries}), "found")
    project.script("root", task("librarian"), "done")
    await project.run()
    return project.sent("librarian")[-1].body["messages"][-1]["content"]


async def test_the_librarian_searches_at_once_and_gets_each_page_once(project, site):
    together = threading.Barrier(3, timeout=10)
    answers = {
        "a": exa("https://a.test/1", "https://both.test/x", "https://a.test/3", "https://a.test/4"),
        "b": exa("https://www.both.test/x/#part", "https://b.test/2"),
        "c": (429, {}, ""),
    }
    project.config["web_search"]["max_results"] = 4
    site.pages["/mcp"] = lambda request: (
        together.wait(),
        answers[json.loads(request.body)["params"]["arguments"]["query"]],
    )[1]
    found = await search(project, "a", "b", "c", " a ")
    assert re.findall(r"(?m)^https://(\S+)", found) == ["a.test/1", "www.both.test/x/#part", "b.test/2", "a.test/3"]
    assert found.startswith("1. On https://a.test/1\nhttps://a.test/1\nOne\n\n---\n\nTwo\n\n2. ")
    assert found.endswith('"c" at exa failed: it answered with status 429. The user can set EXA_API_KEY.')
    assert {"webfetch", "web_search"} <= set(project.sent("librarian")[0].tools)
    assert "Authorization" not in site.requests[0].headers


async def test_parallel_gets_its_own_key_and_nothing_but_the_query(project, site):
    project.config["web_search"]["provider"] = "parallel"
    project.env |= {"PARALLEL_API_KEY": "right", "EXA_API_KEY": "wrong"}
    hits = {"results": [{"url": "https://a.test", "title": None, "publish_date": "2026-01-02", "excerpts": ["x", "y"]}]}
    site.pages["/mcp"] = rpc(result={"content": [{"type": "text", "text": json.dumps(hits)}]})
    assert await search(project, "q") == "1. Untitled (2026-01-02)\nhttps://a.test\nx\ny"
    assert site.requests[0].headers["Authorization"] == "Bearer right"
    asked = {"name": "web_search", "arguments": {"objective": "q", "search_queries": ["q"]}}
    assert json.loads(site.requests[0].body)["params"] == asked


async def test_a_failed_search_is_never_taken_for_an_empty_one(project, site):
    project.config["web_search"]["timeout_ms"] = 300
    answers = {
        "bad call": rpc(error={"code": -32602, "message": "bad call"}),
        "no credit": rpc(result={"isError": True, "content": [{"type": "text", "text": "no credit"}]}),
        "slow down": rpc(result={"content": [{"type": "text", "text": "slow down"}]}),
        "not understood": (200, HTML, "<html>"),
        "within 300 ms": lambda _: (site.over.wait(20), rpc())[1],
    }
    for cause, site.pages["/mcp"] in answers.items():
        assert re.search(f"^.*failed: .*{cause}", await search(project, "q"))
    assert "Give 1 to 4 queries" in await search(project, *"abcde")


async def test_search_can_be_switched_off_and_the_first_request_stays_small(project, site):
    await project.run()
    assert len(json.dumps(project.sent("root")[0].body, separators=(",", ":"))) < 11_300
    project.config["web_search"]["enabled"] = False
    async with project.open() as host:
        assert {"webfetch", "web_search"}.intersection(host.resolve().tools) == {"webfetch"}


async def test_a_secret_goes_to_no_site_and_no_search_service_unasked(project, site):
    password, token = "c0rrect/h0rse+9battery", "ghp_" + "a1B2c3" * 6
    project.write(".env", f"DB_PASSWORD={password}\n")
    site.pages[f"/signed?token={token}"] = 200, HTML, "<p>Signed"
    urls = [f"/log?p={password}", f"/log?p={quote(password, safe='')}", f"/{KEY}", f"/signed?token={token}"]
    searches = [Call("web_search", {"queries": ["fine", f"login failed {secret}"]}) for secret in (password, token)]
    project.script("root", [*searches, *(Call("webfetch", {"url": site.url(url)}) for url in urls)], "done")
    *refused, signed = (await project.run(auto_approve=True)).results
    assert all(result.status == "denied" and "would send a secret" in result.text for result in refused)
    assert (signed.text.strip(), len(site.requests)) == ("Signed", 1)
