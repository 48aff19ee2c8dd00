"""Prints a page of the manual's reference: `python` or `caffe2-modules`.

The first has the signatures and docstrings of the public names that `list_python` finds. The second
says which of Caffe2's modules can be imported, by the rules of `doppio.compat`.
"""

import dataclasses
import enum
import functools
import importlib
import inspect
import re
import sys

from list_python import (
    NO_CONSTRUCTOR,
    NOT_INTERFACE,
    has_constructor,
    is_ours,
    parameters,
    public_modules,
    shortest_name,
)

from doppio import compat

PYTHON_INTRODUCTION = """# Python reference

This page lists the package's public names, with their docstrings. The modules that are doppio's own
come first, and then [Caffe2's](caffe2-modules.md). [Python](../python.md) explains how they behave.
A default of `...` is a value that is no literal. `caffe2_pb2` has the messages of
[caffe2.proto](../../crates/proto/caffe2.proto).
"""

MODULES_INTRODUCTION = """# Caffe2's modules

These modules of Caffe2 can be imported
[while doppio stands in for it](../python.md#running-caffe2-scripts).
Each links to the module of doppio that it gives.
[Python](../python.md#what-is-missing) says what they lack.

| in Caffe2 | in doppio | what it has |
| --- | --- | --- |"""


def docstring(value):
    """Markdown would take a `<` outside code for a tag, and a `#` for a heading."""
    parts = re.split(r"(`[^`]*`)", inspect.getdoc(value) or "")
    parts[::2] = [part.replace("<", r"\<").replace("#", r"\#") for part in parts[::2]]
    return "".join(parts)


def summary(value):
    return " ".join(docstring(value).partition("\n\n")[0].split())


def item(title, text, depth=0):
    """An entry of a list, whose further paragraphs are indented under it."""
    lines = (f"- `{title}`: {text}" if text else f"- `{title}`").splitlines()
    indent = "  " * depth
    return "\n".join([indent + lines[0], *(f"{indent}  {line}".rstrip() for line in lines[1:])])


def link(name):
    return f"[`{name}`](python.md#{name.replace('.', '').lower()})"


def is_caffe2s(module):
    return module.__name__.startswith("doppio.caffe2")


class Page:
    def __init__(self, modules):
        self.modules = modules
        self.homes = {}
        for path, module in modules.items():
            for name, value in self.names(module):
                if inspect.isclass(value) or inspect.isroutine(value):
                    self.homes.setdefault(value, f"{path}.{name}")

    @staticmethod
    def names(module):
        return [(name, getattr(module, name)) for name in sorted(getattr(module, "__all__", ()))]

    def lines(self):
        yield PYTHON_INTRODUCTION
        yield ",\n".join(link(path) for path in self.modules) + "\n"
        for path, module in self.modules.items():
            yield f"## {path}\n\n{docstring(module)}\n"
            entries = [self.entry(path, name, value) for name, value in self.names(module)]
            if entries:
                yield "\n".join(entries) + "\n"

    def entry(self, path, name, value):
        if inspect.ismodule(value):
            return item(name, f"The module `{shortest_name(value.__name__)}`.")
        if not (inspect.isclass(value) or inspect.isroutine(value)):
            return item(name, summary(type(value)) if is_ours(type(value)) else "")
        if self.homes[value] != f"{path}.{name}":
            return item(name, f"The same as `{self.homes[value]}`.")
        if inspect.isroutine(value):
            return item(name + parameters(value), docstring(value))
        return "\n".join(self.cls(name, value))

    def cls(self, name, cls):
        # What it inherits from a class that has an entry of its own is described there.
        listed = [base for base in cls.__mro__[1:] if base in self.homes]
        members = {}
        inherited = {}
        for base in filter(is_ours, reversed(cls.__mro__)):
            inherited.update(vars(base))
            if not any(issubclass(described, base) for described in listed):
                members.update(vars(base))

        can_make = has_constructor(cls, inherited) and cls.__name__ not in NO_CONSTRUCTOR
        text = docstring(cls)
        if listed:
            text += f"\nIt extends `{self.homes[listed[0]]}`."
        yield item(f"class {name}{parameters(cls) if can_make else ''}", text)
        if issubclass(cls, enum.Enum):
            yield "  - " + ", ".join(f"`{value}`" for value in cls.__members__)
            return
        for member_name, member in sorted(members.items()):
            if is_described(cls, member_name):
                yield from describe_member(cls, member_name, member)


def is_described(cls, name):
    """Of the special methods, those that have a docstring of their own are."""
    if not name.startswith("_"):
        return True
    method = inspect.getattr_static(cls, name)
    is_special = name.endswith("__") and name not in ("__init__", "__new__", *NOT_INTERFACE)
    is_written = inspect.isfunction(method) and not dataclasses.is_dataclass(cls)
    return is_special and is_written and not issubclass(cls, tuple) and bool(method.__doc__)


def describe_member(cls, name, member):
    is_property = isinstance(member, (property, functools.cached_property))
    if is_property or inspect.isgetsetdescriptor(member):
        yield item(name, docstring(member), depth=1)
    elif inspect.isroutine(member) or isinstance(member, (classmethod, staticmethod)):
        method = getattr(cls, name)
        yield item(name + parameters(method), docstring(method), depth=1)


def caffe2_modules(modules):
    yield MODULES_INTRODUCTION
    for path, module in modules.items():
        inside = module.__name__.removeprefix("doppio.caffe2.")
        if not is_caffe2s(module) or module.__name__ == "doppio.caffe2":
            continue
        name = f"caffe2.{inside}" if inside.startswith("proto") else f"caffe2.python.{inside}"
        if path == "doppio.workspace.C":
            name = "caffe2.python._import_c_extension"
        text = summary(module).replace("|", r"\|")
        yield f"| `{name}` | {link(path)} | {text} |"

    for group in (compat._HELPERS, compat._LAYERS):
        package = min(group).rpartition(".")[0]
        names = ", ".join(f"`{name.rpartition('.')[2]}`" for name in sorted(group))
        target = link(shortest_name(compat._counterpart(min(group))))
        yield f"\nThese modules of `{package}` all give {target}: {names}."


def main():
    modules = {name: importlib.import_module(name) for name in public_modules()}
    modules["doppio.workspace.C"] = modules["doppio.workspace"].C
    modules = dict(sorted(modules.items(), key=lambda pair: (is_caffe2s(pair[1]), pair[0])))
    pages = {"python": Page(modules).lines(), "caffe2-modules": caffe2_modules(modules)}
    sys.stdout.reconfigure(encoding="utf-8")
    print(*pages[sys.argv[1]], sep="\n")


if __name__ == "__main__":
    main()
