"""Running, extending, saving and restoring a parallelized model."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from doppio.caffe2 import core, model_helper, scope, workspace
from doppio.caffe2.core import BlobReference, Net
from doppio.caffe2.data_parallel_model._replicas import Replicas, device_prefix, stripBlobName
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption


def CreateNet(model: ModelHelper, overwrite: bool = False) -> None:
    """Creates the nets that `RunNet` runs."""
    for net in (model.net, Replicas.of(model).block_net):
        if net is not None:
            workspace.CreateNet(net, overwrite)


def RunInitNet(model: ModelHelper) -> None:
    """Runs the init nets, and then `CreateNet`."""
    for net in (model.param_init_net, *Replicas.of(model).init_nets):
        workspace.RunNetOnce(net)
    CreateNet(model)


def RunNet(model: ModelHelper, num_iterations: int) -> None:
    """Runs the model. For one from `Parallelize_BMUF`, these iterations are one block."""
    block_net = Replicas.of(model).block_net
    workspace.RunNet(model.net, num_iterations)
    if block_net is not None:
        workspace.RunNet(block_net)


def RunWarmup(model: ModelHelper) -> None:
    """Runs the `warmup_iterations`, and restarts every replica from the first one's result."""
    warmup = Replicas.of(model).warmup
    if warmup is None:
        raise ValueError(f"model `{model.name}` was built without `warmup_iterations`")
    iterations, broadcast = warmup
    workspace.RunNet(model.net, iterations)
    workspace.RunNetOnce(broadcast)


def Synchronize(model: ModelHelper, timeout_sec: float = 300) -> None:
    """Waits, with no timeout, until every machine has called it."""
    if (world := Replicas.of(model).world) is not None:
        workspace.RunOperatorOnce(core.CreateOperator("Barrier", [world], []))


def AddBlobSync(model: ModelHelper, blobs: Iterable[str], net: Net | None = None) -> None:
    """Copies the first replica's blobs to all others. The names have no device scope."""
    replicas = Replicas.of(model)
    names = list(dict.fromkeys(map(str, blobs)))
    if scoped := [name for name in names if replicas.owner(name) is not None]:
        raise ValueError(f"expected names without a device's scope, found {scoped}")
    replicas.synchronize(model.net if net is None else net, names)


def AddDistributedBlobSync(model: ModelHelper, blobs: Iterable[object]) -> None:
    """Replaces each blob with its sum over the machines."""
    for blob in blobs:
        Replicas.of(model).sum_across_machines(model.net, BlobReference(blob))


def ConvertNetForDevice(net: Net, device: DeviceOption | None = None) -> Net:
    """A copy of a net on a device, by default the current one, and in that device's name scope."""
    device = device or scope.CurrentDeviceScope()
    if device is None:
        raise ValueError("ConvertNetForDevice needs a device, or a device scope")
    prefix = f"{device_prefix(device.device_type)}_{device.device_id}/"
    converted = net.Clone(net.Name(), {blob: prefix + blob for blob in net.UsedBlobNames()})
    for op in converted.Proto().op:
        op.device_option.CopyFrom(device)
    return converted


def ExtractPredictorNet(
    model: ModelHelper,
    inputs: Sequence[object],
    outputs: Sequence[object],
    device: DeviceOption | None,
) -> tuple[Net, list[str]]:
    """The first replica's net from `inputs` to `outputs`, both unscoped, and its parameters."""
    replicas = Replicas.of(model)
    sources = [replicas.blob(replicas.first, str(blob)) for blob in inputs]
    results = [replicas.blob(replicas.first, str(blob)) for blob in outputs]
    renames = {str(blob): stripBlobName(blob) for blob in sources + results}
    return model_helper.ExtractPredictorNet(model.Proto(), sources, results, device, renames)


def GetCheckpointParams(model: ModelHelper) -> set[BlobReference]:
    """What training needs to resume: the first replica's state, and the iteration counters."""
    replicas = Replicas.of(model)
    counters = [op.output[0] for op in model.Proto().op if op.type in ("Iter", "AtomicIter")]
    return {
        *(replicas.blob(replicas.first, name) for name in replicas.state()),
        *(BlobReference(b) for b in [*counters, *model.params] if replicas.owner(b) is None),
    }


def FinalizeAfterCheckpoint(
    model: ModelHelper, blobs: Iterable[object] | None = None, cpu_mode: bool = False
) -> None:
    """Copies what was loaded into the first replica to the others: `blobs`, or else its state."""
    replicas = Replicas.of(model)
    net = core.Net("checkpoint_sync_net")
    replicas.synchronize(net, replicas.state() if blobs is None else replicas.names(blobs))
    workspace.RunNetOnce(net)


def GetLearningRateBlobNames(model: ModelHelper) -> list[str]:
    """The blobs that hold the learning rate, the first replica's first."""
    return [op.output[0] for op in model.Proto().op if op.type == "LearningRate"]
