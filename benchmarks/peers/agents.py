"""How each agent is pointed at the scripted model, and how its tools are called.

An agent is set up in one of two ways. For `speed`, it gets a model whose window never fills, and room for all of its
children at once. For `bill`, it gets Claude and keeps its own defaults. Either way it may use its tools without asking,
and makes no request for a title, an update or telemetry where it has a switch for that.
"""

import json

from support.model_server import Call
from support.project import edit, task

CLAUDE = "claude-opus-5-6"
CLAUDE_LIMITS = {"context": 1_000_000, "output": 128_000}
KEY = "scripted-key-0123456789"
ENDLESS = 10_000_000  # tokens
AT_ONCE = 64  # children
COMMAND_SECONDS = 600  # the longest that every agent lets a command run


class Agent:
    """One agent's settings, in a home folder. A tool that it lacks is None."""

    program: str
    arguments: tuple[str, ...]  # before the prompt
    read = edit = search = delegate = None
    use_claude = None

    def __init__(self, home, url):
        self.home = home
        self.url = url
        self.origin = url.removesuffix("/v1")
        self.env = {}

    def save(self, name, settings):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(settings if isinstance(settings, str) else json.dumps(settings))


def _range(lines):
    return {"offset": lines.start, "limit": len(lines)} if lines else {}


class Zuno(Agent):
    program = "zuno"
    arguments = ("run", "--title", "Benchmark")

    def use_endless_model(self):
        model = {"tool_call": True, "limit": {"context": ENDLESS, "output": 32_000}}
        options = {"baseURL": self.url}
        provider = {"transport": "openai-compatible", "env": ["LAB_KEY"], "options": options, "models": {"lab": model}}
        limits = {"delegations": AT_ONCE, "tool_calls": AT_ONCE}
        self.save(".config/zuno/zuno.json", {"model": "lab/lab", "provider": {"lab": provider}, "concurrency": limits})
        self.env = {"LAB_KEY": KEY}

    def use_claude(self):
        provider = {"anthropic": {"options": {"baseURL": self.url}}}
        self.save(".config/zuno/zuno.json", {"model": f"anthropic/{CLAUDE}", "provider": provider})
        self.env = {"ANTHROPIC_API_KEY": KEY}

    def shell(self, command):
        return Call("shell", {"command": command, "timeout": COMMAND_SECONDS * 1000})

    def read(self, path, lines=None):
        return Call("read", {"filePath": str(path), **_range(lines)})

    def edit(self, path, old, new):
        return edit(str(path), old, new)

    def search(self, pattern):
        return Call("grep", {"pattern": pattern})

    def delegate(self, prompt):
        return task("general", prompt)


class Codex(Agent):
    """It reads and edits through commands. Its children need a tool protocol that the scripted model lacks."""

    program = "codex"
    arguments = ("exec", "--sandbox", "workspace-write")

    def use_endless_model(self):
        settings = f"""
            model = "lab"
            model_provider = "lab"
            model_context_window = {ENDLESS}
            model_auto_compact_token_limit = {ENDLESS}
            analytics.enabled = false
            model_providers.lab = {{name = "lab", base_url = "{self.url}", wire_api = "responses", env_key = "LAB_KEY"}}
        """
        self.save(".codex/config.toml", settings)
        self.env = {"LAB_KEY": KEY}

    def shell(self, command):
        return Call("exec_command", {"cmd": command})


