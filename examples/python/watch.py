"""Follow the team as it works, and decide what it asks about: python watch.py "Fix the failing test" """

import asyncio
import sys

import zuno


def approve(request: zuno.Approval) -> bool:
    print(f"{request.agent} asks for {request.tool}:\n{request.preview or request.title}")
    return input("Allow it? ").lower() == "y"


async def main(task: str) -> None:
    async with zuno.open(on_approval=approve) as workspace:
        run = workspace.run(task)
        async for event in run:
            match event:
                case zuno.Text(text, main=True):
                    print(text, end="", flush=True)
                case zuno.ToolResult():
                    print(f"[{event.agent}] {event.name} {event.title}")
        result = await run
        print(f"\n{result.tokens} tokens in {result.session}")


asyncio.run(main(sys.argv[1]))
