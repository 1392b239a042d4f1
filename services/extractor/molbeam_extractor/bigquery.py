"""A `bigquery://project.dataset.table` source: the recipe's query, streamed page by page into a Parquet file."""

import os
import re
from pathlib import Path

import pyarrow.parquet as pq
from google.api_core.exceptions import GoogleAPIError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud import bigquery

from molbeam.errors import UserError
from molbeam.manifests import digest
from molbeam.recipes import Recipe

PAGE_ROWS = 50_000
_TABLE = re.compile(
    r"(?P<project>[a-z][a-z0-9-]{3,28}[a-z0-9])[.:](?P<dataset>\w{1,1024})\.(?P<table>[\w-]{1,1024})", re.ASCII
)
_COLUMN = re.compile(r"[A-Za-z_]\w{0,299}", re.ASCII)


class Query:
    """Runs in GOOGLE_CLOUD_PROJECT, or the credentials' own project. BIGQUERY_EMULATOR_HOST names another endpoint."""

    def __init__(self, address: str, recipe: Recipe) -> None:
        parts = _TABLE.fullmatch(address.removeprefix("bigquery://"))
        if not parts:
            raise UserError("A BigQuery source is bigquery://project.dataset.table, in letters, digits, _ and - alone.")
        self.name, path = address, ".".join(parts.groups())
        try:
            if os.environ.get("BIGQUERY_EMULATOR_HOST"):
                project = os.environ.get("GOOGLE_CLOUD_PROJECT", parts["project"])
                self._client = bigquery.Client(project, AnonymousCredentials())
            else:
                self._client = bigquery.Client()
            table = self._client.get_table(path, retry=bigquery.DEFAULT_RETRY.with_timeout(20), timeout=20)
        except (GoogleAPIError, GoogleAuthError, OSError) as error:
            raise self._failure(error) from None
        columns = {field.name: field.field_type for field in table.schema if _COLUMN.fullmatch(field.name)}
        self.sql = recipe.query(f"`{path}`", columns)
        # A view's date does not follow its data, nor does a table's while rows are being streamed in.
        is_settled = table.table_type in ("TABLE", None) and table.modified and not table.streaming_buffer
        self.receipt = digest(self.sql, str(table.modified), table.num_rows) if is_settled else None

    def _failure(self, error: Exception) -> UserError:
        return UserError(
            f"Cannot read {self.name}: {error} Check the table, your credentials and GOOGLE_CLOUD_PROJECT."
        )

    def save(self, path: Path) -> None:
        try:
            pages = self._client.query(self.sql).result(page_size=PAGE_ROWS).to_arrow_iterable()
            first = next(iter(pages), None)
            if first is None or not len(first):
                raise UserError(f"No row of {self.name} passes the recipe's filters.")
            with pq.ParquetWriter(path, first.schema) as writer:
                writer.write_batch(first)
                for page in pages:
                    writer.write_batch(page)
        except (GoogleAPIError, GoogleAuthError) as error:
            raise self._failure(error) from None
