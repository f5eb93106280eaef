"""One thin kfp component per step. A body only calls the library, which the image holds."""

from kfp import dsl

IMAGE = "towerline:latest"

# Previews would copy rows of users' data into the pipeline's UI.
step = dsl.component(base_image=IMAGE, install_kfp_package=False, artifact_previews=False)