class ClaudeCode(Agent):
    program = "claude"
    arguments = ("--model", CLAUDE, "--allowedTools", "Bash,Read,Edit,Agent", "--print")

    def use_endless_model(self):
        self.use_claude()
        self.env |= {
            "DISABLE_AUTO_COMPACT": "1",
            "CLAUDE_CODE_MAX_TOOL_USE_CONCURRENCY": str(AT_ONCE),
            "CLAUDE_CODE_MAX_CONCURRENT_SUBAGENTS": str(AT_ONCE),
        }

    def use_claude(self):
        self.env = {
            "ANTHROPIC_BASE_URL": self.origin,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "ENABLE_TOOL_SEARCH": "true",  # as at Anthropic's own address; at any other it would send every tool
        }

    def shell(self, command):
        return Call("Bash", {"command": command, "timeout": COMMAND_SECONDS * 1000})

    def read(self, path, lines=None):
        return Call("Read", {"file_path": str(path), **_range(lines)})

    def edit(self, path, old, new):
        return Call("Edit", {"file_path": str(path), "old_string": old, "new_string": new})

    def delegate(self, prompt):
        child = {"description": "A part", "prompt": prompt, "subagent_type": "general-purpose"}
        return Call("Agent", {**child, "run_in_background": False})


class Pi(Agent):
    program = "pi"

    def use_endless_model(self):
        self._use(
            "lab", "lab", baseUrl=self.url, api="openai-completions", models=[{"id": "lab", "contextWindow": ENDLESS}]
        )

    def use_claude(self):
        self._use("anthropic", CLAUDE, baseUrl=self.origin)

    def _use(self, provider, model, **settings):
        self.save(".pi/agent/models.json", {"providers": {provider: {"apiKey": KEY, **settings}}})
        self.arguments = ("--provider", provider, "--model", model, "--print")
        self.env = {"PI_OFFLINE": "1"}

    def shell(self, command):
        return Call("bash", {"command": command, "timeout": COMMAND_SECONDS})

    def read(self, path, lines=None):
        return Call("read", {"path": str(path), **_range(lines)})

    def edit(self, path, old, new):
        return Call("edit", {"path": str(path), "edits": [{"oldText": old, "newText": new}]})


class Opencode(Agent):
    program = "opencode"
    arguments = ("run", "--title", "Benchmark")

    def use_endless_model(self):
        self._use("lab", "lab", {"context": ENDLESS, "output": 32_000}, npm="@ai-sdk/openai-compatible")

    def use_claude(self):
        self._use("anthropic", CLAUDE, CLAUDE_LIMITS)  # it cannot download its list of models here

    def _use(self, provider, model, limits, **settings):
        settings |= {"options": {"baseURL": self.url, "apiKey": KEY}, "models": {model: {"limit": limits}}}
        config = {"model": f"{provider}/{model}", "provider": {provider: settings}, "autoupdate": False}
        self.save(".config/opencode/opencode.json", config)
        self.env = {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1"}

    def shell(self, command):
        return Call("bash", {"command": command, "timeout": COMMAND_SECONDS * 1000})

    def read(self, path, lines=None):
        return Call("read", {"filePath": str(path), **_range(lines)})

    def edit(self, path, old, new):
        return Call("edit", {"filePath": str(path), "oldString": old, "newString": new})

    def search(self, pattern):
        return Call("grep", {"pattern": pattern})

    def delegate(self, prompt):
        return Call("task", {"description": "A part", "prompt": prompt, "subagent_type": "general"})


class Vibe(Agent):
    program = "vibe"
    arguments = ("--auto-approve", "--prompt")

    def use_endless_model(self):
        settings = f"""
            active_model = "lab"
            enable_telemetry = false
            enable_update_checks = false
            providers = [{{name = "lab", api_base = "{self.url}", api_key_env_var = "LAB_KEY"}}]
            models = [{{name = "lab", alias = "lab", provider = "lab", auto_compact_threshold = {ENDLESS}}}]
        """
        self.save(".vibe/config.toml", settings)
        self.env = {"LAB_KEY": KEY}

    def shell(self, command):
        return Call("bash", {"command": command})

    def read(self, path):
        return Call("read_file", {"path": str(path)})

    def edit(self, path, old, new):
        return Call("edit", {"file_path": str(path), "old_string": old, "new_string": new})


AGENTS = {kind.program: kind for kind in (Zuno, Codex, ClaudeCode, Pi, Opencode, Vibe)}
