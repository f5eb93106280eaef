"""The pipeline. The same DAG runs on a laptop, on Kubeflow Pipelines and on Vertex AI Pipelines."""

from contextlib import nullcontext
from typing import Any

from kfp import compiler, dsl
from kfp.dsl.base_component import BaseComponent

from components import IMAGE
from components.build_index import build_index
from components.evaluate import evaluate
from components.fit_features import fit_features
from components.gate import gate
from components.ingest import ingest
from components.notify import notify
from components.publish import publish
from components.refresh import refresh
from components.score_in_bulk import score_in_bulk
from components.train import train
from components.train_ranker import train_ranker
from towerline.config.platform import PlatformSettings
from towerline.platforms.resources import provision
from towerline.steps import TITLES


def build_pipeline(platform: PlatformSettings) -> BaseComponent:
    """The DAG, with each step provisioned for `platform.target`. No target means a local run."""

    def task(component: BaseComponent, **inputs: Any) -> dsl.PipelineTask:
        step = component.name.replace("-", "_")
        added = component(**inputs).set_display_name(TITLES.get(step, step))
        # The cache is keyed on paths, not on the data behind them: it would serve stale models.
        added.set_caching_options(False)
        return provision(added, step, platform)

    def after_ingest(read: dsl.PipelineTask) -> None:
        plan, data = read.outputs["plan"], read.outputs["data"]

        with dsl.If(read.outputs["Output"] == True, name="Data or settings changed"):  # noqa: E712
            features = task(fit_features, plan=plan, data=data).outputs["features"]
            model = task(train, plan=plan, data=data, features=features).outputs["model"]
            terms = task(train_ranker, plan=plan, data=data, model=model).outputs["terms"]
            indexed = task(build_index, plan=plan, data=data, model=model, terms=terms)
            evaluated = indexed.outputs["evaluated"]
            verdict = task(evaluate, plan=plan, data=data, evaluated=evaluated).outputs["verdict"]
            passed = task(gate, plan=plan, verdict=verdict)

            refreshed = task(refresh, plan=plan, data=data, evaluated=evaluated).after(passed)
            serving = refreshed.outputs["serving"]
            published = task(publish, plan=plan, evaluated=evaluated, serving=serving)

            with dsl.ParallelFor(published.outputs["Output"], name="Shards of users") as shard:
                task(score_in_bulk, plan=plan, serving=serving, shard=shard)

    @dsl.pipeline(name="towerline")
    def towerline(
        root: str,
        schema: str = "",
        events: str = "",
        users: str = "",
        items: str = "",
        settings: str = "{}",
        run_id: str = "",
    ) -> None:
        """Train, evaluate and publish a two-tower retrieval model.

        Args:
            root: The folder or bucket prefix that holds versions and runs.
            schema: The schema, as JSON text.
            events: A file, folder or glob of events. Empty: a generated example shop.
            users: A table of user columns, if the events do not hold them.
            items: A table of item columns, if the events do not hold them.
            settings: Settings, as JSON text.
            run_id: The name of the run and of its version. Empty: made from the time.
        """
        identity = {"root": root, "run_id": run_id, "platform_run": dsl.PIPELINE_JOB_ID_PLACEHOLDER}
        tables = {"events": events, "users": users, "items": items}
        # An exit handler runs even after a step that was killed outright.
        with dsl.ExitHandler(task(notify, **identity)) if platform.notify else nullcontext():
            after_ingest(task(ingest, schema=schema, settings=settings, **tables, **identity))

    return towerline


pipeline = build_pipeline(PlatformSettings(target="kfp", image=IMAGE))

if __name__ == "__main__":
    compiler.Compiler().compile(pipeline, "pipeline.yaml")
