"""Builds a replica of a model on each device, and trains them together."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from doppio.caffe2 import core, scope, workspace
from doppio.caffe2.core import BlobReference, GradientSlice, Net
from doppio.caffe2.data_parallel_model import _batch_norm, _memory
from doppio.caffe2.data_parallel_model._replicas import Replicas, stripBlobName
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.proto import caffe2_pb2

Builder = Callable[[Any], Any]
ForwardBuilder = Callable[[Any, float], Any]

_log = logging.getLogger("data_parallel_model")


def place(
    model: ModelHelper,
    device_type: int,
    devices: Sequence[int] | None,
    rendezvous: Mapping[str, Any] | None,
    net_type: str,
    threads_per_device: int,
) -> Replicas:
    """Decides where the replicas go: by default, on every device of the type."""
    outer = scope.CurrentDeviceScope()
    if outer is not None and outer.device_type != caffe2_pb2.CPU:
        raise ValueError("a model must be parallelized outside any device scope but the CPU's")
    if devices is None:
        on_gpu = core.IsGPUDeviceType(device_type)
        devices = range(workspace.NumGpuDevices() if on_gpu else os.cpu_count() or 1)
        if not devices:
            raise ValueError("there is no GPU; pass `cpu_device=True`")
    replicas = Replicas(model, device_type, devices, rendezvous)
    model.Proto().type = net_type
    model.Proto().num_workers = len(devices) * threads_per_device
    return replicas


def add_forward(replicas: Replicas, inputs: Builder, forward: ForwardBuilder) -> None:
    """Builds every replica, and notes each one's losses."""
    for device in replicas.devices:
        with replicas.inside(device):
            inputs(replicas.model)
            replicas.losses[device] = forward(replicas.model, 1 / replicas.count)
    replicas.model.Validate()


def add_backward(replicas: Replicas) -> None:
    """Adds the gradients of every replica's losses."""
    seeds = {}
    for device, blobs in replicas.losses.items():
        if not isinstance(blobs, (list, tuple)) or not all(
            isinstance(blob, BlobReference) for blob in blobs
        ):
            raise TypeError(f"the forward pass must return a list of loss blobs, not {blobs!r}")
        with scope.DeviceScope(replicas.option(device)):
            for loss in blobs:
                seeds[loss] = replicas.model.net.ConstantFill(loss, loss + "_grad", value=1.0)
    replicas.model.AddGradientOperators(seeds)


def on_each(replicas: Replicas, build: Builder) -> None:
    """Calls `build(model)` in the scopes of each replica."""
    for device in replicas.devices:
        with replicas.inside(device):
            build(replicas.model)


def _gradients(replicas: Replicas, name: str) -> list[Any]:
    """Each device's gradient of a parameter, or nothing if none has one."""
    found = [replicas.model.param_to_grad.get(param) for param in replicas.copies(name)]
    if any(found) and not all(found):
        raise ValueError(f"only some devices have a gradient for the parameter `{name}`")
    return found if all(found) else []


def _join_sparse_gradients(replicas: Replicas, name: str, slices: list[GradientSlice]) -> None:
    """Gives each copy of a parameter a gradient with the rows of all."""
    model = replicas.model
    joined = [replicas.copies(f"{name}_grad_all_{field}") for field in GradientSlice._fields]
    for parts, blobs in zip(zip(*slices), joined):
        replicas.concatenate(model.net, parts, blobs[0])
        if not replicas.shares_parameters:
            replicas.spread(model.net, blobs)
    for param, indices, values in zip(replicas.copies(name), *joined):
        model._replace_gradient(param, GradientSlice(indices, values))


def _sum_gradients(replicas: Replicas) -> None:
    model = replicas.model
    # Two parameters may have one gradient, which must be summed once.
    dense = {}
    for name in reversed(replicas.names(model.params)):
        gradients = _gradients(replicas, name)
        if gradients and isinstance(gradients[0], GradientSlice):
            _join_sparse_gradients(replicas, name, gradients)
        elif gradients:
            dense[gradients[0]] = gradients
    for gradients in dense.values():
        replicas.sum(model.net, gradients)
        if not replicas.shares_parameters:
            replicas.spread(model.net, gradients)


def _borrows_shared_parameters(replicas: Replicas) -> bool:
    """Whether the parameters come from another model, which has given only the first its own."""
    model = replicas.model
    owners = {replicas.owner(param) for param in model.params if workspace.HasBlob(param)}
    on_cpu = not core.IsGPUDeviceType(replicas.device_type)
    return on_cpu and not model.init_params and owners - {None} == {replicas.first}


