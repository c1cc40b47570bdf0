import gc
import itertools
import os
from contextlib import closing

import pytest

pytest.register_assert_rewrite("support")

KEPT_VARIABLES = ("PATH", "LANG", "TMPDIR")
HOME_NUMBERS = itertools.count()  # pytest would find each number by listing all the folders so far


def pytest_xdist_auto_num_workers():
    """Run two workers more than there are cores, since tests also wait for disks, timers and other processes."""
    return (os.cpu_count() or 1) + 2


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector off the modules and tests, which live to the end, as the command does too."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Every test has an empty home folder, and no credential or proxy from the machine that runs it."""
    folder = tmp_path_factory.mktemp(f"home{next(HOME_NUMBERS)}", numbered=False)
    for name in list(os.environ):
        if name not in KEPT_VARIABLES and not name.startswith("PYTEST"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def fork_server(tmp_path_factory):
    from support.fork_server import ForkServer

    kept = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ}
    with closing(ForkServer(kept | {"HOME": str(tmp_path_factory.mktemp("forks"))})) as server:
        yield server


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """A database that Zuno has just made, which is quicker to copy than to migrate again."""
    from zuno.store.connecting import connect

    path = tmp_path_factory.mktemp("database") / "zuno.db"
    connect(path, []).close()
    return path


@pytest.fixture
def project(tmp_path, home, monkeypatch, fork_server, empty_database):
    from support.model_server import ModelServer
    from support.project import Project

    # Tests of an early exit set this again. For all others it would only add a second to each command.
    monkeypatch.setattr("zuno.tools.background.commands.STARTUP_SECONDS", 0)
    with ModelServer() as server:
        project = Project(tmp_path.resolve() / "work", home, server, fork_server, empty_database)
        yield project
        project.close()
    assert not server.rejected


@pytest.fixture
async def store(tmp_path):
    from zuno.store.store import Store

    store = Store(tmp_path / "zuno.db")
    await store.open()
    yield store
    store.close()
