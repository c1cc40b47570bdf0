"""Running a workflow's graph."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import partial

from zuno.config.schema import Node, Workflow
from zuno.core.events import Checked, JobStatus
from zuno.engine.loop import Outcome
from zuno.orchestration.children import Assignment, Caller, Children
from zuno.orchestration.reports import Result
from zuno.orchestration.roster import CATEGORY_AGENT
from zuno.store.jobs import Job
from zuno.store.sessions import Session

DEFAULT_PARALLEL = 4


async def run_workflow(children: Children, caller: Caller, job: Job, workflow: Workflow) -> Result:
    async def run(node: Node, done: Mapping[str, Job]) -> Job:
        parts = [f"## Your part\n{node.prompt}", f"## The request that this workflow serves\n{job.prompt}"]
        if node.depends_on:
            parts.append(
                "\n\n".join(["## Results that you build on", *(done[name].report for name in node.depends_on)])
            )
        assignment = Assignment(
            agent=node.agent or CATEGORY_AGENT,
            category=node.category,
            node=node,
            prompt="\n\n".join(parts),
            title=node.description or node.prompt,
            review=partial(_check, children, node.check) if node.check else None,
            attempts=node.attempts,
        )
        return await children.do_part(caller, job, node.id, assignment)

    status: JobStatus | None = None
    try:
        await run_graph(workflow.nodes, workflow.max_parallel or DEFAULT_PARALLEL, run)
    except asyncio.CancelledError:
        status = "cancelled"
    parts = {part.node: part for part in children.store.jobs.parts(job)}
    statuses = {parts[node.id].status if node.id in parts else "skipped" for node in workflow.nodes}
    status = (
        "uncertain" if "uncertain" in statuses else status or ("completed" if statuses == {"completed"} else "failed")
    )
    reports = (
        parts[node.id].report if node.id in parts else f'The node "{node.id}" did not start.' for node in workflow.nodes
    )
    return Result(status, "\n\n".join(reports))


async def _check(children: Children, command: str, child: Session, outcome: Outcome) -> str | None:
    if outcome.status != "completed":
        return None
    result = await children.run_command(child, command)
    async with children.store.transaction():
        children.store.log.append(child, Checked(command, result.code))
    if result.code == 0:
        return None
    ending = "timed out" if result.code is None else f"exited with {result.code}"
    return f"The check `{command}` {ending}; the task is done only when it passes.\nIts output:\n{result.text}"


async def run_graph(
    nodes: Sequence[Node], limit: int, run: Callable[[Node, Mapping[str, Job]], Coroutine[None, None, Job]]
) -> None:
    """Start each node as soon as its dependencies have completed and there is room."""
    waiting = list(nodes)
    completed: dict[str, Job] = {}
    running: dict[asyncio.Task[Job], Node] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            ready = [node for node in waiting if completed.keys() >= set(node.depends_on)]
            for node in ready[: limit - len(running)]:
                waiting.remove(node)
                running[group.create_task(run(node, completed))] = node
            if not running:
                return
            finished, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in finished:
                node = running.pop(task)
                if task.result().status == "completed":
                    completed[node.id] = task.result()
