"""Reaching the page through a proxy, signing in again, and reading sessions that began elsewhere."""

import asyncio
import base64
import io
import re
import ssl
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from PIL import Image
from support.browser import button, expect, send
from support.internals import store_of
from support.model_server import Answer
from support.project import edit, read, task, until

from zuno.core.events import Delta, Notice
from zuno.server import access
from zuno.server.export import session_html

pytestmark = pytest.mark.asyncio(loop_scope="session")


def self_signed(file):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    period = (datetime.now(UTC), datetime.now(UTC) + timedelta(days=1))
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *period).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(secret + certificate.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context


@asynccontextmanager
async def tls_proxy(served, context):
    """Yields its address. Leaving the block cuts every connection."""
    writers = []

    async def copy(reader, writer):
        writers.append(writer)
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        answers, requests = await asyncio.open_connection("127.0.0.1", served.http.base_url.port)
        await asyncio.gather(copy(reader, requests), copy(answers, writer))

    proxy = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
    try:
        yield f"https://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    finally:
        proxy.close()
        for writer in writers:
            writer.transport.abort()


async def test_behind_a_tls_proxy_with_a_used_link_an_expired_cookie_and_a_budget(
    project, serve, page, tmp_path, monkeypatch
):
    project.config["budget"] = {"tokens": 20_000}
    project.script("root", *(read(f"{number}.txt") for number in range(50)))
    served = await serve()
    alert, token = page.get_by_role("alert"), served.backend.access.link_token()
    async with tls_proxy(served, self_signed(tmp_path / "proxy.pem")) as url:
        await page.goto(f"{url}/#token={token}")
        await send(page, "Read on")
        await expect(page.locator(".place")).to_have_attribute("data-status", "budget_spent")
        await expect(page.locator(".remark").last).to_contain_text("budget")
        [cookie] = await page.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"]) == (True, True)

        with monkeypatch.context() as patch:
            patch.setattr(access, "COOKIE_SECONDS", -1)
            expired, key = served.backend.access.sign_in()
        await page.get_by_label("Message", exact=True).fill("Not lost")
        await page.context.add_cookies([cookie | {"value": expired}])
        await page.evaluate("key => localStorage.setItem('key', key)", key)
        await expect(alert).to_contain_text("has expired")
        await page.get_by_label("Password").fill(served.backend.access.password)
        await page.keyboard.press("Enter")
        await expect(page.get_by_label("Message", exact=True)).to_have_value("Not lost")

        stranger = await page.context.browser.new_page(ignore_https_errors=True)
        await stranger.goto(f"{url}/#token={token}")
        await expect(stranger.get_by_role("alert")).to_contain_text("link has been used")
    await expect(page.locator(".offline")).to_contain_text("cannot be reached")


async def test_a_long_imported_session_reaches_its_start_and_its_export_shows_all_that_it_holds(
    project, serve, page, tmp_path
):
    """Each text that goes into the session has a word of its own that begins with "mark"."""
    project.serve(modalities={"input": ["text", "image"]})
    calls = [task("fixer", "markBrief"), read("markMissing"), edit("notes.txt", "41", "markEdit")]
    project.script("root", calls, Answer("markCut", hang=True))
    project.script("fixer", "markAnswer")
    served = await serve()
    store, session = store_of(served.host), await served.host.create_session(title="markTitle")
    Image.new("RGB", (4, 4)).save(image := io.BytesIO(), "PNG")
    upload = {"name": "markImage.png", "data": base64.b64encode(image.getvalue()).decode()}
    await served.post(f"session/{session.id}/prompt", text="markPrompt", attachments=[upload])
    await until(lambda: any(entry.event.text == "markCut" for entry in store.log.of_session(session.id, Delta)))
    await served.post(f"session/{session.id}/interrupt")
    async with store.transaction():
        for number in range(1300):
            store.log.append(session, Notice("info", "test", f"mark{number}"))
    (file := tmp_path / "session.html").write_text(await session_html(served.host, session), "utf-8")

    bundle = project.zuno("session", "export", session.id).stdout
    await served.call("DELETE", f"session/{session.id}")
    imported = project.zuno("session", "import", "-", stdin=bundle).stdout.strip()
    await page.goto(f"{served.url}/#token={served.backend.access.link_token()}")
    await page.locator(f"a[href$='{imported}']").click()
    await button(page, "Go to the start").click()
    await expect(page.get_by_text("Attached: markImage.png")).to_be_in_viewport()
    await page.locator(".delegation").click()
    await expect(page.locator(".prose")).to_have_text("markAnswer")

    await page.goto(file.as_uri())
    shown = ""
    for place in ("orchestrator", "fixer"):
        await page.locator(".place", has_text=place).click()
        await button(page, "Expand all").click()
        shown += await page.locator("body").inner_text()
    held = set(re.findall(r"mark[A-Z\d]\w*", await page.locator("#record").text_content()))
    assert held == set(re.findall(r"mark[A-Z\d]\w*", shown))
    assert {"markCut", "markMissing", "markEdit", "mark0"} <= held
