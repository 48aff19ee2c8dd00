"""Branches and loops whose bodies are models."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from doppio.caffe2.brew._registry import Register
from doppio.caffe2.control_ops_util import add_if_op, add_while_op
from doppio.caffe2.model_helper import ModelHelper


@Register
def cond(
    model: ModelHelper,
    cond_blob: Any,
    external_blobs: Iterable[object],
    then_model: ModelHelper,
    else_model: ModelHelper | None = None,
) -> None:
    """Runs one model or the other. They share only `external_blobs` with `model`."""
    otherwise = None if else_model is None else else_model.net
    add_if_op(model.net, cond_blob, external_blobs, then_model.net, otherwise)


@Register
def loop(
    model: ModelHelper,
    cond_blob: Any,
    external_blobs: Iterable[object],
    loop_model: ModelHelper,
    cond_model: ModelHelper | None = None,
) -> None:
    """Runs `loop_model` while `cond_blob` is true. Any `cond_model` sets it before each test."""
    test = None if cond_model is None else cond_model.net
    add_while_op(model.net, cond_blob, external_blobs, loop_model.net, test)
