"""Storage under an s3:// or minio:// prefix."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from towerline.errors import TowerlineError
from towerline.storage.base import AccessError, Storage, StoredObject, content_type
from towerline.storage.variables import S3_ACCESS_KEY, S3_ENDPOINT, S3_SECRET_KEY

_NOT_FOUND = ("NoSuchKey", "404")
_PRECONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_FAULTS_OF_THE_STORE = ("NoSuchBucket", "NotImplemented")


class S3Storage(Storage):
    """The endpoint and keys come from TOWERLINE_S3_* variables, or else boto3's usual sources."""

    def __init__(self, scheme: str, bucket: str, prefix: str, endpoint: str | None = None) -> None:
        self._scheme, self._bucket, self._prefix = scheme, bucket, prefix
        with self._translate_errors(""):
            self._client = boto3.client(
                "s3",
                endpoint_url=os.environ.get(S3_ENDPOINT, endpoint),
                aws_access_key_id=os.environ.get(S3_ACCESS_KEY),
                aws_secret_access_key=os.environ.get(S3_SECRET_KEY),
                config=Config(retries={"mode": "standard", "max_attempts": 5}, connect_timeout=10),
            )
        if scheme == "minio" and self._client.meta.endpoint_url.endswith(".amazonaws.com"):
            raise TowerlineError(
                f"{self.uri()}: minio:// needs its server's URL, in {S3_ENDPOINT} or, for a "
                "platform's steps, platform.s3_endpoint"
            )

    def uri(self, key: str = "") -> str:
        return f"{self._scheme}://{self._bucket}/{self._prefix}{key}".rstrip("/")

    def keys(self, prefix: str, page_size: int = 1000) -> Iterator[str]:
        for entry in self._listing(prefix, "Contents", MaxKeys=page_size):
            yield entry["Key"].removeprefix(self._prefix)

    def folders(self, folder: str) -> list[str]:
        entries = self._listing(f"{folder}/", "CommonPrefixes", Delimiter="/")
        return sorted({entry["Prefix"].split("/")[-2] for entry in entries})

    def read(self, key: str) -> StoredObject | None:
        with self._translate_errors(key, ignore=_NOT_FOUND):
            response = self._client.get_object(**self._object(key))
            return StoredObject(response["Body"].read(), response["ETag"])
        return None

    def write(self, key: str, content: bytes) -> None:
        with self._translate_errors(key):
            self._put(key, content)

    def compare_and_swap(self, key: str, content: bytes, tag: str | None) -> bool:
        with self._translate_errors(key, ignore=_PRECONDITION_FAILED):
            self._put(key, content, **({"IfMatch": tag} if tag else {"IfNoneMatch": "*"}))
            return True
        return False

    def upload(self, file: Path, key: str) -> None:
        metadata = {"ContentType": content_type(key)}
        with self._translate_errors(key):
            self._client.upload_file(str(file), ExtraArgs=metadata, **self._object(key))

    def download(self, key: str, file: Path) -> bool:
        with self._translate_errors(key, ignore=_NOT_FOUND):
            self._client.download_file(Filename=str(file), **self._object(key))
            return True
        return False

    def delete(self, key: str) -> None:
        with self._translate_errors(key):
            self._client.delete_object(**self._object(key))

    def _object(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    def _put(self, key: str, content: bytes, **condition: str) -> None:
        self._client.put_object(
            Body=content, ContentType=content_type(key), **self._object(key), **condition
        )

    def _listing(self, prefix: str, field: str, **options: Any) -> Iterator[dict[str, Any]]:
        pages = self._client.get_paginator("list_objects_v2")
        with self._translate_errors(prefix):
            for page in pages.paginate(
                Bucket=self._bucket, Prefix=self._prefix + prefix, **options
            ):
                yield from page.get(field, ())

    @contextmanager
    def _translate_errors(self, key: str, ignore: tuple[str, ...] = ()) -> Iterator[None]:
        """Turn the client's errors into one message, and swallow those with a code in `ignore`."""
        try:
            yield
        except (ClientError, BotoCoreError, Boto3Error) as error:
            code = error.response["Error"]["Code"] if isinstance(error, ClientError) else None
            if code not in ignore:
                kind = TowerlineError if code in _FAULTS_OF_THE_STORE else AccessError
                raise kind(f"{self.uri(key)}: {error}") from error
