"""Inputs of any size, made by repeating records under distinct ids."""

import gzip
import itertools
import re
from datetime import datetime, timedelta

from isal import igzip

from molbeam.recipes.base import SAMPLES


def molecules(data):
    paths = sorted((data / "pubchem").glob("*.gz")) if data else [SAMPLES / "molecules.sdf.gz"]
    records = [
        record + b"$$$$\n" for path in paths for record in gzip.decompress(path.read_bytes()).split(b"$$$$\n")[:-1]
    ]
    # A stride spreads any prefix over the whole collection, which is sorted by CID and so roughly by size.
    records = [records[index * 7919 % len(records)] for index in range(len(records))]
    parts = [re.split(rb"(?<=<PUBCHEM_COMPOUND_CID>\n)\d+", record.partition(b"\n")[2]) for record in records]
    return b"", (
        (b"%d" % number).join([b"", b"\n" + pieces[0], *pieces[1:]])
        for number, pieces in enumerate(itertools.cycle(parts), 1)
    )


def trips(data):
    header, *rows = gzip.decompress(
        (data / "taxi/train.csv.gz" if data else SAMPLES / "taxi.csv.gz").read_bytes()
    ).splitlines(keepends=True)
    parts = [(datetime.fromisoformat(row[:19].decode()), row[19:]) for row in rows]
    return header, (
        str(time + timedelta(seconds=copy)).encode() + rest for copy in itertools.count() for time, rest in parts
    )


def write(folder, suffix, source, count, files):
    header, records = source
    folder.mkdir()
    for number in range(files):
        with igzip.open(folder / f"part-{number}.{suffix}.gz", "wb", compresslevel=3) as file:
            file.write(header)
            for start in range(0, count // files, 1000):
                file.write(b"".join(itertools.islice(records, min(1000, count // files - start))))
    return folder
