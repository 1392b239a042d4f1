"""Runs a SavedModel through TensorFlow's C API, whose loader is the one TF Serving builds on.

It runs by itself under `python -I -S`, so neither molbeam nor TensorFlow's Python code can take part.
"""

import ctypes
import json
import struct
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def main(library, folder, feeds, fetch):
    api = ctypes.CDLL(library)

    def call(name, result, *arguments):
        function = getattr(api, f"TF_{name}")
        function.restype = result
        value = function(*arguments)
        return c_void_p(value) if result is c_void_p else value

    def checked(name, result, *arguments):
        value = call(name, result, *arguments, status)
        if call("GetCode", c_int, status):
            sys.exit(call("Message", c_char_p, status).decode())
        return value

    def port(name):
        operation, index = name.split(":")
        return Output(call("GraphOperationByName", c_void_p, graph, operation.encode()), int(index))

    def tensor(dtype, shape, values):
        code, kind = {"float32": ("f", 1), "int64": ("q", 9)}[dtype]
        content = struct.pack(f"{len(values)}{code}", *values)
        made = call(
            "AllocateTensor", c_void_p, kind, (c_int64 * len(shape))(*shape), len(shape), c_size_t(len(content))
        )
        ctypes.memmove(call("TensorData", c_void_p, made), content, len(content))
        return made

    status, graph, options = (call(name, c_void_p) for name in ("NewStatus", "NewGraph", "NewSessionOptions"))
    session = checked(
        "LoadSessionFromSavedModel", c_void_p, options, None, folder.encode(), (c_char_p * 1)(b"serve"), 1, graph, None
    )
    ports = (Output * len(feeds))(*map(port, feeds))
    tensors = (c_void_p * len(feeds))(*(tensor(*feed) for feed in feeds.values()))
    result = c_void_p()
    checked(
        "SessionRun",
        None,
        session,
        None,
        ports,
        tensors,
        len(feeds),
        byref(port(fetch)),
        byref(result),
        1,
        None,
        0,
        None,
    )
    count = call("TensorElementCount", c_int64, result)
    print(json.dumps(call("TensorData", POINTER(ctypes.c_float), result)[:count]))


if __name__ == "__main__":
    main(**json.load(sys.stdin))
