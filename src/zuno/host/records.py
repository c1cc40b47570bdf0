"""What is on record for a project. Reading it needs no configuration and no model."""

import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, closing
from pathlib import Path

from msgspec import Raw

from zuno.config.paths import NamedWorktree, Paths
from zuno.core.errors import Conflict, NotFound, UsageError
from zuno.core.events import Notice
from zuno.core.messages import UserMessage
from zuno.core.requests import Grant
from zuno.host.actions.forking import copy_documents
from zuno.host.actions.removal import Removal
from zuno.host.mount.options import Options
from zuno.host.projects.arrival import is_gone, search_older_projects
from zuno.host.projects.registry import Registry
from zuno.host.views.session_reader import SessionReader
from zuno.store.jobs import Job
from zuno.store.log import END
from zuno.store.moves import Move, Moves
from zuno.store.reservations import charge_abandoned_requests
from zuno.store.retention import Retention
from zuno.store.sessions import Session
from zuno.store.store import Store

__all__ = ["Job", "Records", "Session"]  # `types` has these values too, but loads the engine


class Records:
    """A project's stored sessions, jobs and approvals. A host has one; commands that need no host open their own."""

    def __init__(self, store: Store, paths: Paths) -> None:
        self._store = store
        self.paths = paths

    @property
    def project(self) -> str:
        """The project's folder, which is how the store names it."""
        return str(self.paths.worktree)

    @classmethod
    @asynccontextmanager
    async def open(cls, options: Options) -> AsyncIterator["Records"]:
        """Open the project's database, without reading its configuration."""
        store = Store((paths := options.paths()).database)
        options.warn("database", await store.open())
        with closing(store):
            records = cls(store, paths)
            await records.follow_moves(options)
            yield records

    async def follow_moves(self, options: Options) -> None:
        """Give the sessions of projects that have moved their new paths."""
        if pending := self._pending_moves(options):
            moves = Moves(self._store)
            async with self._store.transaction():
                for move in moves.pending(pending):  # unless another process came first
                    moves.apply(move)

    def _pending_moves(self, options: Options) -> list[Move]:
        if self.paths.database is None:
            return []
        registry = Registry.read(self.paths.data)
        if (known := registry.projects.get(self.project)) and not known.has_searched:
            for notice in search_older_projects(self.paths, Retention(self._store).projects()):
                options.notify(notice)
            registry = Registry.read(self.paths.data)
        return Moves(self._store).pending(registry.moves) if registry.moves else []

    def reaches(self, session: Session) -> bool:
        """Return whether a session can go on here: it is this project's, or its own project is gone."""
        if session.project == self.project:
            return True
        named = NamedWorktree.at(Path(session.project), self.paths)  # which can be made again, while its origin lasts
        return os.path.isabs(session.project) and is_gone(session.project) and (not named or is_gone(named.origin))

    async def claim(self, session_id: str) -> Session:
        """Return a session that is to go on here. One whose project is gone becomes this project's, with its work."""
        session = self._store.sessions.get(session_id)
        if session.project == self.project:
            return session
        if not self.reaches(session):
            if is_gone(session.project):
                raise Conflict(f"The worktree of {session.id} was removed. To make it again: zuno -s {session.id}")
            raise Conflict(f"{session.id} belongs to {session.project}. Start Zuno there, or pass --dir.")
        if not self._store.sessions.is_free(session.root):
            raise Conflict(f"{session.id} is in use by another process, in {session.project}.")
        from zuno.host.projects.moving import move_work_of  # few runs need it, and it loads the worktrees

        known = Registry.read(self.paths.data).projects.get(session.project)
        last_path = (known and known.last_path) or session.project
        members = {member.id for member in self._store.sessions.subtree(session.root)}
        try:
            move_work_of(self.paths, session.project, last_path, members)
        except OSError as error:
            raise Conflict(f"The work of {session.id} cannot be moved here: {error}") from None
        detail = f"This session began in {last_path}, which is gone. It goes on in {self.project}."
        async with self._store.transaction():
            Moves(self._store).move_session(session.root, self.project)
            self._store.log.append(self._store.sessions.get(session.root), Notice("info", "project_moved", detail))
        return self._store.sessions.get(session_id)

    async def settle_orphans(self) -> None:
        """End the jobs of processes that have died, so that nothing is listed as running that is not."""
        if self._store.jobs.orphans():
            from zuno.jobs.reports import settle_orphans  # only needed after a crash, and it loads the tools

            await settle_orphans(self._store)
        else:
            await charge_abandoned_requests(self._store)

    def session(self, session_id: str | None = None) -> Session:
        """Return the named session, or else this project's latest."""
        if session_id:
            return self._store.sessions.get(session_id)
        if not (latest := self._store.sessions.recent(self.project, 1)):
            raise NotFound(
                f"There is no session yet in {self.project}. `zuno session list --all-projects` shows all others."
            )
        return latest[0]

    def recent_sessions(
        self, project: str | None, limit: int, *, children: bool = False, by: str = "updated", archived: bool = False
    ) -> list[Session]:
        """Return the latest sessions of a project, usually `self.project`, or with None those of all projects."""
        return self._store.sessions.recent(project, limit, children=children, by=by, archived=archived)

    def subtree(self, session_id: str) -> list[Session]:
        """Return a session and its descendants, oldest first. The list is empty if there is no such session."""
        return self._store.sessions.subtree(session_id)

    def reader(self, session_id: str) -> SessionReader:
        """Return what reads one session's events, inbox, jobs and usage."""
        return SessionReader(self._store, session_id)

    def last_seq(self) -> int:
        """Return the sequence number of the latest event of any session."""
        return self._store.log.head()

    def removal(self, env: Mapping[str, str]) -> Removal:
        """Return what deletes sessions, for a command with no host. A host has its own `removal`."""
        return Removal(self._store, self.paths, env)

    async def rename(self, session_id: str, title: str) -> None:
        """Give a session another title."""
        async with self._store.transaction():
            self._store.sessions.rename(session_id, title)

    async def set_archived(self, session_id: str, archived: bool) -> None:
        """Hide a session from the list of recent ones, or show it again."""
        async with self._store.transaction():
            Retention(self._store).archive([session_id], archived)

    async def fork(self, session_id: str, before: int = END) -> Session:
        """Return a new session with the history of another, up to a sequence number. Files and jobs are not copied."""
        store = self._store
        source = self.session(session_id)
        if source.parent:
            raise UsageError(f"{source.id} is a child. Fork its root, {source.root}.")
        async with store.transaction():
            fork = store.sessions.create(source.project, f"{source.title} (fork)", source.agent, Raw(source.setup))
            store.log.copy(source.id, fork, before)
            copy_documents(store, source.id, fork.id, before)
        return fork

    def earlier_prompts(self, limit: int) -> list[str]:
        """Return what the user has sent in this project, latest first."""
        found: list[str] = []
        for session in self._store.sessions.recent(self.project, limit):
            entries = self._store.log.prompts(session.id, limit - len(found))
            found += (entry.event.text for entry in entries if isinstance(entry.event, UserMessage))
        return found

    async def withdraw(self, session_id: str) -> list[UserMessage]:
        """Take back what the user sent and the model has not heard yet."""
        async with self._store.transaction():
            waiting = self.reader(session_id).queued_prompts()
            for item in waiting:
                self._store.inbox.remove(item.id)
        return [item.message for item in waiting]

    def grants(self) -> list[Grant]:
        """Return the approvals that are saved for this project."""
        return self._store.requests.saved(self.project)

    async def revoke(self, grants: Iterable[Grant]) -> None:
        """Forget saved approvals."""
        async with self._store.transaction():
            for grant in grants:
                self._store.requests.revoke(self.project, grant.key, grant.pattern)

    async def jobs(self) -> list[Job]:
        """Return the project's jobs, oldest first. Of a fan-out's items, only the notable ones are among them."""
        await self.settle_orphans()
        return self._store.jobs.outline_of_project(self.project)

    async def job(self, job_id: str) -> Job:
        """Return a job as it is now, or raise `NotFound`."""
        await self.settle_orphans()
        if (job := self._store.jobs.find(job_id)) is None:
            raise NotFound(f"There is no job {job_id}. `zuno job list` shows those that exist.")
        return job

    def find_job(self, job_id: str) -> Job | None:
        """Return a job as it is stored. Unlike `job`, it does not first end the jobs of processes that have died."""
        return self._store.jobs.find(job_id)

    def jobs_of(self, session_id: str) -> list[Job]:
        """Return a session's jobs that are not a part of another, oldest first."""
        return self._store.jobs.wholes(session_id)

    def job_parts(self, job: Job) -> list[Job]:
        """Return the nodes of a workflow, or the seats of a Council."""
        return self._store.jobs.parts(job)

    async def cancel_job(self, job_id: str) -> Job:
        """Ask whichever process runs the job to cancel it, and wait until it has."""
        await self._store.jobs.cancel(await self.job(job_id))
        return await self.job(job_id)
