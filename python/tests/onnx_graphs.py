"""Small ONNX models for tests, and their comparison with onnxruntime."""

import numpy as np
import onnx
import onnxruntime
from heapwise.onnx import InferenceSession
from onnx import helper, numpy_helper

rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def parse(text, opset=21, **constants):
    """A model from ONNX's text form, with these initializers."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    for name, value in constants.items():
        is_proto = isinstance(value, onnx.TensorProto)
        tensor = value if is_proto else numpy_helper.from_array(np.asarray(value), name)
        model.graph.initializer.append(tensor)
    return model


def load(text, device="cpu", options=None, **constants):
    model = parse(text, **constants).SerializeToString()
    return InferenceSession(model, device=device, **options or {})


def single(op, inputs, outputs=1, constant=(), opset=21, **attributes):
    """A model of one node, and its feed. An input is an array, a `TensorProto` or `None`."""
    domain, _, name = op.rpartition(".")
    names = ["" if value is None else f"x{place}" for place, value in enumerate(inputs)]
    places = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{place}" * (place in places) for place in range(max(places) + 1)]
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    feed, constants, ports = {}, [], []
    for place, (own, value) in enumerate(zip(names, inputs, strict=True)):
        if isinstance(value, onnx.TensorProto):
            value.name = own
            constants.append(value)
        elif place in constant and own:
            constants.append(numpy_helper.from_array(np.asarray(value), own))
        elif own:
            feed[own] = np.asarray(value)
            kind = helper.np_dtype_to_tensor_dtype(feed[own].dtype)
            ports.append(helper.make_tensor_value_info(own, kind, feed[own].shape))
    wanted = [helper.make_empty_tensor_value_info(own) for own in results if own]
    graph = helper.make_graph([node], name, ports, wanted, constants)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def agree(model, *feeds, device="cpu", tolerance=1e-4):
    """Holds one session to onnxruntime on each feed, and gives that session."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), options)
    ours = InferenceSession(model.SerializeToString(), device=device)
    for feed in feeds:
        for got, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)
    return ours
