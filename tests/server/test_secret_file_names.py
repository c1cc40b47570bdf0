"""A secret in a file's name reaches neither a client nor a model, and the masked name still finds the file."""

import json

from support.project import node, shell, task

from zuno.host.actions.checked_work import CheckedWork, submit
from zuno.host.actions.picking import pick_attempt
from zuno.host.views.attempts import ContestView

TOKEN = "q7Lm2Xv9Rt4Bw8Zk3Np6"


async def test_a_secret_in_a_files_name_is_masked_wherever_its_change_is_shown(project, serve):
    project.write(".env", f"SHOP_TOKEN={TOKEN}\n")
    project.write(f"old-{TOKEN}.txt", "stale\n")
    project.write("fetch.sh", ". ./.env; echo fresh > new-$SHOP_TOKEN.json; rm old-*.txt")
    project.script("fixer", shell("sh fetch.sh"), "done")
    project.script("root", task("fixer", background=True), "done")
    served = await serve()
    session = await served.run()

    index = await served.get(f"{session}/changes")
    new = index["files"][0]["path"]
    assert new.startswith("new-[secret:SHOP_TOKEN:")
    seen = [index]
    for scope in ("session", "branch"):
        seen.append(await served.get(f"{session}/diff", scope=scope, path=new))
        assert "+fresh" in seen[-1]["diff"]

    seen.append(await served.post(f"{session}/revert", paths=[new]))
    assert (seen[-1]["restored"], project.has(f"new-{TOKEN}.json")) == ([new], False)
    seen.append(str(await served.host.session(session.removeprefix("session/")).changes().tally_since(0)))
    seen.append(await served.post(f"{session}/undo"))
    assert project.has(f"old-{TOKEN}.txt")

    await served.post(f"{session}/prompt", text="go on")
    await served.wait(session)
    request = json.dumps(project.sent("root")[-1].body)  # it has the child's report, and the notes of both undos
    assert (f"- {new} (+1 -0)" in request, f"read them again: {new}" in request) == (True, True)
    assert TOKEN not in request + json.dumps([*seen, await served.get(f"{session}/history")])


async def test_checked_work_gives_no_model_a_secret_in_a_files_name(project):
    project.write(".env", f"SHOP_TOKEN={TOKEN}\n")
    project.write(f"data-{TOKEN}.txt", "old\n")
    project.write(f"kept/{TOKEN}.txt", "old\n")
    project.write("spoil.sh", "for f in kept/*; do echo new > $f; done")
    project.sh("git add data-* kept spoil.sh && git commit -qm data")
    project.config["sandbox"] = {"backend": "native"}  # so that a command can change a protected file

    def conflicting(_request):
        project.write(f"data-{TOKEN}.txt", "the user's\n")
        return "done"

    spoil = "sh spoil.sh"
    project.script("fixer", [shell("sed -i s/old/new/ data-*"), shell(spoil)], conflicting, "done")
    project.script("general", shell("sed -i s/user/first/ data-*"), "done")
    project.script("other", shell("sed -i s/user/second/ data-*"), "done")
    project.script("oracle", '{"findings": []}')
    merged = node("merged", "fixer", isolation="worktree", protect=["kept"], check="true", attempts=2)
    spoilt = node("spoilt", "deep", protect=["kept"], check=spoil, attempts=2)
    project.config["workflows"] = {one["id"]: {"nodes": [one]} for one in (merged, spoilt)}
    async with project.open() as host:
        for name in project.config["workflows"]:
            await (await host.session().start_job("workflow", name, "go")).result()
        session = host.session()
        work = CheckedWork(checks=["grep -q second data-*"], cascade=["lab/general", "lab/other"])
        await (await submit(session, "go", work)).result()
        await pick_attempt(host, ContestView(host, session.id), 1)
        await (await session.run_command("review", "HEAD")).result()
    project.config["snapshot"] = False  # the guard then adds its words to a background command's report
    project.script("root", shell(f"echo up; sleep 0.2; {spoil}", background=True, ready="up", timeout=9000), "done")
    async with project.open() as host:
        await (await submit(host.session(session.id), "go", CheckedWork(protect=["kept"]))).result()

    for model in ("fixer", "deep", "oracle", "root"):
        assert b"[secret:SHOP_TOKEN:" in project.sent(model)[-1].content
    assert not [one.model for one in project.server.requests if TOKEN.encode() in one.content]
