"""Layers that rearrange records, and the one that wraps any operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import core, schema, workspace
from doppio.caffe2.core import DataType, Net
from doppio.caffe2.layers._records import require, require_fields, row_shape
from doppio.caffe2.layers.layers import InstantiationContext, ModelLayer
from doppio.caffe2.schema import FeatureSpec, Field, Metadata, Scalar


class Functional(ModelLayer):
    """Adds whatever `function(net, input_record, output_record, **kwargs)` does.

    The outputs are a count, a name, a list of names or a record. Their types are `output_dtypes`,
    or else what shape inference finds for an empty batch. One that it cannot find stays unknown.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_names_or_num: Any,
        function: Callable[..., object],
        name: str = "functional",
        output_dtypes: Any = None,
        tags: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, schema.as_record(input_record), tags=tags, **kwargs)
        self._function = function
        outputs = output_names_or_num
        if isinstance(outputs, Field):
            self.output_schema = outputs.clone()
            return
        if isinstance(outputs, int):
            fields = schema.RawTuple(outputs)
        else:
            names = outputs if isinstance(outputs, list) else [outputs]
            fields = schema.Struct(*((name, Scalar()) for name in names))
        with core.NameScope(self.name, reset=True):
            record = schema.NewRecord(model.net, fields)
        is_single = len(record) == 1 and not isinstance(outputs, list)
        self.output_schema = record[0] if is_single else record

        columns = self.output_schema.all_scalars()
        if output_dtypes is None:
            output_dtypes = self._inferred_types()
        elif not isinstance(output_dtypes, list):
            output_dtypes = [output_dtypes] * len(columns)
        require(len(output_dtypes) == len(columns), f"expected {len(columns)} `output_dtypes`")
        for column, dtype in zip(columns, output_dtypes):
            column.set_type(dtype)

    def _inferred_types(self) -> list[Any]:
        typed = [
            column for column in self.input_record.all_scalars() if column.dtype.base != np.void
        ]
        net = Net("type_inference")
        self.add_ops(net)
        shapes, types = workspace.InferShapesAndTypes(
            [net],
            {column(): [0, *column.dtype.shape] for column in typed},
            blob_types={column(): schema.data_type_for_dtype(column.dtype) for column in typed},
        )

        def row_type(blob: str) -> Any:
            if blob not in shapes or any(shapes[blob][:1]) or types[blob] == DataType.STRING:
                return None
            return schema.dtype_for_core_type(types[blob]), tuple(shapes[blob][1:])

        return [row_type(str(blob)) for blob in self.output_schema.field_blobs()]

    def add_ops(self, net: Net) -> None:
        """Calls the function."""
        self._function(net, self.input_record, self.output_schema, **self.kwargs)


def get_concatenated_feature_to_index(blobs_to_concat: Sequence[Scalar]) -> dict[Any, Any] | None:
    """Where each feature lies once these columns are joined, if their metadata says."""
    positions: dict[Any, list[int]] = {}
    start = 0
    for column in blobs_to_concat:
        features = (column.metadata or Metadata()).feature_specs or FeatureSpec()
        for feature, indices in (features.feature_to_index or {}).items():
            positions.setdefault(feature, []).extend(start + index for index in indices)
        start += column.dtype.shape[0] if column.dtype.shape else 1
    return positions or None


