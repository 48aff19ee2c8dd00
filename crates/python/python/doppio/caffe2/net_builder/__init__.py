"""Nets and steps written as nested `with` blocks.

Within `with NetBuilder() as builder`, `ops.Relu(...)` adds an operator, and `with ops.loop(3)`
opens a nested block. `core.to_execution_step(builder)` is the result.
"""

from doppio.caffe2.net_builder._builder import NetBuilder
from doppio.caffe2.net_builder._operations import Operations

__all__ = ["NetBuilder", "Operations", "ops"]

ops = Operations()
