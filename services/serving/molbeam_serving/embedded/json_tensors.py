"""TF Serving's JSON for tensors, in its row (`instances`) and column (`inputs`) forms."""

import base64
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molbeam_serving.embedded.models import ServingError

_DEEPEST = 32
_JSON_TYPES: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "b": {bool}, "O": {str, dict}}


def parse_body(body: bytes) -> dict[str, Any]:
    try:
        request, _ = json.JSONDecoder().raw_decode(body.decode().lstrip())  # TF Serving ignores what follows
    except (ValueError, RecursionError) as error:
        raise ServingError(f"JSON Parse error: {error}") from None
    if not isinstance(request, dict):
        raise ServingError("The JSON document is not an object.")
    if not isinstance(request.get("signature_name", ""), str):
        raise ServingError("'signature_name' must be a string.")
    return request


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and set(value) != {"b64"}


def _bytes(value: Any) -> bytes:
    if isinstance(value, dict) and not _is_named(value):
        return base64.b64decode(value["b64"], validate=True)
    return str.encode(value)


def _tensor(name: str, nested: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    shape: list[int] = []
    level = [nested]
    while level and isinstance(level[0], list):
        size = len(level[0])
        if len(shape) == _DEEPEST or any(not isinstance(item, list) or len(item) != size for item in level):
            raise ServingError(f"Input {name} has an uneven shape, or is nested too deeply.")
        shape.append(size)
        level = [value for item in level for value in item]
    try:
        if not set(map(type, level)) <= _JSON_TYPES[dtype.kind]:
            raise TypeError
        with np.errstate(over="ignore"):
            return np.array(list(map(_bytes, level)) if dtype.kind == "O" else level, dtype).reshape(shape)
    except (TypeError, ValueError, OverflowError):
        raise ServingError(
            f"Input {name} has a value that is not of type {'string' if dtype.kind == 'O' else dtype}."
        ) from None


def decode_inputs(request: Mapping[str, Any], dtypes: Mapping[str, np.dtype[Any]]) -> dict[str, NDArray[Any]]:
    if ("instances" in request) == ("inputs" in request):
        raise ServingError("The request must have either 'instances' or 'inputs'.")
    columns = request.get("inputs", rows := request.get("instances"))
    if "instances" in request:
        if not isinstance(rows, list) or not rows:
            raise ServingError("'instances' must be a list of at least one value.")
        if _is_named(rows[0]):
            if any(not isinstance(row, dict) or row.keys() != dtypes.keys() for row in rows):
                raise ServingError(f"Each instance must have exactly the inputs {sorted(dtypes)}.")
            columns = {name: [row[name] for row in rows] for name in dtypes}
    if not _is_named(columns) and len(dtypes) == 1:
        columns = dict.fromkeys(dtypes, columns)
    if not _is_named(columns) or not dtypes.keys() <= columns.keys():
        raise ServingError(f"The request must name the inputs {sorted(dtypes)}.")
    return {name: _tensor(name, columns[name], dtype) for name, dtype in dtypes.items()}


def _values(name: str, tensor: NDArray[Any]) -> Any:
    tensor = np.asarray(tensor)
    if tensor.dtype.kind in "OS":
        as_json = (
            (lambda text: {"b64": base64.b64encode(text).decode()})
            if name.endswith("_bytes")
            else (lambda text: text.decode(errors="replace"))
        )
        return np.array([as_json(text) for text in tensor.ravel()], object).reshape(tensor.shape).tolist()
    # By way of text, so that a float32 is written with no more digits than it has.
    return (tensor.astype(str).astype(np.float64) if tensor.dtype == np.float32 else tensor).tolist()


def encode_outputs(outputs: Mapping[str, NDArray[Any]], as_rows: bool) -> dict[str, Any]:
    columns = {name: _values(name, tensor) for name, tensor in outputs.items()}
    sizes = {np.shape(tensor)[:1] for tensor in outputs.values()}
    if as_rows and (len(sizes) != 1 or () in sizes):
        raise ServingError("The outputs have no common first dimension. Use 'inputs' instead of 'instances'.")
    if len(columns) == 1:
        return {"predictions" if as_rows else "outputs": next(iter(columns.values()))}
    if as_rows:
        return {"predictions": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}
    return {"outputs": columns}
