"""A tensor engine for CUDA, Vulkan, WebGPU and the CPU, in the names of the array API standard."""

from importlib.util import find_spec as _find_spec
from math import e, inf, nan, pi

from . import _inspection, _native, _tensor, nn, random
from . import onnx as onnx
from ._compile import compile
from ._control import cond, scan
from ._creation import (
    arange,
    asarray,
    astype,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    tril,
    triu,
    zeros,
    zeros_like,
)
from ._devices import Device, DeviceInfo, device, devices, set_default_device
from ._dtypes import (
    DType,
    bfloat16,
    bool,
    can_cast,
    finfo,
    float16,
    float32,
    iinfo,
    int8,
    int32,
    int64,
    isdtype,
    q8_0,
    result_type,
    uint8,
    uint32,
)
from ._elementwise import (
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    clip,
    conj,
    copysign,
    cos,
    cosh,
    digamma,
    divide,
    equal,
    erf,
    erfc,
    erfcx,
    erfinv,
    exp,
    expm1,
    floor,
    floor_divide,
    fmod,
    greater,
    greater_equal,
    hypot,
    i0e,
    i1e,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    lgamma,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    polygamma,
    positive,
    pow,
    real,
    reciprocal,
    remainder,
    round,
    rsqrt,
    sign,
    signbit,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    trunc,
    trunc_divide,
    where,
)
from ._files import load, metadata, save
from ._gather import (
    ignoring_bad_indices,
    index_add,
    index_copy,
    nonzero,
    scatter,
    scatter_add,
    take,
    take_along_axis,
)
from ._gradients import checkpoint, custom_vjp, grad, stop_gradient, value_and_grad, vjp
from ._lengths import Length
from ._linear import dft, einsum, matmul, matrix_transpose, tensordot, vecdot
from ._models import Completion, Model, ModelConfig, NewToken, Request, Session, Tokenizer, generate
from ._native import DeviceLostError, DeviceUnavailableError, QueueFullError
from ._profile import KernelTime, profile
from ._readback import Readback
from ._reductions import (
    all,
    any,
    argmax,
    argmin,
    argsort,
    count_nonzero,
    cumulative_prod,
    cumulative_sum,
    diff,
    max,
    mean,
    min,
    prod,
    searchsorted,
    sort,
    std,
    sum,
    top_k,
    var,
    vector_norm,
)
from ._sets import unique_all, unique_counts, unique_inverse, unique_values
from ._shapes import (
    as_strided,
    assign_strided,
    broadcast_arrays,
    broadcast_to,
    concat,
    expand_dims,
    flip,
    moveaxis,
    pad,
    permute_dims,
    repeat,
    reshape,
    roll,
    split,
    squeeze,
    stack,
    tile,
    unstack,
)
from ._tensor import Tensor

if _find_spec("einops") is not None:
    from . import _einops  # noqa: F401

__version__ = _native.VERSION
__array_api_version__ = _tensor.API_VERSION
__array_namespace_info__ = _inspection.Info
newaxis = None

# fmt: off
__all__ = [
    "Completion", "DType", "Device", "DeviceInfo", "DeviceLostError", "DeviceUnavailableError",
    "KernelTime", "Length", "Model", "ModelConfig", "NewToken", "QueueFullError", "Readback",
    "Request", "Session", "Tensor", "Tokenizer", "abs", "acos", "acosh", "add", "all", "any",
    "arange", "argmax", "argmin", "argsort", "as_strided", "asarray", "asin", "asinh",
    "assign_strided", "astype", "atan", "atan2", "atanh", "bfloat16", "bitwise_and",
    "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor",
    "bool", "broadcast_arrays", "broadcast_to", "can_cast", "ceil", "checkpoint", "clip", "compile",
    "concat", "cond", "conj", "copysign", "cos", "cosh", "count_nonzero", "cumulative_prod",
    "cumulative_sum", "custom_vjp", "device", "devices", "dft", "diff", "digamma", "divide", "e",
    "einsum", "empty", "empty_like", "equal", "erf", "erfc", "erfcx", "erfinv", "exp",
    "expand_dims", "expm1", "eye", "finfo", "flip", "float16", "float32", "floor", "floor_divide",
    "fmod", "from_dlpack", "full", "full_like", "generate", "grad", "greater", "greater_equal",
    "hypot", "i0e", "i1e", "ignoring_bad_indices", "iinfo", "index_add", "index_copy", "inf",
    "int8", "int32", "int64", "isdtype", "isfinite", "isinf", "isnan", "less", "less_equal",
    "lgamma", "linspace", "load", "log", "log1p", "log2", "log10", "logaddexp", "logical_and",
    "logical_not", "logical_or", "logical_xor", "matmul", "matrix_transpose", "max", "maximum",
    "mean", "meshgrid", "metadata", "min", "minimum", "moveaxis", "multiply", "nan", "negative",
    "newaxis", "nn", "nonzero", "not_equal", "ones", "ones_like", "pad", "permute_dims", "pi",
    "polygamma", "positive", "pow", "prod", "profile", "q8_0", "random", "real", "reciprocal",
    "remainder", "repeat", "reshape", "result_type", "roll", "round", "rsqrt", "save", "scan",
    "scatter", "scatter_add", "searchsorted", "set_default_device", "sign", "signbit", "sin",
    "sinh", "sort", "split", "sqrt", "square", "squeeze", "stack", "std", "stop_gradient",
    "subtract", "sum", "take", "take_along_axis", "tan", "tanh", "tensordot", "tile", "top_k",
    "tril", "triu", "trunc", "trunc_divide", "uint8", "uint32", "unique_all", "unique_counts",
    "unique_inverse", "unique_values", "unstack", "value_and_grad", "var", "vecdot", "vector_norm",
    "vjp", "where", "zeros", "zeros_like",
]
# fmt: on
