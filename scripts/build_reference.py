"""Write the manual's lists of commands and of configuration keys. Usage: python scripts/build_reference.py"""

import inspect
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec
from build_schema import Json, descriptions

from zuno.cli.command import Command
from zuno.cli.global_options import GLOBAL_OPTIONS
from zuno.cli.root import COMMANDS, zuno
from zuno.config import schema, tui_settings, untrusted

REFERENCE = Path(__file__).parents[1] / "docs/reference"
HEADER = "<!-- Written by scripts/build_reference.py. To change this page, change the code's text and run that. -->"

Row = tuple[str, str]  # an option and its meaning

# The page that explains each command or top-level key.
TOPICS = {
    "acp": "acp",
    "cli": "run completion session",
    "configuration": "trust compaction model",
    "cost": "cache",
    "credentials": "providers",
    "doctor": "doctor",
    "extensions": "plugin replay hooks plugins driver",
    "fleets": "fleet",
    "goals": "goal continuity",
    "guarantees": "budget",
    "isolation": "work",
    "learning": "memory learn learning",
    "limits": "attachment tool_output",
    "lsp": "lsp formatter watcher",
    "mcp": "mcp",
    "moving": "import",
    "orchestration": "agent agents presets workflow workflows council councils job",
    "permissions": "permission",
    "product-agents": "productAgent",
    "providers": "models provider",
    "review": "review",
    "sandbox": "sandbox",
    "server": "serve server",
    "skills": "skills command references instructions",
    "tracing": "tracing",
    "tui": "tui",
    "unattended": "ps attach wait stop inbox worktree quota",
    "undo": "snapshot",
    "usage": "usage",
    "web": "webfetch web_search",
}

COMMANDS_INTRO = """\
# Commands

This page lists every command and option, as `zuno COMMAND --help` does. [The command line](cli.md) explains exit codes
and use in scripts."""

KEYS_INTRO = """\
# Configuration keys

This page lists every key of `zuno.json` and of [`tui.json`](#tuijson). [Configuration](configuration.md) explains where
the files are and how they combine. `NAME` stands for a name of your choice, and `[]` for an item of a list.

"Untrusted" says whether a project may set the key before you [trust](configuration.md#trust) it. Even where it may,
a model must belong to a provider that you use, and instructions, Skills and references must be in the repository."""

# What each policy of `config/untrusted.py` lets a project do, by the name of its function.
POLICY_LABELS = {
    "_allowed": "yes",
    "_added": "adds to yours",
    "_at_most": "only lower",
    "_no_looser": "only stricter",
    "_rules": "only stricter",
    "_same_agent": "no",
    "_subset": "only narrower",
    "_unless_set": "if you have not",
    "_unless_a_repository": "if you have not, and it is a folder",
    "_unless_it_runs_commands": "if you have not, and it runs no command",
}


def escaped(text: str) -> str:
    """Return text in which Markdown finds no markup but code spans."""
    return re.sub(r"(`[^`]*`)|[*<$]", lambda found: found[1] or "\\" + found[0], text)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table."""
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (headings, *rows)]
    lines = [f"| {line} |" for line in lines]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def see_also(name: str) -> str:
    """Return a sentence that links to the page about a command or key, or nothing if there is none."""
    return "".join(f" See [{title_of(page)}]({page}.md)." for page, names in TOPICS.items() if name in names.split())


def title_of(page: str) -> str:
    """Return the first heading of a page of the reference."""
    return (REFERENCE / f"{page}.md").read_text("utf-8").partition("\n")[0].removeprefix("# ")


def bounds(low: float | None, high: float | None) -> str:
    """Return a range in words, or nothing if it has no limits."""
    if high is None:
        return "" if low is None else f"at least {low:,}"
    return f"at most {high:,}" if low is None else f"{low:,} to {high:,}"


def option_row(param: click.Parameter, context: click.Context) -> Row | None:
    """Return a parameter's spelling and meaning, or None if it has no help."""
    record = param.get_help_record(context)
    if not record or not record[1]:
        return None
    notes = []
    if isinstance(param.default, int | str) and param.default:
        notes.append(f"The default is `{param.default}`.")
    if isinstance(param.type, click.IntRange):
        notes.append(f"The range is {bounds(param.type.min, param.type.max)}.")
    if isinstance(param, click.Option) and param.required:
        notes.append("It is required.")
    if param.multiple:
        notes.append("It may be repeated.")
    meaning = escaped(f"{param.help[0].upper()}{param.help[1:]}.")
    return f"`{record[0]}`", " ".join([meaning, *notes])


def option_table(rows: Sequence[Row], heading: str = "Option") -> str:
    """Return a table of options, or nothing if there are none."""
    return table((heading, "Meaning"), rows) if rows else ""


def subcommands(context: click.Context) -> list[click.Context]:
    """Return the contexts of a command's subcommands."""
    group = context.command
    names = group.list_commands(context) if isinstance(group, click.Group) else []
    return [click.Context(group.get_command(context, name), context, name) for name in names]


