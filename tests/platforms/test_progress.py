import io

from rich.console import Console

from towerline.platforms.progress import StepDisplay
from towerline.steps.events import StepEvent

EVENTS = [
    StepEvent(step="train", kind="launched"),
    StepEvent(step="train", kind="warning", text="the [schema] differs"),
    StepEvent(step="train", kind="progress", done=10, total=100, text="epoch 1/2 loss 6.000"),
    StepEvent(step="train", kind="progress", done=50, total=100, text="epoch 1/2 loss 5.123"),
]
FINISHED = StepEvent(step="train", kind="finished", seconds=12.31, text="2 epochs")


def test_a_terminal_gets_a_bar_and_then_a_line(tmp_path):
    console = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, width=100)
    with StepDisplay(console, tmp_path) as display:
        for event in EVENTS:
            display(event)
        display._bar.refresh()
        during = console.file.getvalue()
        display(FINISHED)

    assert "━" in during
    assert "loss 5.123" in during
    assert "12.3 s" in console.file.getvalue().removeprefix(during)


def test_a_file_gets_plain_lines(tmp_path):
    console = Console(file=io.StringIO(), force_terminal=False, width=100)
    with StepDisplay(console, tmp_path) as display:
        for event in [*EVENTS, FINISHED]:
            display(event)

    assert [" ".join(line.split()) for line in console.file.getvalue().splitlines()] == [
        "Train 50% epoch 1/2 loss 5.123",
        "✓ Train 12.3 s 2 epochs",
        "the [schema] differs",
    ]


def test_the_cause_is_the_reported_one_or_else_the_last_line_of_the_log(tmp_path):
    (tmp_path / "train.log").write_bytes(b"\xff\nallocating\n\n")
    with StepDisplay(Console(file=io.StringIO()), tmp_path) as display:
        display(EVENTS[0])
        assert display.cause.endswith("its last line was: allocating")
        display(StepEvent(step="train", kind="failed", text="no GPU"))
        assert display.cause == "no GPU"
