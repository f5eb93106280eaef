from kfp.dsl import HTML, Artifact, Dataset, Input, Markdown, Metrics, Model, Output

from components import step


@step
def evaluate(
    plan: Input[Artifact],
    data: Input[Dataset],
    evaluated: Input[Model],
    verdict: Output[Artifact],
    metrics: Output[Metrics],
    summary: Output[Markdown],
    report: Output[HTML],
) -> None:
    """Score the new model, the live model and the baselines on the test events."""
    from pathlib import Path

    from towerline.steps.evaluate import evaluate

    figures = evaluate(
        plan=Path(plan.path),
        data=Path(data.path),
        evaluated=Path(evaluated.path),
        verdict=Path(verdict.path),
        summary=Path(summary.path),
        report=Path(report.path),
    )
    for name, value in figures.items():
        metrics.log_metric(name, value)
