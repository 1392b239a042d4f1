"""The store that the phases talk through: a folder, or a prefix in an S3 bucket."""

from molbeam.errors import UserError
from molbeam.store.base import Entry, Store
from molbeam.store.folder import FolderStore

__all__ = ["Entry", "Store", "open_store"]


def open_store(address: str) -> Store:
    if address.startswith("s3://"):
        from molbeam.store.s3 import S3Store

        return S3Store(address, is_store=True)
    if "://" in address:
        raise UserError(f"--store takes a folder or s3://bucket/prefix, not {address.partition('://')[0]}://.")
    return FolderStore(address)
