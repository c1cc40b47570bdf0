"""What Bash's own commands do to variables, and where Bash would run a piece of data as code."""

import re
from collections.abc import Iterable, Sequence

from zuno.tools.shell.expansion import Scope, either, with_assignments
from zuno.tools.shell.options import read_options

DECLARATIONS = ("declare", "export", "local", "readonly", "typeset")
_SETTERS = ("getopts", "let", "mapfile", "printf", "read", "readarray", "unset", "wait")
_TESTS = ("test", "[")
# Wherever Bash takes text for a name or a number, it runs the substitutions in an array's subscript or list.
_ARRAY = re.compile(r"\w\[|=\(")


def after_builtin(program: str, arguments: Sequence[str], scope: Scope) -> Scope:
    if program in DECLARATIONS:
        declared = with_assignments(scope, arguments)
        return either(scope, declared) if read_options(arguments).has("-f -F -p") else declared
    names = (re.match(r"(?:-[a-z]*?[apv](?=\w))?(\w*)", word) for word in _names(program, arguments))
    return with_assignments(scope, [f"{name[1]}=" for name in names if name])


def rewires(program: str, arguments: Sequence[str]) -> bool:
    """Whether, from here on, a variable may not hold what was last assigned to it."""
    if program in DECLARATIONS:
        return read_options(arguments).has("-c -i -l -n -u")
    return program == "shopt" and "lastpipe" in arguments


def evaluated(program: str, arguments: Sequence[str]) -> Sequence[str]:
    """The arguments that Bash may take for names or numbers."""
    return arguments if program in (*DECLARATIONS, *_TESTS) else _names(program, arguments)


def hides_code(texts: Iterable[str]) -> bool:
    rests = (text[found.end() :] for text in texts if (found := _ARRAY.search(text)))
    return any("$(" in rest or "`" in rest for rest in rests)


def _names(program: str, arguments: Sequence[str]) -> Sequence[str]:
    if program == "printf":
        return list(filter(None, [read_options(arguments, "-v", leading=True).value("-v")]))
    return arguments if program in _SETTERS else ()