def _share_parameters(replicas: Replicas) -> None:
    """Makes every replica read the first one's parameters, and drops the others."""
    model = replicas.model
    originals = {
        str(param): str(replicas.blob(replicas.first, stripBlobName(param)))
        for param in model.params
        if replicas.owner(param) not in (None, replicas.first)
    }
    for params in (model.params, model.weights, model.biases):
        params[:] = [param for param in params if str(param) not in originals]
    for name in originals:
        model.param_to_grad.pop(BlobReference(name), None)
    for net in (model.param_init_net, model.net):
        _redirect(net, originals)


def _redirect(net: Net, originals: Mapping[str, str]) -> None:
    definition = net.Proto()
    kept = [at for at, op in enumerate(definition.op) if originals.keys().isdisjoint(op.output)]
    renamed = net.Clone("shared", originals, kept).Proto()
    del definition.op[:]
    definition.op.extend(renamed.op)
    definition.external_input[:] = list(dict.fromkeys(renamed.external_input))


def Parallelize(
    model_helper_obj: ModelHelper,
    input_builder_fun: Builder,
    forward_pass_builder_fun: ForwardBuilder,
    param_update_builder_fun: Builder | None = None,
    optimizer_builder_fun: Builder | None = None,
    post_sync_builder_fun: Builder | None = None,
    pre_grad_net_transformer_fun: Builder | None = None,
    net_transformer_fun: Callable[[Any, int, str, int], Any] | None = None,
    devices: Sequence[int] | None = None,
    rendezvous: Mapping[str, Any] | None = None,
    net_type: str = "dag",
    broadcast_computed_params: bool = True,
    optimize_gradient_memory: bool = False,
    dynamic_memory_management: bool = False,
    blobs_to_keep: Iterable[str] | None = None,
    use_nccl: bool = False,
    max_concurrent_distributed_ops: int = 16,
    cpu_device: bool = False,
    ideep: bool = False,
    num_threads_per_device: int = 4,
    shared_model: bool = False,
    combine_spatial_bn: bool = False,
    barrier_net_timeout_sec: float = 300,
) -> None:
    """Builds a replica on each device, which all update with the sum of their gradients.

    In each replica's scopes it calls `input_builder_fun(model)`, then
    `forward_pass_builder_fun(model, loss_scale)`, which returns a list of losses that it has
    scaled. The update comes from `param_update_builder_fun(model)`, called for each replica, or
    from `optimizer_builder_fun(model)`, called once. With neither, the model only runs forwards.
    `post_sync_builder_fun(model)` adds to each replica's init net, after the parameters are equal.

    `shared_model` keeps one copy of the parameters for all CPU replicas. `combine_spatial_bn`
    normalises over all the batches of a machine. `rendezvous` has the `num_shards` and `shard_id`
    of an MPI job. `optimize_gradient_memory` makes gradients share blobs, and
    `dynamic_memory_management` frees all but `blobs_to_keep` after use. The options for NCCL,
    concurrent exchanges and timeouts change nothing.
    """
    model = model_helper_obj
    if param_update_builder_fun and optimizer_builder_fun:
        raise ValueError("give `param_update_builder_fun` or `optimizer_builder_fun`, not both")
    device_type = workspace.GpuDeviceType
    if cpu_device or ideep:
        device_type = caffe2_pb2.IDEEP if ideep else caffe2_pb2.CPU
    elif shared_model:
        raise ValueError("only replicas on the CPU can share their parameters")

    replicas = place(model, device_type, devices, rendezvous, net_type, num_threads_per_device)
    replicas.shares_parameters = shared_model
    trains = bool(param_update_builder_fun or optimizer_builder_fun)
    if not trains and model.init_params:
        _log.warning("model `%s` does not train, but its init net fills the parameters", model.name)
    add_forward(replicas, input_builder_fun, forward_pass_builder_fun)
    if pre_grad_net_transformer_fun:
        pre_grad_net_transformer_fun(model)
    if trains:
        add_backward(replicas)
    if net_transformer_fun:
        net_transformer_fun(model, len(replicas.devices), replicas.prefix, device_type)
    if trains:
        computed = replicas.names(model.GetComputedParams(""))
        if combine_spatial_bn:
            _batch_norm.combine(replicas)
        for name in computed if broadcast_computed_params else []:
            replicas.spread(model.net, replicas.copies(name))
        if replicas.count > 1:
            _sum_gradients(replicas)
    if shared_model or (not trains and _borrows_shared_parameters(replicas)):
        _share_parameters(replicas)
    if not trains:
        return

    if param_update_builder_fun:
        on_each(replicas, param_update_builder_fun)
    vars(model)["_optimizer"] = optimizer_builder_fun(model) if optimizer_builder_fun else None
    initial = replicas.names(model.GetAllParams("")) if shared_model else replicas.state()
    replicas.synchronize(model.param_init_net, initial)
    if post_sync_builder_fun:
        on_each(replicas, post_sync_builder_fun)
    if optimize_gradient_memory:
        _memory.OptimizeGradientMemory(model, None, [], False)
    if dynamic_memory_management:
        _memory.free_when_used(replicas, blobs_to_keep or [])
