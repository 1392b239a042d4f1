"""A store in an S3 bucket, through the `minio` client."""

import io
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import certifi
import tenacity
import urllib3
from minio import Minio
from minio.credentials.providers import AWSConfigProvider, Provider, StaticProvider
from minio.error import InvalidResponseError, S3Error, ServerError

from molbeam.errors import UnavailableError, UserError
from molbeam.limits import MEBIBYTE
from molbeam.store.base import Entry, Store

T = TypeVar("T")

FIRST_CONTACT_SECONDS = 10
OUTAGE_SECONDS = 120  # a job that has begun sits out a restart of the store
_TIMEOUT = urllib3.Timeout(connect=4, read=30)
_FIRST_CONTACT_TIMEOUT = urllib3.Timeout(connect=4, read=8)
_REFUSALS = {"AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"}


def _is_passing(error: BaseException) -> bool:
    if isinstance(error, S3Error):
        return error.response.status >= 500 or error.response.status in (408, 429)
    return isinstance(error, urllib3.exceptions.HTTPError | ServerError | InvalidResponseError | ConnectionError)


class S3Store(Store):
    """`MOLBEAM_STORE_*` variables override the `AWS_*` ones where `is_store` is set."""

    def __init__(self, address: str, is_store: bool) -> None:
        self.bucket, _, prefix = address.removeprefix("s3://").strip("/").partition("/")
        if "@" in address.split("/")[2] or ":" in self.bucket:
            raise UserError("An s3:// address holds no keys or port. Set AWS_ENDPOINT_URL and the AWS_* key variables.")
        self.address = address.rstrip("/")
        self._prefix = prefix + "/" if prefix else ""
        self._is_store = is_store

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers read the keys from their own environment, so that none travels inside a pipeline.
        return S3Store, (self.address, self._is_store)

    def _families(self) -> tuple[str, ...]:
        return ("MOLBEAM_STORE_", "AWS_") if self._is_store else ("AWS_",)

    def _variable(self, *names: str) -> str | None:
        values = (os.environ.get(family + name) for family in self._families() for name in names)
        return next(filter(None, values), None)

    def _credentials(self) -> Provider | None:
        for family in self._families():  # a key, its secret and its token come from one family
            if key := os.environ.get(family + "ACCESS_KEY_ID"):
                secret, token = (os.environ.get(family + name) for name in ("SECRET_ACCESS_KEY", "SESSION_TOKEN"))
                return StaticProvider(key, secret or "", token or None)
            if file := os.environ.get(family + "SHARED_CREDENTIALS_FILE"):
                return AWSConfigProvider(file, os.environ.get(family + "PROFILE") or "default")
        return AWSConfigProvider() if (Path.home() / ".aws/credentials").is_file() else None

    @cached_property
    def _endpoint(self) -> tuple[str, bool]:
        url = self._variable("ENDPOINT_URL_S3", "ENDPOINT_URL") or "https://s3.amazonaws.com"
        parts = urlsplit(url if "://" in url else f"https://{url}")
        return parts.netloc.rpartition("@")[2], parts.scheme == "https"

    def _pool(self, timeout: urllib3.Timeout) -> urllib3.PoolManager:
        authorities = self._variable("CA_BUNDLE") or os.environ.get("SSL_CERT_FILE") or certifi.where()
        return urllib3.PoolManager(timeout=timeout, retries=False, maxsize=8, ca_certs=authorities)

    def _connect(self, pool: urllib3.PoolManager) -> Minio:
        host, secure = self._endpoint
        region = self._variable("REGION", "DEFAULT_REGION")
        return Minio(host, secure=secure, region=region, credentials=self._credentials(), http_client=pool)

    @cached_property
    def _http(self) -> urllib3.PoolManager:
        return self._pool(_TIMEOUT)

    @cached_property
    def _client(self) -> Minio:
        return self._connect(self._http)

    def _call(self, action: Callable[[], T], patience: float = OUTAGE_SECONDS) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_passing),
            wait=tenacity.wait_random_exponential(0.2, max=3),
            stop=tenacity.stop_after_delay(patience),
        )
        place = f"{self.address} at {self._endpoint[0]}"
        try:
            return retrying(action)
        except tenacity.RetryError as error:
            cause = error.last_attempt.exception()
            raise UnavailableError(
                f"Cannot use {place} ({cause.code if isinstance(cause, S3Error) else type(cause).__name__}). "
                "Check that the server is up, has room, and is the one that AWS_ENDPOINT_URL names."
            ) from None
        except S3Error as error:
            if error.code in ("NoSuchKey", "NoSuchBucket"):
                raise FileNotFoundError(2, "No such object or bucket", self.address) from None
            fix = " Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY." if error.code in _REFUSALS else ""
            raise UserError(f"{place} refused the request ({error.code}).{fix}") from None
        except ValueError as error:
            raise UserError(f"Cannot use {place}: {error}.") from None

    def _impatient_client(self) -> Minio:
        return self._connect(self._pool(_FIRST_CONTACT_TIMEOUT))

    def check(self, patience: float = 0) -> None:
        try:
            self._call(
                lambda: next(self._impatient_client().list_objects(self.bucket, self._prefix), None),
                max(patience, FIRST_CONTACT_SECONDS),
            )
        except FileNotFoundError:
            raise UserError(f"There is no bucket `{self.bucket}` at {self._endpoint[0]}. Create it first.") from None

    @contextmanager
    def stream(self, key: str, offset: int = 0, tag: str | None = None) -> Iterator[urllib3.BaseHTTPResponse]:
        """One attempt to read from `offset`, if the object still has `tag`."""
        headers: Any = {"If-Match": f'"{tag}"'} if tag else None
        response = self._client.get_object(self.bucket, self._prefix + key, offset=offset, request_headers=headers)
        try:
            yield response
        finally:
            response.close()
            response.release_conn()

    def _read_tagged(self, key: str) -> tuple[bytes | None, str]:
        def fetch() -> tuple[bytes, str]:
            with self.stream(key) as response:
                return response.read(), response.headers["ETag"]

        try:
            return self._call(fetch)
        except FileNotFoundError:
            return None, ""

    def read(self, key: str) -> bytes | None:
        return self._read_tagged(key)[0]

    def write(self, key: str, data: bytes) -> None:
        self._call(lambda: self._client.put_object(self.bucket, self._prefix + key, io.BytesIO(data), len(data)))

    def swap(self, key: str, expected: bytes | None, data: bytes) -> bool:
        current, tag = self._read_tagged(key)
        if current != expected:
            return False
        condition = {"If-None-Match": "*"} if expected is None else {"If-Match": tag}

        def put() -> int:
            # put_object would turn the condition into metadata and write regardless.
            url = self._client.presigned_put_object(self.bucket, self._prefix + key)
            status = self._http.request("PUT", url, body=data, headers=condition).status
            if status >= 500 or status in (409, 429):
                raise ServerError("conditional write failed", status)
            return status

        status = self._call(put)
        if status not in (200, 412):
            raise UserError(f"{self.address} refused a write (HTTP {status}). Check that these keys may write to it.")
        # A retry after a lost answer is refused because of this very write.
        return status == 200 or self.read(key) == data

    def upload(self, key: str, path: Path) -> None:
        part_size = max(16 * MEBIBYTE, path.stat().st_size // 9000)
        self._call(
            lambda: self._client.fput_object(
                self.bucket, self._prefix + key, str(path), part_size=part_size, num_parallel_uploads=1
            )
        )

    def download(self, key: str, path: Path) -> None:
        def fetch() -> None:
            with self.stream(key) as response, path.open("wb") as file:
                shutil.copyfileobj(response, file, MEBIBYTE)

        self._call(fetch)

    def entry(self, key: str, first_contact: bool = False) -> Entry | None:
        def stat() -> Any:
            client = self._impatient_client() if first_contact else self._client
            return client.stat_object(self.bucket, self._prefix + key)

        try:
            found = self._call(stat, FIRST_CONTACT_SECONDS if first_contact else OUTAGE_SECONDS)
        except FileNotFoundError:
            return None
        return Entry(key, found.size or 0, found.etag or "")

    def size(self, key: str) -> int | None:
        entry = self.entry(key)
        return entry.size if entry else None

    def _list(self, prefix: str, recursive: bool) -> list[Any]:
        below = self._prefix + (prefix.rstrip("/") + "/" if prefix else "")
        return self._call(lambda: list(self._client.list_objects(self.bucket, below, recursive=recursive)))

    def entries(self, prefix: str) -> list[Entry]:
        objects = (item for item in self._list(prefix, True) if not item.is_dir)
        return sorted(Entry(item.object_name.removeprefix(self._prefix), item.size, item.etag) for item in objects)

    def children(self, prefix: str) -> list[str]:
        return sorted(item.object_name.split("/")[-2] for item in self._list(prefix, False) if item.is_dir)

    def delete(self, key: str) -> None:
        self._call(lambda: self._client.remove_object(self.bucket, self._prefix + key))
