"""A store under an S3 prefix. Endpoint and credentials come from boto3's standard chain."""

import os
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, CredentialRetrievalError
from s3transfer.exceptions import (
    RetriesExceededError,
    S3CopyFailedError,
    S3DownloadFailedError,
    S3ValidationError,
)
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential
from urllib3.exceptions import HTTPError

from sidespin.hashing import digest
from sidespin.storage.base import AccessDenied, ObjectInfo, Store
from sidespin.storage.disk_cache import disk_cache
from sidespin_models.errors import InfrastructureError, InputError

_FAULTS = (
    Boto3Error,
    BotoCoreError,
    ClientError,
    # boto3 lets those of the libraries beneath it through.
    HTTPError,
    RetriesExceededError,
    S3CopyFailedError,
    S3ValidationError,
)


class S3Store(Store):
    def __init__(self, location: str) -> None:
        self.bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self.prefix = prefix.strip("/") + "/" if prefix.strip("/") else ""
        self.client = _new_client(location)
        self.cache = disk_cache()
        self._cache_folder = digest(self.client.meta.endpoint_url, location)

    def url(self, key: str) -> str:
        return f"s3://{self.bucket}/{self.prefix}{key}"

    def read(self, key: str) -> bytes | None:
        with self._explained(key):
            try:
                return self.client.get_object(Bucket=self.bucket, Key=self.prefix + key)["Body"].read()
            except self.client.exceptions.NoSuchKey:
                return None

    def write(self, key: str, content: bytes) -> None:
        with self._explained(key):
            self.client.put_object(Bucket=self.bucket, Key=self.prefix + key, Body=content)

    def create(self, key: str, content: bytes) -> bool:
        # S3 answers a write that overlaps another with a conflict, which decides nothing.
        until_decided = Retrying(
            retry=retry_if_exception(lambda error: _code(error) == "ConditionalRequestConflict"),
            wait=wait_random_exponential(0.05),
            stop=stop_after_attempt(8),
            reraise=True,
        )
        request = {"Bucket": self.bucket, "Key": self.prefix + key, "Body": content, "IfNoneMatch": "*"}
        writer = uuid.uuid4().hex
        with self._explained(key):
            try:
                until_decided(self.client.put_object, **request, Metadata={"writer": writer})
            except ClientError as error:
                if _code(error) != "PreconditionFailed":
                    raise
                # A write whose answer was lost is sent again, and then collides with itself.
                return writer in (self._metadata(key) or {}).values()
        return True

    def exists(self, key: str) -> bool:
        with self._explained(key):
            return self._metadata(key) is not None

    def delete(self, key: str) -> None:
        with self._explained(key):
            self.client.delete_object(Bucket=self.bucket, Key=self.prefix + key)
        self.evict(key)

    def move(self, key: str, to: str) -> None:
        with self._explained(key):
            try:
                self.client.copy(
                    {"Bucket": self.bucket, "Key": self.prefix + key}, self.bucket, self.prefix + to
                )
            except ClientError as error:
                if _code(error) not in ("404", "NoSuchKey"):
                    raise
                return
        self.delete(key)

    def entries(self, prefix: str) -> Iterator[ObjectInfo]:
        with self._explained(prefix):
            listing = self.client.get_paginator("list_objects_v2")
            for page in listing.paginate(Bucket=self.bucket, Prefix=self.prefix + prefix):
                for item in page.get("Contents", []):
                    if not item["Key"].endswith("/"):  # Consoles mark folders with empty objects.
                        key = item["Key"].removeprefix(self.prefix)
                        changed, in_parts = item["LastModified"].timestamp(), "-" in item["ETag"]
                        yield ObjectInfo(key, item["Size"], changed, item["ETag"], in_parts)

    def unfinished_uploads(self, prefix: str) -> Iterator[tuple[str, float]]:
        with self._explained(prefix):
            # Of the whole bucket, since some servers take a prefix here for a whole key.
            listing = self.client.get_paginator("list_multipart_uploads").paginate(Bucket=self.bucket)
            for upload in (upload for page in listing for upload in page.get("Uploads", [])):
                if upload["Key"].startswith(self.prefix + prefix):
                    yield upload["Key"].removeprefix(self.prefix), self._last_part(upload)

    def upload(self, key: str, path: Path) -> None:
        with self._explained(key):
            self.client.upload_file(str(path), self.bucket, self.prefix + key)

    def download(self, key: str, path: Path) -> None:
        with self._explained(key):
            self.client.download_file(self.bucket, self.prefix + key, str(path))

    def local_copy(self, key: str) -> AbstractContextManager[Path]:
        return self.cache.temporary(partial(self.download, key))

    def cached(self, key: str) -> Path:
        return self.cache.get(f"{self._cache_folder}/{key}", partial(self.download, key))

    def holding_cached(self) -> AbstractContextManager[None]:
        return self.cache.holding()

    def evict(self, key: str) -> None:
        self.cache.drop(f"{self._cache_folder}/{key}")

    def _metadata(self, key: str) -> dict[str, str] | None:
        try:
            return self.client.head_object(Bucket=self.bucket, Key=self.prefix + key).get("Metadata", {})
        except ClientError as error:
            if _code(error) != "404":
                raise
            return None

    def _last_part(self, upload: dict[str, Any]) -> float:
        times = [upload["Initiated"]] if "Initiated" in upload else []  # SeaweedFS leaves it out.
        request = {"Bucket": self.bucket, "Key": upload["Key"], "UploadId": upload["UploadId"]}
        with suppress(self.client.exceptions.NoSuchUpload):  # It has just ended.
            for page in self.client.get_paginator("list_parts").paginate(**request):
                times += [part["LastModified"] for part in page.get("Parts", [])]
        return max((time.timestamp() for time in times), default=0.0)

    @contextmanager
    def _explained(self, key: str) -> Iterator[None]:
        try:
            yield
        except S3DownloadFailedError as error:
            raise InfrastructureError(
                f"{self.url(key)} was replaced while it was read. Run the same command again."
            ) from error
        except _FAULTS as error:
            if _code(error) in ("AccessDenied", "403"):
                raise AccessDenied(
                    f"S3 refused a request for {self.url(key)}: {error}. Check the credentials, and give "
                    "them the IAM policy in docs/cluster.md. Without s3:ListBucket, Amazon S3 also refuses "
                    "to say that a file is absent."
                ) from error
            if _code(error) == "NotImplemented":
                raise AccessDenied(
                    f"The S3 server does not support a request for {self.url(key)}: {error}"
                ) from error
            raise InfrastructureError(
                f"S3 failed on {self.url(key)}: {error}. Check the bucket, AWS_ENDPOINT_URL and the "
                "credentials, then run the same command again."
            ) from error


def _new_client(location: str) -> Any:
    try:
        retries = {"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS", 6))}
        config = Config(retries=retries, connect_timeout=10, max_pool_connections=32)
        return boto3.Session().client("s3", config=config)
    except CredentialRetrievalError as error:
        raise InfrastructureError(f"No credentials for {location} could be fetched: {error}") from error
    except (BotoCoreError, ValueError) as error:
        raise InputError(
            f"{location} cannot be opened: {error}. Check ~/.aws and the AWS_* variables: AWS_PROFILE must "
            "exist, AWS_ENDPOINT_URL starts with http:// or https://, and AWS_MAX_ATTEMPTS is a count."
        ) from error


def _code(error: BaseException) -> str | None:
    return error.response["Error"]["Code"] if isinstance(error, ClientError) else None
