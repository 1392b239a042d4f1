"""Files behind https://, ftp:// and s3:// addresses: listing them, and reading one from any offset."""

import ftplib
import hashlib
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import ClassVar, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urljoin, urlsplit

import requests
import urllib3
from minio.error import MinioException, S3Error

from molbeam import __version__
from molbeam.errors import UserError
from molbeam.limits import MEBIBYTE
from molbeam.sources import InputFile, is_data_file
from molbeam.store.s3 import S3Store

TIMEOUT_SECONDS = 30
_BLOCK_BYTES = 64 << 10
_LISTING_BYTES = 32 * MEBIBYTE


class PassingError(Exception):
    """Worth another try. The message never quotes the address, which may hold a password."""


class Version(NamedTuple):
    size: int | None
    tag: str | None  # an ETag or a date; without one, nothing shows that the file is unchanged


class Stream(NamedTuple):
    offset: int  # a server may start again from 0
    size: int | None
    blocks: Iterator[bytes]


def public_address(address: str) -> str:
    """Without user, password, query or fragment, any of which can be a secret."""
    scheme, _, rest = address.partition("://")
    location = rest.partition("?")[0].partition("#")[0]
    host, slash, path = location.partition("/")
    if "@" in rest and "@" not in host and ":" in host and not host.rpartition(":")[2].isdigit():
        raise UserError(
            f"A {scheme}:// source has a password with / ? or #. Percent-encode those, as %2F, %3F and %23."
        )
    return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"


class Remote(ABC):
    name: str

    @property
    def identity(self) -> str:
        return self.name

    @abstractmethod
    def version(self) -> Version: ...

    @abstractmethod
    @contextmanager
    def open(self, offset: int, version: Version) -> Iterator[Stream]: ...


class Addressed(Remote):
    def __init__(self, address: str) -> None:
        self._address, self.name = address, public_address(address)
        try:
            self._parts: SplitResult = urlsplit(address)
            _ = self._parts.port
        except ValueError:
            raise UserError(f"{self.name} is not a valid address.") from None

    @property
    def identity(self) -> str:
        return self.name + hashlib.sha256(self._parts.query.encode()).hexdigest()

    @abstractmethod
    def expand(self, suffixes: Sequence[str]) -> list["Addressed"]:
        """The data files in the listing at this address, or else the address itself."""


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for name, value in attrs if tag == "a" and name == "href" and value]


class HttpFile(Addressed):
    _HEADERS: ClassVar = {"Accept-Encoding": "identity", "User-Agent": f"molbeam/{__version__}"}

    @contextmanager
    def _get(self, headers: dict[str, str]) -> Iterator[requests.Response]:
        try:
            with requests.get(
                self._address, headers=self._HEADERS | headers, stream=True, timeout=TIMEOUT_SECONDS
            ) as reply:
                # Busy content networks answer 403 for files that exist.
                if reply.status_code >= 500 or reply.status_code in (403, 408, 429):
                    raise PassingError(f"HTTP {reply.status_code}")
                if not reply.ok:
                    raise UserError(
                        f"{self.name} answered HTTP {reply.status_code}. Check the address and its password."
                    )
                yield reply
        except requests.exceptions.SSLError:
            raise UserError(
                f"{self.name} has a certificate that is not trusted. REQUESTS_CA_BUNDLE names others."
            ) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise PassingError(type(error).__name__) from None

    @staticmethod
    def _version(reply: requests.Response) -> Version:
        length = reply.headers.get("Content-Length", "")
        strong_tag = tag if not (tag := reply.headers.get("ETag", "W/")).startswith("W/") else None
        return Version(int(length) if length.isdigit() else None, strong_tag or reply.headers.get("Last-Modified"))

    def version(self) -> Version:
        # A signed address is valid for GET alone, so this is a GET whose body is left unread.
        with self._get({}) as reply:
            return self._version(reply)

    @contextmanager
    def open(self, offset: int, version: Version) -> Iterator[Stream]:
        resume = {"Range": f"bytes={offset}-", "If-Range": version.tag} if offset and version.tag else {}
        with self._get(resume) as reply:
            resumed = reply.status_code == 206
            if resumed and not reply.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
                raise PassingError("the server sent another part of the file")
            size = version.size if resumed else self._version(reply).size
            yield Stream(offset if resumed else 0, size, reply.raw.stream(_BLOCK_BYTES, decode_content=False))

    def expand(self, suffixes: Sequence[str]) -> list[Addressed]:
        if is_data_file(posixpath.basename(self._parts.path), suffixes):
            return [self]
        with self._get({}) as reply:
            if "html" not in reply.headers.get("Content-Type", ""):
                return [self]
            links = _Links()
            links.feed(reply.raw.read(_LISTING_BYTES, decode_content=True).decode(errors="replace"))
            page = urlsplit(reply.url)
        # Only files below the listing, on its own host, which is also the only host that gets the password.
        folder, host = page.path.rpartition("/")[0] + "/", page.netloc.rpartition("@")[2]
        netloc = self._parts.netloc if (page.scheme, host) == urlsplit(self.name)[:2] else host
        targets = (urlsplit(urljoin(f"{page.scheme}://{host}{page.path}", target)) for target in links.targets)
        below = (target for target in targets if target[:2] == (page.scheme, host) and target.path.startswith(folder))
        files = {target._replace(netloc=netloc, fragment="") for target in below}
        return [HttpFile(file.geturl()) for file in sorted(files) if is_data_file(file.path[len(folder) :], suffixes)]


