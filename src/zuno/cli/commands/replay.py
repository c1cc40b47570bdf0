"""`zuno replay`: running a recorded session again, with no model."""

from difflib import unified_diff

import click

from zuno.cli.command import Command
from zuno.cli.options import HostFlags, auto_option, format_option
from zuno.cli.terminal import emit, say, warn
from zuno.core.events import Notice, TurnEnded
from zuno.core.messages import AssistantMessage, ToolResult, UserMessage
from zuno.core.text import headline, shorten
from zuno.host.actions.replay import Replayed
from zuno.host.actions.replay import replay as replay_session


@click.command(cls=Command)
@click.argument("session", required=False, help="the session; by default, the latest")
@click.option("--run-tools", is_flag=True, help="really run the tools, here, and compare results")
@auto_option()
@format_option("text")
async def replay(flags: HostFlags, *, session: str | None, run_tools: bool, output_format: str) -> int:
    """Run a recorded session again, with no model."""
    ran = differed = 0
    async for one in replay_session(flags.options(), session, run_tools=run_tools):
        ran += bool(one.recorded)
        differed += one.differs
        if output_format == "json":
            emit({"event": one.event, "ran": bool(one.recorded), "differs": one.differs})
        elif text := _text(one):
            say(text)
    warn(f"Calls run again: {ran}. With another result: {differed}." if run_tools else "No tool was run.")
    return 1 if differed else 0


def _text(one: Replayed) -> str:
    """Return an event as a person reads it, with a diff if a tool's result has changed."""
    match one.event:
        case UserMessage(source="prompt", text=text):
            return f"> {text}"
        case AssistantMessage() as reply:
            return reply.text.strip()
        case ToolResult(name=name, title=title, output=output):
            how = "differs" if one.differs else "same" if one.recorded else "not run"
            line = f"  {name} {headline(title)} [{output.status}, {how}]"
            if not (one.differs and one.recorded):
                return line
            then, now = (shorten(text, 20_000).splitlines() for text in (one.recorded.output.text, output.text))
            return "\n    ".join([line, *unified_diff(then, now, "recorded", "now", lineterm="", n=1)])
        case TurnEnded(error=detail) | Notice(detail=detail):
            return detail
    return ""
