"""Measuring a model, judging it, and showing the result.

Names load on first use, so that reading a run's record does not import what measured it.
"""

from typing import TYPE_CHECKING

from towerline.lazy import lazy_names

if TYPE_CHECKING:
    from towerline.evaluation.gate import decide as decide
    from towerline.evaluation.measure import evaluate as evaluate
    from towerline.evaluation.record import RunRecord as RunRecord
    from towerline.evaluation.record import Verdict as Verdict
    from towerline.evaluation.report import html_report as html_report
    from towerline.evaluation.report import index_page as index_page
    from towerline.evaluation.results import Evaluation as Evaluation
    from towerline.evaluation.summary import figures_table as figures_table
    from towerline.evaluation.summary import logged_metrics as logged_metrics
    from towerline.evaluation.summary import markdown_summary as markdown_summary

_MODULES = {
    "Evaluation": "results",
    "RunRecord": "record",
    "Verdict": "record",
    "decide": "gate",
    "evaluate": "measure",
    "figures_table": "summary",
    "html_report": "report",
    "index_page": "report",
    "logged_metrics": "summary",
    "markdown_summary": "summary",
}
__getattr__ = lazy_names(__name__, _MODULES)
