"""Detached sessions in three projects outlive their terminal, and are seen through on the page in Chromium.

One is killed and resumed, one is steered, every third asks a question, and each needs an approval and is reviewed.

Usage: python benchmarks/supervise.py [SESSIONS]    (Linux)
"""

import asyncio
import json
import sys
import time

from lab import laboratory  # which puts `support` on the path

# isort: split
from support.browser import open_browser, open_page
from support.model_server import Handler
from support.supervision import detach_and_hang_up, see_through, three_projects


async def main(count: int) -> bool:
    """Return whether `zuno ps` lists every session as completed in the end."""
    with laboratory(Handler) as project, three_projects(project) as folders:
        ids = await detach_and_hang_up(project, folders, count)
        server = project.start("serve")
        _, link = (server.stdout.readline().split()[-1] for _ in range(2))
        async with open_browser() as browser, open_page(browser) as page:
            began = time.monotonic()
            await page.goto(link)
            await see_through(project, folders, page, ids)
            seconds = time.monotonic() - began
        listed = json.loads(project.zuno("ps", "--format", "json").stdout)
    completed = {one["id"] for one in listed if one["status"] == "completed"}
    print(f"{len(completed)} of {count} sessions outlived their terminal and were completed, in {seconds:.0f} s")
    return completed == set(ids)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 20)))
