"""Reminding an agent that is about to answer of changes that it has not tested."""

from collections.abc import Callable

from zuno.core.events import FilesChanged, ToolStarted, TurnStarted
from zuno.core.messages import ToolResult, UserMessage
from zuno.engine.hooks import Hook
from zuno.engine.transcript import Transcript
from zuno.system.sandbox_policy import within
from zuno.tools.registry import DELEGATING
from zuno.tools.workspace import Workspace

REMINDER = (
    "<note>\nYou have changed files and run nothing since. The project tests with {command}. Run what covers your "
    "change, unless you were told not to or nothing does. Then give your whole answer again.\n</note>"
)
_PROSE = (".md", ".mdx", ".rst", ".txt", ".adoc")
_BUILD_INPUTS = ("cmakelists", "requirements", "constraints")  # whose names end in .txt too


class UntestedChanges(Hook):
    """Sends an answer back, once in a turn, if the agent has changed code and run no program since."""

    def __init__(self, workspace: Workspace, test_command: Callable[[], str]) -> None:
        self._root = str(workspace.sandbox_policy.root)
        self._test_command = test_command
        self._has_reminded = False

    async def before_answer(self, transcript: Transcript) -> str | UserMessage:
        if self._has_reminded or all(map(_is_prose, self._untested(transcript))):
            return ""
        self._has_reminded = True
        command = self._test_command()
        return command and UserMessage(REMINDER.format(command=command), "note", voids_answer=True)

    def _untested(self, transcript: Transcript) -> set[str]:
        """Return the files that this turn has changed since it last ran a program."""
        log = transcript.store.log
        session = transcript.session.id
        started = log.last(session, TurnStarted)
        changed: set[str] = set()
        has_just_run = False  # a command's own changes may be logged after its result
        for entry in log.of_session(
            session, ToolStarted, ToolResult, FilesChanged, start=started.seq if started else 0
        ):
            match event := entry.event:
                case ToolStarted(name="shell"):
                    has_just_run = False
                case FilesChanged(background="") if not has_just_run:
                    changed.update(event.paths)
                case ToolResult() if _may_have_tested(event):
                    changed.clear()
                    has_just_run = True
                case ToolResult():
                    changed.update(path for path in event.output.written if within(path, self._root))
        return changed


def _is_prose(path: str) -> bool:
    path = path.lower()
    is_build_input = path.endswith(".txt") and any(word in path for word in _BUILD_INPUTS)
    return path.endswith(_PROSE) and not is_build_input


def _may_have_tested(result: ToolResult) -> bool:
    """Return whether a call ran a program, was denied one, or left the work to a child."""
    if result.name != "shell":
        return result.name in DELEGATING
    run = result.output.run
    if run is None:
        return result.output.status == "denied"
    return bool(run.background) or any(part.kind in ("test", "program") and not part.stale for part in run.parts)
