"""Prints a line for each public name of the Python package. Fails if one has no docstring.

A name is public if its module's `__all__` has it, or if it belongs to a class that such a name is
or returns. Annotations are left out, since each version of Python prints them differently.
"""

import collections
import contextlib
import dis
import enum
import functools
import importlib
import inspect
import pkgutil
import re
import sys
from pathlib import Path
from unittest import mock

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message
from signatures import still_accepts

import doppio
from doppio import _aliases, _doppio

NOT_INTERFACE = {
    "__annotate_func__",
    "__del__",
    "__getnewargs__",
    "__init_subclass__",
    "__replace__",
    "__repr__",
}
# Users get these from doppio, and never make one.
NO_CONSTRUCTOR = {"BackgroundPlan", "Blob", "CompiledRunnable", "Graph", "Tensor"}


def is_ours(value):
    return (getattr(value, "__module__", None) or "").partition(".")[0] == "doppio"


def parameters(function):
    def plain(parameter):
        default = parameter.default
        is_literal = isinstance(default, (bool, bytes, float, int, str, tuple, type(None)))
        # A member of an enum may be an `int`, but does not print as one.
        if default is not parameter.empty and (not is_literal or isinstance(default, enum.Enum)):
            default = ...
        return parameter.replace(annotation=parameter.empty, default=default)

    signature = inspect.signature(function)
    named = [plain(p) for p in signature.parameters.values() if p.name not in ("self", "cls")]
    return str(inspect.Signature(named)).replace("Ellipsis", "...")


class Listing:
    def __init__(self, homes):
        self.homes = homes
        self.lines = []
        self.undocumented = []
        self.classes = {}
        self.returned = {}

    def add(self, line, documented=True):
        self.lines.append(line)
        if not documented:
            self.undocumented.append(line)

    def module(self, path, module):
        self.add(f"module {path}", module.__doc__)
        if hasattr(module, "__all__"):
            names = module.__all__
        else:
            names = [name for name in vars(module) if not name.startswith("_")]
            names = [name for name in names if not inspect.ismodule(getattr(module, name))]
            if names and not path.endswith("_pb2"):
                sys.exit(f"{path} has no __all__")
        for name in sorted(names):
            self.value(f"{path}.{name}", getattr(module, name))

    def value(self, path, value):
        if inspect.ismodule(value) and path != shortest_name(value.__name__):
            self.add(f"{path} is {shortest_name(value.__name__)}")
        elif inspect.ismodule(value):
            self.module(path, value)
        elif inspect.isclass(value):
            self.cls(path, value)
        elif isinstance(value, EnumTypeWrapper):
            self.enum(path, value.DESCRIPTOR)
        elif inspect.isroutine(value):
            self.function(path, value)
        else:
            self.add(path)
            if is_ours(type(value)) and not isinstance(value, Message):
                self.returned.setdefault(type(value), f"<type of {path}>")

    def function(self, path, function):
        is_special = path.endswith("__")
        self.add(f"def {path}{parameters(function)}", is_special or inspect.getdoc(function))
        self.note_returned(function)

    def note_returned(self, function):
        function = inspect.unwrap(function)
        annotation = getattr(function, "__annotations__", {}).get("return")
        for name in re.findall(r"\w+", str(annotation)):
            found = getattr(function, "__globals__", {}).get(name)
            if inspect.isclass(found) and is_ours(found):
                self.returned.setdefault(found, f"<{name}>")

    def cls(self, path, cls):
        home = self.classes.get(cls) or self.homes.get(cls, path)
        if home != path:
            self.add(f"{path} is {home}")
            return
        self.classes[cls] = path
        self.add(f"class {path}", cls.__doc__)
        if issubclass(cls, Message):
            self.message(path, cls.DESCRIPTOR)
            return
        can_make = not path.startswith("<") and cls.__name__ not in NO_CONSTRUCTOR
        members = {}
        for base in reversed(cls.__mro__):
            if is_ours(base):
                members.update(vars(base))
                members.update({n: None for n in declared_attributes(base) if n not in members})
        if can_make and has_constructor(cls, members):
            self.add(f"def {path}{parameters(cls)}")
        for name, member in sorted(members.items()):
            if name not in ("__init__", "__new__", *NOT_INTERFACE):
                self.member(path, cls, name, member)

    def member(self, path, cls, name, member):
        is_method = inspect.isroutine(member) or isinstance(member, (classmethod, staticmethod))
        if name.startswith("_") and not (name.endswith("__") and is_method):
            return
        if isinstance(member, functools.cached_property):
            self.add(f"{path}.{name}", member.__doc__)
            self.note_returned(member.func)
        elif is_method:
            self.function(f"{path}.{name}", getattr(cls, name))
        elif isinstance(member, property) or inspect.isgetsetdescriptor(member):
            self.add(f"{path}.{name}", inspect.getdoc(getattr(cls, name)))
            self.note_returned(getattr(member, "fget", None))
        else:
            self.add(f"{path}.{name}")

    def message(self, path, descriptor):
        for field in descriptor.fields:
            self.add(f"{path}.{field.name} = field {field.number}, of type {field.type}")
        for nested in descriptor.nested_types:
            self.message(f"{path}.{nested.name}", nested)
        for values in descriptor.enum_types:
            self.enum(f"{path}.{values.name}", values)

    def enum(self, path, descriptor):
        for value in descriptor.values:
            self.add(f"{path}.{value.name} = {value.number}")


