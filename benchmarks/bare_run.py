"""The least that a durable run can cost with Zuno's libraries: python benchmarks/bare_run.py URL STEPS"""

import gc

gc.disable()  # as Zuno does while it loads
# ruff: noqa: E402

import argparse
import asyncio
import os
import sqlite3
from hashlib import sha256
from pathlib import Path

from msgspec import json
from pyreqwest.client import ClientBuilder


async def main(url, steps):
    database = sqlite3.connect("bare.db", isolation_level=None)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = 1; CREATE TABLE IF NOT EXISTS events (data)"
    )
    async with ClientBuilder().no_proxy().danger_accept_invalid_certs(True).build() as client:  # loads no roots
        for _ in range(steps):
            body = json.encode({"model": "root", "tools": [], "messages": [{"role": "user", "content": "x" * 10_000}]})
            database.execute("INSERT INTO events VALUES (?)", [Path("notes.txt").read_bytes() + sha256(body).digest()])
            async with client.post(f"{url}/chat/completions").body_bytes(body).build_streamed() as response:
                database.execute("INSERT INTO events VALUES (?)", [bytes(await response.bytes())])
    database.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("url")
    parser.add_argument("steps", type=int)
    asyncio.run(main(**vars(parser.parse_args())))
    os._exit(0)  # the HTTP library's thread can abort an interpreter that is shutting down
