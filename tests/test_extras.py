"""The command that adds an extra fits the way in which Zuno was installed."""

import shlex
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from zuno.core.extras import how_to_add

EXTRAS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]["optional-dependencies"]


@pytest.mark.parametrize("extra", sorted(EXTRAS.keys() - {"dev"}))
@pytest.mark.parametrize(
    ("installer", "start"),
    [
        ("uv", ["uv", "pip", "install", "--directory", sys.prefix, "--python", "."]),
        ("pip\n", [sys.executable, "-P", "-m", "pip", "install"]),
    ],
    ids=["uv", "pip"],
)
def test_it_puts_exactly_the_extras_packages_beside_zuno(tmp_path, monkeypatch, installer, start, extra):
    (record := tmp_path / "zuno-0.dist-info").mkdir()
    (record / "METADATA").write_text(metadata.distribution("zuno").read_text("METADATA"))
    (record / "INSTALLER").write_text(installer)
    monkeypatch.syspath_prepend(tmp_path)
    words = shlex.split(how_to_add.__wrapped__(extra).partition("run: ")[2])
    assert words[: len(start)] == start
    assert set(map(Requirement, words[len(start) :])) == set(map(Requirement, EXTRAS[extra]))
