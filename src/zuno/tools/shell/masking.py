"""Whether a script's exit status of 0 shows that the commands in it succeeded. When in doubt, it does not."""

import os

from zuno.tools.shell.launchers import SHELLS
from zuno.tools.shell.parser import parse
from zuno.tools.shell.syntax import Chain, Compound, Simple, Text, TooComplex

_PREPARING = ("", "cd", "export", "set", "unset", "source", ".")
_CHECKING_NOTHING = (  # they show or move things, and succeed whatever those hold
    *_PREPARING,
    *(":", "true", "echo", "printf", "pwd", "sleep", "date", "whoami", "id", "uname", "printenv", "which", "type"),
    *("ls", "tree", "find", "fd", "stat", "file", "du", "cat", "head", "tail", "wc", "nl", "sed", "cut", "sort", "tee"),
    *("touch", "mkdir", "cp", "mv", "rm", "ln", "chmod", "git"),
)
_GIT_CHECKS = ("--exit-code", "--quiet", "--check", "--verify", "--is-ancestor", "--error-unmatch", "grep", "fsck")
_STEERING = ("eval", "exec", "exit", "return", "trap", "alias")


def why_masked(source: str, depth: int = 0) -> str:
    """Empty if the status can be trusted."""
    try:
        script, problem = parse(source, depth)
    except TooComplex as error:
        problem = str(error)
    if problem:
        return "it could not be read"
    options: set[str] = set()
    checks = False
    for chain in script:
        programs = []
        guarded = "errexit" in options and len(chain) == 1  # `set -e` ignores a failure to the left of `&&`
        if flaw := _chain_flaw(chain, options, depth):
            return flaw
        for _, pipeline in chain:
            programs += [_program(command) for command in pipeline]
        if chain is not script[-1] and not guarded and not all(name in (*_PREPARING, "echo") for name in programs):
            return "only its last command decides the exit status"
        checks |= any(_can_fail(command) for _, pipeline in chain for command in pipeline)
    return "" if checks else "it checks nothing: run tests, a build, `test`, `grep` or `diff`"


def _can_fail(command: Simple | Compound) -> bool:
    """Whether its status depends on what the files hold."""
    program, words = _program(command), _words(command)
    if program == "git":
        return any(word in _GIT_CHECKS for word in words)
    return program not in _CHECKING_NOTHING and words[1:] not in (["--version"], ["--help"])


def _chain_flaw(chain: Chain, options: set[str], depth: int) -> str:
    for operator, pipeline in chain:
        if operator == "||":
            return "`||` hides a failure"
        if len(pipeline) > 1 and "pipefail" not in options:
            return "a pipe hides a failure, unless `set -o pipefail` comes first"
        for command in pipeline:
            if isinstance(command, Compound) and command.bodies:
                return "a group, a loop, a branch, `!`, `time` or `&` can hide a failure"
            if (program := _program(command)) in _STEERING:
                return f"`{program}` can hide a failure"
            words = _words(command)
            if program == "set":
                _apply(words[1:], options)
            if flaw := _inner_flaw(words, depth):
                return flaw
    return ""


def _inner_flaw(words: list[str], depth: int) -> str:
    """Of the script that a shell is given, as in `timeout 60 bash -c "make || true"`."""
    at = next((index for index, word in enumerate(words) if os.path.basename(word) in SHELLS), None)
    if at is None:
        return ""
    rest = words[at + 1 :]
    flag = next((index for index, word in enumerate(rest) if word[:1] == "-" != word[1:2] and "c" in word), None)
    operands = [word for word in rest[flag or 0 :] if not word.startswith("-")]
    if flag is not None and operands and "\0" not in operands[0]:
        return why_masked(operands[0], depth + 1)
    return "it runs a script that cannot be seen" if flag is not None or not (at or operands) else ""


def _apply(arguments: list[str], options: set[str]) -> None:
    change = options.add
    for word in arguments:
        if word[:1] in ("-", "+"):
            change = options.add if word[0] == "-" else options.discard
            if "e" in word:
                change("errexit")
        else:
            change(word)


def _program(command: Simple | Compound) -> str:
    words = _words(command)
    named = (word for word in words if word not in ("builtin", "command", "env"))
    return os.path.basename(next(named, "")) if isinstance(command, Simple) else "[["


def _words(command: Simple | Compound) -> list[str]:
    """A NUL stands for what is known only as the script runs."""
    return ["".join(part.value if isinstance(part, Text) else "\0" for part in word) for word in command.words]
