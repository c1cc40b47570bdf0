"""What only macOS uses. Most of it can be played on any system."""

import shutil
import sys
from pathlib import Path

import pytest

from zuno.sandbox import temp
from zuno.sandbox.check import check_guarantees
from zuno.sandbox.seatbelt import command_prefix, listening_ports
from zuno.system import process, spawner


def test_a_seatbelt_profile_holds_no_path_as_text():
    odd = '/work/") (allow default'
    rules = ((f"{odd}/a", "pin", 0), (odd, "write", 1), (f"{odd}/a/.git", "read", 2))
    _, _, profile, *parameters = command_prefix((rules, False, "/temp", None), "/dev/ttys007")
    assert "/work" not in profile
    assert profile.count("(") == profile.count(")")
    assert parameters[1::2] == ["TEMP=/temp", "TERMINAL=/dev/ttys007", f"P0={odd}", f"P1={odd}/a/.git", f"P2={odd}/a"]


def test_a_seatbelt_profile_denies_both_ways_to_another_processs_variables():
    profile = command_prefix(((), True, "/temp", None), None)[2]
    granted = profile.index("(allow signal process-info*")
    assert profile.index('(deny sysctl-read (sysctl-name-regex #"procargs"))') > granted
    assert profile.index("(deny process-info-pidinfo)") > granted


def test_a_seatbelt_profile_closes_the_ports_that_were_listened_on():
    netstat = """Proto Recv-Q Send-Q  Local Address     Foreign Address   (state)
tcp4       0      0  127.0.0.1.5432    *.*               LISTEN
tcp46      0      0  *.3000            *.*               LISTEN
tcp6       0      0  ::1.50000         ::1.3000          ESTABLISHED"""
    ports = listening_ports(netstat)
    assert ports == {3000, 5432}
    offline, online = (command_prefix(((), network, "/temp", None), None, ports)[2] for network in (False, True))
    assert offline.index('(deny network-outbound (remote tcp "localhost:5432"))') > offline.index('"localhost:*"')
    assert "5432" not in online


def test_the_temp_folder_leaves_room_for_the_address_of_a_socket(monkeypatch):
    monkeypatch.setattr("os.path.isdir", lambda _: True)
    folder = temp.folder_of({"TMPDIR": f"/private/var/folders/zz/{'z' * 30}/T/"}, "main")
    assert len(f"{folder}/pymp-12345678/listener-12345678") < 104


@pytest.mark.parametrize("box", ["native"], indirect=True)
async def test_a_spawner_without_the_calls_of_linux_runs_and_ends_commands(box, monkeypatch):
    shutil.copytree(Path(spawner.__file__).parent, box.folder / "spawner")
    with (box.folder / "spawner/__init__.py").open("a") as source:
        source.write("\nLINUX = False\n")
    monkeypatch.setattr(process, "__file__", str(box.folder / "process.py"))
    monkeypatch.setattr(process, "LINUX", False)
    assert await box.out(f": {'x' * 100_000}; echo fits") == "fits\n"
    stopped = await box.run("sleep 60 & echo $!; wait", timeout=0.5)
    assert stopped.timed_out
    assert box.host(f"ps -o state= -p {stopped.text.strip()}; true").strip()[:1] in ("", "Z")


@pytest.mark.skipif(sys.platform != "darwin", reason="needs macOS")
@pytest.mark.parametrize("box", ["seatbelt"], indirect=True)
async def test_seatbelt_holds_each_guarantee_but_a_private_loopback(box):
    broken = [name for name, held in await check_guarantees(box.sandbox, box.sandbox_policy) if not held]
    assert broken == ["the host's network ports are out of reach"]
    assert await box.out("cd /; cat <<END\nhere\nEND") == "here\n"
    assert await box.out("stty size </dev/tty", terminal=True) == "40 120\r\n"
