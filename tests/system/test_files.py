import errno
import os
import resource
from contextlib import contextmanager

import pytest

from zuno.system import files
from zuno.system.files import replace_files


@pytest.fixture
def file(tmp_path):
    path = tmp_path.resolve() / "file"
    path.write_bytes(b"old")
    return path


@contextmanager
def room_for(size):
    """Writes past this size fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_reader_never_sees_half_of_a_replacement(file):
    with file.open("rb") as reader:
        replace_files({file: b"new"})
        assert reader.read() == b"old"
    assert file.read_bytes() == b"new"
    assert os.listdir(file.parent) == ["file"]


def test_new_content_is_on_the_disk_before_it_replaces_the_old(file, monkeypatch):
    held = []
    monkeypatch.setattr(files, "_on_ext4", lambda device: False)
    monkeypatch.setattr(os, "fsync", lambda spare: held.append((os.fstat(spare).st_size, file.read_bytes())))
    replace_files({file: b"newer"})
    assert held == [(5, b"old")]


def test_mode_and_owner_are_kept(file):
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)
    file.chmod(0o4750)
    before = file.stat()
    replace_files({file: b"new"})
    after = file.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)


def test_extended_attributes_are_kept(file):
    try:
        os.setxattr(file, "user.tag", b"red")
    except (AttributeError, OSError):
        pytest.skip("no extended attributes here")
    replace_files({file: b"new"})
    assert os.getxattr(file, "user.tag") == b"red"


@pytest.mark.parametrize("data", [b"", b"x", b"much longer"])
def test_hard_links_stay_one_file(file, data):
    os.link(file, twin := file.with_name("twin"))
    replace_files({file: data})
    assert twin.read_bytes() == data


@pytest.mark.parametrize(("call", "code"), [("fchown", errno.EPERM), ("rename", errno.EBUSY)])
def test_a_file_that_cannot_be_swapped_is_written_in_place(file, monkeypatch, call, code):
    def refuse(*_, **__):
        raise OSError(code, "refused")

    monkeypatch.setattr(os, call, refuse)
    inode = file.stat().st_ino
    replace_files({file: b"newer"})
    assert (file.read_bytes(), file.stat().st_ino, os.listdir(file.parent)) == (b"newer", inode, ["file"])


@pytest.mark.parametrize("linked", [False, True])
def test_a_full_disk_leaves_every_file_as_it_was(file, linked):
    other, doomed = file.with_name("other"), file.with_name("doomed")
    other.write_bytes(b"other")
    doomed.write_bytes(b"doomed")
    if linked:
        os.link(file, file.with_name("twin"))
    before = {path: path.read_bytes() for path in file.parent.iterdir()}
    with pytest.raises(OSError, match="too large"), room_for(1_000_000):
        replace_files({other: b"fits", doomed: None, file.parent / "new/a": b"fits", file: b"x" * 2_000_000})
    assert {path: path.read_bytes() for path in file.parent.iterdir()} == before


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
def test_a_read_only_file_is_refused(file):
    file.chmod(0o444)
    with pytest.raises(PermissionError):
        replace_files({file: b"new"})
