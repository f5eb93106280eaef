from components import step


@step
def notify(root: str, run_id: str, platform_run: str) -> None:
    """Tell a webhook if the run failed or was refused."""
    from towerline.steps.notify import notify

    notify(root=root, run_id=run_id, platform_run=platform_run)