def own_rows(context: click.Context) -> list[Row]:
    """Return the rows of a command's parameters, apart from the global options and `--format`."""
    params = (param for param in context.command.params if param not in GLOBAL_OPTIONS and "--format" not in param.opts)
    return [row for param in params if (row := option_row(param, context))]


def shared_rows(contexts: Iterable[click.Context], least: int) -> list[Row]:
    """Return the options that at least so many of these commands take with one meaning, in any subcommand."""
    counts = Counter(row for context in contexts for row in options_below(context))
    return sorted((row for row, count in counts.items() if count >= least), key=long_name)


def options_below(context: click.Context) -> list[Row]:
    """Return the rows of a command's options and of its subcommands', each once."""
    rows = (row for one in (context, *subcommands(context)) for row in own_rows(one))
    return list(dict.fromkeys(row for row in rows if row[0].startswith("`-")))


def long_name(row: Row) -> str:
    """Return an option's long name as code, such as `--model`."""
    return f"`{re.search(r'--[a-z-]+', row[0])[0]}`"


def usage(context: click.Context) -> str:
    """Return a command's line, with its arguments and its formats."""
    command = context.command
    arguments = [piece for piece in command.collect_usage_pieces(context) if piece != command.options_metavar]
    formats = [f"[--format {'|'.join(param.type.choices)}]" for param in command.params if "--format" in param.opts]
    return " ".join([context.command_path, *arguments, *formats])


def exclusions(command: Command) -> str:
    """Return a sentence for each group of parameters that cannot be given together."""
    spelling = {param.name: param.opts[-1] for param in command.params if isinstance(param, click.Option)}
    groups = ([f"`{spelling.get(name, name.upper())}`" for name in names] for names in command.exclusive)
    return " ".join(f"{first} does not go with {' or '.join(others)}." for first, *others in groups)


def command_blocks(context: click.Context, shared: Sequence[Row], link: str = "") -> Iterator[str]:
    """Yield the paragraphs about a command that has no subcommands. The `shared` options are only named."""
    command = context.command
    rows = own_rows(context)
    names = ", ".join(long_name(row) for row in rows if row in shared)
    sentences = [escaped(" ".join(command.help.split())) + link, names and f"It takes {names}.", exclusions(command)]
    yield f"**`{usage(context)}`**\\\n{' '.join(filter(None, sentences))}"
    yield option_table([row for row in rows if row not in shared])


def top_level_blocks(context: click.Context, shared: Sequence[Row]) -> Iterator[str]:
    """Yield the section about a top-level command. The options that its subcommands share stand at the start."""
    yield f"## {context.command_path}"
    link = see_also(context.info_name)
    if not (members := subcommands(context)):
        yield from command_blocks(context, shared, link)
        return
    yield escaped(context.command.help) + link
    in_group = [row for row in shared_rows(members, 2) if row not in shared]
    yield option_table(in_group, "Shared option")
    for member in members:
        yield from command_blocks(member, [*shared, *in_group])


def commands_page() -> Iterator[str]:
    """Yield the paragraphs of commands.md."""
    root = click.Context(zuno, info_name="zuno", **zuno.context_settings)
    commands = {name: zuno.get_command(root, name) for name in COMMANDS}
    first_names = {command: name for name, command in reversed(commands.items())}  # an alias comes later
    tops = [click.Context(command, root, name) for name, command in commands.items() if first_names[command] == name]
    shared = shared_rows(tops, 3)

    yield COMMANDS_INTRO
    links = {name: f"[`{name}`](#zuno-{first_names[command]})" for name, command in commands.items()}
    yield table(("Command", "What it does"), ((links[name], summary) for name, summary in COMMANDS.items()))
    yield "## Global options"
    yield "Every command takes these, before or after its name. `zuno --version` prints the version."
    yield option_table([option_row(option, root) for option in GLOBAL_OPTIONS])
    yield "## Shared options"
    yield "Each command below names those of these that it takes. The default `--format` is the first one listed."
    yield option_table(shared)
    for context in tops:
        yield from top_level_blocks(context, shared)


def alternatives(value: Json) -> list[Json]:
    """Return the forms that a value may take, apart from null."""
    return [form for form in value.get("anyOf", [value]) if form != {"type": "null"}]


def type_in_words(value: Json) -> str:
    """Return the type and the bounds of a value in a JSON Schema."""
    forms = alternatives(value)
    if forms != [value]:
        return ", or ".join(map(type_in_words, forms))
    if "enum" in value:
        return ", ".join(f"`{json.dumps(choice)}`" for choice in value["enum"])
    if value.get("type") == "array":
        length = bounds(value.get("minItems"), value.get("maxItems"))
        return f"list of {type_in_words(value['items'])}" + (f" (length {length})" if length else "")
    if "additionalProperties" in value:
        members = value["additionalProperties"]
        return f"map to ({type_in_words(members)})" if "anyOf" in members else f"map to {type_in_words(members)}"
    limits = bounds(value.get("minimum"), value.get("maximum"))
    return value.get("type", "object") + (f" ({limits})" if limits else "")


