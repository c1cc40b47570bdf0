"""Random scripts run in real Bash, where the only programs are stubs that record how they were called."""

import itertools
import random
import shlex
import shutil
import subprocess

import pytest

from zuno.engine.permissions import matches

BASH = shutil.which("bash")
STUB = '#!/bin/sh\necho "${0##*/}" "$@" >> "$CALLS"\n[ "${0##*/}" != no ]\n'
WORDS = [
    *("a", "'b'", '"c"', "d\\e", "f''g", "h\\\ni", "j#k", "$'l'", "{m,n}", "$v", '"$v"', "$v/$v.txt", "${v:-x}"),
    *("==", "a$", "\\;", "'$(one quoted)'", '"\\`one escaped\\`"', "}", "done", "'a)'", '"it\'s"', "x=y"),
    *(">/dev/null", "2>&1", "</dev/null", "<<<a"),
]
SUBSTITUTIONS = ['"$( {}\n)"', "$( {}\n)", "${{u:-$( {}\n)}}", '"${{v#$( {}\n)}}"', "$((1 + 0$( {}\n)))"]
SHAPES = [
    *("{} && {}", "{} || {}", "{}; {}", "{}\n{}", "{} | {} | {}", "{} &&\n{}", "{} # it's $(one comment)\n{}"),
    *("( {} )", "{{ {}; }} >/dev/null", "{{ {} & wait; }}", "{{ ! {}; }}", "{{ time {}; }}", "v=other; {}"),
    *("if {}; then {}; else {}; fi", "for v in p q; do {}; done", "while {}; do {}; break; done"),
    *("case a in b) {};; (a|c) {};& *) {};; esac", "[[ -n $( {} ) ]]", "x=(a $( {} ))"),
    "{{ f@() {{ {}; }}; v=late; f@; }}",
    "{{ one <<E@ && two\n  $( {} ) `one ticks` \\$(one escaped) it's\n E@\nE@\n}}",
    "{{ one <<'E@'; two <<-F@\n$(one quoted)\nE@\n\t`two tabs`\n\tF@\n}}",
]
DAMAGE = [*" \t\n\r#'\"`\\$(){}[];|<>=!,-2", "\\\n", "$(", "${v", "((", "))", "$'", "<<E\n", "\nE\n", "a=(", ";two;"]


def simple(rng, depth):
    words = rng.choices(WORDS, k=rng.randrange(4))
    if depth and rng.random() < 0.3:
        words.append(rng.choice(SUBSTITUTIONS).format(script(rng, depth - 1)))
    prefix = rng.choice(["", "", "", "X=1 ", "env ", "command ", "env -u X Y=2 ", ">/dev/null "])
    return prefix + " ".join([rng.choice(["one", "two", "no", "\\one", "t'w'o"]), *words])


def script(rng, depth):
    roll = rng.random()
    if not depth or roll < 0.15:
        return simple(rng, depth)
    if roll < 0.25:
        return f"{rng.choice(['bash -c', 'eval', 'env bash -c'])} {shlex.quote(script(rng, depth - 1))}"
    if roll < 0.3:
        inner = script(rng, depth - 1).replace("\\", "\\\\").replace("`", "\\`").replace("$", "\\$")
        return f"one `{inner}` `two`"
    shape = rng.choice(SHAPES).replace("@", str(depth))
    return shape.format(*(script(rng, depth - 1) for _ in range(3)))


def covers(need, call):
    return any(
        call.startswith(spelling[:-1].rstrip())
        if spelling.endswith("…")
        else matches(spelling.replace("$#", "*"), call)
        for spelling in (need.subject, *need.aliases)
        if spelling != "…"  # it would cover anything
    )


@pytest.fixture
def bash(workspace, tmp_path):
    """Runs a script, and gives the calls that it made and its complaints."""
    if not BASH:
        pytest.skip("needs bash")
    stubs = tmp_path / "stubs"
    stubs.mkdir()
    for name in ("one", "two", "no"):
        (stubs / name).write_text(STUB)
        (stubs / name).chmod(0o755)
    for name in ("bash", "env"):
        (stubs / name).symlink_to(shutil.which(name))
    numbers = itertools.count()

    def run(text):
        (calls := tmp_path / f"calls{next(numbers)}").touch()
        environment = {"PATH": str(stubs), "CALLS": str(calls), "FUNCNEST": "9"}
        options = {"env": environment, "cwd": workspace.cwd, "input": b"", "capture_output": True, "timeout": 20}
        complaints = subprocess.run([BASH, "-c", text], check=False, **options).stderr
        return calls.read_text().splitlines(), complaints

    return run


@pytest.mark.parametrize("seed", range(4))
def test_every_command_that_bash_runs_was_judged(needs, bash, seed):
    rng, seen = random.Random(seed), 0
    for _ in range(50):
        calls, complaints = bash(text := "v=first\n" + script(rng, 3))
        judged = [need for need in needs(text) if need.key == "shell"]
        if any(need.floor == "ask" for need in judged):
            assert b"syntax error" in complaints, text
            continue
        for call in calls:
            seen += 1
            assert any(covers(need, call) for need in judged), f"{call!r} was not judged in:\n{text}"
            assert not {"quoted", "escaped", "comment"} & {need.subject.removeprefix("one ") for need in judged}, text
    assert seen > 100


def test_a_damaged_script_runs_no_program_that_was_not_judged(needs, bash):
    rng, seen = random.Random(1), 0
    for _ in range(250):
        text = script(rng, rng.randrange(2)).replace("/", "")  # so that every file is in the test's folder
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(DAMAGE) + text[at:]
        judged = [need for need in needs(text) if need.key == "shell"]
        if "while" in text or any("…" in need.aliases for need in judged):  # it may never end; it may run anything
            continue
        ran = {call.split(" ")[0] for call in bash(text)[0]} & {"one", "two", "no"}
        assert ran <= {need.subject.split(" ")[0] for need in judged}, text
        seen += len(ran)
    assert seen > 60
