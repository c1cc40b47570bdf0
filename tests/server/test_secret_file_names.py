"""A secret in a file's name reaches neither a client nor a model, and the masked name still finds the file."""

import json

from support.project import shell, task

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
