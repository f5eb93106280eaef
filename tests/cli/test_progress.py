import io

from rich.console import Console

from towerline.cli.progress import StepDisplay

LINES = [
    "[KFP Executor 2030-01-01 00:00:00,000 INFO]: Got executor_input:",
    "train started",
    "W0000 cuda_platform.cc] failed call to cuInit",
    "warning: the [schema] differs",
    "step 10/100 epoch 1/2 loss 6.000",
    "step 50/100 epoch 1/2 loss 5.123",
]
FINISHED = "train finished in 12.3 s and 900 MB: 2 epochs"


def test_a_terminal_gets_a_bar_and_then_a_line(tmp_path):
    console = Console(file=io.StringIO(), force_terminal=True, force_interactive=True, width=100)
    with StepDisplay(console, tmp_path) as display:
        for line in LINES:
            display("train", line)
        display._bar.refresh()
        during = console.file.getvalue()
        display("train", FINISHED)

    assert "━" in during
    assert "loss 5.123" in during
    assert "12.3 s" in console.file.getvalue().removeprefix(during)


def test_a_file_gets_plain_lines_and_the_log_gets_everything(tmp_path):
    console = Console(file=io.StringIO(), force_terminal=False, width=100)
    with StepDisplay(console, tmp_path) as display:
        for line in [*LINES, FINISHED]:
            display("train", line)

    assert [" ".join(line.split()) for line in console.file.getvalue().splitlines()] == [
        "Train 50% epoch 1/2 loss 5.123",
        "✓ Train 12.3 s 2 epochs",
        "the [schema] differs",
    ]
    assert (tmp_path / "train.log").read_text().splitlines() == [*LINES, FINISHED]
