import os
import pty
import termios

from zuno.cli.board import Board


async def test_a_row_that_is_too_wide_ends_in_an_ellipsis_and_not_in_a_wrong_figure(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "1")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 40))
    with os.fdopen(terminal, "w") as stream, os.fdopen(screen, "rb", buffering=0) as shown:
        board = Board(stream)
        with board.lifted():
            board.status("each", "$0.04 of about $123.45")
        board.close()
        row = shown.readline().decode().removeprefix("\x1b[?7l").rstrip()
    assert (len(row), row[-9:]) == (40, " about $…")
