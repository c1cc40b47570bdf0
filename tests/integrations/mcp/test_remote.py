import asyncio
import json
import stat
import threading
import urllib.request

import httpx2
import pytest
from integrations.mcp.peer import tool
from support.model_server import Call

from zuno.cli.root import parse
from zuno.core.errors import ConfigError, ZunoError
from zuno.integrations.mcp.sdk.http import proxy_for


@pytest.fixture
def zuno_mcp(project, monkeypatch, capsys):
    """The command, in this process, with a browser that consents."""

    def browse(_, address):
        threading.Thread(target=lambda: urllib.request.urlopen(address).close()).start()

    async def run(*arguments):
        project.save()
        await parse(["--dir", str(project.root), "mcp", *arguments]).run()
        return capsys.readouterr().out

    monkeypatch.setattr("zuno.cli.commands.providers.TerminalPerson.browse", browse)
    return run


@pytest.mark.parametrize("path", ["mcp", "sse"])
async def test_a_remote_server_is_called_with_its_headers_over_either_transport(project, site, path):
    site.config |= {"url": f"{site.url}/{path}", "headers": {"Authorization": "Bearer {env:SRV_TOKEN}"}}
    project.env["SRV_TOKEN"] = "its-own"
    project.script("root", Call("srv_echo", {"text": "hi"}), "done")
    assert (await project.run()).results[0].text == 'echo {"text": "hi"}'
    assert {headers["authorization"] for _, headers, _ in site.requests} == {"Bearer its-own"}


@pytest.mark.parametrize("path", ["mcp", "sse"])
async def test_an_answer_that_is_nested_too_deep_fails_the_call_at_once(project, site, path):
    site.config["url"] = f"{site.url}/{path}"
    site.plan["results"] = {"echo": {"content": [], "structuredContent": {"a": json.loads("[" * 300 + "]" * 300)}}}
    project.script("root", Call("srv_echo"), "done")
    (result,) = (await project.run()).results
    assert result.status == "failed"
    assert "nested" in result.text or "recursion" in result.text


@pytest.mark.parametrize(("kind", "path"), [("http", "mcp"), ("sse", "sse")])
async def test_a_server_in_mcp_json_is_reached_only_with_trust(project, site, kind, path):
    del project.config["mcp"]
    server = {"type": kind, "url": f"${{SITE}}/{path}", "headers": {"Authorization": "Bearer ${TOKEN:-default}"}}
    project.write(".mcp.json", json.dumps({"mcpServers": {"srv": server}}))
    project.env["SITE"] = site.url
    await project.run()
    assert not site.requests
    project.script("root", Call("srv_echo"), "done")
    assert (await project.run(trust=True)).results[0].text == "echo {}"
    assert {headers["authorization"] for _, headers, _ in site.requests} == {"Bearer default"}


async def test_a_call_that_meets_an_expired_session_is_sent_again_in_a_new_one(project, site):
    project.script("root", lambda _: setattr(site, "session", "second") or Call("srv_echo"), "done")
    assert (await project.run()).results[0].text == "echo {}"


@pytest.mark.parametrize(("how", "says"), [("die", "disconnected"), ("endless", "over 32 MiB")])
async def test_a_broken_answer_costs_one_error_and_is_not_sent_again(project, site, how, says):
    site.plan["tools"] = [tool(how), tool("echo")]
    project.script("root", Call(f"srv_{how}"), Call("srv_echo"), "done")
    broken, again = (await project.run()).results
    assert says in broken.text
    assert again.text == "echo {}"
    assert sum(f'"{how}"' in body for *_, body in site.requests) == 1


async def test_a_failure_names_the_status_and_not_the_key_in_the_url(project, site):
    site.config["url"] += "?api_key=very-secret"
    site.status = 503
    await project.run()
    (warning,) = (notice.detail for notice in project.notices if notice.severity == "warning")
    assert "HTTP 503" in warning
    assert "very-secret" not in warning


async def test_requests_go_through_the_proxy(project, site):
    site.config["url"] = "http://tools.invalid/mcp"
    project.env["HTTP_PROXY"] = site.url
    await project.run()
    assert "srv_echo" in project.sent("root")[0].tools
    assert {target for target, *_ in site.requests} == {"http://tools.invalid/mcp"}


def test_this_machine_and_the_exceptions_need_no_proxy():
    env = {"HTTPS_PROXY": "proxy.invalid:3128", "no_proxy": ".corp.invalid, 192.0.2.0/24"}
    hosts = ("a.invalid", "a.corp.invalid:8443", "192.0.2.7", "localhost:1", "[::1]:1")
    assert [proxy_for(httpx2.URL(f"https://{host}"), env) for host in hosts] == [
        "http://proxy.invalid:3128",
        *[None] * 4,
    ]


@pytest.mark.parametrize("client", [{}, {"clientId": "ours", "clientSecret": "hush"}])
async def test_a_login_is_asked_for_stored_refreshed_widened_and_revoked(project, site, zuno_mcp, client):
    site.protected, site.plan["tools"] = True, [tool("echo"), tool("erase")]
    site.config["oauth"] |= {"scope": "read", **client}
    await project.run()
    assert "`zuno mcp auth srv`" in project.notices[-1].detail
    assert not site.authorization

    assert "2 tools" in await zuno_mcp("auth", "srv")
    stored = project.home / ".local/share/zuno/auth.json"
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600
    assert "hush" not in stored.read_text()
    assert site.authorization["client_id"] == client.get("clientId", "registered")

    site.tokens.clear()
    project.script("root", [Call("srv_echo"), Call("srv_erase")], "done")
    echoed, refused = (await project.run()).results
    assert (echoed.text, site.grants[-1]["refresh_token"]) == ("echo {}", "re-access-1")
    assert "`zuno mcp auth srv --scope admin`" in refused.text

    await zuno_mcp("auth", "srv", "--scope", "admin")
    assert sorted(site.authorization["scope"].split()) == ["admin", "read"]
    assert await zuno_mcp("debug", "srv", "erase") == "erase {}\n"

    await zuno_mcp("logout", "srv")
    assert (site.tokens, json.loads(stored.read_text())) == ({}, {})
    with pytest.raises(ConfigError, match="No login"):
        await zuno_mcp("logout", "srv")


async def test_a_token_is_not_sent_to_another_url_under_the_same_name(project, site, zuno_mcp):
    site.protected = True
    await zuno_mcp("auth", "srv")
    site.requests.clear()
    site.config["url"] += "?tenant=other"
    await project.run()
    assert {headers["authorization"] for _, headers, _ in site.requests} == {None}


async def test_list_and_debug_show_each_server(project, site, local, zuno_mcp):
    local("dead", at_start="die")
    local("off").config["enabled"] = False
    rows = json.loads(await zuno_mcp("list", "--format", "json"))
    states = [(row["name"], row["status"], row["tools"]) for row in rows]
    assert states == [("dead", "failed", 0), ("off", "disabled", 0), ("srv", "connected", 1)]
    assert "srv_echo  Does echo." in await zuno_mcp("debug", "srv")
    with pytest.raises(ZunoError, match='"dead"') as failure:
        await zuno_mcp("debug", "dead")
    assert "Go on without it" not in str(failure.value)
    assert len(asyncio.all_tasks()) == 1
