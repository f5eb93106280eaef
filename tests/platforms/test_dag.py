from towerline.platforms.dag import load_pipeline
from towerline.steps import TITLES


def test_each_step_has_its_title_no_cache_and_the_artifacts_that_the_ui_shows():
    spec = load_pipeline().pipeline_spec
    groups = [spec.root, *spec.components.values()]
    tasks = {name.replace("-", "_"): task for g in groups for name, task in g.dag.tasks.items()}

    assert {name: tasks[name].task_info.name for name in TITLES} == TITLES
    assert not any(tasks[name].caching_options.enable_cache for name in TITLES)
    assert "gate" in tasks["refresh"].dependent_tasks
    outputs = spec.components["comp-evaluate"].output_definitions.artifacts.values()
    kinds = {output.artifact_type.schema_title for output in outputs}
    assert {"system.Metrics", "system.Markdown", "system.HTML"} <= kinds
