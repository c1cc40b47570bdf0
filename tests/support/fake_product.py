"""Speaks as Codex or as Claude Code, by its arguments. Its prompt is Python, which it runs before it answers."""

import json
import os
import subprocess
import sys
import time

heard = []


def send(**frame):
    print(json.dumps(frame), flush=True)


def receive():
    heard.append(json.loads(input()))
    return heard[-1]


def ask(method):
    send(id=7, method=method, params={})
    return receive()


def linger():
    """Leaves a daemon, writes both process ids to `pids`, and never answers."""
    daemon = subprocess.check_output("sleep 60 >/dev/null & echo $!", shell=True, start_new_session=True, text=True)
    with open("pids.new", "w") as file:
        file.write(f"{os.getpid()} {daemon}")
    os.rename("pids.new", "pids")
    time.sleep(60)


def act(prompt):
    scope = globals() | {"answer": "ANSWER", "error": None}
    exec(prompt, scope)
    return str(scope["answer"]), scope["error"]


def codex():
    def say(text, thread="main"):
        send(method="item/completed", params={"threadId": thread, "item": {"type": "agentMessage", "text": text}})

    send(id=receive()["id"], result={})
    assert receive()["method"] == "initialized"
    send(id=receive()["id"], result={"thread": {"id": "main"}, "model": "its-model"})
    send(id=receive()["id"], result={})
    say("SO FAR")
    answer, error = act(heard[-1]["params"]["input"][0]["text"])
    say(answer)
    say("A SUBAGENT'S", "other")
    send(method="turn/completed", params={"threadId": "other", "turn": {"status": "failed"}})
    tokens = {"inputTokens": 100, "cachedInputTokens": 40, "outputTokens": 20}
    send(method="thread/tokenUsage/updated", params={"threadId": "main", "tokenUsage": {"last": tokens}})
    turn = {"status": "failed", "error": {"message": error}} if error else {"status": "completed"}
    send(method="turn/completed", params={"threadId": "main", "turn": turn})
    sys.stdin.read()


def claude():
    send(type="system", subtype="init", model="its-model")
    send(type="assistant", message={"content": [{"type": "text", "text": "SO FAR"}]})
    answer, error = act(json.load(sys.stdin)["message"]["content"])
    spent = {"total_cost_usd": 0.25, "modelUsage": {"its-model": {"inputTokens": 100, "outputTokens": 20}}}
    send(type="result", subtype="success", is_error=bool(error), result=error or answer, **spent)


if __name__ == "__main__":
    codex() if "app-server" in sys.argv else claude()
