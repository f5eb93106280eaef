import json

import pytest

from tests.platforms.commands import on_kubeflow, on_vertex
from tests.registry.publishing import publish
from towerline import TowerlineError
from towerline.registry import Registry


def create(account, *flags, cron="0 3 * * *"):
    return account("schedule", "create", *account.data, "--cron", cron, *flags)


def listed(account):
    schedules = json.loads(account("schedule", "list", "--json").stdout)["schedules"]
    return [(schedule["name"], schedule["cron"], schedule["state"]) for schedule in schedules]


@on_kubeflow
def test_kubeflow_gets_seconds_first_and_neither_overlap_nor_backfill(account):
    result = create(account)
    (schedule,) = account.server.schedules.values()
    assert schedule["trigger"] == {"cron_schedule": {"cron": "0 0 3 * * *"}}
    assert (schedule["max_concurrency"], schedule["no_catchup"]) == (1, True)
    assert result.stderr.count(" 03:00\n") == 3


@on_kubeflow
def test_a_cluster_with_one_user_takes_settings_with_or_without_a_namespace(account):
    account.server.multi_user = False
    assert "not in 'shop'" in create(account).stderr
    assert "namespace" not in create(account, "--set", "platform.namespace=null").stderr
    assert len(account.server.schedules) == len(account.server.experiments) == 1


@on_vertex
def test_vertex_gets_the_time_zone_and_both_limits(account):
    create(account, "--time-zone", "Europe/Paris")
    (schedule,) = account.server.schedules.values()
    assert schedule["cron"] == "TZ=Europe/Paris 0 3 * * *"
    assert schedule["maxConcurrentRunCount"] == schedule["maxConcurrentActiveRunCount"] == "1"
    assert not schedule.get("allowQueueing")


@on_vertex
def test_create_says_how_fast_the_root_will_grow(account):
    publish(Registry("gs://shop/recs"), "first")
    assert "with 365 runs a year the root grows by" in create(account).stderr
    assert "the 7 that are kept" in create(account, "--set=retention.keep_versions=7").stderr
    assert "cannot be told from here" in create(account, "--root=gs://private/recs").stderr


def test_dry_run_prints_what_create_sends_and_contacts_nothing(account):
    printed = json.loads(create(account, "--dry-run").stdout)
    assert account.server.requests == []
    create(account)
    sent = json.loads(account.server.requests[-1][3])
    sent.pop("experiment_id", None)
    assert printed == sent


def test_creating_twice_leaves_one_schedule_even_past_the_first_page(account):
    for name in ("first", "second", "towerline"):
        create(account, "--name", name)
    assert "Updated" in create(account, "--set", "seed=77", cron="30 4 * * MON").stderr
    assert listed(account) == [
        ("first", "0 3 * * *", "active"),
        ("second", "0 3 * * *", "active"),
        ("towerline", "30 4 * * 1", "active"),
    ]
    key, schedule = list(account.server.schedules.items())[-1]
    job = schedule.get("createPipelineJobRequest", {}).get("pipelineJob", schedule)
    assert json.loads(account.parameters(job)["settings"]) == {"seed": 77}
    assert account.target == "kfp" or key.startswith("projects/shop/locations/europe-west4/")


def test_pause_update_resume_and_delete_touch_only_the_named_schedule(account):
    other = ("other", "0 3 * * *", "active")
    create(account, "--name", "other")
    create(account)
    for _ in range(2):
        account("schedule", "pause")
    create(account, cron="0 5 * * *")
    assert listed(account) == [other, ("towerline", "0 5 * * *", "paused")]
    assert "paused" in account("schedule", "list").stdout
    account("schedule", "resume")
    assert listed(account) == [other, ("towerline", "0 5 * * *", "active")]
    account("schedule", "delete")
    assert listed(account) == [other]
    with pytest.raises(TowerlineError, match="no schedule is called 'towerline'"):
        account("schedule", "delete")


def test_a_refused_update_leaves_the_old_schedule(account):
    create(account)
    account.server.refusal, account.server.refused_method = (400, {}), "POST"
    with pytest.raises(TowerlineError, match="400"):
        create(account, cron="0 5 * * *")
    assert listed(account) == [("towerline", "0 3 * * *", "active")]


def test_a_wrong_cron_or_zone_is_refused_before_anything_is_sent(account):
    with pytest.raises(TowerlineError, match="five fields"):
        create(account, cron="0 0 3 * * *")
    with pytest.raises(TowerlineError, match="time_zone"):
        create(account, "--time-zone", "Paris")
    assert account.server.requests == []
