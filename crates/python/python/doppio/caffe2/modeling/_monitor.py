"""What the modifiers that report on blobs share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from doppio.caffe2 import schema, scope
from doppio.caffe2._formula import Term
from doppio.caffe2.core import DataType, Net
from doppio.caffe2.modeling.net_modifier import NetModifier


class Monitor(NetModifier):
    """Computes `<blob><suffix>` for each blob, and prints it every `logging_frequency` runs."""

    def __init__(self, blobs: Iterable[object], logging_frequency: int, suffix: str) -> None:
        self._blobs = list(blobs)
        self._logging_frequency = logging_frequency
        self._suffix = suffix

    def field_name_suffix(self) -> str:
        """What the name of a result adds to that of its blob."""
        return self._suffix

    @abstractmethod
    def _measure(self, blob: Term, init_net: Net | None) -> Term: ...

    def modify_net(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[str, Any] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        """Appends the operators. With `modify_output_record`, their results become outputs."""
        for blob in self._blobs:
            source = Term(net, net.GetBlobRef(blob))
            name = f"{blob}{self._suffix}"
            device = (blob_to_device or {}).get(str(blob), scope.CurrentDeviceScope())
            with scope.DeviceScope(device) if device else scope.EmptyDeviceScope():
                measure = self._measure(source.apply("Cast", to=DataType.FLOAT), init_net)
                result = net.Copy(measure.blob, net.NextScopedBlob(name))
                if self._logging_frequency >= 1:
                    net.Print(result, [], every_n=self._logging_frequency)
            if modify_output_record:
                net.AppendOutputRecordField(name, schema.Scalar(np.float32, result))
