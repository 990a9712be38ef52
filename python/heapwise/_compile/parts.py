"""How each kind of Python object holds other objects."""

import dataclasses
import dis
import functools
import hashlib
import itertools
import pickle
import random
import sys
import types
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._native import Reader

#: Stands for an attribute or a variable that is not set.
UNSET = object()

#: Code that has one of these may use an attribute without naming it.
REFLECTION = {"getattr", "setattr", "vars", "__dict__", "attrgetter", "copy", "deepcopy"}

#: Code that has one of these may depend on a generator's state, and leave it as it was.
STATE_ACCESS = REFLECTION | {
    *("seed", "getstate", "setstate", "get_state", "set_state", "bit_generator", "dump", "dumps")
}

# Parts of the names of the instructions whose argument is a variable.
_VARIABLE_OPS = ("_FAST", "_DEREF", "_CLOSURE", "_CELL", "_GLOBAL")
_HEAP_TYPE = 1 << 9
_WRAPPERS = (functools.partial, functools.cached_property, property, staticmethod, classmethod)


class Part(NamedTuple):
    """Some of an object's children, such as its items or its attributes."""

    read: Callable[[Any], Iterable[Any]]
    #: `None` if they cannot be set again.
    write: Callable[[Any, list[Any]], None] | None = None
    #: The name of each child, or `None` for one that always counts.
    names: Callable[[list[Any]], Iterable[str | None]] | None = None


@functools.cache
def is_library(module: object) -> bool:
    """Whether a module is Python's, ours, or an installed package that does not use heapwise."""
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names or package == "heapwise":
        return True
    if "-packages" not in (getattr(sys.modules.get(package), "__file__", None) or ""):
        return False
    modules = (own for name, own in list(sys.modules.items()) if name.partition(".")[0] == package)
    values = (value for own in modules for value in list(getattr(own, "__dict__", {}).values()))
    return not any(map(_is_ours, values))


def _is_ours(value: object) -> bool:
    if issubclass(type(value), types.ModuleType):
        name = object.__getattribute__(value, "__dict__").get("__name__")
    else:
        name = value.__module__ if type(value) in (type, types.FunctionType) else None
    return str(name).partition(".")[0] == "heapwise"


def is_users(cls: type) -> bool:
    # A class that `exec` makes claims to be a builtin.
    is_loose = cls.__module__ == "builtins" and cls.__flags__ & _HEAP_TYPE
    return bool(is_loose) or (isinstance(cls.__module__, str) and not is_library(cls.__module__))


def is_record(obj: object) -> bool:
    """Whether an object is nothing but its children."""
    kinds = (
        tuple,
        list,
        dict,
        deque,
        set,
        slice,
        types.SimpleNamespace,
        UserDict,
        UserList,
        ChainMap,
    )
    return isinstance(obj, kinds) or dataclasses.is_dataclass(type(obj))


def is_transparent(obj: object) -> bool:
    """Whether code that we do not follow may use any of its attributes, and nothing else of it."""
    bases = (base for base in type(obj).__mro__ if base.__module__ not in ("abc", "typing"))
    is_mixed = is_users(type(obj)) and any(not is_users(b) and b is not object for b in bases)
    return is_mixed or is_record(obj) or isinstance(obj, (*_WRAPPERS, Mapping, Sequence))


def _write_items(obj: Any, items: list[Any]) -> None:
    kind: Any = next(own for own in (list, deque, set) if isinstance(obj, own))
    kind.clear(obj)
    (set.update if kind is set else kind.extend)(obj, items)


_read_items = Reader("items", [], UNSET)
#: The keys, and then the values.
_read_entries = Reader("entries", [], UNSET)


def _write_entries(obj: Any, children: list[Any]) -> None:
    count = len(children) // 2
    # Only its own class keeps the order of an OrderedDict, but a subclass may forbid writes.
    kind: Any = next(
        own for own in type(obj).__mro__ if own.__module__ in ("builtins", "collections")
    )
    if list(obj) != children[:count]:
        kind.clear(obj)
    for key, value in zip(children[:count], children[count:], strict=True):
        kind.__setitem__(obj, key, value)


