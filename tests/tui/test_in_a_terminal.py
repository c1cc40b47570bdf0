import termios

from support.model_server import Answer
from support.project import said, task

from tui.terminal import Terminal


def test_bare_zuno_takes_real_keys_never_clears_the_screen_and_gives_the_terminal_back(project):
    project.script("root", [task("explorer") for _ in range(3)], "all over \x1b]0;evil\x07")
    project.script("explorer", Answer(["word "] * 300))
    project.env["EDITOR"] = "sed -i s/first/edited/"
    pasted = "\r".join(f"line {number}" for number in range(200))
    with Terminal(project, background="ffff/ffff/ffff") as terminal:
        terminal.expect("What shall we work on?")
        terminal.type("first\x1b\r你好")  # Alt+Enter between them
        terminal.expect("你好")
        terminal.type("\x18e")
        terminal.expect("edited")
        terminal.type(f"\x1b[200~{pasted}\x1b[201~")
        terminal.expect("200 lines]")
        assert not project.server.requests
        terminal.type("\r")
        terminal.expect("all over \\x1b]0;evil")
        while terminal.process.poll() is None and b"To continue" not in terminal.output:
            terminal.type("\x03")
            while terminal.read(0.5):
                pass
        assert terminal.process.wait(20) == 0
        assert terminal.modes & termios.ECHO
    assert said(project.sent("root")[0]).endswith("edited\n你好" + pasted.replace("\r", "\n"))
    assert b"\x1b[2J" not in terminal.output
    assert b"\x1b]0;evil" not in terminal.output
    assert b"38;2;22;96;196" in terminal.output  # the accent for a light background
    assert b"To continue: zuno -s ses_" in terminal.output


def test_a_legacy_code_page_loses_glyphs_but_nothing_else_and_sigterm_ends_cleanly(project):
    project.script("root", "你好 [/x] all over")
    project.env["PYTHONIOENCODING"] = "cp1252"
    with Terminal(project, "--prompt", "go") as terminal:
        terminal.expect("?? [/x] all over")
        terminal.process.terminate()
        terminal.expect("To continue")
        assert terminal.process.wait(20) == 0


def test_stray_bytes_do_no_harm_and_a_paste_that_is_not_marked_is_not_sent(project):
    pasted = "".join(f"\tline {number} 你好\r" for number in range(600))
    with Terminal(project) as terminal:
        terminal.expect("What shall we work on?")
        terminal.type(b"caf\xe9 ")
        terminal.expect("caf\ufffd")
        terminal.type(pasted)
        terminal.expect("lines]")
        while terminal.read(0.5):
            pass
        assert not project.server.requests
        terminal.type("end\r")
        terminal.expect("done")
    assert said(project.sent("root")[0]).endswith("caf\ufffd " + pasted.replace("\r", "\n") + "end")


def test_without_a_terminal_it_says_so(project):
    assert "needs a terminal" in project.zuno("--dir", ".", "-c", status=2).stderr
    assert 'Did you mean "run"' in project.zuno("rnu", status=2).stderr
