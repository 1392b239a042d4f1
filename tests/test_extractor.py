import gzip
import logging
import ssl
import subprocess
import threading

import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer

from molbeam.errors import UserError
from molbeam.store import open_store
from molbeam_extractor import download, phase
from tests.support.product import call, cli, sample_records
from tests.support.servers import Files, serving

FIRST, SECOND = (gzip.compress("".join(sample_records()[start : start + 600]).encode(), 1) for start in (0, 600))


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(download, "FIRST_WAIT_SECONDS", 0.001)


@pytest.fixture
def web():
    with serving(
        Files, files={"/sdf/b.sdf.gz": SECOND, "/sdf/a.sdf.gz": FIRST, "/sdf/README.txt": b"x"}, faults=[]
    ) as server:
        yield server


@pytest.fixture
def extract(tmp_path):
    return lambda source, **settings: call("extract", store=tmp_path / "store", source=source, **settings).data


def stored(tmp_path):
    return {path.read_bytes() for path in tmp_path.glob("store/*/raw/files/*")}


def names(summary):
    return [name.rpartition("/")[2] for name in summary["files"]]


def test_files_folders_and_globs(extract, tmp_path):
    (tmp_path / "deep").mkdir()
    for name, content in {
        "a [1].sdf.gz": FIRST,
        "deep/B.SDF.GZ": SECOND,
        "notes.txt": b"x",
        ".hidden.sdf": b"x",
    }.items():
        (tmp_path / name).write_bytes(content)
    assert names(extract(tmp_path / "a [1].sdf.gz")) == ["a [1].sdf.gz"]
    assert names(extract([str(tmp_path), f"{tmp_path}/*.gz"])) == ["a [1].sdf.gz", "B.SDF.GZ"]
    assert names(extract(tmp_path, filter_regex="deep/")) == ["B.SDF.GZ"]
    assert names(extract(tmp_path, max_files=1)) == ["a [1].sdf.gz"]
    assert stored(tmp_path) == {FIRST, SECOND}
    with pytest.raises(UserError, match="Found no file"):
        extract(tmp_path / "absent.sdf")


def test_a_listing_is_fetched_once_and_again_only_where_it_changed(extract, web, tmp_path):
    first = extract(f"{web.url}/sdf/")
    assert (names(first), first["fetched"], stored(tmp_path)) == (["a.sdf.gz", "b.sdf.gz"], 2, {FIRST, SECOND})
    again = extract(f"{web.url}/sdf/")
    assert (again["fetched"], again["skipped"], again["key"]) == (0, True, first["key"])
    web.files["/sdf/b.sdf.gz"] = gzip.compress(sample_records()[0].encode())
    changed = extract(f"{web.url}/sdf/")
    assert changed["fetched"] == 1 and changed["key"] != first["key"]


def test_pubchem_takes_one_file_unless_told_otherwise(extract, web, monkeypatch):
    monkeypatch.setattr(phase, "PUBCHEM", f"{web.url}/sdf/")
    assert names(extract("pubchem")) == ["a.sdf.gz"]
    assert names(extract("pubchem", filter_regex="b\\.sdf")) == ["b.sdf.gz"]
    assert names(extract("pubchem", max_files=5)) == ["a.sdf.gz", "b.sdf.gz"]


def test_a_broken_download_is_retried_and_resumed(extract, web, tmp_path):
    web.faults += [503, None, "cut", 429, "cut"]
    extract(f"{web.url}/sdf/a.sdf.gz")
    offsets = [int(headers["Range"][6:-1]) for _, headers in web.requests if "Range" in headers]
    assert stored(tmp_path) == {FIRST} and 0 < offsets[0] < offsets[-1]


@pytest.mark.parametrize(
    ("content", "faults", "cause"),
    [
        (FIRST[:-100], [], "cut short"),
        (b"<html>Try later</html>", [], "web page"),
        (FIRST, [503] * 99, "HTTP 503"),
        (FIRST, [404], "HTTP 404"),
    ],
    ids=range(4),
)
def test_a_bad_download_never_becomes_a_raw_file(extract, web, tmp_path, content, faults, cause):
    web.files["/sdf/a.sdf.gz"], web.faults = content, faults
    with pytest.raises(UserError, match=cause):
        extract(f"{web.url}/sdf/a.sdf.gz")
    assert not list(tmp_path.glob("store/*/raw"))


@pytest.mark.parametrize(
    ("path", "status"), [("/sdf/", 0), ("/sdf/a.sdf.gz?token=hunter22", 0), ("/sdf/none.sdf?token=hunter22", 2)]
)
def test_credentials_reach_the_server_and_nothing_else(web, tmp_path, path, status):
    web.faults.append(503)
    result = cli(
        "extract", "--store", tmp_path, "--source", web.url.replace("//", "//me:hunter22@") + path, status=status
    )
    assert all(headers["Authorization"] == "Basic bWU6aHVudGVyMjI=" for _, headers in web.requests)
    assert "hunter22" not in result.stdout + result.stderr
    assert not any(b"hunter22" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


def test_https_checks_the_certificate(extract, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with serving(Files, context, files={"/a.sdf.gz": FIRST}, faults=[]) as server:
        with pytest.raises(UserError, match="not trusted"):
            extract(f"{server.url}/a.sdf.gz")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        extract(f"{server.url}/a.sdf.gz")
    assert stored(tmp_path) == {FIRST}


def test_ftp_files_and_listings(extract, tmp_path):
    (tmp_path / "ftp/sdf").mkdir(parents=True)
    for name, content in {"a b.sdf.gz": FIRST, "c.sdf.gz": SECOND, "README": b"x"}.items():
        (tmp_path / "ftp/sdf" / name).write_bytes(content)
    users = DummyAuthorizer()
    users.add_user("me", "p@ss", str(tmp_path / "ftp"))
    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    with FTPServer(
        ("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": users, "auth_failed_timeout": 0})
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        address = f"ftp://me:p%40ss@127.0.0.1:{server.address[1]}/sdf"
        assert extract(f"{address}/c.sdf.gz")["files"] == [f"ftp://127.0.0.1:{server.address[1]}/sdf/c.sdf.gz"]
        assert extract(address)["fetched"] == 1
        with pytest.raises(UserError, match="FTP 530"):
            extract(address.replace("p%40ss", "wrong"))
    assert stored(tmp_path) == {FIRST, SECOND}


def test_objects_prefixes_and_globs_in_a_bucket(extract, bucket, tmp_path):
    for key, content in {"in/a.sdf.gz": FIRST, "in/b.sdf.gz": SECOND, "inner/c.sdf": b"x"}.items():
        open_store(bucket).write(key, content)
    assert names(extract(f"{bucket}/in/b.sdf.gz")) == ["b.sdf.gz"]
    assert names(extract(f"{bucket}/in")) == names(extract(f"{bucket}/in/*.gz")) == ["a.sdf.gz", "b.sdf.gz"]
    assert stored(tmp_path) == {FIRST, SECOND}