def _entry_names(children: list[Any]) -> list[str | None]:
    keys = children[: len(children) // 2]
    return [None] * len(keys) + keys


ITEMS = Part(_read_items)
_MUTABLE_ITEMS = Part(_read_items, _write_items)
_ENTRIES = Part(_read_entries, _write_entries)
_ATTRIBUTES = Part(
    Reader("attributes", [], UNSET),
    lambda obj, children: _write_entries(obj.__dict__, children),
    _entry_names,
)
CLASS = Part(lambda obj: (type(obj),))
METHOD = Part(
    lambda obj: (obj.__self__, getattr(obj, "__func__", None) or sys.intern(obj.__name__))
)


def _get(slot: Any, obj: object) -> Any:
    try:
        return slot.__get__(obj)
    except AttributeError:
        return UNSET


def _slots(cls: type) -> Part | None:
    members = (own for base in cls.__mro__ for own in vars(base).values())
    slots = [own for own in members if isinstance(own, types.MemberDescriptorType)]
    slots = [own for own in slots if not own.__name__.endswith("__") or own.__name__ == "__func__"]

    def write(obj: object, children: list[Any]) -> None:
        for slot, child in zip(slots, children, strict=True):
            if child is not _get(slot, obj):
                slot.__delete__(obj) if child is UNSET else slot.__set__(obj, child)

    names = [slot.__name__ for slot in slots]
    part = Part(lambda obj: [_get(slot, obj) for slot in slots], write, lambda _: names)
    return part if slots else None


def _generator_state(get: Callable[[Any], Any], put: Callable[[Any, Any], None]) -> Part:
    return Part(
        lambda obj: [pickle.dumps(get(obj))], lambda obj, state: put(obj, pickle.loads(state[0]))
    )


def _read_legacy_state(generator: Any) -> list[Any]:
    """Any code that names `numpy.random` reaches its global generator, whose key is slow to pickle."""
    state = generator.get_state(legacy=False)
    if state["bit_generator"] == "MT19937":
        state["state"]["key"] = state["state"]["key"].tobytes()
    return [pickle.dumps(state)]


def _write_legacy_state(generator: Any, children: list[Any]) -> None:
    state = pickle.loads(children[0])
    if state["bit_generator"] == "MT19937":
        state["state"]["key"] = np.frombuffer(state["state"]["key"], np.uint32)
    generator.set_state(state)


def _digest(array: Any) -> list[Any]:
    contents = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return [repr((array.shape, array.dtype)), hashlib.sha256(contents).digest()]


#: The state of each kind of random generator.
GENERATORS: dict[type, Part] = {
    random.Random: _generator_state(random.Random.getstate, random.Random.setstate),
    np.random.RandomState: Part(_read_legacy_state, _write_legacy_state),
    np.random.Generator: _generator_state(
        lambda obj: obj.bit_generator.state,
        lambda obj, state: setattr(obj.bit_generator, "state", state),
    ),
}

_CONTENTS: list[tuple[Any, Part]] = [
    (tuple, ITEMS),
    ((list, set), _MUTABLE_ITEMS),
    (deque, Part(lambda obj: [obj.maxlen, *obj], lambda obj, own: _write_items(obj, own[1:]))),
    (dict, _ENTRIES),
    (types.MappingProxyType, Part(_read_entries)),
    (weakref.ref, Part(lambda obj: [obj()])),
    (np.ndarray, Part(_digest)),
    (bytearray, Part(lambda obj: [bytes(obj)])),
    (random.SystemRandom, Part(lambda _: [object()])),
    *GENERATORS.items(),
]


def of_instance(obj: object) -> tuple[Part, ...]:
    """Its contents, and then its attributes."""
    cls: Any = type(obj)
    return _of_class(cls)


@functools.lru_cache(256)
def _of_class(cls: type) -> tuple[Part, ...]:
    contents = next((part for kind, part in _CONTENTS if issubclass(cls, kind)), None)
    attributes = _ATTRIBUTES if cls.__dictoffset__ else None
    return tuple(part for part in (contents, attributes, _slots(cls)) if part is not None)


def of_namespace(obj: type | types.ModuleType, names: set[str]) -> Part:
    """Those members of a class or a module that have one of these names, or are special methods."""

    def counts(name: str, value: object) -> bool:
        return name in names or (name.endswith("__") and isinstance(value, types.FunctionType))

    own = [name for name, value in list(vars(obj).items()) if counts(name, value)]
    read = Reader("members", own, UNSET)

    def write(obj: Any, children: list[Any]) -> None:
        for name, old, new in zip(own, read(obj), children, strict=True):
            if new is not old:
                delattr(obj, name) if new is UNSET else setattr(obj, name, new)

    return Part(read, write)


class Code(NamedTuple):
    """What a function's code, with the code inside it, refers to."""

    names: set[str]
    globals: list[str]
    imports: list[str]
    #: The variables that it only ever calls `append` on.
    logs: set[str]


def _instructions(code: types.CodeType) -> Iterable[dis.Instruction]:
    yield from (own for own in dis.get_instructions(code) if own.opname != "EXTENDED_ARG")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)


