import json

from tests.deploy.containers import deploy
from tests.test_docs import CHECKOUT, documents, is_settings
from towerline import Settings


def test_the_manuals_settings_size_the_endpoint_and_flags_beat_them(tmp_path):
    [settings] = filter(is_settings, documents(CHECKOUT / "docs/deploy.md"))
    printed = deploy(tmp_path, settings, "--dry-run", "--replicas", 3).stdout
    predictor = json.loads(printed)["spec"]["predictor"]
    assert (predictor["minReplicas"], predictor["maxReplicas"]) == (3, 6)


def test_the_size_of_an_endpoint_is_no_part_of_a_runs_settings():
    assert Settings.load(overrides=["deploy.replicas=5"]).model_dump() == Settings().model_dump()
