import shlex

import click
import pytest

from zuno.cli.root import COMMANDS, parse, zuno


def values(line):
    command = parse(shlex.split(line))
    return command.arguments | {name: getattr(command.flags, name) for name in command.flags.__struct_fields__}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run fix --auto the -m a/b test", {"message": ("fix", "the", "test"), "auto": True, "model": "a/b"}),
        ("run '- fix this' by -1.5 -", {"message": ("- fix this", "by", "-1.5", "-")}),
        ("run -- --auto -- x", {"message": ("--auto", "--", "x"), "auto": False}),
        ("run -cm a/b '-fmy notes' -f=x", {"latest": True, "model": "a/b", "files": ("my notes", "x")}),
        ("run --title '- a b' --check=--all --budget $0", {"title": "- a b", "checks": ("--all",), "budget": 0}),
        ("--dir a --trust job --dir b list --log-level warn", {"dir": "b", "trust": True, "log_level": "WARN"}),
        ("--dir run run x", {"dir": "run", "message": ("x",)}),
        ("--dir run -mvendor/high --prompt run", {"dir": "run", "model": "vendor/high", "prompt": "run"}),
        ("--sandbox read-only debug sandbox", {"sandbox": "read-only"}),
        ("debug sandbox --sandbox danger-full-access", {"sandbox": "danger-full-access"}),
        ("--sandbox read-only debug sandbox --mode workspace-write", {"sandbox": "workspace-write"}),
        (
            "mcp add a --env B=1 -- npx --url -- x",
            {"env": ("B=1",), "url": None, "command": ("npx", "--url", "--", "x")},
        ),
        ("mcp add a npx -y --dir x", {"dir": "", "command": ("npx", "-y", "--dir", "x")}),
        ("auth login acme", {"provider": "acme"}),
    ],
)
def test_a_command_line_means_what_it_says(line, expected):
    found = values(line)
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("run --title --auto x", "--title needs a value"),
        ("run x -m", "-m needs a value"),
        ("run -c -s ID", "--continue does not go with --session"),
        ("run --thinkin", "Did you mean"),
        ("session lst", "Did you mean"),
        ("session prune --older-than 1 --archive --delete", "--archive does not go with --delete"),
        ("run --budget nan", "not an amount"),
    ],
)
def test_a_mistake_is_named(line, says):
    with pytest.raises(click.UsageError) as raised:
        values(line)
    assert says in raised.value.format_message()


def test_every_command_and_subcommand_has_help(capsys):
    for name in COMMANDS:
        command = zuno.get_command(context := click.Context(zuno), name)
        below = command.list_commands(context) if isinstance(command, click.Group) else []
        for words, one in [([name], command), *(([name, k], command.get_command(context, k)) for k in below)]:
            with pytest.raises(click.exceptions.Exit):
                parse([*words, "-h"])
            assert one.help
            assert capsys.readouterr().out.startswith(f"usage: zuno {' '.join(words)} ")
