"""The exceptions that ONNX Runtime's callers catch. Here each is also a `RuntimeError`."""

from doppio.serving import InvalidInput


class Fail(RuntimeError):
    """A run failed, or was ended through its `RunOptions`."""


class InvalidArgument(InvalidInput):
    """An input is missing or unknown, or has the wrong type or shape; or an output is unknown."""


class Refused(InvalidArgument, Fail):
    """An operator refused what followed from the inputs. ONNX Runtime raises either base."""


class NoSuchFile(RuntimeError, FileNotFoundError):
    """A model, or its external data, does not exist."""


class InvalidProtobuf(RuntimeError):
    """A file is truncated, damaged or no ONNX model."""


class InvalidGraph(RuntimeError):
    """A model has operators that doppio lacks, or nodes that are not valid."""


class NotImplemented(NotImplementedError):
    """An option that would change the results, and that doppio lacks."""


class RuntimeException(RuntimeError):
    """Never raised. It is here for `except` clauses."""


class EngineError(RuntimeError):
    """Never raised. It is here for `except` clauses."""


class EPFail(RuntimeError):
    """Never raised. It is here for `except` clauses."""
