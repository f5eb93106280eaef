"""`towerline compile`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from towerline.cli.options import PipelineFile, err
from towerline.cli.platform_options import BUILD, platform_flags
from towerline.config import Settings
from towerline.platforms.remote import compile_spec


@platform_flags(*BUILD)
def compile_pipeline(
    settings: Settings,
    output: Annotated[Path, Option("--output", "-o", help="The YAML file to write.")] = Path(
        "pipeline.yaml"
    ),
    pipeline: PipelineFile = None,
) -> None:
    """Write the pipeline as YAML, for Kubeflow or for Vertex."""
    output.write_text(compile_spec(settings.platform, pipeline))
    err.print(f"Wrote {output}", soft_wrap=True)
    if settings.model_fields_set - {"platform"}:
        err.print("Only platform settings are compiled in. The others go with each run.")
