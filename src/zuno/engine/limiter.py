"""What a request may have to wait for: its turn at the provider, and room in the budget."""

import asyncio
import copy
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from zuno.core.models import Route
from zuno.core.tasks import Turnstile
from zuno.engine.budget import BudgetLimit, Ledger, Reservation
from zuno.providers.profiles import options_of
from zuno.store.sessions import Session
from zuno.store.store import Store


class RequestLimiter:
    """Holds requests back for a provider's `maxConcurrent`, and for the budget.

    The runner has one for all of its sessions. It owns a semaphore for each limited provider, the `Ledger`, and the
    turnstile at which replies that arrive together wait to have their calls run.
    """

    def __init__(self, store: Store) -> None:
        self.ledger = Ledger(store)
        self.turnstile = Turnstile()
        # Frees a child's slot and stops its deadline during a long wait. The runtime sets it: both belong to jobs.
        self.stand_by: Callable[[str], AbstractAsyncContextManager[object]] = nullcontext
        self._semaphores: dict[tuple[str, int], asyncio.Semaphore] = {}
        self._admitted: dict[str, float | None] = {}  # session -> since when; None while it waits

    @asynccontextmanager
    async def admit(
        self, session: Session, budget_limits: Sequence[BudgetLimit], route: Route, prompt: int
    ) -> AsyncIterator[Reservation]:
        """Wait until a request of `prompt` tokens may be sent, and hold its place and its reservation."""
        semaphore = None
        if max_concurrent := options_of(route).max_concurrent:
            provider = route.model.ref.partition("/")[0]
            semaphore = self._semaphores.setdefault((provider, max_concurrent), asyncio.Semaphore(max_concurrent))
        self._admitted[session.id] = None
        try:
            async with (
                semaphore or nullcontext(),
                self.ledger.reserve(session, budget_limits, route, prompt) as reservation,
            ):
                self._admitted[session.id] = time.time()
                yield reservation
        finally:
            self._admitted.pop(session.id, None)

    def untracked(self) -> "RequestLimiter":
        """Return a limiter with the same limits and ledger, whose requests do not show in `waited_until`."""
        other = copy.copy(self)
        other._admitted = {}
        return other

    def waited_until(self, session: str) -> float:
        """Return when the session's open request stopped waiting here: now if it still waits, 0 if none."""
        admitted = self._admitted.get(session, 0.0)
        return time.time() if admitted is None else admitted
