"""A block: a sequence of nets and nested blocks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from doppio.caffe2 import core
from doppio.caffe2.core import BlobReference, ExecutionStep, Net
from doppio.caffe2.core._builder import NamedBlock


class NetBuilder(NamedBlock):
    """Collects what `ops` adds. If it has a stop blob, its step repeats until that is set.

    The bodies of `IfNet` and `WhileNet` see the blobs that were used before them, and those of
    `initial_scope`. With `_use_control_ops`, the whole block becomes one net.
    """

    _runs_once = False

    def __init__(
        self,
        name: str | None = None,
        initial_scope: Iterable[object] | None = None,
        _stop_blob_required: bool = False,
        _stop_blob: BlobReference | None = None,
        _fullname: str | None = None,
        _use_control_ops: bool = False,
    ) -> None:
        self._parent: NetBuilder | None = NetBuilder.current(required=False)
        outer_name = self._parent.name if self._parent else None
        self.name: str = _fullname or "/".join(filter(None, [outer_name, name]))
        self._outer_blobs = set(map(str, initial_scope or []))
        if self._parent:
            self._outer_blobs |= self._parent._visible_blobs()
        self._children: list[Any] = []
        self._open_net: Net | None = None
        self._is_frozen = False
        self._stop_blob = _stop_blob
        self._stop_blob_required = _stop_blob_required
        self._use_control_ops = _use_control_ops

    def __str__(self) -> str:
        return self.name or "unnamed NetBuilder"

    def _visible_blobs(self) -> set[str]:
        """The blobs that a block which started here could use."""
        blobs = set(self._outer_blobs)
        for child in self._children:
            if isinstance(child, Net):
                blobs |= child.UsedBlobNames()
            elif isinstance(child, NetBuilder):
                blobs |= child._visible_blobs()
        return blobs

    def add(self, child: Any) -> Any:
        """Appends a net, which then takes the next operators, or a step or a block."""
        assert not self._is_frozen, f"`{self}` is finished, and can take nothing more"
        is_net = isinstance(child, Net)
        if self._use_control_ops and not (is_net or getattr(child, "_use_control_ops", False)):
            raise ValueError(f"`{self}` becomes one net, so its blocks must be IfNet or WhileNet")
        self._children.append(child)
        self._open_net = child if is_net else None
        return child

    def current_net(self, name: str | None = None) -> Net:
        """The net that takes the next operator. A `name` starts a new one."""
        if self._open_net is not None and name is None:
            return self._open_net
        net = Net(name or ("" if Net.current_prefix() else "net"))
        self.add(net)
        return net

    def stop_blob(self) -> BlobReference:
        """The blob that ends this block once it is true. The block starts by clearing it."""
        if self._use_control_ops:
            raise ValueError(f"`{self}` becomes one net, which cannot be stopped")
        if self._stop_blob is None:
            clear = Net("clear_stop_blob")
            self._stop_blob = clear.Const(False)
            self._children.insert(0, clear)
        return self._stop_blob

    def stop_if(self, blob: Any) -> None:
        """Ends this block here if `blob` is true."""
        stop = self.stop_blob()
        self.current_net().Or([stop, blob], [stop])
        # The stop blob is tested between nets.
        self._open_net = None

    def freeze(self) -> None:
        """Refuses further additions."""
        for child in self._children:
            if isinstance(child, NetBuilder):
                child.freeze()
        self._open_net = None
        self._is_frozen = True

    def get(self) -> list[Any]:
        """Its nets, steps and blocks. It is then frozen."""
        self.freeze()
        return self._children

    @staticmethod
    def merge_nets(nets_or_builders: Iterable[Any], outer_blob_names: Iterable[str]) -> Net:
        """One net that runs them all, whose external outputs are among `outer_blob_names`."""
        merged = Net("merged")
        for part in nets_or_builders:
            for net in part.get() if isinstance(part, NetBuilder) else [part]:
                merged._absorb(net)
        outer = set(outer_blob_names)
        outputs = merged.Proto().external_output
        outputs[:] = [blob for blob in outputs if blob in outer]
        return merged

    def _finish(self) -> None:
        """Completes a block whose `with` has ended without an error."""
        if self._stop_blob_required and self._stop_blob is None:
            raise ValueError(f"`{self}` would never end; call `ops.stop` or `ops.stop_if` in it")
        if self._use_control_ops:
            self._children = [self.merge_nets(self._children, self._outer_blobs)]

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if not any(kind is not None for kind in exception):
            self._finish()
        self.freeze()

    def _as_step(self, name: str | None) -> ExecutionStep:
        once = self._runs_once and self._stop_blob is not None
        return core.execution_step(
            name or self.name, self.get(), should_stop_blob=self._stop_blob, only_once=once or None
        )
