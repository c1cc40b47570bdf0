"""Zuno's HTTP server in this process, and a client of it."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2

from zuno.host.host import Host
from zuno.host.mount.options import Options
from zuno.server.access import Access
from zuno.server.backend import Backend
from zuno.server.listener import address_of, bind, serving

PASSWORD = "correct horse 电池"


class Served:
    """A real server on loopback, and a client that has its password."""

    def __init__(self, backend, url, http):
        self.backend, self.host, self.url, self.http = backend, backend.host, url, http

    async def call(self, method, path, body=None, status=None, **options):
        response = await self.http.request(method, path if path[0] == "/" else f"/api/{path}", json=body, **options)
        assert response.status_code == status if status else response.is_success, response.text
        if response.status_code != 204:
            return response.json()["data" if response.is_success else "error"]
        return None

    async def get(self, path, status=None, /, **query):
        return await self.call("GET", path, status=status, params=query)

    async def post(self, path, status=None, **body):
        return await self.call("POST", path, body, status)

    async def begin(self, text="go", title="test"):
        session = f"session/{(await self.post('session', title=title))['id']}"
        await self.post(f"{session}/prompt", text=text)
        return session

    async def run(self, text="go", title="test"):
        session = await self.begin(text, title)
        await self.wait(session)
        return session

    async def wait(self, session):
        assert (await self.post(f"{session}/wait", seconds=20))["idle"]

    async def poll(self, path):
        async with asyncio.timeout(20):
            while not (found := await self.get(path)):
                await asyncio.sleep(0.01)
        return found

    @asynccontextmanager
    async def stream(self, path, **options):
        async with self.http.stream("GET", f"/api/{path}", **options) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            yield Stream(response)

    def stranger(self, **options):
        return httpx2.AsyncClient(base_url=self.url, verify=False, **options)


class Stream:
    def __init__(self, response):
        self.lines = response.aiter_lines()
        self.last_id = None

    async def next(self):
        async for line in self.lines:
            name, _, value = line.partition(": ")
            if name == "id":
                self.last_id = value
            elif name == "data":
                return json.loads(value)
        return None

    async def until(self, kind):
        events = [await self.next()]
        while events[-1]["type"] != kind:
            events.append(await self.next())
        return events


@asynccontextmanager
async def servers(project):
    """Yield a function that starts a server, to be called once the project is configured."""
    async with AsyncExitStack() as stack:

        async def start(single_project=False, **options):
            project.prepare_host()
            options = Options(**{"cwd": project.root, "env": project.env, "interactive": True, **options})
            host = await stack.enter_async_context(Host.open(options))
            backend = Backend(host, Access(PASSWORD), options, single_project=single_project)
            listening = bind("127.0.0.1", 0, loopback_only=True)
            await stack.enter_async_context(serving(backend, listening))
            url, limits = address_of(listening), httpx2.Limits(max_connections=None)
            # Without `verify`, each client would load the certificates that plain HTTP never needs.
            http = httpx2.AsyncClient(base_url=url, auth=("zuno", PASSWORD), timeout=30, limits=limits, verify=False)
            return Served(backend, url, await stack.enter_async_context(http))

        yield start
