from kfp.dsl import Artifact, Dataset, Output

from components import step


@step
def ingest(
    root: str,
    schema: str,
    events: str,
    users: str,
    items: str,
    settings: str,
    run_id: str,
    platform_run: str,
    plan: Output[Artifact],
    data: Output[Dataset],
    profile: Output[Artifact],
) -> bool:
    """Read and check the data. Returns whether anything has changed since the live version."""
    from pathlib import Path

    from towerline.steps.ingest import ingest

    return ingest(
        root=root,
        schema=schema,
        events=events,
        users=users,
        items=items,
        settings=settings,
        run_id=run_id,
        platform_run=platform_run,
        plan=Path(plan.path),
        data=Path(data.path),
        profile=Path(profile.path),
    )
