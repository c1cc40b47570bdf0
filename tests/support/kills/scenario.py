"""The run that is killed. Each effect writes a mark of its own, so the files show how often it took place."""

import asyncio
import itertools
import re

from support.model_server import Answer, Call
from support.project import ASIDE, edit, node, read, said, shell, task, write
from zuno.core.messages import UserMessage
from zuno.store.store import Store

MARK = re.compile(r"(?:mark|late)-\d{3}")  # a late one is written in the background, after its call has returned
PROMPT = re.compile(r"(?:prompt|steer)-\d{3}")
FILLER = "".join(f"line {number}\n" for number in range(300))
PROTECTED, FORBIDDEN_FILE = "*.lock", "new.lock"  # no mount can keep a command from making a file that matches
FILES = {
    "ledger.txt": "".join(f"slot {slot}: empty\n{FILLER[:100]}\n" for slot in range(8)),
    "patched.txt": f"slot 0: empty\n{FILLER}",
    "before/moved.txt": f"slot 0: empty\n{FILLER}",
    "obsolete.txt": FILLER,
    "marks/root": "",
    "versions.lock": "",
    "relock.sh": f"touch {FORBIDDEN_FILE}\n",
}
ISOLATED = ("fixer", "general", "porter")
STRATEGIES = {  # for the node `fix`, in which the model `other` makes an attempt that must lose
    "best-of": {"bestOf": ["lab/other", "lab/fixer"]},
    "cascade": {"bestOf": ["lab/other"], "cascade": ["lab/fixer"]},
}
RIVALS_FILE = "rival.txt"
LATE_MARKS = "marks/background"
WINDOW = 100_000
_PATCH = """*** Begin Patch
*** Update File: patched.txt
@@
-slot 0: empty
+slot 0: {}
*** Update File: before/moved.txt
*** Move to: after/moved.txt
@@
-slot 0: empty
+slot 0: {}
*** End Patch"""


class Scenario:
    """The model never repeats a call, even if its reply was lost. So whatever happens twice is Zuno's doing."""

    def __init__(self, project, strategy):
        self.project = project
        self.database = project.home / ".local/share/zuno/zuno.db"
        self.admitted = []  # input of which the sender knows that it was committed
        self._serial = itertools.count(100)
        for name, text in FILES.items():
            project.write(name, text)
        project.sh("git add -A && git commit -qm files")
        models = project.serve(context=WINDOW)
        models["gpt-5"] = models["root"]  # it is offered apply_patch
        project.agent("deep", model="lab/gpt-5")
        project.agent("general", isolation="worktree")
        models["porter"] = models["root"]
        project.agent("porter", model="lab/porter", mode="subagent", description="Ports one part.")
        check = "test -s marks/checked" + (f" -o -e {RIVALS_FILE}" if strategy == "best-of" else "")
        fix = node("fix", "fixer", setup="true", check=check, protect=[PROTECTED], **STRATEGIES[strategy])
        each = {"prompt": "Port {{item}}.", "forEach": {"items": ["part-a", "part-b", "part-c"]}, "pilot": 1}
        port = node("port", "porter", isolation="worktree", check="test -s marks/$ZUNO_ITEM", **each)
        nodes = [port, fix, node("review", "oracle", "port", "fix")]
        project.config |= {"workflows": {"flow": {"nodes": nodes}}, "concurrency": {"delegations": 2}}
        self._script()
        project.save()

    def name(self, kind="mark"):
        return f"{kind}-{next(self._serial)}"

    def _script(self):
        script, ledger = self.project.script, read("ledger.txt")
        script(ASIDE, lambda request: _choice(request) or Answer("A summary, or a title", delay=0.03))
        script("other", write(RIVALS_FILE, FILLER), "Tried.")
        script(
            "root",
            self._append("root", "setsid sleep 60 >/dev/null 2>&1 &"),
            [task("deep", background=True), task("general", background=True)],
            shell(f"echo up; sleep 0.2; echo {self.name('late')} >> {LATE_MARKS}", ready="up", timeout=30_000),
            ledger,
            _filling_the_window(self._edit(0)),
            Call("workflow", {"workflow": "flow", "prompt": "Fix it."}),
            self._steering(ledger),
            self._edit(2),
            [self._write("new/root.txt"), self._append("root")],
            lambda request: f"Heard {' '.join(PROMPT.findall(request.content.decode()))}",
        )
        patch = Call("apply_patch", {"patchText": _PATCH.format(self.name(), self.name())})
        script("gpt-5", [read("patched.txt"), read("before/moved.txt")], patch, self._append("deep"), "Patched.")
        script("porter", self._port)
        script("oracle", ledger, "Reviewed.")
        self._script_isolated("general", self._append("general"), ledger, self._edit(4), self._write("new/general.txt"))
        self._script_isolated(
            "fixer",
            self._append("fixer", "rm obsolete.txt; sh relock.sh"),
            ledger,
            _filling_the_window(self._edit(6)),
            self._write("new/deep/fixer.txt"),
        )

    def _port(self, request):
        item = re.search(r"Port (part-.)", " ".join(request.user))[1]
        return self._append(item) if _is_input(request.entries[-1]) else "Ported."

    def _script_isolated(self, agent, *steps):
        steps = list(steps)

        def step(request):
            told = "\n".join(text for _, _, text in itertools.takewhile(_is_input, reversed(request.entries)))
            if "The check `" in told:
                return self._append("checked")
            if "was cut off" in told:
                return self._append(agent)
            return steps.pop(0) if steps else "Done."

        self.project.script(agent, step)

    def _append(self, name, then=""):
        return shell(f"echo {self.name()} >> marks/{name}; {then}")

    def _edit(self, slot):
        return edit("ledger.txt", f"slot {slot}: empty", f"slot {slot}: {self.name()}")

    def _write(self, path):
        return write(path, f"slot 0: {self.name()}\n{FILLER}")

    def _steering(self, step):
        """As another process does, by the inbox."""

        async def steer():
            store = Store(self.database)
            await store.open()
            async with store.transaction():
                [session] = store.sessions.recent(None, 1)
                store.inbox.add(session.id, UserMessage(text := self.name("steer"), "note"), "steer")
            self.admitted.append(text)
            store.close()

        return lambda _: asyncio.run(steer()) or step


def _choice(request):
    """The answer to a request for the best of some attempts."""
    candidates = re.findall(r'(?s)<candidate letter="(.)">(.*?)</candidate>', said(request))
    return next((f'{{"best": "{letter}"}}' for letter, work in candidates if RIVALS_FILE not in work), None)


def _filling_the_window(call):
    return Answer(calls=[call], usage=(WINDOW * 9 // 10, 10))


def _is_input(entry):
    return entry[0] == "user"
