"""A store under an S3 prefix. Endpoint and credentials come from boto3's standard chain."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import boto3
import platformdirs
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from sidespin.hashing import digest
from sidespin.storage.base import ObjectInfo, Store
from sidespin_models.errors import InfrastructureError


class S3Store(Store):
    def __init__(self, location: str) -> None:
        self.bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self.prefix = prefix.strip("/") + "/" if prefix.strip("/") else ""
        retries = {"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS", 6))}
        config = Config(retries=retries, connect_timeout=10, max_pool_connections=32)
        self.client = boto3.Session().client("s3", config=config)
        self.cache = cache_folder() / digest(self.client.meta.endpoint_url, location)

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
        with self._explained(key):
            try:
                until_decided(self.client.put_object, **request)
            except ClientError as error:
                if _code(error) != "PreconditionFailed":
                    raise
                # A write whose answer was lost is sent again, and then collides with itself.
                resent = error.response["ResponseMetadata"].get("RetryAttempts", 0) > 0
                return resent and self.read(key) == content
        return True

    def exists(self, key: str) -> bool:
        with self._explained(key):
            try:
                self.client.head_object(Bucket=self.bucket, Key=self.prefix + key)
            except ClientError as error:
                if _code(error) != "404":
                    raise
                return False
        return True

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
                        yield ObjectInfo(key, item["Size"], item["LastModified"].timestamp(), item["ETag"])

    def upload(self, key: str, path: Path) -> None:
        with self._explained(key):
            self.client.upload_file(str(path), self.bucket, self.prefix + key)

    def download(self, key: str, path: Path) -> None:
        with self._explained(key):
            self.client.download_file(self.bucket, self.prefix + key, str(path))

    @contextmanager
    def local_copy(self, key: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="sidespin-") as folder:
            self.download(key, Path(folder, "file"))
            yield Path(folder, "file")

    def cached(self, key: str) -> Path:
        path = self.cache / key
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            self.download(key, path)
        return path

    def evict(self, key: str) -> None:
        (self.cache / key).unlink(missing_ok=True)

    @contextmanager
    def _explained(self, key: str) -> Iterator[None]:
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError) as error:
            raise InfrastructureError(
                f"S3 failed on {self.url(key)}: {error}. Check the bucket, AWS_ENDPOINT_URL and the "
                "credentials, then run the same command again."
            ) from error


def cache_folder() -> Path:
    """Where this machine keeps its copies of features and weights."""
    return platformdirs.user_cache_path("sidespin")


def _code(error: BaseException) -> str | None:
    return error.response["Error"]["Code"] if isinstance(error, ClientError) else None
