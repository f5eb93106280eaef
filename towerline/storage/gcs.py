"""Storage under a gs:// prefix."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from google.api_core.exceptions import GoogleAPIError, NotFound, PreconditionFailed
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage import Blob, Client
from google.cloud.storage.retry import DEFAULT_RETRY

from towerline.errors import TowerlineError
from towerline.storage.base import AccessError, Storage, StoredObject, content_type


class GoogleStorage(Storage):
    """Credentials are Google's application defaults. The client pages and retries by itself."""

    def __init__(self, bucket: str, prefix: str) -> None:
        self._name, self._prefix = bucket, prefix
        with self._translate_errors(""):
            # Objects belong to a bucket; None keeps the client from demanding a project.
            self._bucket = Client(project=None).bucket(bucket)

    def uri(self, key: str = "") -> str:
        return f"gs://{self._name}/{self._prefix}{key}".rstrip("/")

    def keys(self, prefix: str, page_size: int = 1000) -> Iterator[str]:
        with self._translate_errors(prefix):
            for blob in self._bucket.list_blobs(prefix=self._prefix + prefix, page_size=page_size):
                yield blob.name.removeprefix(self._prefix)

    def folders(self, folder: str) -> list[str]:
        with self._translate_errors(folder):
            listing = self._bucket.list_blobs(prefix=f"{self._prefix}{folder}/", delimiter="/")
            return sorted({name.split("/")[-2] for page in listing.pages for name in page.prefixes})

    def read(self, key: str) -> StoredObject | None:
        with self._translate_errors(key), suppress(NotFound):
            blob = self._blob(key)
            # The download sets the generation, so the content and the tag are consistent.
            return StoredObject(blob.download_as_bytes(), str(blob.generation))
        return None

    def write(self, key: str, content: bytes) -> None:
        blob = self._blob(key)
        with self._translate_errors(key):
            blob.upload_from_string(content, content_type(key), retry=DEFAULT_RETRY)

    def compare_and_swap(self, key: str, content: bytes, tag: str | None) -> bool:
        blob = self._blob(key)
        with self._translate_errors(key), suppress(PreconditionFailed):
            blob.upload_from_string(content, content_type(key), if_generation_match=int(tag or 0))
            return True
        return False

    def upload(self, file: Path, key: str) -> None:
        with self._translate_errors(key):
            self._blob(key).upload_from_filename(str(file), retry=DEFAULT_RETRY)

    def download(self, key: str, file: Path) -> bool:
        with self._translate_errors(key), suppress(NotFound):
            # Raw: else a .csv.gz stored with Content-Encoding: gzip arrives unzipped.
            self._blob(key).download_to_filename(str(file), raw_download=key.endswith(".gz"))
            return True
        return False

    def delete(self, key: str) -> None:
        with self._translate_errors(key), suppress(NotFound):
            self._blob(key).delete()

    def _blob(self, key: str) -> Blob:
        return self._bucket.blob(self._prefix + key)

    @contextmanager
    def _translate_errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except (GoogleAPIError, GoogleAuthError) as error:
            kind = TowerlineError if isinstance(error, NotFound) else AccessError
            raise kind(f"{self.uri(key)}: {error}") from error
