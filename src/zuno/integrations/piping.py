"""Starting a program that Zuno talks to on its standard streams."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from zuno.system.process import Child, Spawner


async def start_with_input(
    stack: AsyncExitStack, spawner: Spawner, argv: Sequence[str], env: Mapping[str, str], cwd: Path, *outputs: int
) -> tuple[Child, asyncio.WriteTransport]:
    """Both are closed with the stack. `outputs` are its output and its error, of which the caller closes its copies."""
    theirs, ours = os.pipe()
    with os.fdopen(theirs, "rb", 0):
        sink = stack.enter_context(os.fdopen(ours, "wb", 0))
        stdin, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.Protocol, sink)
        stack.callback(lambda: stdin.abort() if stdin.get_write_buffer_size() else stdin.close())
        return stack.enter_context(await spawner.start(argv, env, cwd, (theirs, *outputs))), stdin


def ending_of(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was killed by signal {-code}"
