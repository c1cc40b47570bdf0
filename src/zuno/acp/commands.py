"""Slash commands. An editor sends one as the text of a prompt."""

from functools import partial

from acp import schema

from zuno.acp import attempts
from zuno.acp.content import Prompt
from zuno.core.display import fenced
from zuno.core.errors import UsageError
from zuno.core.events import JobKind
from zuno.core.text import headline
from zuno.host.actions import checked_work, goals, memory_slash
from zuno.host.actions.goal_command import GoalCommand
from zuno.host.host import Host
from zuno.host.run import Run
from zuno.host.session import SessionHandle

MAX_DESCRIPTION_CHARS = 200
_JOB_COMMANDS: dict[str, JobKind] = {"workflow": "workflow", "council": "council"}
_BUILT_IN = {  # each with its description, and a hint at its arguments
    "compact": ("Summarise the conversation, to free the context window", "what the summary should keep"),
    "checked": ("Work until a check passes, with protected files or several attempts", checked_work.USAGE),
    "attempts": ("Compare the attempts of best-of or a cascade, or pick another", attempts.USAGE),
    "workflow": ("Run a configured workflow", "NAME PROMPT"),
    "council": ("Put a question to a Council", "NAME QUESTION"),
    "resume-job": ("Go on with a workflow or another job that did not complete", "ID, or else the latest"),
    "goal": ("Work until it is proved done", "OBJECTIVE, or show, edit, pause, resume, cancel"),
}
_MEMORY_COMMANDS = {
    "memory": ("Show memory, edit it, and review changes to it", "add TEXT, or help"),
    "memories": ("Whether this session uses and adds to memory", "[use|generate] on|off"),
    "learn": ("Show what was learned, and review Skills", "list, or help"),
    "reflect": ("Learn from the last turn now", "turn or session"),
}


def available(host: Host, handle: SessionHandle) -> schema.AvailableCommandsUpdate:
    """Return the slash commands that the editor should offer."""
    configured = {
        command.name: (headline(command.description, MAX_DESCRIPTION_CHARS), command.hint or "arguments")
        for command in handle.commands()
    }
    for_memory = {name: words for name, words in _MEMORY_COMMANDS.items() if memory_slash.handles(host, name)}
    offered = []
    for name, (description, hint) in sorted((configured | _BUILT_IN | for_memory).items()):
        takes = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=hint))
        offered.append(schema.AvailableCommand(name=name, description=description, input=takes))
    return schema.AvailableCommandsUpdate(available_commands=offered)


async def answer_at_once(host: Host, session_id: str, prompt: Prompt) -> str:
    """Carry out a command that starts no run, and return its answer. For any other prompt, return nothing."""
    name, arguments = _split_command(prompt)
    if name == "attempts":
        return await attempts.answer(host, session_id, arguments)
    if name == "goal":
        handle = host.session(session_id)
        command = GoalCommand.parse(handle, arguments)
        if command.verb in ("create", "resume"):
            return ""
        # A change leaves only a notice, which some editors do not show.
        return fenced(await command.run(handle) or await GoalCommand("show", "").run(handle))
    if memory_slash.handles(host, name):
        _refuse_attachments(name, prompt)
        output = await memory_slash.run(host, session_id, name, arguments)
        return fenced(output.text) + ("\n\n" + fenced(output.diff, "diff") if output.diff else "")
    return ""


async def start(host: Host, handle: SessionHandle, prompt: Prompt) -> Run:
    """Start what the user typed. Text that only begins with a slash, such as a path, is a prompt like any other."""
    name, arguments = _split_command(prompt)
    if name == "compact":
        return await handle.compact(arguments + prompt.context)
    if name == "resume-job":
        return await _resume_job(handle, arguments.strip())
    if name in _JOB_COMMANDS:
        run = await _start_job(handle, name, arguments, prompt)
    elif name == "goal":
        run = await _pursue_goal(host, handle.id, GoalCommand.parse(handle, arguments), prompt)
    elif name == "checked":
        text, work = checked_work.parse_command(arguments)
        run = await checked_work.submit(handle, text + prompt.context, work, prompt.attachments)
    elif name and any(name == command.name for command in handle.commands()):
        run = await _invoke(handle, name, arguments, prompt)
    else:
        return await handle.submit(prompt.text, attachments=prompt.attachments)
    records = handle.host.records
    if not records.session(run.session_id).title:
        await records.rename(run.session_id, headline(prompt.typed))
    return run


async def _start_job(handle: SessionHandle, name: str, arguments: str, prompt: Prompt) -> Run:
    """Start the workflow or the Council that the first of the arguments names."""
    _refuse_attachments(name, prompt)
    configured_name, task = _split_first_word(arguments)
    if not task:
        _, hint = _BUILT_IN[name]
        raise UsageError(f"Write it as: /{name} {hint}")
    return await handle.start_job(_JOB_COMMANDS[name], configured_name, task + prompt.context)


async def _resume_job(handle: SessionHandle, job_id: str) -> Run:
    """Go on with one of the session's jobs, or else with its latest that did not complete."""
    job = await handle.host.records.job(job_id or handle.unfinished_job().id)
    if job.session != handle.id:
        raise UsageError(f"{job.id} is another session's job. Use: zuno job resume {job.id}")
    return await handle.resume_job(job)


async def _pursue_goal(host: Host, session_id: str | None, command: GoalCommand, prompt: Prompt) -> Run:
    """Start a new Goal, or go on with the session's own. The run lasts until the Goal is met or stops."""
    handle = host.session(session_id, adopts_orphans=True)  # so that the run answers for all of the Goal's turns
    if command.verb == "resume":
        return await handle.start(partial(goals.resume, host))
    goal = command.new_goal()
    return await handle.start(lambda root: goals.start(host, root, goal, prompt.attachments, prompt.context))


async def _invoke(handle: SessionHandle, name: str, arguments: str, prompt: Prompt) -> Run:
    """Start a configured command, a Skill or an MCP prompt."""
    invocation = await handle.host.expand(name, arguments + prompt.context)
    if invocation.subtask or not invocation.prompt:
        _refuse_attachments(name, prompt)
    return await handle.invoke(invocation, attachments=prompt.attachments)


def _refuse_attachments(name: str, prompt: Prompt) -> None:
    if prompt.attachments:
        raise UsageError(f"/{name} cannot take an attachment. Name a file in the project instead.")


def _split_command(prompt: Prompt) -> tuple[str, str]:
    """Return the name that follows a leading slash, or "" if there is none, and the words after it."""
    first, arguments = _split_first_word(prompt.typed)
    return (first[1:] if first.startswith("/") else ""), arguments


def _split_first_word(text: str) -> tuple[str, str]:
    """Return the first word and the rest. Either may be empty."""
    first, rest, *_ = *text.split(None, 1), "", ""
    return first, rest
