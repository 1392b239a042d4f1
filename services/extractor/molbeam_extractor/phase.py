"""The extract phase. Files are stored once under their checksum, and a raw output's manifest lists them."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from molbeam import runs, sources
from molbeam.catalog import Attempt, Catalog
from molbeam.commands import Summary
from molbeam.console import log, progress
from molbeam.errors import UserError
from molbeam.files import sha256, temporary_folder
from molbeam.formats.documents import verify
from molbeam.manifests import Document, RawManifest, StoredFile, digest
from molbeam.recipes import Recipe
from molbeam.sources import InputFile
from molbeam.store.s3 import S3Store
from molbeam_extractor.download import download, retried
from molbeam_extractor.remote import BucketFile, FtpFile, HttpFile, Remote, Version, public_address

if TYPE_CHECKING:
    from molbeam_extractor.bigquery import Query

PUBCHEM = "https://ftp.ncbi.nlm.nih.gov/pubchem/Compound_3D/01_conf_per_cmpd/SDF/"
PARALLEL_DOWNLOADS = 4

Origin: TypeAlias = "InputFile | Remote | Query"


class Receipt(Document):
    """Which stored file a remote one was, when it had a given size and ETag or date."""

    file: StoredFile


def _resolve(source: str, recipe: Recipe) -> list[Origin]:
    settings, suffixes = recipe.settings, recipe.suffixes
    address = PUBCHEM if source == "pubchem" else source
    scheme = address.partition("://")[0].lower() if "://" in address else ""
    found: list[Origin]
    if scheme == "bigquery":
        from molbeam_extractor.bigquery import Query

        return [Query(address, recipe)]
    if scheme in ("http", "https", "ftp"):
        remote = FtpFile(address) if scheme == "ftp" else HttpFile(address)
        found = list(retried(remote.name, partial(remote.expand, suffixes)))
    elif scheme in ("", "s3"):
        files = sources.find(address, suffixes, settings.store)
        found = [BucketFile(file, file.store) if isinstance(file.store, S3Store) else file for file in files]
    else:
        raise UserError(f"--source cannot read {scheme}://. It takes paths, s3://, https://, ftp:// and bigquery://.")
    shown = public_address(address) if scheme else address
    if not found:
        raise sources.nothing_found(shown, suffixes)
    matching = [origin for origin in found if re.search(settings.filter_regex or "", origin.name)]
    if not matching:
        raise UserError(f"--filter-regex matches none of the {len(found)} files at {shown}, such as {found[0].name}.")
    return matching[: settings.max_files or (1 if source == "pubchem" else None)]


def _origins(recipe: Recipe) -> dict[str, Origin]:
    """By the names that records will give as their `source`."""
    if not recipe.settings.source:
        if recipe.sample is None:
            raise UserError(f"The {recipe.name} recipe has no sample. Name your data with --source.")
        log.info("extract: no --source, so using the bundled synthetic sample")
        name = f"synthetic-sample/{recipe.sample.name}"
        return {name: InputFile(name, str(recipe.sample), recipe.sample.stat().st_size)}
    unique: dict[str, Origin] = {}
    for origin in (origin for source in recipe.settings.source for origin in _resolve(source, recipe)):
        identity = origin.location if isinstance(origin, InputFile) else getattr(origin, "identity", origin.name)
        unique.setdefault(identity, origin)
    named: dict[str, Origin] = {}
    for origin in unique.values():  # addresses that differ only in their queries look alike
        folder, _, file = origin.name.rpartition("/")
        named[f"{folder}/({len(named) + 1}) {file}" if origin.name in named else origin.name] = origin
    return named


class _Collector:
    def __init__(self, catalog: Catalog, recipe: Recipe) -> None:
        self._catalog, self._recipe = catalog, recipe
        self.fetched: list[str] = []
        # A checksum can only be found wrong by reading, which leaves a mark on the output that listed the file.
        marked = (key.split("/")[1] for key in catalog.sizes("raw") if key.endswith("/damaged.json"))
        damaged = (catalog.manifest(RawManifest, key) for key in marked)
        self._suspect = {file.key for raw in damaged if raw for file in raw.files.values()}

    def _is_stored(self, file: StoredFile) -> bool:
        store, key = self._catalog.store, self._catalog.key(file.key)
        if self._recipe.settings.force or store.size(key) != file.size:
            return False
        if file.key not in self._suspect:
            return True
        with store.local_copy(key) as path:
            return sha256(path) == file.sha256

    def _keep(self, name: str, path: Path) -> StoredFile:
        checksum = sha256(path)
        file = StoredFile(key=f"raw/files/{checksum}", size=path.stat().st_size, sha256=checksum)
        if not self._is_stored(file):
            verify(name, path, self._recipe.suffixes)
            if self._catalog.upload(file.key, path) != file:
                self._catalog.store.delete(self._catalog.key(file.key))
                raise UserError(f"{name} changed while it was being read. Wait until it is written, and run again.")
        return file

    def _fetch(self, name: str, receipt_key: str | None, save: Callable[[Path], None]) -> StoredFile:
        receipt_path = f"raw/receipts/{receipt_key}.json"
        receipt = self._catalog.read(receipt_path, Receipt) if receipt_key else None
        if receipt and self._is_stored(receipt.file):
            return receipt.file
        with temporary_folder() as folder:
            save(folder / "download")
            file = self._keep(name, folder / "download")
        self.fetched.append(name)
        if receipt_key:
            self._catalog.write(receipt_path, Receipt(file=file))
        return file

    def collect(self, origins: dict[str, Origin]) -> dict[str, StoredFile]:
        remotes = {name: origin for name, origin in origins.items() if isinstance(origin, Remote)}
        pool = ThreadPoolExecutor(PARALLEL_DOWNLOADS)
        try:
            looked_up = pool.map(lambda remote: retried(remote.name, remote.version), remotes.values())
            versions: dict[str, Version] = dict(zip(remotes, looked_up, strict=True))
            with progress(
                "extract: downloading", sum(version.size or 0 for version in versions.values()) or None
            ) as advance:

                def collect_one(name: str) -> StoredFile:
                    origin = origins[name]
                    if isinstance(origin, InputFile):
                        return self._keep(name, Path(origin.location))
                    if not isinstance(origin, Remote):
                        return self._fetch(name, origin.receipt, origin.save)
                    version = versions[name]
                    receipt_key = digest(origin.identity, version) if version.tag else None
                    return self._fetch(name, receipt_key, lambda path: download(origin, version, path, advance))

                return dict(zip(origins, pool.map(collect_one, origins), strict=True))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def extract(recipe: Recipe) -> Summary:
    """Fetch the sources into the store."""
    settings = recipe.settings
    catalog = Catalog.open(settings.store, recipe.model_name, settings.wait)
    with runs.recorded(catalog, settings, "extract") as run:
        collector, synthetic = _Collector(catalog, recipe), not settings.source
        files = collector.collect(_origins(recipe))
        content = digest([(name, file.sha256) for name, file in files.items()], synthetic)
        raw = catalog.look_up(RawManifest, content, settings.force)
        skipped = not isinstance(raw, Attempt)
        if isinstance(raw, Attempt):
            raw = raw.commit(
                RawManifest(key=raw.key, digest=content, recipe=recipe.name, synthetic=synthetic, files=files)
            )
        run.output = raw.key
    size = sum(file.size for file in files.values())
    what = "the synthetic sample" if synthetic else f"{len(files):,} file{'s' * (len(files) != 1)}"
    data = {"files": list(files), "bytes": size, "fetched": len(collector.fetched), "synthetic": synthetic}
    return run.summary(raw, skipped, [f"{what}, {size / 1e6:,.1f} MB"], data)
