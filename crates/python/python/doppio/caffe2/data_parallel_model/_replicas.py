"""The copies of a model, and the operators that pass blobs between them.

Each device has a replica, whose blobs lie in a name scope such as `gpu_1/`. Every exchange goes
through the first replica. It gathers the others' blobs, trades them with the other machines if
there are any, and hands the result back.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from doppio.caffe2 import core, scope
from doppio.caffe2.core import BlobReference, GradientSlice, Net
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.proto import caffe2_pb2


def device_prefix(device_type: int) -> str:
    """The word that starts the name scopes of a kind of device."""
    if core.IsGPUDeviceType(device_type):
        return "gpu"
    return "ideep" if device_type == caffe2_pb2.IDEEP else "cpu"


def stripBlobName(param: object) -> str:
    """A blob's name without its device's scope; for a sparse gradient, `indices:values`."""
    if isinstance(param, GradientSlice):
        return ":".join(map(stripBlobName, param))
    return str(param).split("/", 1)[-1]


def _join_job(init_net: Net, rendezvous: Mapping[str, Any]) -> BlobReference:
    """Adds the common world of the MPI job, which takes the place of any store or engine."""
    mpi = importlib.import_module("doppio.mpi")
    if (rendezvous["shard_id"], rendezvous["num_shards"]) != (mpi.rank(), mpi.size()):
        raise ValueError(
            f"the rendezvous is for shard {rendezvous['shard_id']} of {rendezvous['num_shards']}, "
            f"but this is rank {mpi.rank()} of {mpi.size()}; start the shards with `mpirun`"
        )
    world = BlobReference(f"{init_net}/common_world")
    init_net.CreateCommonWorld([], world)
    return world


class Replicas:
    """Where the copies of `model` are. It is also the model's `_replicas`."""

    def __init__(
        self,
        model: ModelHelper,
        device_type: int,
        devices: Sequence[int],
        rendezvous: Mapping[str, Any] | None,
    ) -> None:
        if not devices or len(set(devices)) < len(devices):
            raise ValueError(f"expected one or more different devices, found {list(devices)}")
        self.model = model
        self.device_type = device_type
        self.devices = list(devices)
        self.first = self.devices[0]
        self.prefix = device_prefix(device_type)
        self.shares_parameters = False
        self.machines: int = rendezvous["num_shards"] if rendezvous else 1
        self.count = self.machines * len(devices)
        self.world = None
        if rendezvous and self.machines > 1:
            self.world = _join_job(model.param_init_net, rendezvous)
        self.losses: dict[int, Any] = {}
        self.init_nets: list[Net] = []
        """What `RunInitNet` runs after the model's own init net."""
        self.block_net: Net | None = None
        self.warmup: tuple[int, Net] | None = None
        # Scripts read all but the first of these.
        vars(model).update(
            _replicas=self,
            _losses_by_gpu=self.losses,
            _devices=self.devices,
            _device_type=device_type,
            _device_prefix=self.prefix,
            _rendezvous=rendezvous,
        )

    @staticmethod
    def of(model: ModelHelper) -> Replicas:
        """The replicas of a model that has been parallelized."""
        replicas = vars(model).get("_replicas")
        if not isinstance(replicas, Replicas):
            raise ValueError(f"model `{model.name}` has no replicas; call `Parallelize` first")
        return replicas

    def option(self, device: int) -> caffe2_pb2.DeviceOption:
        """The option that places an operator on a device."""
        return core.DeviceOption(self.device_type, device)

    def blob(self, device: int, name: str) -> BlobReference:
        """A device's copy of the blob `name`."""
        return BlobReference(f"{self.prefix}_{device}/{name}")

    def copies(self, name: str) -> list[BlobReference]:
        """Every device's copy of the blob `name`."""
        return [self.blob(device, name) for device in self.devices]

    def owner(self, blob: object) -> int | None:
        """The device in whose name scope a blob lies."""
        return next((d for d in self.devices if str(blob).startswith(f"{self.prefix}_{d}/")), None)

    def names(self, blobs: Iterable[object]) -> list[str]:
        """The names within its scope of the first replica's blobs among `blobs`, each once."""
        return [*dict.fromkeys(stripBlobName(b) for b in blobs if self.owner(b) == self.first)]

    @contextmanager
    def inside(self, device: int) -> Iterator[None]:
        """The device scope and the name scope of a replica."""
        with scope.DeviceScope(self.option(device)), scope.NameScope(f"{self.prefix}_{device}"):
            yield

    def _on_first(self, net: Net, blobs: Sequence[BlobReference]) -> list[BlobReference]:
        """One blob from each device, in memory that the first can read."""
        if not core.IsGPUDeviceType(self.device_type):
            return list(blobs)
        moved = [self.blob(self.first, f"from_{blob}") for blob in blobs[1:]]
        for source, target in zip(blobs[1:], moved):
            net.Copy(source, target, device_option=self.option(self.first))
        return [blobs[0], *moved]

    def sum_here(self, net: Net, blobs: Sequence[BlobReference]) -> None:
        """Adds the other devices' blobs to the first's."""
        if len(blobs) > 1:
            net.Sum(self._on_first(net, blobs), blobs[0], device_option=self.option(self.first))

    def sum_across_machines(self, net: Net, blob: BlobReference) -> None:
        """Replaces a blob with its sum over the machines."""
        if self.world is not None:
            net.Allreduce([self.world, blob], blob, device_option=self.option(self.first))

    def sum(self, net: Net, blobs: Sequence[BlobReference]) -> None:
        """Replaces the first device's blob with the sum over all replicas."""
        self.sum_here(net, blobs)
        self.sum_across_machines(net, blobs[0])

    def concatenate(self, net: Net, blobs: Sequence[BlobReference], out: BlobReference) -> None:
        """Joins the rows of all replicas' blobs in `out`, on the first device."""
        option = self.option(self.first)
        local = out if self.world is None else out + "_local"
        net.Concat(
            self._on_first(net, blobs), [local, out + "_sizes"], axis=0, device_option=option
        )
        if self.world is not None:
            net.Allgather([self.world, local], out, device_option=option)

    def spread(self, net: Net, blobs: Sequence[BlobReference], on_host: bool = False) -> None:
        """Copies the first device's blob to the others'."""
        for device, blob in zip(self.devices[1:], blobs[1:]):
            option = core.DeviceOption(caffe2_pb2.CPU) if on_host else self.option(device)
            net.Copy(blobs[0], blob, device_option=option)

    def synchronize(self, net: Net, names: Iterable[str]) -> None:
        """Gives every replica the values that the first device of the first machine has."""
        placed = core.InferBlobDevices(self.model.param_init_net)
        for name in names:
            blobs = self.copies(name)
            option = placed.get(str(blobs[0]), self.option(self.first))
            if self.world is not None:
                net.Broadcast([self.world, blobs[0]], blobs[0], device_option=option)
            if not self.shares_parameters or str(blobs[-1]) in placed:
                self.spread(net, blobs, on_host=option.device_type != self.device_type)

    def state(self) -> list[str]:
        """The names of the tensors that the init net gives the first replica."""
        ops = self.model.InitProto().op
        # `CreateDB`, `CreateMutex` and their like make objects, which cannot be copied.
        return self.names(b for op in ops if not op.type.startswith("Create") for b in op.output)
