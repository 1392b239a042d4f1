"""Calling an exported model directly."""

import json
import subprocess
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel


def predict_in_cpp(folder, inputs):
    signature = (
        SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0].signature_def["serving_default"]
    )
    job = {
        "library": str(next(Path(tf.__file__).parent.glob("libtensorflow_cc.*"))),
        "folder": str(folder),
        "feeds": {
            signature.inputs[name].name: (str(x.dtype), x.shape, x.ravel().tolist()) for name, x in inputs.items()
        },
        "fetch": signature.outputs["prediction"].name,
    }
    script = Path(__file__).with_name("cpp_loader.py")
    result = subprocess.run([sys.executable, "-I", "-S", script], input=json.dumps(job), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
