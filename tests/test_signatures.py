import inspect

import pytest

import towerline


@pytest.mark.parametrize("name", ["FeatureExtractor", "Recommender", "Retriever"])
def test_public_methods_can_be_inspected(name):
    """An annotation that names an import for type checkers alone would raise a NameError."""
    members = inspect.getmembers(getattr(towerline, name), callable)
    ours = [m for _, m in members if (getattr(m, "__module__", "") or "").startswith("towerline")]
    assert len([inspect.signature(method) for method in ours]) > 5
