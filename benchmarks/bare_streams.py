"""The floor of streaming: reads many replies at once and drops them. Prints the share of a core that it took."""

import asyncio
import sys
import time

from pyreqwest.client import ClientBuilder


async def drain(client, url):
    request = client.post(f"{url}/chat/completions").body_bytes(b'{"model":"any","tools":[]}')
    async with request.streamed_read_buffer_limit(0).build_streamed() as response:
        while await response.body_reader.read_chunk() is not None:
            pass


async def main(url, width):
    async with ClientBuilder().no_proxy().build() as client:
        used, began = time.process_time(), time.monotonic()
        await asyncio.gather(*(drain(client, url) for _ in range(width)))
        print(f"{(time.process_time() - used) / (time.monotonic() - began):.0%}")


asyncio.run(main(sys.argv[1], int(sys.argv[2])))
