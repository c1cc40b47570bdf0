import pytest

from zuno.tools.shell.effects import may_change_files
from zuno.tools.shell.walk import Walk


def changes(script):
    walk = Walk()
    walk.shell(script, {"PWD": ("/work",), "HOME": ("/home",), "TMPDIR": ("/tmp",)})
    return may_change_files(walk)


@pytest.mark.parametrize(
    "script",
    [
        "head -n 1 a.py",
        "cd src && ls -la | sort | uniq -c 2>&1",
        "git log --oneline -5; git status --short; git diff HEAD~1",
        "rg -n foo 2>/dev/null || true",
        "sed -n '1,20p' a",
        'for f in a b; do wc -l "$f"; done',
        "find . -name '*.py'",
        "LC_ALL=C timeout 5 grep -r x .",
    ],
)
def test_a_command_that_provably_only_reads_is_known_for_it(script):
    assert not changes(script)


@pytest.mark.parametrize(
    "script",
    [
        *("echo x > a", "cat a >> b", "ls | tee out", "echo $(touch a)", "cat <(rm a)", "make", "./ls", "$tool a"),
        *("sed -i s/a/b/ f", "sed -n 'w out' f", "sort -o a a", "sort -uo a a", "sort $flags a", "uniq a b"),
        *("find . -delete", "find . -exec rm {} +", "ls | xargs rm", "rg --pre ./x a", "/usr/bin/time -o t ls"),
        *("git diff --output=a", "git stash", "git format-patch -1", "git -c core.pager=x log", "git checkout a"),
        *("PATH=. ls", "LD_PRELOAD=./x.so cat a", "ls() { rm a; }; ls", "bash -c 'touch a'", "ls )("),
    ],
)
def test_any_other_may_change_files(script):
    assert changes(script)