def has_constructor(cls, members):
    written = any(inspect.isroutine(members.get(name)) for name in ("__init__", "__new__"))
    in_python = written and not inspect.isbuiltin(members.get("__new__"))
    native = any(is_ours(base) and base.__text_signature__ for base in cls.__mro__)
    return (in_python or native) and not issubclass(cls, enum.Enum)


def declared_attributes(cls):
    """The attributes that a class annotates, and those that its `__init__` sets."""
    names = set(getattr(cls, "__annotations__", {}))
    if inspect.isfunction(init := vars(cls).get("__init__")):
        names.update(i.argval for i in dis.get_instructions(init) if i.opname == "STORE_ATTR")
    return names


def shortest_name(module):
    """A module that has two names is listed under the shorter."""
    inside = module.removeprefix("doppio.caffe2.")
    if inside == "_c_api":
        return "doppio.workspace.C"
    return f"doppio.{inside}" if inside.partition(".")[0] in _aliases.SHORT_NAMES else module


def listed_classes(listing):
    """The path under which each class is listed so far. It stays there if it gains another name."""
    homes = {}
    for path in re.findall(r"^class (doppio\S+)$", listing, re.MULTILINE):
        with contextlib.suppress(AttributeError, ImportError):
            homes[pkgutil.resolve_name(path)] = path
    return homes


def with_earlier_forms(lines, listing):
    """Puts before each function its earlier listed forms, while it still takes their calls."""
    definition = re.compile(r"^def ([^(\n]+)(\(.*)$", re.MULTILINE)
    earlier = collections.defaultdict(list)
    for path, signature in definition.findall(listing):
        earlier[path].append(signature)
    for line in lines:
        for path, signature in definition.findall(line):
            forms = [old for old in earlier[path] if old != signature]
            yield from (f"def {path}{old}" for old in forms if still_accepts(signature, old))
        yield line


def public_modules():
    """The names of the package and its public modules, all of which can then be imported."""
    # `doppio.mpi` imports only where the native half has this class.
    _doppio.Job = mock.Mock(WORLD="", WEIGHT="")
    found = pkgutil.walk_packages(doppio.__path__, "doppio.")
    return ["doppio", *sorted(shortest_name(m.name) for m in found if "._" not in m.name)]


def main():
    modules = public_modules()
    committed = Path("xtask/surface/python.txt").read_text()
    listing = Listing(listed_classes(committed))
    for name in modules:
        listing.module(name, importlib.import_module(name))
    while unnamed := [cls for cls in listing.returned if cls not in listing.classes]:
        listing.cls(listing.returned[unnamed[0]], unnamed[0])
    if listing.undocumented:
        sys.exit("these have no docstring:\n" + "\n".join(listing.undocumented))
    print(*with_earlier_forms(listing.lines, committed), sep="\n")


if __name__ == "__main__":
    main()
