from support.project import shell, write

from zuno.host.undo import Undo


async def test_undo_names_the_background_commands_whose_writes_it_cannot_take_back(project):
    late = shell("sleep 0.2; touch late", background=True, timeout=10_000)
    project.script("root", write("first"), "done")
    session = (await project.run()).session
    project.script("root", late, "done")
    await project.run(session=session)
    project.script("root", write("third"), "done")
    await project.run(session=session)
    async with project.open() as host:
        third, second = [(await Undo(host).undo(session)).message for _ in range(2)]
    assert third == "Undid the changes to third."
    assert "not on record, and stays: sleep 0.2; touch late." in second
    assert project.has("late")
