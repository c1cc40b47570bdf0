"""The sessions that `bill` prices: what a model does in a copy of Python's standard library.

A move is a generator that yields tool calls and is sent each one's result.
"""

import ast
import shutil
import sysconfig
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers.trial import NotCounted, expect

LIBRARY = Path(sysconfig.get_path("stdlib"))
# These are written in Python and have quick tests. The first, which the small fix changes, is of about the median size.
MODULES = """
    fractions argparse base64 calendar cmd configparser contextlib copy difflib dis enum filecmp fileinput functools
    gettext graphlib gzip ipaddress mimetypes optparse plistlib pprint shlex statistics textwrap
""".split()  # noqa: SIM905
FUNCTION_LINES = range(8, 61)
TEST_LINES = range(1, 81)
REREAD_FILES = 3
REMARK = "  # checked"


class Function(NamedTuple):
    name: str
    lines: range
    source: list[str]


def write_project(root):
    (root / "tests").mkdir()
    (root / ".gitignore").write_text("__pycache__\n")
    for path in LIBRARY.glob("*.py"):
        shutil.copy(path, root)
    for module in MODULES:
        shutil.copy(LIBRARY / f"test/test_{module}.py", root / "tests")


def two_functions(path):
    """Return the functions a third and two thirds of the way through a module's list of middling ones."""
    text = path.read_text("utf-8")
    functions = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]
    definitions = Counter(node.name for node in functions)
    found = []
    for node in sorted(functions, key=lambda node: node.lineno):
        lines = range(node.lineno, node.end_lineno + 1)
        if definitions[node.name] == 1 and not node.name.startswith("__") and len(lines) in FUNCTION_LINES:
            found.append(Function(node.name, lines, text.splitlines()[node.lineno - 1 : node.end_lineno]))
    return found[len(found) // 3], found[len(found) * 2 // 3]


def shows(text, source):
    return all(line.strip() in text for line in source)


class Moves:
    """Makes one session's moves with an agent's tools. The scripted model keeps `in_view` and `compacted` current."""

    def __init__(self, agent, root):
        self.agent = agent
        self.root = root
        self.in_view = ""  # the tool results in the latest request
        self.compacted = False  # since the last move
        self._reads = {}  # the arguments of each file's latest read, with the most recent last

    def fixes(self, count, *, whole_files):
        """Make a fix of twelve moves in each of some modules."""
        for module in MODULES[:count]:
            yield from self._in_turn(self._fix(module, whole_files))

    def slow_tests(self, count, seconds):
        """Read some modules, and run a slow test twice."""
        paths = [self.root / f"{module}.py" for module in MODULES[:count]]
        yield from self._in_turn(self.study(path, two_functions(path)[0], whole=True) for path in paths)
        pause = f"python -c 'import time; time.sleep({seconds})'"
        yield from self._in_turn(self.test(MODULES[0], f"{pause} && ") for _ in range(2))

    def _fix(self, module, whole_files):
        path, tests = self.root / f"{module}.py", self.root / f"tests/test_{module}.py"
        first, second = two_functions(path)
        return [
            self.search(path, first),
            self.study(path, first, whole=whole_files),
            self.read(tests, tests.read_text("utf-8").splitlines()[: len(TEST_LINES)], TEST_LINES),
            self.edit(path, first),
            self.test(module),
            self.search(path, second),
            self.study(path, second, whole=False),
            self.edit(path, second),
            self.read(path, [second.source[0] + REMARK], second.lines),
            self.test(module, flags="-v "),
            self.command(f"git diff {path.name}", first.source[0] + REMARK, second.source[0] + REMARK),
            self.command("git status --short", path.name),
        ]

    def _in_turn(self, moves):
        for move in moves:
            if self.compacted:
                self.compacted = False
                for arguments in list(self._reads.values())[-REREAD_FILES:]:
                    yield from self.read(*arguments)
            yield from move

    def search(self, path, function):
        """Find the uses of a function's name. If its definition is cut from the result, search its file alone."""
        pattern, definition = rf"\b{function.name}\b", f"def {function.name}("
        everywhere = self.agent.search(pattern) if self.agent.search else self.agent.shell(f"rg -n '{pattern}' .")
        if definition not in (yield everywhere):
            yield from self.command(f"rg -n '{pattern}' {path.name}", definition)

    def study(self, path, function, *, whole):
        """Read a function, unless an earlier result still shows it."""
        if not shows(self.in_view, function.source):
            yield from self.read(path, function.source, function.lines, whole)

    def read(self, path, source, lines, whole=False):
        """Read some lines. With `whole`, ask for their file, and for the lines only if the result lacks them."""
        self._reads.pop(path, None)
        self._reads[path] = path, source, lines, whole
        if whole and shows((yield self.agent.read(path)), source):
            return
        yield self.agent.read(path, lines)
        for line in source:
            expect(line.strip(), self.in_view)  # an agent may refer to an earlier result instead of repeating it

    def edit(self, path, function):
        heading = function.source[0]
        result = yield self.agent.edit(path, heading, heading + REMARK)
        if heading + REMARK not in path.read_text("utf-8"):
            raise NotCounted(f"an edit of {path.name} was not made: {result}")

    def test(self, module, before="", flags=""):
        """Run a module's tests. If the verdict is cut from the result, run them again and keep only the end."""
        command = f"{before}python -m unittest {flags}test.test_{module}"
        if "\nOK" not in (yield self.agent.shell(command)):
            yield from self.command(f"{command} 2>&1 | tail -n 5", "\nOK")

    def command(self, command, *wanted):
        result = yield self.agent.shell(command)
        for text in wanted:
            expect(text, result)
