"""The folder that a job's workers share for its intermediate files."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import orjson
import pyarrow as pa
from apache_beam.io.filesystem import BeamIOError, CompressionTypes
from apache_beam.io.filesystems import FileSystems

from molbeam.errors import UserError
from molbeam.files import temporary_folder


@dataclass(frozen=True)
class Scratch:
    root: str

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        """A retried bundle writes the same name again, so readers must never see half a file."""
        draft = self.path(f"drafts/{secrets.token_hex(8)}")
        with FileSystems.create(draft, compression_type=CompressionTypes.UNCOMPRESSED) as file:
            file.write(data)
        FileSystems.rename([draft], [self.path(name)])

    def read(self, name: str) -> bytes:
        with FileSystems.open(self.path(name), compression_type=CompressionTypes.UNCOMPRESSED) as file:
            return file.read()

    def write_table(self, name: str, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
            writer.write_table(table.combine_chunks())
        self.write(name, sink.getvalue())

    def read_table(self, name: str) -> pa.Table:
        return pa.ipc.open_stream(self.read(name)).read_all()

    def write_json(self, name: str, content: Any) -> None:
        self.write(name, orjson.dumps(content))

    def read_json(self, name: str) -> Any:
        return orjson.loads(self.read(name))


@contextmanager
def open_scratch(parent: str | None) -> Iterator[Scratch]:
    if not parent or "://" not in parent:
        with temporary_folder(parent) as folder:
            yield Scratch(str(folder))
        return
    if not parent.startswith("gs://"):
        raise UserError("--scratch takes a folder or a gs:// prefix: tf.Transform can write to nothing else.")
    scratch = Scratch(f"{parent.rstrip('/')}/molbeam-{secrets.token_hex(8)}")
    try:
        yield scratch
    finally:
        with suppress(BeamIOError):
            FileSystems.delete([scratch.root + "/"])
