"""Caps on spending. A request reserves the most that it could cost, so that parallel agents cannot race past one."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import chain

from msgspec import Struct

from zuno.core.errors import BudgetSpent, ConfigError
from zuno.core.messages import Usage
from zuno.core.models import Model, Route
from zuno.providers.profiles import output_limit
from zuno.store.database import POLL
from zuno.store.store import Store

LEAST_OUTPUT = 256  # tokens; a shorter reply is not worth its prompt
USUAL_OUTPUT = 32_000  # where a model states no limit
_DOCUMENT = "reserved"  # of a root session: the open reservations of each process that works in its tree


class Cap(Struct, frozen=True):
    """On a session and all of its descendants, over their whole life."""

    session: str
    key: str  # in the configuration
    usd: float | None
    tokens: int | None


class Reservation(Struct, eq=False):
    sessions: frozenset[str] = frozenset()
    usd: float = 0.0
    tokens: int = 0
    output: int | None = None  # the limit for the request
    shortened_by: Cap | None = None


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._open: dict[str, list[Reservation]] = {}  # by root session
        self._settled = asyncio.Event()
        self._spent: set[Cap] = set()  # once one agent is stopped by a cap, all under it are

    @asynccontextmanager
    async def reserve(self, caps: Sequence[Cap], route: Route, prompt: int) -> AsyncIterator[Reservation]:
        """Near a cap, wait for open reservations and then shorten the output. Record the usage before leaving."""
        if not caps:
            yield Reservation()
            return
        require_price(caps, route.model)
        root, reservation = self._store.sessions.get(caps[0].session).root, None
        mine = self._open.setdefault(root, [])
        try:
            while True:
                async with self._store.transaction():
                    held = [*mine, *chain.from_iterable(self._published(root).values())]
                    if reservation := self._fitting(caps, route, prompt, held):
                        mine.append(reservation)
                        self._publish(root)
                        break
                self._settled.clear()  # others' requests usually cost far less than they reserved
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL):
                        await self._settled.wait()
            yield reservation
        finally:
            if reservation:
                mine.remove(reservation)
                self._settled.set()
                await self._store.insist(lambda: self._publish(root))

    def exhaust(self, cap: Cap) -> BudgetSpent:
        self._spent.add(cap)
        spent = self._store.sessions.total_usage(cap.session)
        limits = [f"{spent.dollars} of ${cap.usd:g}"] if cap.usd is not None else []
        limits += [f"{spent.total} of {cap.tokens} tokens"] if cap.tokens is not None else []
        used = f"{cap.key}: {', '.join(limits)} used"
        return BudgetSpent(f"The budget does not cover another request ({used}). Continue with a higher one.")

    def has_stopped(self, session_id: str) -> bool:
        return any(cap.session == session_id for cap in self._spent)

    def _published(self, root: str) -> dict[str, list[Reservation]]:
        """By the other processes that are alive."""
        owners, found = self._store.owners, self._store.documents.get(root, _DOCUMENT, dict[str, list[Reservation]])
        return {owner: held for owner, held in (found or {}).items() if owner != owners.me and owners.alive(owner)}

    def _publish(self, root: str) -> None:
        store = self._store
        store.documents.put(root, _DOCUMENT, self._published(root) | {store.owners.enlist(): self._open[root]})

    def _fitting(self, caps: Sequence[Cap], route: Route, prompt: int, held: list[Reservation]) -> Reservation | None:
        """None if it is better to wait for those that are `held`."""
        wanted = output_limit(route) or USUAL_OUTPUT
        under = {cap: [other for other in held if cap.session in other.sessions] for cap in caps}
        room = {cap: self._affordable(cap, under[cap], route.model, prompt, wanted) for cap in caps}
        cap = min(room, key=room.__getitem__)
        if (output := room[cap]) < wanted and cap not in self._spent and under[cap]:
            return None
        if output < min(wanted, LEAST_OUTPUT):
            raise self.exhaust(cap)
        sessions, usd = frozenset(each.session for each in caps), _worst_cost(route.model, prompt, output)
        return Reservation(sessions, usd, prompt + output, output, cap if output < wanted else None)

    def _affordable(self, cap: Cap, reserved: list[Reservation], model: Model, prompt: int, wanted: int) -> int:
        if cap in self._spent:
            return -1
        spent = self._store.sessions.total_usage(cap.session)
        if cap.tokens is not None:
            wanted = min(wanted, cap.tokens - spent.total - sum(other.tokens for other in reserved) - prompt)
        if cap.usd is not None:
            if spent.usd is None:
                raise ConfigError(f"{cap.key}.usd cannot hold: this session has used a model with no known price.")
            for_prompt = _worst_cost(model, prompt, 0)
            left = cap.usd - spent.usd - sum(other.usd for other in reserved) - for_prompt
            each = (_worst_cost(model, prompt, 1_000_000) - for_prompt) / 1_000_000
            wanted = 0 if left < 0 else int(min(wanted, left / each)) if each else wanted
        return max(wanted, 0)


def require_price(caps: Sequence[Cap], model: Model) -> None:
    if not model.prices and (cap := next((cap for cap in caps if cap.usd is not None), None)):
        raise ConfigError(
            f"{model.ref} has no known price, so {cap.key}.usd cannot hold. Set its `cost`, or cap tokens."
        )


def _worst_cost(model: Model, prompt: int, output: int) -> float:
    """As if nothing were cached, or all of it written to the cache, whichever is dearer."""
    usages = Usage(input=prompt, output=output), Usage(cache_write=prompt, output=output)
    return max(model.cost(usage) or 0.0 for usage in usages)
