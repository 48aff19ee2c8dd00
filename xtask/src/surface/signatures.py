"""Whether a Python function still takes every call that an earlier form of it took."""

import ast


def parse(signature):
    """From text such as `(a, b=1)`: the arguments, the positional names and each name's default."""
    arguments = ast.parse(f"def f{signature}: ...").body[0].args
    positional = [argument.arg for argument in arguments.posonlyargs + arguments.args]
    keywords = [argument.arg for argument in arguments.kwonlyargs]
    required = [None] * (len(positional) - len(arguments.defaults))
    values = required + arguments.defaults + arguments.kw_defaults
    defaults = {
        name: value and ast.dump(value) for name, value in zip(positional + keywords, values)
    }
    return arguments, positional, defaults


def still_accepts(new, old):
    """Whether `new` only adds optional parameters to `old`, or allows more ways to give one."""
    new_arguments, new_positional, new_defaults = parse(new)
    old_arguments, old_positional, old_defaults = parse(old)
    if old_arguments.vararg and not (new_arguments.vararg and new_positional == old_positional):
        return False
    if old_arguments.kwarg and not new_arguments.kwarg:
        return False
    added = new_defaults.keys() - old_defaults.keys()
    return (
        new_positional[: len(old_positional)] == old_positional
        and len(new_arguments.posonlyargs) <= len(old_arguments.posonlyargs)
        and old_defaults.keys() <= new_defaults.keys()
        and all(default in (None, new_defaults[name]) for name, default in old_defaults.items())
        and all(new_defaults[name] for name in added)
    )
