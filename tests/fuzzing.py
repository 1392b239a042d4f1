"""A seeded mutation fuzzer for the readers and the embedded server's request decoding.

A reader may refuse its input with a UserError, and the server with a ServingError. Anything else is a finding, and so
is an input that takes more than HANG_SECONDS.
"""

import argparse
import faulthandler
import gzip
import io
import json
import random
import time
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path

from molbeam.errors import UserError
from molbeam.files import temporary_folder
from molbeam.formats.documents import documents
from molbeam.formats.sdf.tagging import record_texts
from tests.support.product import read, sample_records, sdf_record
from tests.test_conformers import assert_conformers_agree
from tests.test_sdf import CHARGED, assert_paths_agree
from tests.test_tables import SPELLINGS

HANG_SECONDS = 20
TOKENS = [
    *(
        b"\n",
        b"\r",
        b"\0",
        b"\xff",
        b"\xef\xbb\xbf",
        b'"',
        b",",
        b";",
        b"\t",
        b" ",
        b"-",
        b"999",
        b"1e999",
        b"NaN",
        b"9" * 30,
    ),
    *(
        b"\n$$$$\n",
        b"\nM  END\n",
        b" V2000\n",
        b" V3000\n",
        b"\nM  CHG  1   1  -1\n",
        b"\n> <",
        b"[",
        b"]",
        b"{",
        b"}",
        b"null",
        b"/",
    ),
]


def mutated(seeds, chance):
    data = bytearray(chance.choice(seeds))
    for _ in range(chance.choice([1, 1, 2, 4, 12])):
        start = chance.randrange(len(data) + 1)
        end = start + chance.choice([0, 1, 1, 3, 40, 400])
        other = chance.choice(seeds)
        piece = other[(offset := chance.randrange(len(other))) : offset + chance.choice([1, 10, 200])]
        data[start:end] = chance.choice(
            [b"", chance.choice(TOKENS), piece, chance.randbytes(1), b"%d" % chance.randrange(10)]
        )
    return bytes(data)


def sdf_target(folder):
    from rdkit import Chem

    v3000 = Chem.MolToV3KMolBlock(Chem.MolFromSmiles("C[NH3+].[Cl-]")) + "$$$$\n"
    texts = [
        "".join(sample_records()[:2]),
        *CHARGED,
        v3000,
        sdf_record("c1ccccc1O", hydrogens=False, PUBCHEM_MMFF94_ENERGY="1,5"),
    ]

    def check(data):
        (path := folder / "input.sdf").write_bytes(data)
        count = len(read(path))
        assert len(read(path, "structures")) == count
        (document,) = documents("input.sdf", path, ())
        assert len(list(record_texts(document, "utf-8", frozenset({"CRIPPEN_LOGP"})))) == count
        text = b"".join(document.text_blocks("utf-8")) or b"\n"
        assert_paths_agree(text)
        assert_conformers_agree(text)

    return [text.encode() for text in texts] + [gzip.compress(texts[1].encode(), mtime=0)], check


def table_target(folder):
    seeds = [content if isinstance(content, bytes) else content.encode() for content in SPELLINGS.values()]
    seeds += [
        b"7.5,Sun,0,-73.98,40.74,-74.0,40.7,1.0,2012-09-16 00:06:07.000000-73.9\n" * 3,
        b"smiles,name\nCCO,a\nc1ccccc1[N+](=O)[O-],b\n",
        b"CCO ethanol\nCC |c:1| x\n",
    ]

    def check(data):
        for name, recipe in (("input.csv", "taxi"), ("input.csv", "structures"), ("input.smi", "structures")):
            (folder / name).write_bytes(data)
            with suppress(UserError):
                read(folder / name, recipe, keep=["name"])

    return seeds, check


def request_target(folder):
    import tensorflow as tf
    from google.protobuf.message import DecodeError
    from tensorflow_serving.apis.predict_pb2 import PredictRequest

    from molbeam_serving.embedded import grpc_api, rest_api
    from molbeam_serving.embedded.models import Models, ServingError

    specs = {
        "x": tf.TensorSpec([None, 2], tf.float32),
        "n": tf.TensorSpec([None], tf.int64),
        "s": tf.TensorSpec([None], tf.string),
    }
    function = tf.function(lambda x, n, s: {"y": x[:, 0] + tf.cast(n, tf.float32), "s": s}).get_concrete_function(
        **specs
    )
    tf.saved_model.save(tf.Module(), str(folder / "model/1"), function)
    models = Models()
    models.refresh({"m": folder / "model"})
    row, columns = {"x": [1.5, 2], "n": 3, "s": {"b64": "aGk="}}, {"x": [[1.5, 2.0]] * 2, "n": [3, 4], "s": ["a", "b"]}
    message = PredictRequest(
        model_spec={"name": "m"},
        inputs={name: tf.make_tensor_proto(columns[name], spec.dtype) for name, spec in specs.items()},
    )
    bodies = [{"instances": [row, row], "signature_name": "serving_default"}, {"inputs": columns}]

    def check(data):
        with suppress(ServingError):
            json.dump(rest_api.respond(models, "POST", "/v1/models/m:predict", data), io.StringIO())
        with suppress(ServingError, DecodeError):
            grpc_api.predict(models, PredictRequest.FromString(data))

    return [*(json.dumps(body).encode() for body in bodies), message.SerializeToString(deterministic=True)], check


TARGETS = {"sdf": sdf_target, "table": table_target, "request": request_target}


def fuzz(target, keep_going, seed=0, on_finding=None):
    """Returns how many inputs were tried."""
    with temporary_folder() as folder:
        seeds, check = TARGETS[target](folder)
        tried = 0
        while keep_going(tried):
            data = mutated(seeds, random.Random(f"{seed}-{tried}"))
            if on_finding:
                faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            try:
                with suppress(UserError):
                    check(data)
            except Exception as error:
                if not on_finding:
                    raise
                on_finding(data, error)
            tried += 1
        faulthandler.cancel_dump_traceback_later()
        return tried


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--findings", type=Path, default=Path("fuzz-findings"))
    flags, findings = parser.parse_args(), {}

    def record(target, data, error):
        if (kind := f"{target}: {traceback.extract_tb(error.__traceback__)[-1]}") not in findings:
            flags.findings.mkdir(exist_ok=True)
            findings[kind] = flags.findings / f"{target}-{len(findings)}"
            findings[kind].write_bytes(data)
            print(f"{findings[kind]}: {error!r:.300}", flush=True)

    for target in flags.targets:
        deadline = time.monotonic() + flags.seconds
        tried = fuzz(
            target, lambda _, deadline=deadline: time.monotonic() < deadline, flags.seed, partial(record, target)
        )
        print(f"{target}: {tried:,} inputs in {flags.seconds:.0f} s", flush=True)
    raise SystemExit(f"{len(findings)} findings" if findings else 0)


if __name__ == "__main__":
    main()
