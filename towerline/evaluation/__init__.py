"""Offline evaluation, the gate, and the checks before publishing.

Names are imported lazily, so that reading a run's record does not import the evaluation code.
"""

from typing import TYPE_CHECKING

from towerline.lazy import lazy_names

if TYPE_CHECKING:
    from towerline.evaluation.gate import decide as decide
    from towerline.evaluation.measure import evaluate as evaluate
    from towerline.evaluation.results import Evaluation as Evaluation

_MODULES = {"Evaluation": "results", "decide": "gate", "evaluate": "measure"}
__getattr__ = lazy_names(__name__, _MODULES)