def nested_class(value: Json) -> tuple[str, str] | None:
    """Return the class of the objects in a value, with what leads to them in a key: "", ".NAME" or "[]"."""
    for form in alternatives(value):
        if "$ref" in form:
            return form["$ref"].rpartition("/")[2], ""
        for keyword, step in (("additionalProperties", ".NAME"), ("items", "[]")):
            if keyword in form and (found := nested_class(form[keyword])):
                return found[0], step + found[1]
    return None


def policy_of(key: str) -> Any:
    """Return the policy that an untrusted project's key falls under: a function, a dictionary of them, or None."""
    policy = untrusted.POLICIES
    for name in key.replace("[]", "").split("."):
        if isinstance(policy, dict):
            policy = policy.get(name, policy.get("*"))
    return policy.get("*", policy) if isinstance(policy, dict) else policy


def policy_label(key: str) -> str:
    """Return, in a few words, what an untrusted project may do with a key."""
    policy = policy_of(key)
    if isinstance(policy, dict):
        return "see its keys"
    return POLICY_LABELS[policy.__qualname__.partition(".")[0]] if policy else "no"


class Keys:
    """The keys of one settings file, read from its root class and from the strings in that class's module."""

    HEADINGS = ("Key", "Type", "Default", "Meaning")

    def __init__(self, root: type) -> None:
        self._classes = msgspec.json.schema(root)["$defs"]
        self._descriptions = descriptions(inspect.getmodule(root))

    def members(self, owner: str) -> Json:
        """Return the schema of each key of a class."""
        return self._classes[owner]["properties"]

    def description(self, owner: str, key: str) -> str:
        """Return a key's description as Markdown."""
        return escaped(self._descriptions[owner][key])

    def cells(self, owner: str, key: str) -> tuple[str, str, str]:
        """Return a key's type, default and description."""
        value = self.members(owner)[key]
        if key in self._classes[owner]["required"]:
            default = "required"
        elif "$ref" in value or value.get("default") in (None, "", (), [], {}):
            default = ""
        else:
            default = f"`{json.dumps(value['default'])}`"
        return type_in_words(value), default, self.description(owner, key)

    def below(self, owner: str, prefix: str = "") -> Iterator[tuple[str, tuple[str, str, str]]]:
        """Yield the path and the cells of each key of a class, and of the objects within it."""
        for key, value in self.members(owner).items():
            yield prefix + key, self.cells(owner, key)
            if nested := nested_class(value):
                yield from self.below(nested[0], f"{prefix}{key}{nested[1]}.")


def section_blocks(keys: Keys, key: str, owner: str, step: str) -> Iterator[str]:
    """Yield the paragraphs about one top-level object. Its table says what is untrusted only if the keys differ."""
    yield f"## {key}"
    kind, default, meaning = keys.cells("Config", key)
    facts = [f"Type: {kind}." if "," in kind else "", f"Default: {default}." if default else ""]
    has_one_policy = not isinstance(policy_of(key), dict)
    if has_one_policy:
        facts.append(f"Untrusted: {policy_label(key)}.")
    if step:
        facts.append(f"These keys go in `{key}{step}`.")
    yield " ".join(filter(None, [meaning + see_also(key), *facts]))
    rows = list(keys.below(owner))
    if not has_one_policy:
        labelled = ((f"`{path}`", *cells, policy_label(f"{key}{step}.{path}")) for path, cells in rows)
        yield table((*Keys.HEADINGS, "Untrusted"), labelled)
    else:
        yield table(Keys.HEADINGS, ((f"`{path}`", *cells) for path, cells in rows))


def keys_page() -> Iterator[str]:
    """Yield the paragraphs of configuration-keys.md."""
    keys = Keys(schema.Config)
    sections = {key: nested for key, value in keys.members("Config").items() if (nested := nested_class(value))}
    yield KEYS_INTRO
    yield "## Top level"
    rows = []
    for key in keys.members("Config"):
        if key not in sections:
            kind, default, meaning = keys.cells("Config", key)
            rows.append((f"`{key}`", kind, default, meaning + see_also(key), policy_label(key)))
    yield table((*Keys.HEADINGS, "Untrusted"), rows)
    links = ", ".join(f"[`{key}`](#{key.lower()})" for key in sorted(sections))
    yield f"The other top-level keys each have a section: {links}."
    for key, (owner, step) in sorted(sections.items()):
        yield from section_blocks(keys, key, owner, step)
    yield "## tui.json"
    yield f"The terminal application's own settings. A project may set all but `keybinds`.{see_also('tui')}"
    tui_keys = Keys(tui_settings.TuiSettings).below("TuiSettings")
    yield table(Keys.HEADINGS, ((f"`{path}`", *cells) for path, cells in tui_keys))


def pages() -> dict[Path, str]:
    """Return the text of each generated page."""
    blocks = {"commands.md": commands_page(), "configuration-keys.md": keys_page()}
    return {REFERENCE / name: "\n\n".join(filter(None, [HEADER, *parts])) + "\n" for name, parts in blocks.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, "utf-8")