class FtpFile(Addressed):
    @property
    def _path(self) -> str:
        return unquote(self._parts.path) or "/"

    @contextmanager
    def _connection(self) -> Iterator[ftplib.FTP]:
        connection = ftplib.FTP(timeout=TIMEOUT_SECONDS)
        try:
            connection.connect(self._parts.hostname or "", self._parts.port or 21)
            connection.login(unquote(self._parts.username or ""), unquote(self._parts.password or ""))
            connection.voidcmd("TYPE I")
            yield connection
        except ftplib.error_perm as error:
            raise UserError(f"{self.name} answered FTP {str(error)[:3]}. Check the address and its password.") from None
        except (ftplib.Error, EOFError, OSError) as error:
            raise PassingError(type(error).__name__) from None
        finally:
            connection.close()

    def _ask(self, connection: ftplib.FTP, command: str) -> str | None:
        try:
            return connection.sendcmd(f"{command} {self._path}")[4:].strip()
        except ftplib.error_perm:
            return None

    def version(self) -> Version:
        with self._connection() as connection:
            size = self._ask(connection, "SIZE")
            return Version(int(size) if size else None, self._ask(connection, "MDTM"))

    @contextmanager
    def open(self, offset: int, version: Version) -> Iterator[Stream]:
        with self._connection() as connection:
            size = self._ask(connection, "SIZE")
            unchanged = version.tag is not None and self._ask(connection, "MDTM") == version.tag
            offset = offset if unchanged else 0
            with connection.transfercmd(f"RETR {self._path}", offset or None) as data:
                yield Stream(offset, int(size) if size else None, iter(lambda: data.recv(_BLOCK_BYTES), b""))
            connection.voidresp()

    def expand(self, suffixes: Sequence[str]) -> list[Addressed]:
        with self._connection() as connection:
            if self._ask(connection, "CWD") is None:
                return [self]
            names = sorted(posixpath.basename(name) for name in connection.nlst())
        folder = self._address.rstrip("/")
        return [FtpFile(f"{folder}/{quote(name)}") for name in names if is_data_file(name, suffixes)]


@dataclass
class BucketFile(Remote):
    file: InputFile
    bucket: S3Store

    def __post_init__(self) -> None:
        self.name = self.file.name

    def version(self) -> Version:
        return Version(self.file.size, self.file.tag)

    @contextmanager
    def open(self, offset: int, version: Version) -> Iterator[Stream]:
        try:
            with self.bucket.stream(self.file.location, offset, version.tag) as response:
                yield Stream(offset, version.size, response.stream(_BLOCK_BYTES, decode_content=False))
        except (MinioException, urllib3.exceptions.HTTPError) as error:
            if isinstance(error, S3Error) and error.response.status < 500:
                raise UserError(f"{self.name} changed or cannot be read ({error.code}). Run again.") from None
            raise PassingError(type(error).__name__) from None
