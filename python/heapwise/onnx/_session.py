"""A model on a device."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, TypeAlias

import numpy as np

from .. import _dtypes, _handles, _native
from .._devices import Device, DeviceLike
from .._devices import device as open_device
from .._tensor import Tensor, handle

Value: TypeAlias = Tensor | list[Tensor] | None

_DTYPE_NAMES = {dtype.name for dtype in _dtypes.ALL}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A length is a number, a name, or `None`."""

    name: str
    #: Such as "tensor(float)" or "seq(tensor(int64))".
    type: str
    shape: list[int | str | None]
    _dtype: str | None = field(repr=False)
    _text: str = field(repr=False)


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says of itself."""

    producer_name: str
    custom_metadata_map: dict[str, str]


def _port(own: dict[str, Any]) -> NodeArg:
    return NodeArg(own["name"], own["type"], own["shape"], own["dtype"], own["text"])


def _wrapped(value: _native.Tensor | list[_native.Tensor] | None) -> Value:
    if isinstance(value, list):
        return [Tensor(item) for item in value]
    return None if value is None else Tensor(value)


def _on_host(value: Value) -> Any:
    if isinstance(value, list):
        return [np.asarray(item) for item in value]
    return None if value is None else np.asarray(value)


class InferenceSession:
    """An ONNX model whose weights are on a device, with the programs that it has compiled for it.

    `bind` maps outputs to the inputs that they are in the next run, and "cache" does so for a KV
    cache with the usual names. Such a value stays on the device, and is given only to start anew.
    A model that has doubles is refused, unless `f64_as_f32` is set. `seed` is for random ops, and
    `max_turns` limits the loops of a run.
    """

    def __init__(
        self,
        path_or_bytes: str | PathLike[str] | bytes,
        *,
        device: DeviceLike = None,
        bind: Mapping[str, str] | Literal["cache"] | None = None,
        f64_as_f32: bool = False,
        seed: int = 0,
        max_turns: int | None = None,
    ) -> None:
        if isinstance(bind, str) and bind != "cache":
            raise ValueError(f'`bind` is a mapping or "cache", not {bind!r}')
        settings = {
            "bindings": list(bind.items()) if isinstance(bind, Mapping) else [],
            "bind_cache": bind == "cache",
            "f64_as_f32": f64_as_f32,
            "seed": seed,
            "max_turns": max_turns,
        }
        self.device: Device = open_device(device)
        self._session = _native.OnnxSession(path_or_bytes, self.device, settings)
        self._inputs = {own["name"]: _port(own) for own in self._session.inputs()}
        self._outputs = [_port(own) for own in self._session.outputs()]

    def get_inputs(self) -> list[NodeArg]:
        """What a run must be given. An input that has an initializer is a constant."""
        return list(self._inputs.values())

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._session.producer(), self._session.metadata())

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """NumPy arrays for the named outputs, or for all that are not bound. bfloat16 comes as float32."""
        known, bound = [port.name for port in self._outputs], self._session.bound
        for name in output_names or ():
            if name in bound:
                raise ValueError(f"`{name}` is bound to an input; read that with `state`")
            if name not in known:
                names = ", ".join(known)
                raise ValueError(f"`{name}` is not an output of the model, which has {names}")
        outputs = self(input_feed)
        names_wanted = output_names or [name for name in known if name in outputs]
        return [_on_host(outputs[name]) for name in names_wanted]

    def __call__(self, inputs: Mapping[str, Any], /) -> dict[str, Any]:
        """As `run`, but the outputs stay on the device, and it does not wait for them.

        An input is a tensor, an array, or numbers in nested lists. A sequence is a list of those.
        """
        given = [(name, self._value(name, value)) for name, value in inputs.items()]
        return {name: _wrapped(value) for name, value in self._session.run(given)}

    def state(self, name: str, /) -> Value:
        """What the next run will take for a bound input. Keeping it during that run costs a copy."""
        return _wrapped(self._session.state(name))

    def steps(self) -> list[str]:
        """The name of each step of the latest run's programs."""
        return [step for _, steps in self._session.programs() for step in steps]

    def plans(self) -> list[str]:
        """Each program of the latest run, as text. There are several only if the host had to wait."""
        return [text for text, _ in self._session.programs()]

    def _value(self, name: str, value: Any) -> _native.Tensor | list[_native.Tensor] | None:
        port = self._inputs.get(name)
        # The engine refuses a name that it does not know.
        if port is None or value is None:
            return None
        if "seq(" in port.type and isinstance(value, (list, tuple)):
            return [self._tensor(port, item) for item in value]
        return self._tensor(port, value)

    def _tensor(self, port: NodeArg, value: Any) -> _native.Tensor:
        if isinstance(value, Tensor):
            return handle(value)
        wanted = _dtypes.of_native(port._dtype) if port._dtype else None
        is_plain = isinstance(value, (list, tuple, int, float)) and not isinstance(
            value, np.generic
        )
        array = np.asarray(value)
        if is_plain and wanted is not None:
            # Numbers take the input's dtype, unless they are fractions and that has none.
            fits = array.dtype.kind in "biu" or wanted._kind == _dtypes.FLOAT or not array.size
            return _handles.upload(value, wanted if fits else None, self.device)
        is_double = array.dtype == np.float64 and "double" in port.type
        if array.dtype.name not in _DTYPE_NAMES and not is_double:
            got = f"{array.dtype.name}{list(array.shape)}"
            raise ValueError(f"`{port.name}` must be {port._text}, not {got}")
        return _handles.upload(array, None, self.device)