class Concat(ModelLayer):
    """Joins the columns of a `Struct` along an axis, or with `add_axis` along a new one.

    Axis 0 is that of the batch.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        axis: int = 1,
        add_axis: int = 0,
        name: str = "concat",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        is_filled = isinstance(input_record, schema.Struct) and len(input_record)
        require(is_filled, f"expected a Struct of columns, found {input_record!r}")
        require(axis >= bool(add_axis), f"cannot join along axis {axis}")
        self.axis = axis
        self.add_axis = add_axis
        columns = [column for _, column in input_record.get_children()]
        shapes = [list(row_shape(column, axis - bool(add_axis))) for column in columns]
        if axis == 0:
            output = self.get_next_blob_reference("output")
            self.output_schema = schema.from_blob_list(columns[0], output)
            return

        size = len(shapes) if add_axis else sum(shape.pop(axis - 1) for shape in shapes)
        is_alike = all(shape == shapes[0] for shape in shapes)
        require(is_alike, f"the columns differ in more than axis {axis}: {input_record!r}")
        joined = self._column("output", [*shapes[0][: axis - 1], size, *shapes[0][axis - 1 :]])
        if positions := get_concatenated_feature_to_index(columns):
            joined.set_metadata(Metadata(feature_specs=FeatureSpec(feature_to_index=positions)))
        self.output_schema = joined

    def add_ops(self, net: Net) -> None:
        """Adds the operator of that name."""
        outputs = [self.output_schema(), self.output_schema() + "_concat_dims"]
        net.Concat(self.input_record.field_blobs(), outputs, axis=self.axis, add_axis=self.add_axis)


class Split(ModelLayer):
    """Cuts a column along an axis into a `Tuple`: of equal parts, or of the sizes in `split`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        num_splits: int = 1,
        axis: int = 1,
        name: str = "split",
        split: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(min(axis, num_splits) >= 1, "`axis` and `num_splits` must be at least 1")
        shape = row_shape(input_record, axis)
        whole = shape[axis - 1]
        self.axis = axis
        self.split = list(split or [whole // num_splits] * num_splits)
        require(sum(self.split) == whole, f"cannot cut {whole} into {split or num_splits} parts")
        shapes = ([*shape[: axis - 1], size, *shape[axis:]] for size in self.split)
        dtype = input_record.dtype.base
        parts = (self._column(f"output_{index}", part, dtype) for index, part in enumerate(shapes))
        self.output_schema = schema.Tuple(*parts)

    def add_ops(self, net: Net) -> None:
        """Adds the operator of that name."""
        outputs = self.output_schema.field_blobs()
        net.Split(self.input_record(), outputs, split=self.split, axis=self.axis)


class GatherRecord(ModelLayer):
    """The examples of the field `record` that the field `indices` lists, with all their lists."""

    def __init__(
        self, model: Any, input_record: Any, name: str = "gather_record", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require_fields(input_record, "indices", "record")
        self.output_schema = schema.NewRecord(model.net, input_record.record)

    def add_ops(self, net: Net) -> None:
        """Adds a gather for each column."""
        self._gather(net, self.input_record.record, self.output_schema, None)

    def _gather(self, net: Net, source: Any, target: Any, rows: Any) -> None:
        """`rows` is a blob of how many rows of `source` each example has, unless that is one."""
        indices = self.input_record.indices()
        if isinstance(source, Scalar):
            if rows is None:
                net.Gather([source(), indices], target())
            else:
                net.LengthsGather([source(), rows, indices], target())
        elif isinstance(source, schema.List):
            self._gather(net, source.lengths, target.lengths, rows)
            entries = source.lengths()
            if rows is not None:
                sums = net.LengthsSum([net.Cast(entries, to=DataType.FLOAT), rows])
                entries = net.Cast(sums, to=DataType.INT32)
            self._gather(net, source["values"], target["values"], entries)
        else:
            for name, field in source.get_children():
                self._gather(net, field, target[name], rows)


class SelectRecordByContext(ModelLayer):
    """Passes on the field that is named after the kind of net, an `InstantiationContext`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "select_record_by_context",
        check_field_metas: bool = True,
        use_copy: bool = False,
        default_output_record_field: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        has_choice = isinstance(input_record, schema.Struct) and len(input_record) > 1
        require(has_choice, f"expected a Struct of two or more records, found {input_record!r}")
        for field, record in input_record.get_children():
            is_alike = schema.equal_schemas(record, input_record[0], True, True, check_field_metas)
            require(is_alike, f"`{field}` is {record!r}, unlike {input_record[0]!r}")
        self.use_copy = use_copy
        default = default_output_record_field
        self.default_output_record = None if default is None else input_record[default]
        self.output_schema = schema.NewRecord(model.net, input_record[0])

    def _select(self, net: Net, context: str) -> None:
        record = self.input_record.get(context, self.default_output_record)
        require(record is not None, f"layer `{self.name}` has no field `{context}`, and no default")
        for source, target in zip(record.field_blobs(), self.output_schema.field_blobs()):
            (net.Copy if self.use_copy else net.Alias)(source, target)

    def add_ops(self, net: Net) -> None:
        """Passes on `prediction`."""
        self._select(net, InstantiationContext.PREDICTION)

    def add_eval_ops(self, net: Net) -> None:
        """Passes on `eval`."""
        self._select(net, InstantiationContext.EVAL)

    def add_train_ops(self, net: Net) -> None:
        """Passes on `training`."""
        self._select(net, InstantiationContext.TRAINING)

    def add_ops_to_accumulate_pred(self, net: Net) -> None:
        """Passes on `accumulate_pred`."""
        self._select(net, InstantiationContext.ACCUMULATE_PRED)
