"""The terminal application, in this process, and someone who uses it."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from textual import events

from zuno.host.host import Host
from zuno.host.mount.options import Options
from zuno.tui.app import Launch, ZunoApp


class User:
    """Sits at the application: presses keys and reads the screen."""

    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    @property
    def lines(self):
        return [strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join(self.lines)

    @property
    def draft(self):
        return self.app.composer.text

    @property
    def status(self):
        return self.lines[-1]

    async def press(self, *keys):
        """All at once, as a fast typist's arrive."""
        await self._deliver(events.Key(key, key if len(key) == 1 else None) for key in keys)

    async def type(self, text):
        await self.press(*text)

    async def paste(self, text):
        await self._deliver([events.Paste(text)])

    async def send(self, text):
        await self.press(*text, "enter")

    async def chat(self, text, answer="done"):
        await self.send(text)
        await self.sees(answer)
        await self.idle()

    async def sees(self, *texts):
        await self.until(lambda: all(text in screen for screen in [self.screen] for text in texts))

    async def misses(self, text):
        await self.until(lambda: text not in self.screen)

    async def idle(self):
        await self.until(lambda: not self.app.tab.is_busy)

    async def click(self, text, x=None):
        await self.sees(text)
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line)
        await self.pilot.click(offset=(line.index(text) if x is None else x, y))

    async def until(self, condition):
        for _ in range(500):
            if condition():
                return
            await asyncio.sleep(0.03)
        pytest.fail(f"It never happened. The screen:\n{self.screen}")

    async def _deliver(self, messages):
        handled = asyncio.Event()
        for message in messages:
            self.app.post_message(message)
        self.app.call_later(handled.set)
        await handled.wait()


@asynccontextmanager
async def sitting(project, size=(100, 30), options=(), **launch):
    project.prepare_host()
    launch = Launch(**launch)
    options = Options(
        cwd=project.root, env=project.env, notify=launch.notices.put_nowait, interactive=True, **dict(options)
    )
    async with Host.open(options) as host:
        app = await ZunoApp.prepare(host, launch)
        async with app.run_test(size=size) as pilot:
            yield (user := User(app, pilot))
            assert "Internal error" not in user.screen