@functools.lru_cache(1024)
def of_code(code: types.CodeType) -> Code:
    names: set[str] = set()
    variables: dict[str, None] = {}
    imports: list[str] = []
    appended: set[str] = set()
    used: set[str] = set()
    for own, following in itertools.pairwise(_instructions(code)):
        # A string may name an attribute, as in a `match` or an `attrgetter`.
        words = own.argval if isinstance(own.argval, tuple) else [own.argval]
        if any(kind in own.opname for kind in _VARIABLE_OPS):
            names.update(REFLECTION.intersection(words))
        # A constructor sets every attribute, but only of an object that is new.
        elif code.co_name != "__init__" or own.opname != "STORE_ATTR":
            names.update(word for word in words if isinstance(word, str))
        if own.opname == "IMPORT_NAME":
            imports.append(own.argval)
        elif own.opname.endswith(("_GLOBAL", "_NAME")):
            variables[own.argval] = None
        if own.opname.endswith(("_GLOBAL", "_DEREF")):
            is_append = own.opname.startswith("LOAD") and following.argval == "append"
            (appended if is_append else used).add(own.argval)
    return Code(names, list(variables), imports, appended - used)


def of_function(function: types.FunctionType) -> Part:
    """Its code, its defaults and attributes, and the variables that it captures."""
    code = function.__code__
    shared, first = of_code(code).globals, 4
    read = Reader("function", shared, UNSET)

    def write(function: Any, children: list[Any]) -> None:
        cells = function.__closure__ or ()
        for at, (old, new) in enumerate(zip(read(function)[first:], children[first:], strict=True)):
            if new is old:
                continue
            if at < len(cells):
                delattr(cells[at], "cell_contents") if new is UNSET else setattr(
                    cells[at], "cell_contents", new
                )
            elif new is UNSET:
                del function.__globals__[shared[at - len(cells)]]
            else:
                function.__globals__[shared[at - len(cells)]] = new

    return Part(read, write, lambda _: [None] * first + [*code.co_freevars, *shared])


def fixed(children: list[Any]) -> Part:
    """The same children, whatever the object holds."""
    return Part(lambda _: children)


def of_imports(names: list[str]) -> Part:
    """The modules that a function imports by itself. An import needs no undoing or repeating."""
    return Part(lambda _: map(sys.modules.get, names), lambda _, modules: None)


#: What a wrapper calls: the function, and the rules that `custom_vjp` was given for it.
WRAPPED = Part(lambda function: (function.__wrapped__, *vars(function).get("_vjp_rules", ())))
