import pytest

from zuno.core.errors import ToolError

TWINS = "class A:\n    def run(self):\n        pass\n\nclass B:\n    def run(self):\n        pass\n"
CHANGE = "-        pass\n+        go()"


async def test_one_patch_adds_updates_moves_and_deletes(user, project):
    (await user.knows("old.sh", "a\nb\n")).chmod(0o755)
    await user.knows("gone", "x\n")
    output = await user.patch(
        "*** Add File: new/file\n+one\n+\n\n"
        "*** Update File: old.sh\n*** Move to: bin/new.sh\n@@\n a\n-b\n+c\n\n"
        "*** Delete File: gone"
    )
    assert output.text == "Created new/file.\nMoved old.sh to bin/new.sh.\nDeleted gone."
    assert sorted(path.name for path in project.iterdir()) == ["bin", "new"]
    assert (project / "new/file").read_text() == "one\n\n"
    assert (project / "bin/new.sh").stat().st_mode & 0o777 == 0o755
    assert len(output.written) == 4
    await user.edit("bin/new.sh", "a\nc", "d")


def test_every_path_is_judged_as_an_edit(user):
    text = "*** Begin Patch\n*** Update File: a\n*** Move to: .git/hooks/x\n*** Delete File: ../b\n*** End Patch"
    needs = user.propose("apply_patch", patchText=text).needs
    assert [(need.key, need.floor) for need in needs] == [
        ("edit", "allow"),
        ("edit", "deny"),
        ("edit", "allow"),
        ("external_directory", "allow"),
    ]


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("*** Update File: b\n-absent\n+x", "ContextMismatch"),
        ("*** Update File: missing\n+x", "does not exist"),
        ("*** Update File: b\n*** Move to: a", "exists"),
        ("*** Delete File: link", "symbolic link"),
        ("*** Add File: new/file/below\n+x", "nothing was changed"),
    ],
)
async def test_a_patch_that_fails_anywhere_changes_nothing(user, project, last, cause):
    await user.knows("a", "a\n")
    await user.knows("b", "b\n")
    (project / "link").symlink_to("b")
    with pytest.raises(ToolError, match=cause):
        await user.patch(f"*** Update File: a\n-a\n+x\n*** Add File: new/file\n+x\n{last}")
    assert {path.name: path.read_text() for path in project.iterdir()} == {"a": "a\n", "b": "b\n", "link": "b\n"}


@pytest.mark.parametrize(
    ("hunks", "changed"),
    [
        (f"@@ class A:\n{CHANGE}", [2]),
        (f"@@ class B\n@@     def run(self):\n{CHANGE}", [6]),
        (f"@@ class B:\n class B:\n     def run(self):\n{CHANGE}", [6]),
        (f"@@\n{CHANGE}\n*** End of File", [6]),
        (f"@@\n{CHANGE}\n@@\n{CHANGE}", [2, 6]),
        (f"@@ -3,3 +3,3 @@\n{CHANGE}\n\n class B:", [2]),
        (f"@@ class B:\n     def run(self):\n@@ class B:\n{CHANGE}", [6]),
    ],
)
async def test_anchors_context_and_order_tell_twins_apart(user, hunks, changed):
    path = await user.knows("f", TWINS)
    await user.patch(f"*** Update File: f\n{hunks}")
    assert [number for number, line in enumerate(path.read_text().split("\n")) if "go()" in line] == changed


@pytest.mark.parametrize(
    ("hunks", "cause"),
    [
        (f"@@\n{CHANGE}", "fits at lines 3 and 7"),
        (f"@@ def run(self):\n{CHANGE}", "fits at lines 3 and 7"),
        (f"@@ class C:\n{CHANGE}", "@@ line that is not in the file"),
        ("@@\n-class B:\n+class D:\n@@\n-class A:\n+class C:", "file order"),
    ],
)
async def test_a_hunk_with_no_certain_place_is_refused(user, hunks, cause):
    await user.knows("f", TWINS)
    with pytest.raises(ToolError, match=cause):
        await user.patch(f"*** Update File: f\n{hunks}")


@pytest.mark.parametrize(
    ("before", "hunk", "after"),
    [
        (b"", "+x", b"x\n"),
        (b"a\r\nb", "+x", b"a\r\nb\r\nx"),
        (b"a\nb\n", "@@ a\n+x", b"a\nx\nb\n"),
        (b"a\n", "-a", b""),
        (b"\tcaf\xe9 \n\tb\n", "     caf\\xe9\n-    b\n+        c", b"\tcaf\xe9 \n\t\tc\n"),
    ],
)
async def test_hunks_at_the_edges_and_loose_ones_keep_the_rest(user, before, hunk, after):
    path = await user.knows("f", before)
    await user.patch(f"*** Update File: f\n{hunk}")
    assert path.read_bytes() == after


async def test_later_sections_see_the_earlier_ones(user, project):
    await user.knows("a", "1\n")
    await user.knows("c", "old\n")
    await user.patch(
        "*** Update File: a\n*** Move to: b\n*** Update File: ./b\n-1\n+2\n*** Add File: a\n+fresh\n"
        "*** Delete File: c\n*** Add File: c\n+new"
    )
    assert {path.name: path.read_text() for path in project.iterdir()} == {"a": "fresh\n", "b": "2\n", "c": "new\n"}


@pytest.mark.parametrize("hunk", [" a\n+b", "-a\n+b"])
async def test_the_same_patch_twice_is_a_replay(user, hunk):
    await user.knows("f", "a\n")
    await user.patch(f"*** Update File: f\n{hunk}")
    with pytest.raises(ToolError, match=r"^IdenticalReplay"):
        await user.patch(f"*** Update File: f\n{hunk}")


async def test_a_fenced_patch_with_crlf_is_understood(user, project):
    await user.call("apply_patch", patchText="```\r\n*** Begin Patch\r\n*** Add File: f\r\n+x\r\n*** End Patch\r\n```")
    assert (project / "f").read_bytes() == b"x\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must start"),
        ("*** Begin Patch\n*** Add File: f\n+cut short", "end with"),
        ("*** Begin Patch\n*** End Patch", "no file"),
        ("*** Begin Patch\n*** Add File: f\nx\n*** End Patch", "line 3 is 'x'"),
        ("*** Begin Patch\n*** Update File: f\n@@\n*** End Patch", "no hunk"),
    ],
)
def test_a_malformed_patch_names_its_fault(user, text, cause):
    with pytest.raises(ToolError, match=cause) as raised:
        user.propose("apply_patch", patchText=text)
    assert raised.value.status == "invalid_arguments"


async def test_a_new_file_keeps_a_blank_line_that_lacks_its_sign(user, project):
    await user.patch("*** Add File: f\n+a\n    \n+b\n ")
    assert (project / "f").read_text() == "a\n\nb\n"
