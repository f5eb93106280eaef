"""The benchmark's tables, ratios and plot, from the curves of each task and system."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from benchmarks.peers.curves import Curve

Results = dict[str, dict[str, Curve]]

TITLES = {
    "run": "Towerline, whole default run",
    "plain": "Towerline, plain features-only form",
    "rectools": "RecTools SASRec with LiGR layers",
    "two-stage": "RecTools CandidateRankingModel",
    "als": "implicit ALS, tuned",
    "tfrs": "TFRS, ids only",
    "rexify": "Rexify 0.1.21",
}


def markdown(results: Results) -> str:
    """Each system at its best point. For a peer that is picked on test events, in its favour."""
    lines = []
    for task, curves in results.items():
        lines += [f"### {task}", "", "| System | Recall@10 | NDCG@10 | Seconds | Ending |"]
        lines += ["|---|--:|--:|--:|---|"]
        for system in filter(curves.__contains__, TITLES):
            curve = curves[system]
            best, last = curve.best, curve.points[-1]
            lines += [
                f"| {TITLES[system]} | {best.figures['recall@10']:.4f} | {best.ndcg:.4f} "
                f"| {best.seconds:.1f} | {curve.ending} at {last.seconds:.0f} s |"
            ]
        lines += ["", *(f"- {ratio}" for ratio in ratios(curves)), ""]
    return "\n".join(lines)


def ratios(curves: dict[str, Curve]) -> list[str]:
    lines = []
    if "run" in curves:
        ours = curves["run"].best.ndcg
        for system in (name for name in TITLES if name in curves and name != "run"):
            ratio = ours / curves[system].best.ndcg
            lines += [f"NDCG@10 of the default run over {TITLES[system]}: {ratio:.2f}x."]
    if {"run", "rexify"} <= curves.keys():
        steps, theirs = curves["run"].step_seconds, curves["rexify"].step_seconds["features"]
        features, with_ingest = steps["features"], steps["features"] + steps["ingest"]
        lines += [
            f"Feature extraction: {features:.2f} s against Rexify's {theirs:.1f} s, "
            f"{theirs / features:.0f}x; {theirs / with_ingest:.1f}x with reading, checking and "
            "sorting counted for Towerline."
        ]
    return lines


def plot(results: Results, file: Path) -> None:
    figure = Figure(figsize=(max(7, 5 * len(results)), 4.6), layout="constrained")
    drawn = {}
    for axes, (task, curves) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        for colour, (system, title) in enumerate(TITLES.items()):
            if system in curves:
                seconds = [point.seconds for point in curves[system].points]
                ndcg = [point.ndcg for point in curves[system].points]
                style = "D" if len(ndcg) == 1 else ".-"
                (drawn[title],) = axes.plot(seconds, ndcg, style, color=f"C{colour}")
        axes.set(title=task, xscale="log", xlabel="Wall seconds", ylabel="NDCG@10", ylim=(0, None))
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.grid(alpha=0.3)
    columns = 2 if len(results) == 1 else 3
    figure.legend(drawn.values(), drawn, loc="outside lower center", ncols=columns, frameon=False)
    figure.savefig(file, dpi=110)
