"""Holds the names in a program's syntax against doppio's own modules.

Imports are followed exactly: each dotted name that starts at an import from `caffe2` or `doppio` is
looked up in the real module, and the keywords of a call in the real signature.

Operators are methods of objects whose types are not known here. So a capitalised method counts as
an operator if its receiver is named like a net, a model or a blob, or was made by one, and if
neither doppio's classes nor the program itself define that name.
"""

from __future__ import annotations

import ast
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import NamedTuple

from doppio import _doppio
from doppio._inspect._sources import Source
from doppio.caffe2 import brew, cnn, core, workspace
from doppio.caffe2.proto.caffe2_pb2 import NetDef

KINDS = ("modules", "names", "parameters", "operators")

_ROOTS = ("caffe2", "doppio")
_CAPITALISED = re.compile(r"[A-Z]")
_NET_LIKE = re.compile(r"(?i)(net|model|helper)(_?\d*)$|(^|_)(net|model|blob|ops)(_|$)")
_BUILDERS = (core.Net, core.BlobReference, core.Plan, cnn.CNNModelHelper, NetDef)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Gap(NamedTuple):
    """Something that doppio lacks, and the name that may have been meant."""

    kind: str
    name: str
    likely: str | None = None


class _Scope(NamedTuple):
    """What the variables of a module or a function are known to hold."""

    imports: dict[str, str]
    builders: set[str]


def find_gaps(sources: list[Source]) -> dict[Gap, list[str]]:
    """Each gap in the order of the names, with the places that need it."""
    defined = {name for source in sources for name in _definitions(source.tree)}
    checker = _Checker(defined)
    places: dict[Gap, list[str]] = {}
    for source in sources:
        for line, gap in sorted({*checker.check(source.tree, _Scope({}, set()))}):
            places.setdefault(gap, []).append(f"{source.path}:{line}")
    return dict(sorted(places.items()))


def _definitions(tree: ast.AST) -> Iterator[str]:
    """The functions, classes and attributes that a program makes itself."""
    for node in ast.walk(tree):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.attr


def _own_nodes(body: ast.AST) -> Iterator[ast.AST]:
    """The nodes under a module or a function, but not those under the functions inside it."""
    pending = [*ast.iter_child_nodes(body)][::-1]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _FUNCTIONS):
            pending += [*ast.iter_child_nodes(node)][::-1]


