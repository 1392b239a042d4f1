"""What a caller of a molbeam model can meet of TF Serving's wire behaviour.

It runs against the embedded server, or with TF_SERVING_REST and TF_SERVING_GRPC against any server of `molecules`.
"""

import json
import math
import os

import grpc
import pytest
import requests
import tensorflow as tf
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from molbeam.store import open_store
from molbeam_serving.embedded.server import Addresses, serving
from tests.support.servers import ASPIRIN_COUNTS as ROW
from tests.support.servers import served_version

Code = grpc.StatusCode
COLUMNS = {name: [count, count + 1] for name, count in ROW.items()}
OUTPUTS = {"prediction", "lower", "upper", "in_domain"}
MODEL = "/v1/models/molecules"


@pytest.fixture(scope="module")
def server(request):
    if "TF_SERVING_REST" in os.environ:
        yield Addresses(os.environ["TF_SERVING_GRPC"], os.environ["TF_SERVING_REST"])
    else:
        with serving(open_store(str(request.getfixturevalue("trained") / "store")), rest_port=0) as addresses:
            yield addresses


@pytest.fixture(scope="module")
def version(server):
    return served_version(server.rest)


def post(server, body, path=MODEL):
    return requests.post(f"{server.rest}{path}:predict", data=body if isinstance(body, str) else json.dumps(body))


def assert_error(reply, status):
    assert (reply.status_code, reply.headers["Content-Type"], list(reply.json())) == (
        status,
        "application/json",
        ["error"],
    )


def test_rows_and_columns_give_the_same_answers(server, version):
    (row,) = post(server, {"instances": [ROW]}).json()["predictions"]
    columns = post(server, {"inputs": COLUMNS}, f"{MODEL}/versions/{version}").json()["outputs"]
    assert set(row) == set(columns) == OUTPUTS and row["in_domain"] is True
    assert len(columns["prediction"]) == 2 and columns["prediction"][0] == pytest.approx(row["prediction"], abs=1e-4)


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": COLUMNS | {"extra": [1]}},
        {"instances": [ROW], "unknown": 1},
        {"instances": [ROW], "signature_name": ""},
        json.dumps({"instances": [ROW]}) + " trailing text",
    ],
)
def test_what_is_ignored(server, body):
    assert post(server, body).status_code == 200


@pytest.mark.parametrize(
    "body",
    [
        *({"instances": [ROW | {"TotalC": value}]} for value in (2.0, "2", True, None, {"b64": "aGk="})),
        {"instances": [ROW | {"extra": 1}]},
        {"instances": [{"TotalC": 1}]},
        {"inputs": {"TotalC": [1]}},
        {"instances": [1, 2]},
        {"inputs": [1, 2]},
        {"inputs": COLUMNS | {"TotalC": [[1, 2], [3]]}},
        {"inputs": COLUMNS | {"TotalC": [1, 2, 3]}},
        {"instances": [ROW, 2]},
        {"instances": []},
        {"instances": 5},
        {"instances": [ROW], "inputs": COLUMNS},
        {},
        {"instances": [ROW], "signature_name": "absent"},
        {"instances": [ROW], "signature_name": 5},
        {"instances": [ROW | {"ID": {"b64": "!"}}], "signature_name": "keyed"},
        {"instances": [ROW | {"ID": 5}], "signature_name": "keyed"},
    ],
)
def test_what_is_refused(server, body):
    assert_error(post(server, body), 400)


@pytest.mark.parametrize("body", ["", "{", "[1]"])
def test_bad_json_is_refused_before_the_model_is_looked_up(server, body):
    assert_error(post(server, body, "/v1/models/absent"), 400)


def test_strings_and_single_tensors(server):
    keyed = post(server, {"signature_name": "keyed", "instances": [ROW | {"ID": {"b64": "aGk="}}]}).json()
    assert keyed["predictions"][0]["ID"] == "hi"
    bare, named = (post(server, {"signature_name": "about", "instances": [value]}).json() for value in ("", {"ID": ""}))
    assert bare == named and json.loads(bare["predictions"][0])["recipe"] == "molecules"
    assert post(server, {"signature_name": "about", "inputs": ""}).json() == {"outputs": bare["predictions"][0]}
    assert_error(post(server, {"signature_name": "about", "instances": [{"ID": ""}, ""]}), 400)


