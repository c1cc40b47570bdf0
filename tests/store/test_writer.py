import asyncio
import sqlite3
from contextlib import closing

import pytest

from zuno.core.errors import StoreError
from zuno.core.events import Notice
from zuno.core.messages import Usage
from zuno.store import connecting
from zuno.store.store import Store
from zuno.store.writer import Writer


@pytest.fixture
async def note(store):
    async with store.transaction():
        session = store.sessions.create("p", "t", "a", Usage())
    return lambda: store.log.append(session, Notice("info", "test", "text"))


def committed(store, table="events"):
    with closing(sqlite3.connect(store.path)) as other:
        return other.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


async def test_a_write_shares_the_commit_of_the_next_one_even_in_a_new_task(store, note):
    writer, statements = Writer(store), []
    store._connection.set_trace_callback(statements.append)
    await writer.write(note, with_next=True)
    await asyncio.create_task(writer.write(note))
    assert (committed(store), statements.count("COMMIT")) == (2, 1)


async def test_an_open_write_is_committed_once_its_writer_waits(store, note):
    await Writer(store).write(note, with_next=True)
    await asyncio.sleep(0.001)
    await asyncio.sleep(0)
    assert committed(store) == 1


@pytest.mark.parametrize("look", [lambda log: log.head(), lambda log: log.of_tree("any"), lambda log: log.last("any")])
async def test_nobody_reads_an_event_before_it_is_committed(store, note, look):
    await Writer(store).write(note, with_next=True)
    look(store.log)
    assert committed(store) == 1


async def test_another_writer_s_failure_does_not_take_an_open_write_with_it(store, note):
    writer = Writer(store)
    await writer.write(note, with_next=True)
    with pytest.raises(ZeroDivisionError):
        await Writer(store).write(lambda: note() / 0)
    await writer.write(note)
    assert committed(store) == 2


@pytest.mark.parametrize("waits", [False, True])
async def test_after_a_lost_write_the_writer_can_record_nothing_more(store, note, waits):
    def refused_at_commit():
        store.write("PRAGMA defer_foreign_keys = 1")
        store.write("INSERT INTO documents VALUES ('no such session', 'name', '')")

    writer = Writer(store)
    await writer.write(refused_at_commit, with_next=True)
    if waits:
        await asyncio.sleep(0.01)
    for _ in range(2):
        with pytest.raises(StoreError):
            await writer.write(note)
    await Writer(store).write(note)
    assert committed(store) == 1


async def test_a_transaction_that_sqlite_dropped_counts_as_lost(store, note):
    writer = Writer(store)
    await writer.write(note, with_next=True)
    store._connection.rollback()  # as it does by itself at an I/O error in a read
    await asyncio.sleep(0.01)
    with pytest.raises(StoreError):
        await writer.write(note)
    assert committed(store) == 0


async def test_on_a_network_filesystem_no_write_stays_open_since_waiting_for_it_blocks_the_loop(tmp_path, monkeypatch):
    monkeypatch.setattr(connecting, "is_remote", lambda _: True)
    with closing(Store(tmp_path / "remote.db")) as store:
        await store.open()
        await Writer(store).write(lambda: store.sessions.create("p", "t", "a", Usage()), with_next=True)
        assert committed(store, "sessions") == 1


async def test_a_file_that_is_moved_under_an_open_write_is_completed_where_it_is(store, note):
    await Writer(store).write(note, with_next=True)
    moved = store.path.rename(store.path.with_name("moved.db"))
    store._connection.detach_if_moved()  # as a client that waits for news does
    with pytest.raises(StoreError, match="moved"):
        await Writer(store).write(note)
    assert not store.path.with_name(f"{store.path.name}-wal").exists()
    store.path = moved
    assert committed(store) == 1