def _imported(node: ast.AST) -> Iterator[tuple[str, str, str]]:
    """For each name of an import: the variable, what that stands for, and what must exist."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            root = alias.name.partition(".")[0]
            yield alias.asname or root, alias.name if alias.asname else root, alias.name
    elif isinstance(node, ast.ImportFrom):
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            path = module if alias.name == "*" else f"{module}.{alias.name}"
            yield alias.asname or alias.name, path, path


def _is_ours(path: str) -> bool:
    return path.partition(".")[0] in _ROOTS


def _path_of(node: ast.AST, scope: _Scope) -> str | None:
    """The full dotted name of an expression that starts at an import."""
    attributes: list[str] = []
    while isinstance(node, ast.Attribute):
        attributes.insert(0, node.attr)
        node = node.value
    if isinstance(node, ast.Name) and node.id in scope.imports:
        return ".".join([scope.imports[node.id], *attributes])
    return None


def _last_name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or str(getattr(node, "id", ""))


def _gap(kind: str, name: str, word: str, known: Iterable[str]) -> Gap:
    return Gap(kind, name, _doppio.likely_name(word, [other for other in known if other != word]))


def _check_operator(name: str) -> Gap | None:
    operators = workspace.RegisteredOperators()
    return None if core.IsOperator(name) else _gap("operators", name, name, operators)


class _Checker:
    def __init__(self, defined: set[str]) -> None:
        self._defined = defined
        self._methods = defined.union(*map(dir, _BUILDERS))

    def check(self, body: ast.AST, outer: _Scope) -> Iterator[tuple[int, Gap]]:
        """The gaps of a module or a function, each with its line."""
        nodes = [*_own_nodes(body)]
        scope = self._scope(nodes, outer)
        for node in nodes:
            if isinstance(node, _FUNCTIONS):
                yield from self.check(node, scope)
            elif isinstance(node, (ast.expr, ast.stmt)):
                yield from ((node.lineno, gap) for gap in self._gaps(node, scope) if gap)

    def _scope(self, nodes: list[ast.AST], outer: _Scope) -> _Scope:
        local = {node.arg for node in nodes if isinstance(node, ast.arg)}
        local |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        imports = {name: path for name, path in outer.imports.items() if name not in local}
        imports |= {name: path for node in nodes for name, path, _ in _imported(node)}
        scope = _Scope(imports, outer.builders - local)
        for node in nodes:
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
                if self._makes_builder(node.value, scope):
                    scope.builders.update(filter(None, map(_last_name, node.targets)))
                # A result may take the name of the module that made it.
                for target in node.targets:
                    imports.pop(getattr(target, "id", ""), None)
        return scope

    def _is_builder(self, node: ast.AST, scope: _Scope) -> bool:
        """Whether an expression seems to be a net, a model or a blob, and so to add operators."""
        while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if not core.IsOperator(node.func.attr):
                return False
            node = node.func.value
        name = _last_name(node)
        return not _path_of(node, scope) and (
            name in scope.builders or bool(_NET_LIKE.search(name))
        )

    def _makes_builder(self, node: ast.Call, scope: _Scope) -> bool:
        path = _path_of(node.func, scope) or ""
        if _is_ours(path):
            return path.endswith((".Net", "ModelHelper")) or ".brew." in path
        return self._is_builder(node, scope)

    def _gaps(self, node: ast.AST, scope: _Scope) -> Iterator[Gap | None]:
        paths = [needed for _, _, needed in _imported(node)]
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            paths.append(_path_of(node, scope) or "")
        for path in filter(_is_ours, paths):
            found = self._look_up(path)
            yield found if isinstance(found, Gap) else None
        if isinstance(node, ast.Call):
            yield from self._call_gaps(node, scope)

    def _call_gaps(self, call: ast.Call, scope: _Scope) -> Iterator[Gap | None]:
        callee = call.func
        path = _path_of(callee, scope) or ""
        if _is_ours(path):
            function = self._look_up(path)
            yield from _parameter_gaps(function, path, call)
            first = call.args[0] if call.args else None
            if function is core.CreateOperator and isinstance(first, ast.Constant):
                yield _check_operator(str(first.value))
        elif (
            isinstance(callee, ast.Attribute)
            and _CAPITALISED.match(callee.attr)
            and callee.attr not in self._methods
            and self._is_builder(callee.value, scope)
        ):
            yield _check_operator(callee.attr)

    def _look_up(self, path: str) -> object:
        """What a dotted name stands for: that object, a `Gap`, or `None` if there is no telling."""
        here, *words = path.split(".")
        found: object = importlib.import_module(here)
        for word in words:
            here = f"{here}.{word}"
            try:
                found = self._member(found, word, here)
            except ImportError as error:
                # doppio has the module, but that needs another package or another build.
                return None if error.name else Gap("modules", here)
            if found is None or isinstance(found, Gap):
                break
        return found

    def _member(self, owner: object, word: str, path: str) -> object:
        if not isinstance(owner, (ModuleType, type)) and hasattr(type(owner), "__getattr__"):
            # Such an object, like `net_builder.ops`, has a method for each operator.
            is_operator = _CAPITALISED.match(word) and word not in {*dir(owner), *self._methods}
            return _check_operator(word) if is_operator else None
        if hasattr(owner, word):
            return getattr(owner, word)
        if owner is brew and word in self._defined:
            return None
        if hasattr(owner, "__path__"):
            try:
                return importlib.import_module(path)
            except ModuleNotFoundError as error:
                if error.name and not _is_ours(error.name):
                    raise
            if not hasattr(owner, "__all__"):
                return _gap("modules", path, word, _submodules(path.rpartition(".")[0]))
        return _gap("names", path, word, (name for name in dir(owner) if name[0] != "_"))


def _submodules(package: str) -> list[str]:
    ours = importlib.import_module(re.sub(r"^caffe2(\.python)?", "doppio.caffe2", package))
    return [module.name for module in pkgutil.iter_modules(ours.__path__)]


def _parameter_gaps(function: object, path: str, call: ast.Call) -> Iterator[Gap]:
    if not inspect.isfunction(function):
        function = getattr(function, "__init__", None) if inspect.isclass(function) else None
    if not inspect.isfunction(function):
        return
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        for keyword in call.keywords:
            if keyword.arg and keyword.arg not in parameters:
                yield _gap("parameters", f"{path}({keyword.arg}=)", keyword.arg, parameters)
