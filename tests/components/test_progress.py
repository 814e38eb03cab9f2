import io

from rich.console import Console

from sidespin import progress


def test_a_long_remark_does_not_crowd_the_numbers_out_of_a_terminal(monkeypatch):
    terminal = Console(file=io.StringIO(), force_terminal=True, width=80, _environ={"TERM": "xterm"})
    monkeypatch.setattr(progress, "console", terminal)
    with progress.progress("Seconds of video", 3600) as show:
        show(1234, "final of the " + "very " * 20 + "long name.mp4")
    shown = terminal.file.getvalue()
    assert "1234/3600" in shown and "final of the very" in shown
