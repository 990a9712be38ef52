"""The interface of `onnx.backend`, which `onnx.backend.test.BackendTest` takes.

Its device "CPU" stands for heapwise's default one, which `heapwise.set_default_device` chooses.
Any of heapwise's own names may be given too.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from .._devices import DeviceLike
from .._devices import device as open_device
from .._native import DeviceUnavailableError
from ._session import InferenceSession


def _device(name: DeviceLike) -> DeviceLike:
    return None if name == "CPU" else name.lower() if isinstance(name, str) else name


class HeapwiseRep(BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name or in order, or the only one."""
        if not isinstance(inputs, Mapping):
            names = [port.name for port in self.session.get_inputs()]
            listed = inputs if isinstance(inputs, (list, tuple)) else [inputs]
            inputs = dict(zip(names, listed, strict=True))
        ports = self.session.get_outputs()
        bfloat16 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
        outputs = [
            value.astype(bfloat16) if port.type == "tensor(bfloat16)" else value
            for port, value in zip(ports, self.session.run(None, inputs), strict=True)
        ]
        return namedtupledict("Outputs", [port.name for port in ports])(*outputs)


class HeapwiseBackend(Backend):
    """Keyword arguments go to `InferenceSession`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: Any = "CPU", **kwargs: Any) -> HeapwiseRep:
        # The test runner passes its tolerances along.
        settings = {key: own for key, own in kwargs.items() if key not in ("rtol", "atol")}
        session = InferenceSession(model.SerializeToString(), device=_device(device), **settings)
        return HeapwiseRep(session)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        ports = [
            [helper.make_empty_tensor_value_info(name) for name in names if name]
            for names in (node.input, node.output)
        ]
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        opsets = [helper.make_opsetid(node.domain, version)]
        graph = helper.make_graph([node], node.op_type, ports[0], ports[1])
        return cls.prepare(helper.make_model(graph, opset_imports=opsets), device, **kwargs).run(
            inputs
        )

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            open_device(_device(device))
        except DeviceUnavailableError:
            return False
        return True


is_compatible = HeapwiseBackend.is_compatible
prepare = HeapwiseBackend.prepare
run_model = HeapwiseBackend.run_model
run_node = HeapwiseBackend.run_node
supports_device = HeapwiseBackend.supports_device
