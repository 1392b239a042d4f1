"""BigQuery's REST API, as far as a query needs it, with DuckDB running the SQL."""

import json
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import duckdb

from tests.support.servers import Handler

TABLE = "my-project.rides.trips"
_TYPES = {"TIMESTAMP": "TIMESTAMP", "DOUBLE": "FLOAT", "BIGINT": "INTEGER", "VARCHAR": "STRING"}
_LONGEST_PAGE = 700


def database(csv):
    connection = duckdb.connect()
    connection.execute(f'CREATE TABLE "{TABLE}" AS SELECT * FROM read_csv(?)', [str(csv)])
    connection.execute("CREATE MACRO UNIX_SECONDS(moment) AS CAST(epoch(moment) AS BIGINT)")
    return connection


def _cell(value):
    if isinstance(value, datetime):
        return {"v": str(int(value.replace(tzinfo=UTC).timestamp()) * 1_000_000)}
    return {"v": None if value is None else str(value)}


class BigQuery(Handler):
    def run(self, sql):
        result = self.server.database.cursor().sql(sql.replace("`", '"'))
        fields = [
            {"name": name, "type": _TYPES[str(kind)]} for name, kind in zip(result.columns, result.types, strict=True)
        ]
        return {"fields": fields}, result.fetchall()

    def answer(self, content, status=200):
        self.reply(status, json.dumps(content).encode(), {"Content-Type": "application/json"})

    def do_POST(self):
        job = json.loads(self.body())
        self.server.queries.append(job["configuration"]["query"])
        self.server.job = job | {"status": {"state": "DONE"}}
        self.server.result = self.run(job["configuration"]["query"]["query"])
        self.answer(self.server.job)

    def do_GET(self):
        address = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(address.query).items()}
        if address.path.endswith("/projects/my-project/datasets/rides/tables/trips"):
            schema, rows = self.run(f"SELECT * FROM `{TABLE}`")
            reference = dict(zip(("projectId", "datasetId", "tableId"), TABLE.split("."), strict=True))
            return self.answer(
                {
                    "tableReference": reference,
                    "type": "TABLE",
                    "schema": schema,
                    "numRows": str(len(rows)),
                    "lastModifiedTime": "1",
                }
            )
        if "/jobs/" in address.path:
            return self.answer(self.server.job)
        if "/queries/" not in address.path:
            return self.answer({"error": {"code": 404, "message": "Not found: Table"}}, 404)
        schema, rows = self.server.result
        start = int(query.get("pageToken", 0))
        end = start + min(int(query.get("maxResults", _LONGEST_PAGE)), _LONGEST_PAGE)
        page = {
            "jobReference": self.server.job["jobReference"],
            "jobComplete": True,
            "schema": schema,
            "totalRows": str(len(rows)),
        }
        page["rows"] = [{"f": list(map(_cell, row))} for row in rows[start:end]]
        self.server.requests.append(start)
        return self.answer(page | ({"pageToken": str(end)} if start < end < len(rows) else {}))
