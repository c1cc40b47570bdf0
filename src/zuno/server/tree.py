"""A session's team at one moment: all that a timeline and a workflow graph are drawn from."""

import time
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from zuno.core.events import TurnEnded, TurnStarted
from zuno.core.messages import AssistantMessage
from zuno.core.requests import Approval
from zuno.host import wire
from zuno.host.activity import is_running, is_working, waiting_requests
from zuno.host.host import Host
from zuno.host.inspection import inspect_tree
from zuno.orchestration.templates import stages
from zuno.server.shapes import Inquiry, Job, Node, Permission, Session, Shape, Time, Usage, Workflow, shaped
from zuno.store import sessions


class Branch(Usage, frozen=True):
    """One agent with its own usage, as `zuno session show --format json` prints it."""

    id: str
    title: str
    agent: str
    parent_id: str | None
    status: str
    models: Annotated[list[str], Meta(description="In the order of first use.")]
    effort: str | None
    seconds: float
    total: Annotated[Usage, Meta(description="With its descendants.")]
    children: list["Branch"]


class Turn(Shape, frozen=True):
    session_id: str
    started: Time
    ended: Time | None


class Tree(Shape, frozen=True):
    time: Time
    working: bool
    session: Session
    root: Branch
    turns: list[Turn]
    jobs: list[Job]
    workflows: Annotated[list[Workflow], Meta(description="Those that the jobs name, as they are configured now.")]
    permissions: list[Permission]
    questions: list[Inquiry]
    failure: Annotated[str, Meta(description="Why the last turn stopped, if the database could not record that.")]


async def tree_of(host: Host, top: sessions.Session) -> Tree:
    root = shaped(Branch, wire.branch_fields(await inspect_tree(host.records, top)))
    members = host.store.sessions.subtree(top.id)
    jobs = [job for member in members for job in host.store.jobs.of_session(member.id)]
    named = {job.agent for job in jobs if job.kind == "workflow"}
    requests = waiting_requests(host, members)
    return Tree(
        time.time(),
        is_working(host, top),
        Session.of(top),
        root,
        [turn for member in members for turn in _turns(host, member)],
        [Job.of(job) for job in jobs],
        [workflow for workflow in workflows_of(host) if workflow.name in named],
        [Permission.of(one.id, asked) for one, asked in requests if isinstance(asked, Approval)],
        [Inquiry.of(one.id, asked) for one, asked in requests if not isinstance(asked, Approval)],
        str(host.team.runner.crashes.get(top.root, "")),
    )


def workflows_of(host: Host) -> list[Workflow]:
    return [
        Workflow(name, flow.description, [shaped(Node, node) for stage in stages(flow.nodes) for node in stage])
        for name, flow in host.team.resolver.templates.workflows.items()
    ]


def _turns(host: Host, session: sessions.Session) -> Iterator[Turn]:
    log, began = host.store.log, None
    for entry in log.of_session(session.id, TurnStarted, TurnEnded):
        if isinstance(entry.event, TurnStarted):
            began = entry.time
        elif began and isinstance(entry.event, TurnEnded):
            # After a crash the end is recorded much later, by the next owner.
            last = entry if entry.event.steps else log.last(session.id, AssistantMessage, end=entry.seq)
            yield Turn(session.id, began, max(last.time, began) if last else began)
            began = None
    if began:
        yield Turn(session.id, began, None if is_running(host, session) else max(session.updated, began))
