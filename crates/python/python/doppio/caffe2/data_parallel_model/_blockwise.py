"""Blockwise model-update filtering (Chen and Huo, 2016).

Each replica trains alone for a block of iterations. The step from the last global parameters to
the replicas' mean is then smoothed with momentum, and every replica restarts from the result.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from doppio.caffe2 import core, scope, workspace
from doppio.caffe2.core import BlobReference, Net
from doppio.caffe2.data_parallel_model import _build, _memory
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.proto import caffe2_pb2


def _add_block_update(
    init: Net, net: Net, mean: BlobReference, rate: float, momentum: float, nesterov: bool
) -> None:
    """Replaces the replicas' `mean` of a parameter with its next global value."""
    value = init.Copy(mean, mean + "_g")
    velocity = init.ConstantFill(mean, mean + "_v", value=0.0)
    step = net.Scale(net.Sub([mean, value], mean), mean, scale=float(rate))
    net.Add([net.Scale(velocity, velocity, scale=float(momentum)), step], velocity)
    net.Add([value, velocity], value)
    if nesterov:
        previous = init.ConstantFill(mean, mean + "_prev", value=0.0)
        change = net.Scale(net.Sub([velocity, previous], mean), mean, scale=float(momentum))
        net.Sub([value, change], value)
        net.Copy(velocity, previous)
    net.Copy(value, mean)


def Parallelize_BMUF(
    model_helper_obj: ModelHelper,
    input_builder_fun: _build.Builder,
    forward_pass_builder_fun: _build.ForwardBuilder,
    param_update_builder_fun: _build.Builder,
    block_learning_rate: float = 1.0,
    block_momentum: float | None = None,
    devices: Sequence[int] | None = None,
    rendezvous: Mapping[str, Any] | None = None,
    net_type: str = "dag",
    master_device: int | None = None,
    use_nccl: bool = False,
    nesterov: bool = False,
    optimize_gradient_memory: bool = False,
    reset_momentum_sgd: bool = False,
    warmup_iterations: int | None = None,
    max_concurrent_distributed_ops: int = 4,
    add_blobs_to_sync: Sequence[str] | None = None,
    num_threads_per_device: int = 4,
    cpu_device: bool = False,
    barrier_net_timeout_sec: float = 300,
) -> None:
    """Like `Parallelize`, but the replicas meet only at the end of each call of `RunNet`.

    `block_momentum` is `1 - 1 / replicas` by default. After each block, `reset_momentum_sgd`
    zeroes the replicas' own momentum, and `add_blobs_to_sync` are copied from the first replica.
    """
    model = model_helper_obj
    device_type = caffe2_pb2.CPU if cpu_device else workspace.GpuDeviceType
    if devices is not None and master_device is not None:
        devices = sorted(devices, key=lambda device: device != master_device)
    replicas = _build.place(
        model, device_type, devices, rendezvous, net_type, num_threads_per_device
    )
    _build.add_forward(replicas, input_builder_fun, forward_pass_builder_fun)
    _build.add_backward(replicas)
    _build.on_each(replicas, param_update_builder_fun)
    if optimize_gradient_memory:
        _memory.OptimizeGradientMemory(model, None, [], False)

    names = replicas.names(model.params)
    momentum = 1 - 1 / replicas.count if block_momentum is None else block_momentum
    init = core.Net("global_model_init")
    block = core.Net("global_model")
    warmup = core.Net("warmup_broadcast")
    replicas.synchronize(warmup, names)
    for name in names:
        param = replicas.blob(replicas.first, name)
        replicas.sum(block, replicas.copies(name))
        with scope.DeviceScope(replicas.option(replicas.first)):
            block.Scale(param, param, scale=1 / replicas.count)
            _add_block_update(init, block, param, block_learning_rate, momentum, nesterov)
            warmup.Copy(param, param + "_g")
    replicas.synchronize(block, [*names, *(add_blobs_to_sync or [])])
    for op in model.Proto().op:
        if reset_momentum_sgd and op.type == "MomentumSGDUpdate":
            velocity = BlobReference(op.input[1])
            block.ConstantFill(velocity, velocity, value=0.0, device_option=op.device_option)

    replicas.init_nets.append(init)
    replicas.block_net = block
    if warmup_iterations is not None:
        replicas.warmup = (warmup_iterations, warmup)
    vars(model).update(_global_model_init_net=init, _global_model_param_updates_net=block)
