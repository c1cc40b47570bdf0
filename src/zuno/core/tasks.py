"""Running work side by side, so that no failure goes unheard."""

import asyncio
import logging
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar, overload

T = TypeVar("T")
U = TypeVar("U")

log = logging.getLogger(__name__)


def spawn(work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
    """Start a task whose failure is logged, whether or not anyone awaits it. The caller must keep the task."""
    task = asyncio.create_task(work, name=name)
    task.add_done_callback(_log_failure)
    return task


@overload
async def gather_all(first: Awaitable[T], second: Awaitable[U], /) -> tuple[T, U]: ...


@overload
async def gather_all(*work: Awaitable[T]) -> tuple[T, ...]: ...


async def gather_all(*work: Awaitable[Any]) -> tuple[Any, ...]:
    """Run all of `work` to its end, and return the results in order. Raise the first failure, and log any others.

    It is for work that a sibling's failure must not cut short, such as threads and clean-up. Unlike a `TaskGroup`, it
    raises the error as it is, so that callers can catch it by its type.
    """
    results = await asyncio.gather(*work, return_exceptions=True)
    failures = [result for result in results if isinstance(result, BaseException)]
    for failure in failures[1:]:
        if not isinstance(failure, asyncio.CancelledError):
            log.error("task failed beside another", exc_info=failure)
    if failures:
        raise failures[0]
    return tuple(results)


class Turnstile:
    """Lets tasks that are ready together go on one after another, in the order in which they came.

    The event loop advances every ready task by one step in turn, so a crowd of them would all finish last. Here only
    one passes in each round of the loop, and gets ahead of those behind it. A task that comes alone does not wait.
    """

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def pass_through(self) -> None:
        await self._lock.acquire()
        asyncio.get_running_loop().call_soon(self._lock.release)


def _log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        log.error("task crashed", exc_info=error, extra={"fields": {"task": task.get_name()}})