def test_unknown_models_versions_labels_and_paths(server):
    for path, name in (("/v1/models/absent", "Latest(absent)"), (f"{MODEL}/versions/999", "Specific(molecules, 999)")):
        assert_error(reply := post(server, {"instances": [ROW]}, path), 404)
        assert name in reply.json()["error"]
        assert_error(requests.get(server.rest + path), 404)
    assert_error(post(server, {"instances": [ROW]}, f"{MODEL}/labels/stable"), 400)
    for path in (f"{MODEL}:predict", f"{MODEL}/versions/abc", "/v1/models", "/v1/other"):
        assert_error(requests.get(server.rest + path), 400)
    assert requests.get(f"{server.rest}/other").status_code == 404


def test_status_and_metadata(server, version):
    available = {"version": str(version), "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert available in requests.get(server.rest + MODEL).json()["model_version_status"]
    metadata = requests.get(f"{server.rest}{MODEL}/metadata").json()
    assert metadata["model_spec"] == {"name": "molecules", "signature_name": "", "version": str(version)}
    signatures = metadata["metadata"]["signature_def"]["signature_def"]
    assert {"serving_default", "keyed", "__saved_model_init_op"} <= set(signatures)
    carbon = signatures["serving_default"]["inputs"]["TotalC"]
    assert (carbon["dtype"], carbon["tensor_shape"]["dim"][0]["size"]) == ("DT_INT64", "-1")


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc) as opened:
        yield opened


TENSORS = {name: tf.make_tensor_proto(values, tf.int64) for name, values in COLUMNS.items()}


def predict(channel, **fields):
    request = predict_pb2.PredictRequest(**({"model_spec": {"name": "molecules"}, "inputs": TENSORS} | fields))
    return prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=30)


def code_of(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    return caught.value.code()


def test_grpc_answers_in_typed_fields_and_names_the_version(channel, version):
    reply = predict(channel)
    assert (reply.model_spec.name, reply.model_spec.version.value, reply.model_spec.signature_name) == (
        "molecules",
        version,
        "serving_default",
    )
    assert set(reply.outputs) == OUTPUTS and len(reply.outputs["in_domain"].bool_val) == 2
    assert [math.isfinite(value) for value in reply.outputs["prediction"].float_val] == [True, True]
    assert list(predict(channel, output_filter=["lower"]).outputs) == ["lower"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"model_spec": None}, Code.INVALID_ARGUMENT),
        ({"model_spec": {"name": ""}}, Code.INVALID_ARGUMENT),
        ({"model_spec": {"name": "absent"}}, Code.NOT_FOUND),
        ({"model_spec": {"name": "molecules", "version": {"value": 999}}}, Code.NOT_FOUND),
        ({"model_spec": {"name": "molecules", "version_label": "stable"}}, Code.INVALID_ARGUMENT),
        ({"model_spec": {"name": "molecules", "signature_name": "absent"}}, Code.FAILED_PRECONDITION),
        ({"inputs": {"TotalC": TENSORS["TotalC"]}}, Code.INVALID_ARGUMENT),
        ({"inputs": TENSORS | {"extra": TENSORS["TotalC"]}}, Code.INVALID_ARGUMENT),
        ({"inputs": TENSORS | {"TotalC": tf.make_tensor_proto([1.0, 2.0], tf.float64)}}, Code.INVALID_ARGUMENT),
        (
            {
                "inputs": TENSORS
                | {"TotalC": {"dtype": "DT_INT64", "tensor_shape": {"dim": [{"size": 2}]}, "tensor_content": b"abc"}}
            },
            Code.INVALID_ARGUMENT,
        ),
        ({"output_filter": ["absent"]}, Code.INVALID_ARGUMENT),
        ({"output_filter": ["lower", "lower"]}, Code.INVALID_ARGUMENT),
    ],
)
def test_grpc_refusals(channel, fields, code):
    assert code_of(predict, channel, **fields) == code


def test_grpc_status_and_metadata(channel, version):
    def status(name):
        return model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(
            get_model_status_pb2.GetModelStatusRequest(model_spec={"name": name})
        )

    def metadata(*fields):
        request = get_model_metadata_pb2.GetModelMetadataRequest(
            model_spec={"name": "molecules"}, metadata_field=fields
        )
        return prediction_service_pb2_grpc.PredictionServiceStub(channel).GetModelMetadata(request)

    assert [entry.version for entry in status("molecules").model_version_status if entry.state == entry.AVAILABLE] == [
        version
    ]
    assert code_of(status, "absent") == Code.NOT_FOUND
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert metadata("signature_def").metadata["signature_def"].Unpack(signatures)
    assert set(signatures.signature_def["serving_default"].inputs) == set(ROW)
    assert code_of(metadata) == code_of(metadata, "other") == Code.INVALID_ARGUMENT
