"""Writes that follow one another at once share a commit."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from zuno.core.errors import StoreError
from zuno.store.database import Database

T = TypeVar("T")


class Writer:
    """A write may leave its transaction open for the same writer's next one, if that comes without any waiting.

    Otherwise it is committed alone, and always before anyone else writes or reads the log. If it is lost, every later
    write fails, so a writer that commits before it acts never acts on what is not on record.
    """

    def __init__(self, database: Database) -> None:
        self._db = database
        self._is_open = False
        self._loss: StoreError | None = None

    async def write(self, write: Callable[[], T], *, with_next: bool = False) -> T:
        if not self._is_open:
            await self._db.begin()
        try:
            if self._loss:
                raise self._loss
            written = write()
        except BaseException as error:
            self._end(error)
            raise
        if with_next and self._db.shares_commits:
            self._is_open, self._db.commit_open = True, self._commit_open
            loop = asyncio.get_running_loop()
            loop.call_soon(loop.call_soon, self._commit_open)  # after the first step of a task that the writer starts
        else:
            self._end()
        return written

    def _commit_open(self) -> None:
        if self._is_open:
            with suppress(StoreError):
                self._end()

    def _end(self, raised: BaseException | None = None) -> None:
        was_open, self._is_open, self._db.commit_open = self._is_open, False, None
        try:
            self._db.end(raised)
        except StoreError as error:
            raised = error
            raise
        finally:
            if raised and was_open:
                self._loss = StoreError(str(raised))
