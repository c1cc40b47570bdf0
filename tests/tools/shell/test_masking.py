import random
import subprocess

import pytest

from zuno.tools.shell.masking import why_masked


@pytest.mark.parametrize(
    "script",
    [
        "pytest -q 2>&1",
        "cd web && CI=1 npm test && make lint",
        "export A=1\nsource .venv/bin/activate; pytest",
        "set -euo pipefail; make | tail -5; make lint",
        "timeout 60 bash -lc 'make && make test'",
        "bash check.sh",
        "ls && git diff --exit-code",
        "[[ -f out ]] && echo ok",
        "grep -q 'a || b | c' file",
    ],
)
def test_a_status_that_speaks_for_every_command_is_trusted(script):
    assert why_masked(script) == ""


@pytest.mark.parametrize(
    "script",
    [
        *("make || true", "make | tail", "make; echo $?", "make\nls", "make &", "! make", "(make; ls)", "true"),
        *("ls", "cd src && ls -l && head a.py", "git status", "git diff", "python --version", "find . -name '*.py'"),
        *("echo $(make)", "if make; then ls; fi", "trap 'exit 0' EXIT && make", "exit 0 && make", "eval 'make; ls'"),
        *("env sh -c 'make || :'", 'bash -c "$X"', "bash <<E\nmake\nls\nE", "set -e; make && ls; ls", "make 'a"),
        *("set -e; set +e; make; ls", "set -o pipefail; set +o pipefail; make | tail", "( " * 99 + "make" + ")" * 99),
    ],
)
def test_a_status_that_may_hide_a_failure_is_not(script):
    assert why_masked(script)


def test_bash_never_exits_with_0_from_a_trusted_script_in_which_a_check_fails():
    chance, trusted = random.Random(1), set()
    commands = ["test a = b", "test a = a", "set -e", "set +e", "set -o pipefail", "echo", "sh -c 'test a = b'", "cd ."]
    while len(trusted) < 60:
        joined = (chance.choice(["; ", " && ", " || ", " | ", "\n"]) + chance.choice(commands) for _ in range(3))
        script = chance.choice(commands) + "".join(joined)
        if "a = b" in script and not why_masked(script):
            trusted.add(script)
    assert [script for script in trusted if not subprocess.run(["bash", "-c", script], check=False).returncode] == []
