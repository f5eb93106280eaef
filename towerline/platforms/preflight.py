"""What can be checked before a run is submitted, from the machine that submits it."""

from collections.abc import Iterator

from towerline.config.inputs import BUCKET_SCHEMES
from towerline.platforms.dag import RunRequest
from towerline.platforms.remote import RemotePlatform
from towerline.storage import open_storage
from towerline.storage.base import AccessError
from towerline.storage.locations import list_input
from towerline.storage.probe import check_root


def preflight(remote: RemotePlatform, request: RunRequest) -> Iterator[str]:
    """Raise for what would fail the run, and yield a note for what could not be checked.

    The steps have other credentials and routes, so lack of access here is no fault.
    """
    yield from remote.check_server()
    endpoint = remote.platform.s3_endpoint
    try:
        check_root(open_storage(request.root, endpoint))
    except AccessError as error:
        yield f"The root cannot be checked from here; ingest will check it. {error}"
    for name in ("events", "users", "items"):
        if (place := getattr(request, name)).startswith(BUCKET_SCHEMES):
            try:
                list_input(place, endpoint)
            except AccessError as error:
                yield f"--{name} cannot be checked from here; ingest will check it. {error}"
