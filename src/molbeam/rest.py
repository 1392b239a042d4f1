"""Request bodies for TF Serving's REST API."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from molbeam.records import Input, tensors


def instances(table: pa.Table, inputs: Sequence[Input]) -> list[dict[str, Any]]:
    columns = tensors(table, inputs)
    return [{name: column[row] for name, column in columns.items()} for row in range(len(table))]


def encode(content: Any) -> bytes:
    """NumPy's float32 values come out in their shortest spelling."""
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY, default=np.ndarray.tolist)


def body(table: pa.Table, inputs: Sequence[Input], signature: str = "serving_default") -> bytes:
    named = {} if signature == "serving_default" else {"signature_name": signature}
    return encode(named | {"instances": instances(table, inputs)})
