import gzip
import http.client
import json
import zipfile

import grpc
import pytest
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from molbeam import limits
from molbeam.store import open_store
from molbeam_serving.embedded.server import serving
from tests import fuzzing
from tests.support.product import cli, sdf_record
from tests.support.servers import ASPIRIN_COUNTS


def v3000(atoms, bonds):
    lines = [
        f"COUNTS {atoms} {len(bonds)} 0 0 0",
        "BEGIN ATOM",
        *(f"{n} Fe 0 0 0 0" for n in range(1, min(atoms, 3000) + 1)),
        "END ATOM",
    ]
    lines += ["BEGIN BOND", *(f"{n} 1 {a} {b}" for n, (a, b) in enumerate(bonds, 1)), "END BOND"]
    return (
        "\n\n\n  0  0  0     0  0            999 V3000\n"
        + "".join(f"M  V30 {line}\n" for line in ["BEGIN CTAB", *lines, "END CTAB"])
        + "M  END\n"
    ).encode()


def zip_bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.sdf", b"\n" * (100 << 20))


# Each writes a file past one limit. The last three are one record's error; the others refuse the file.
OVER_LIMIT = {
    "line": (
        "molecules",
        "a.sdf",
        lambda path: path.write_bytes(b"x" * (limits.LINE_BYTES + 1) + b"\n"),
        "line over the limit",
    ),
    "table line": ("taxi", "a.csv", lambda path: path.write_bytes(b"x," * limits.LINE_BYTES), "line over the limit"),
    "columns": (
        "taxi",
        "a.csv",
        lambda path: path.write_bytes(b"key," + b"x," * limits.COLUMNS + b"\n"),
        "columns, over the limit",
    ),
    "record": (
        "molecules",
        "a.sdf",
        lambda path: path.write_bytes(b"x\n" * limits.RECORD_BYTES),
        "record over the limit",
    ),
    "gzip": (
        "molecules",
        "a.sdf.gz",
        lambda path: path.write_bytes(gzip.compress(b"$$$$\n" * (4 << 20)) * 500),
        "inflates",
    ),
    "zip": ("molecules", "a.zip", zip_bomb, "inflates"),
    "atoms": ("molecules", "a.sdf", lambda path: path.write_bytes(v3000(10**9, [])), "2000 atoms"),
    "rings": (
        "molecules",
        "a.sdf",
        lambda path: path.write_bytes(v3000(40, [(a, b) for a in range(1, 41) for b in range(1, a)])),
        "200 rings",
    ),
    "smiles": ("structures", "a.smi", lambda path: path.write_bytes(b"C" * (limits.ATOMS + 1)), "2000 atoms"),
}


MEMORY_CAP = f"-d {1 << 20}"  # 1 GiB


@pytest.mark.parametrize("case", OVER_LIMIT)
def test_input_past_a_limit_is_refused_within_a_memory_cap(tmp_path, case):
    recipe, name, write, cause = OVER_LIMIT[case]
    write(tmp_path / name)
    is_one_record = case in ("atoms", "rings", "smiles")
    result = cli("features", recipe, "--input", tmp_path / name, status=0 if is_one_record else 2, ulimit=MEMORY_CAP)
    assert cause in (json.loads(result.stdout)["error"] if is_one_record else result.stderr)


def test_input_just_inside_the_limits_is_read(tmp_path):
    (tmp_path / "a.sdf").write_text(sdf_record("C", "x" * 1000, note="\n".join(["y" * limits.LINE_BYTES] * 15)))
    assert json.loads(cli("features", "--input", tmp_path / "a.sdf", ulimit=MEMORY_CAP).stdout)["TotalH"] == 4


def test_oversized_requests_are_refused(trained):
    with serving(open_store(str(trained / "store")), rest_port=0) as server:
        for body, length, status in ((b"", limits.REQUEST_BYTES + 1, 413), (b"[" * 100_000, 100_000, 400)):
            connection = http.client.HTTPConnection(server.rest.removeprefix("http://"))
            connection.request("POST", "/v1/models/molecules:predict", body, {"Content-Length": str(length)})
            assert connection.getresponse().status == status
        stub = prediction_service_pb2_grpc.PredictionServiceStub(grpc.insecure_channel(server.grpc))
        inflating = {"dtype": "DT_INT64", "tensor_shape": {"dim": [{"size": 10**11}]}, "int64_val": [1]}
        for tensor in (inflating, {"tensor_content": bytes(limits.REQUEST_BYTES // 3)}):
            with pytest.raises(grpc.RpcError) as refused:
                stub.Predict(
                    predict_pb2.PredictRequest(
                        model_spec={"name": "molecules"}, inputs=dict.fromkeys(ASPIRIN_COUNTS, tensor)
                    )
                )
            assert refused.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("target", fuzzing.TARGETS)
def test_a_short_fuzz_finds_nothing(target):
    assert fuzzing.fuzz(target, lambda tried: tried < 300) == 300
