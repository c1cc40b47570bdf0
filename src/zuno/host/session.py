"""A client's handle on one session."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from typing import TYPE_CHECKING, Literal

from zuno.agents.known_secrets import KnownSecrets
from zuno.agents.resolution import ResolvedAgent
from zuno.agents.routing import still_news
from zuno.agents.session_config import NO_OVERRIDES, Overrides, SessionConfig
from zuno.core.errors import Conflict, NotFound
from zuno.core.events import Entry, JobKind, Notice, TurnEnded, TurnStarted, UserCommand
from zuno.core.ids import new_id
from zuno.core.messages import Attachment, UserMessage
from zuno.engine.progress import Progress
from zuno.host.operations import Delivery, Operations
from zuno.host.run import Run
from zuno.host.run_result import RunResult, latest_result
from zuno.host.views.activity import SessionState
from zuno.integrations.background import Background
from zuno.runtime import commands
from zuno.runtime.direct import check_job
from zuno.sandbox import Command, Sandbox
from zuno.store.file_history import FileHistory
from zuno.store.jobs import Job
from zuno.store.sessions import Session
from zuno.system.output import OutputLimits
from zuno.tools import work_state
from zuno.tools.background.task import Task
from zuno.tools.workspace import printable

if TYPE_CHECKING:
    from zuno.host.actions.undo import Restoration
    from zuno.host.output_schema import OutputSchema  # it loads jsonschema
    from zuno.host.views.changes import Changes, Tally

PLANNER = "plan"
OWN_COMMAND = "own_command"  # a notice's code; its detail, which is public, is the command, a NUL, and the output
OWN_COMMAND_SECONDS = 3600
CONVENE = (
    "<note>\nFor the next message only: call `council_run` exactly once, with preset {council!r}, that message as the "
    "question, background true and reportDelivery nextStep. Do not answer it yourself before the report comes.\n</note>"
)
START_WORK = "The plan is approved. Carry it out."
TRACK_PLAN = "<note>\nRead the plan with `plan_get`, and mark its steps with `plan_update` as you finish them.\n</note>"


class SessionHandle:
    """Drives one session for a client, which gets it from `Host.session`. Starting work gives a `Run`.

    A new session is stored at its first submission. Until then `id` is None, and its choices wait here.
    """

    def __init__(
        self,
        host: Operations,
        session_id: str | None = None,
        overrides: Overrides = NO_OVERRIDES,
        *,
        adopts_orphans: bool = False,
    ) -> None:
        self.host = host
        self.id = session_id
        self._overrides = overrides
        self._adopts_orphans = adopts_orphans
        self._storing = asyncio.Lock()
        self._before_planning: str | None = None  # the agent to go back to

    @property
    def session(self) -> Session | None:
        """The stored row as it is now, if there is one."""
        return self.host._store.sessions.get(self.id) if self.id else None

    @property
    def overrides(self) -> Overrides:
        """The agent, preset and model that the user has chosen."""
        session = self.session
        return SessionConfig.of(session).overrides if session else self._overrides

    def state(self) -> SessionState:
        """Return what tells whether the session is busy."""
        return SessionState(self.host, self.id)

    def work_items(self, kind: work_state.Kind) -> tuple[work_state.Item, ...]:
        """Return the session's plan or its to-do list."""
        return work_state.items(self.host._store, self.id, kind) if self.id else ()

    def resolve(self) -> ResolvedAgent:
        """Return the agent, route and tools of the next turn."""
        return self.host.resolve(self.session, NO_OVERRIDES if self.id else self._overrides)

    def take_route_notices(self) -> list[Notice]:
        """Return the notices with which a turn would begin, for work that has none. They then count as given."""
        return still_news(self.resolve().notices, self.host.settings.paths)

    async def choose(self, overrides: Overrides) -> None:
        """Change the agent, preset or model from the next turn on. Raises if the session could not run with it."""
        if self.id:
            await self.host.choose(self.id, overrides)
        else:
            chosen = SessionConfig(self._overrides).with_overrides(overrides).overrides
            self.host.resolve(overrides=chosen)
            self._overrides = chosen

    async def ensure_stored(self, *, title: str = "") -> str:
        """Store the session if it is new, and return its id. Without a title, its first message names it."""
        async with self._storing:
            if not self.id:
                self.id = (await self.host.create_session(self._overrides, title=title)).id
        return self.id

    async def submit(
        self,
        text: str,
        *,
        attachments: Sequence[Attachment] = (),
        delivery: Delivery = "queue",
        output_schema: "OutputSchema | None" = None,
    ) -> Run:
        """Commit a prompt and have it worked on. One to a child steers it, or continues it."""
        return await self.start(lambda stored: self.host.submit(stored, text, delivery, attachments), output_schema)

    async def run_command(self, name: str, arguments: str = "") -> Run:
        """Run a slash command or a Skill by its name."""
        return await self.invoke(await self.host.expand(name, arguments))

    async def invoke(
        self,
        invocation: commands.Invocation,
        *,
        attachments: Sequence[Attachment] = (),
        output_schema: "OutputSchema | None" = None,
    ) -> Run:
        """Run a command that `Host.expand` has filled in, for a client that looks at it or changes it first."""
        return await self.start(lambda stored: self.host.invoke(stored, invocation, attachments), output_schema)

    def check_job(self, kind: JobKind, name: str) -> None:
        """Raise unless the session's agent could start this agent, workflow or Council."""
        check_job(self.host._runtime.resolver, self.resolve(), kind, name)

    async def start_job(self, kind: JobKind, name: str, prompt: str) -> Run:
        """Run an agent, a workflow or a Council with the session's authority, but with no turn of its own."""
        return await self.start(lambda stored: self.host.start_job(stored, kind, name, prompt))

    def unfinished_job(self) -> Job:
        """Return the session's latest job that did not complete. Raises `NotFound` if it has none."""
        jobs = self.host.records.jobs_of(self.id) if self.id else []
        if not (unfinished := [job for job in jobs if job.status != "completed"]):
            raise NotFound("This session has no unfinished job. To continue its conversation, send it a message.")
        return unfinished[-1]

    async def resume_job(self, job: Job) -> Run:
        """Go on with one of the session's jobs that did not complete."""
        return await self.start(lambda _: self.host.resume_job(job))

    async def compact(self, instructions: str = "") -> Run:
        """Summarise the history, and return once that is done. `instructions` say what the summary should keep."""
        return await self.start(lambda stored: self.host.compact(stored, instructions))

    async def start(
        self, begin: Callable[[str], Awaitable[Job | str | None]], output_schema: "OutputSchema | None" = None
    ) -> Run:
        """Return the run of whatever `begin` starts. It is given the session's id, and returns a job or a prompt's id.

        The methods above are made of this, and so is starting a Goal.
        """
        session = self.host._store.sessions.get(await self.ensure_stored())
        run = Run(self.host, session, output_schema=output_schema, adopts_orphans=self._adopts_orphans)
        if output_schema:
            await self.host.mention(session.id, output_schema.instruction)
        run.started(await begin(session.id))
        return run

    def events(self, after: int = 0) -> AsyncIterator[Entry]:
        """Yield the events of a stored root session and its descendants, from the record and then without end."""
        assert self.id
        return self.host.follow(self.id, after)

    def latest_result(self, after: int | None = None) -> RunResult | None:
        """Return how the latest work of an idle session ended, whichever client started it. None if it had none."""
        session = self.session
        return latest_result(self.host, session, after) if session else None

    def changes(self) -> "Changes":
        """Return what reads the changes of the session's whole team. One that is not stored has only its branch."""
        from zuno.host.views.changes import Changes  # a run that changes no file does not need it

        session = self.session
        return Changes(self.host, session.root if session else "")

    async def changed_since(self, moment: float) -> "Tally | None":
        """Return the size of what the team has changed in the files from a time on, or None if that is nothing."""
        session = self.session
        if not (session and FileHistory(self.host._store).last_turn(session.root)):
            return None
        tally = await self.changes().tally_since(moment)
        return tally if tally.files else None

    async def revert(self, paths: Collection[str], turn: int | None = None, *, unsure: bool = False) -> "Restoration":
        """Take back the team's changes to one file, as `Undo.revert` does."""
        from zuno.host.actions.undo import Undo  # a plain run does not need it

        return await Undo(self.host).revert(await self.ensure_stored(), paths, turn, unsure=unsure)

    def take_crash(self) -> BaseException | None:
        """Return, once, a failure of a root's work that the log could not hold. For a client that awaits no `Run`."""
        return self.host._crashes.take(self.id) if self.id else None

    async def wait_until_idle(self, give_up: Callable[[], bool] = lambda: False) -> None:
        """Wait until the session, its descendants and their jobs are idle in every process, or `give_up` holds.

        Raises a crash of the work, in every client that waits.
        """
        if not (session := self.session):
            return
        state = self.state()
        crashes = self.host._crashes
        crash = crashes.watch(session.root)

        def is_over() -> bool:
            crashes.take(session.root)  # which hands it to every watch
            return give_up() or crash.error is not None or not state.is_working

        await self.host.wait_until(is_over)
        if isinstance(crash.error, Exception):
            raise crash.error

    async def interrupt_anywhere(self, *, jobs: bool = False) -> None:
        """Do as `interrupt` does, or with `jobs` as `stop` does, in whichever processes run the session."""
        from zuno.host.actions.stopping import stop_elsewhere  # a plain run does not need it

        if self.id:
            await (self.stop() if jobs else self.interrupt())  # first, or a turn that waits here would take over
            await stop_elsewhere(self.host.records, self.id, jobs=jobs)

    async def interrupt(self) -> None:
        """Stop the running turn and the children that it waits for. Background jobs go on."""
        if self.id:
            await self.host.interrupt(self.id)

    async def stop(self) -> None:
        """Stop the running turn, and cancel the session's jobs."""
        if self.id:
            await self.host.stop(self.id)

    async def pause_goal(self) -> None:
        """Pause the session's Goal, if this process pursues one."""
        if self.id and self.host._goals.is_mine(self.id):
            await self.host._goals.pause(self.id)

    async def cancel_command(self, task: Task) -> None:
        """End one of the background commands that `state` lists."""
        await self.host.service(Background).of(task.entry.session).cancel(task)

    def release_held_prompts(self) -> None:
        """Start a turn for the prompts that wait in an idle session's inbox."""
        if self.id:
            self.host._runtime.runner.wake(self.id)

    def stop_warming(self) -> None:
        """Stop keeping the session's prompt cache alive, because no further message is expected."""
        if self.id:
            self.host._runtime.runner.stop_warming(self.id)

    async def close(self) -> None:
        """Stop warming the session's cache, and release its sandbox unless that is in use. It can be used again."""
        if self.id:
            self.stop_warming()
            await self.host._sandboxes.release_if_unused(self.id)

    async def load_skill(self, source: str) -> str:
        """Give the model a Skill, and return its name. The source tells apart Skills that share a name."""
        runtime = self.host._runtime
        skills = runtime.workspaces.skills.discover()
        skill = next((one for one in skills.all if printable(one.source) == printable(source)), None)
        if not skill:
            raise NotFound(f"There is no Skill at {source} any more.")
        session_id = await self.ensure_stored()
        view = runtime.turn_builder.skill_view(self.resolve(), skills)
        await self.host.mention(session_id, view.message(skill.name, skill.source))
        return skill.name

    def commands(self) -> list[commands.Command]:
        """Return the slash commands, Skills and MCP prompts that `run_command` takes."""
        runtime = self.host._runtime
        skills = runtime.workspaces.skills.discover()
        return commands.available(self.host.settings, skills, integrations=runtime.integrations)

    async def ask_council(self, council: str, question: str) -> Run:
        """Have the agent ask a Council. It steers, so that the instruction and the question stay together."""
        self.check_job("council", council)
        note = UserMessage(CONVENE.format(council=council), "note", unlocked=("council_run",))
        await self.host.mention(await self.ensure_stored(), note)
        return await self.submit(question, delivery="steer")

    async def start_planning(self) -> None:
        """Hand the session to the planning agent, and remember who had it."""
        if (agent := self.resolve().agent.name) != PLANNER:
            await self.hand_to(PLANNER)
            self._before_planning = agent

    async def stop_planning(self) -> None:
        """Hand the session back to the agent that had it before planning, or else to the default one."""
        if self.resolve().agent.name == PLANNER:
            roster = self.host._runtime.resolver.roster
            usual = self._before_planning or self._last_worker() or roster.primary(None).name
            await self.hand_to("build" if usual == PLANNER else usual)

    def _last_worker(self) -> str | None:
        """Return the last agent other than the planner that took a turn, if it still exists."""
        entries = self.host._store.log.of_session(self.id, TurnStarted) if self.id else []
        agents = [entry.event.agent for entry in entries if isinstance(entry.event, TurnStarted)]
        last = next((agent for agent in reversed(agents) if agent != PLANNER), None)
        return last if any(one.name == last for one in self.host._runtime.resolver.roster) else None

    async def start_work(self, wishes: str = "") -> Run:
        """Leave planning, and have the plan carried out."""
        if not self.work_items("plan"):
            raise Conflict("There is no plan yet. Ask for one with /plan, or leave without one with /agent.")
        await self.stop_planning()
        note = UserMessage(TRACK_PLAN, "note", unlocked=("plan_get", "plan_update"))
        await self.host.mention(await self.ensure_stored(), note)
        return await self.submit(f"{START_WORK}\n\n{wishes}".strip())

    async def run_own_command(self, script: str) -> None:
        """Run the user's own shell command, under no rule or sandbox. The model hears of it with its next input."""
        host = self.host
        session_id = await self.ensure_stored()
        paths = host.settings.paths
        masker = KnownSecrets(host.settings).masker()
        masker.refresh()  # the command may remove an env file
        progress = Progress(
            host._store, host._store.sessions.get(session_id), "user", new_id("cmd"), masker.mask(script)
        )
        async with host.working_on(session_id), progress:
            ended = await host.service(Sandbox).run(
                Command(script, paths.cwd, OWN_COMMAND_SECONDS, escalate="host", show_output=progress.show),
                host._runtime.workspaces.sandbox_policy("danger-full-access", network=True),
                group=session_id,
                limits=OutputLimits(paths.tool_output.resolve(), root=session_id, masker=masker),
            )
        script = masker.mask(script)
        ending = ""
        if ended.code is None:
            ending = "[Stopped]"
        elif ended.code:
            ending = f"[Exit code {ended.code}]"
        output = f"{ended.text.rstrip()}\n{ending}".strip() or "(no output)"
        note = f"<note>\nThe user ran a command of their own.\n$ {script}\n{output}\n</note>"
        severity: Literal["info", "warning"] = "info" if ended.code == 0 else "warning"
        notice = Notice(severity, OWN_COMMAND, f"{script}\0{output}", UserCommand(script, output))
        async with host._store.transaction():
            host._store.log.append(host._store.sessions.get(session_id), notice)
            host._store.inbox.add(session_id, UserMessage(note, "note"), "aside")

    async def fork_before(self, seq: int) -> Session:
        """Fork the session after the last turn that had ended by `seq`. No file is touched."""
        session_id = await self.ensure_stored()
        ended = self.host._store.log.last(session_id, TurnEnded, end=seq)
        return await self.host.records.fork(session_id, before=ended.seq + 1 if ended else 0)

    async def hand_to(self, agent: str) -> None:
        """Change the agent in the middle of a task: a model that the user chose stays."""
        old = self.overrides
        await self.choose(Overrides(agent, None, old.model, old.reasoning, old.variant))
