"""Layers that turn lists of ids into other such lists, or into dense columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import core, schema
from doppio.caffe2.core import Net
from doppio.caffe2.layers._records import (
    IdList,
    IdScoreList,
    converted,
    get_categorical_limit,
    has_scores,
    ids_of,
    require,
    require_fields,
    row_shape,
)
from doppio.caffe2.layers.layers import AccessedFeatures, ModelLayer
from doppio.caffe2.layers.tags import Tags
from doppio.caffe2.schema import FeatureSpec, Metadata


def _require_id_list(record: Any) -> None:
    require(schema.equal_schemas(record, IdList), f"expected an IdList, found {record!r}")


class SparseFeatureHash(ModelLayer):
    """Brings a list's ids below `modulo`: by a hash, or as a remainder, perhaps of a quotient.

    `modulo` defaults to the ids' `desired_hash_size`, or else to their `categorical_limit`.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        seed: int = 0,
        modulo: int | None = None,
        use_hashing: bool = True,
        use_divide_mod: bool = False,
        divisor: int | None = None,
        name: str = "sparse_feature_hash",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(not (use_hashing and use_divide_mod), "choose `use_hashing` or `use_divide_mod`")
        metadata = ids_of(input_record).metadata or Metadata()
        desired = (metadata.feature_specs or FeatureSpec()).desired_hash_size
        self.modulo = modulo or desired or get_categorical_limit(input_record)
        require(self.modulo > 0, f"`modulo` must be positive, found {self.modulo}")
        self.seed = seed
        self.use_hashing = use_hashing
        self.divisor = None
        if use_divide_mod:
            require(divisor and divisor > 0, f"`divisor` must be positive, found {divisor}")
            self.divisor = self._state("divisor", [1], "GivenTensorInt64Fill", values=[divisor])
        self.tags.add(Tags.CPU_ONLY)

        with core.NameScope(name):
            hashed = schema.NewRecord(
                model.net, IdScoreList if has_scores(input_record) else IdList
            )
        hashed.lengths.set_metadata(input_record.lengths.metadata)
        ids_of(hashed).set_metadata(metadata._replace(categorical_limit=self.modulo))
        self.output_schema = hashed

    def add_ops(self, net: Net) -> None:
        """Adds the mapping of the ids, and copies of the other columns."""
        net.Copy(self.input_record.lengths(), self.output_schema.lengths())
        if has_scores(self.input_record):
            net.Copy(self.input_record.values(), self.output_schema.values())
        ids = ids_of(self.input_record)()
        hashed = ids_of(self.output_schema)()
        if self.use_hashing:
            net.IndexHash(ids, hashed, seed=self.seed, modulo=self.modulo)
        else:
            numbers = ids if self.divisor is None else net.Div([ids, self.divisor])
            net.Mod(numbers, hashed, divisor=self.modulo, sign_follow_divisor=True)


class MapToRange(ModelLayer):
    """`indices`: numbers ids from 1 as training meets them. Other nets give 0 for a new one."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        max_index: int,
        name: str = "map_to_range",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        row_shape(input_record, 0)
        require(max_index > 0, f"`max_index` must be positive, found {max_index}")
        self.max_index = max_index
        self.handler = self._state("handler", None, "LongIndexCreate", max_elements=max_index)
        indices = self._column("indices", dtype=np.int64)
        self.output_schema = schema.Struct(("indices", indices), ("handler", self.handler))

    def add_train_ops(self, net: Net) -> None:
        """Adds the look-up, which adds new ids."""
        indices = self.output_schema.indices()
        net.IndexGet([self.handler, converted(net, self.input_record, np.int64).blob], indices)
        net.StopGradient(indices, indices)

    def add_ops(self, net: Net) -> None:
        """Freezes the index for good, and adds the look-up."""
        net.IndexFreeze(self.handler, self.handler)
        self.add_train_ops(net)


class MergeIdLists(ModelLayer):
    """For each example, the distinct ids of several lists."""

    def __init__(self, model: Any, input_record: Any, name: str = "merged") -> None:
        super().__init__(model, name, input_record)
        lists = [field for _, field in input_record.get_children()]
        for ids in lists:
            _require_id_list(ids)
        metadata = Metadata(categorical_limit=max(map(get_categorical_limit, lists)))
        merged = schema.List(schema.Scalar(np.int64, metadata=metadata))
        self.output_schema = schema.NewRecord(model.net, merged)

    def add_ops(self, net: Net) -> None:
        """Adds the merge."""
        net.MergeIdLists(self.input_record.field_blobs(), self.output_schema.field_blobs())


class SparseDropoutWithReplacement(ModelLayer):
    """Replaces some examples' whole lists with one id, with a chance for each kind of net."""

    _OPERATOR = "SparseDropoutWithReplacement"
    _NAME = "sparse_dropout"

    def __init__(
        self,
        model: Any,
        input_record: Any,
        dropout_prob_train: float,
        dropout_prob_eval: float,
        dropout_prob_predict: float,
        replacement_value: int,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name or self._NAME, input_record, **kwargs)
        _require_id_list(input_record)
        chances = (dropout_prob_train, dropout_prob_eval, dropout_prob_predict)
        require(min(chances) >= 0 and max(chances) <= 1, f"expected chances, found {chances}")
        self.dropout_prob_train = dropout_prob_train
        self.dropout_prob_eval = dropout_prob_eval
        self.dropout_prob_predict = dropout_prob_predict
        self.replacement_value = int(replacement_value)
        self.output_schema = schema.NewRecord(model.net, input_record)

    def add_train_ops(self, net: Net) -> None:
        """Uses `dropout_prob_train`."""
        self._drop(net, self.dropout_prob_train)

    def add_eval_ops(self, net: Net) -> None:
        """Uses `dropout_prob_eval`."""
        self._drop(net, self.dropout_prob_eval)

    def add_ops(self, net: Net) -> None:
        """Uses `dropout_prob_predict`."""
        self._drop(net, self.dropout_prob_predict)

    def _drop(self, net: Net, chance: float) -> None:
        getattr(net, self._OPERATOR)(
            [self.input_record.items(), self.input_record.lengths()],
            [self.output_schema.items(), self.output_schema.lengths()],
            ratio=float(chance),
            replacement_value=self.replacement_value,
        )


class SparseItemwiseDropoutWithReplacement(SparseDropoutWithReplacement):
    """Replaces some single ids, with a chance for each kind of net."""

    _OPERATOR = "SparseItemwiseDropoutWithReplacement"
    _NAME = "sparse_itemwise_dropout"


# The columns that a type of feature passes on, as (output's name, path in the input, type).
_PASSED_ON: dict[str, list[tuple[str, str, type]]] = {
    "FLOAT": [],
    "ID_LIST": [("values", "values", np.int64)],
    "ID_SCORE_LIST": [("ids", "values:keys", np.int64), ("scores", "values:values", np.float32)],
    "EMBEDDING": [("values", "values", np.float32)],
}


class FeatureSparseToDense(ModelLayer):
    """Gives chosen features fixed positions. `input_specs` lists `(field, FeatureSpec)`.

    Each field maps a feature's id to its value. A FLOAT becomes a vector. A list becomes `ranges`,
    with the start and the length of each feature's entries, beside those entries.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        input_specs: Sequence[tuple[str, FeatureSpec]],
        name: str = "feature_sparse_to_dense",
        default_dense_value: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        missing = default_dense_value or 0
        require(missing == 0 or math.isnan(missing), "`default_dense_value` must be 0 or NaN")
        self._missing = model.global_constants["NAN" if missing else "ZERO"]
        self.input_specs = input_specs
        require_fields(input_record, *(field for field, _ in input_specs))
        self.output_schema = schema.Struct(*(self._output(*spec) for spec in input_specs))

    def _output(self, field: str, spec: FeatureSpec) -> tuple[str, Any]:
        kind = spec.feature_type
        require(kind in _PASSED_ON, f"expected a type among {list(_PASSED_ON)}, found {kind!r}")
        count = len(spec.feature_ids)
        require(len(spec.feature_names) == count, f"`{field}` needs a name for each feature")
        if kind == "FLOAT":
            output = self._column(f"{field}_output", [count])
        else:
            output = schema.Struct(
                ("ranges", self._column(f"{field}_ranges", [count, 2], np.int32)),
                *((n, self._column(f"{field}_{n}", dtype=t)) for n, _, t in _PASSED_ON[kind]),
            )
        schema.attach_metadata_to_scalars(output, Metadata(feature_specs=spec))
        return field, output

    def add_ops(self, net: Net) -> None:
        """Adds a `SparseToDenseMask` for each field."""
        for field, spec in self.input_specs:
            features = self.input_record[field]
            values = features["values:values"]
            output = self.output_schema[field]
            if spec.feature_type == "FLOAT":
                placed = [values(), self._missing]
            else:
                no_entries = self.model.global_constants["ZERO_RANGE"]
                placed = [net.LengthsToRanges(values.lengths()), no_entries]
            inputs = [features.keys(), *placed, features.lengths()]
            net.SparseToDenseMask(inputs, output.field_blobs()[0], mask=spec.feature_ids)
            for name, path, _ in _PASSED_ON[spec.feature_type]:
                net.Alias(values[path](), output[name]())

    def get_accessed_features(self) -> dict[str, list[AccessedFeatures]]:
        """The features that it reads, by field."""
        return {
            field: [AccessedFeatures(spec.feature_type, set(spec.feature_ids))]
            for field, spec in self.input_specs
        }

    def get_metadata(self) -> list[tuple[dict[str, Any], list[Any], list[Any]]]:
        """For each field: a description of its features, its output blobs and their types."""
        described = []
        for field, spec in self.input_specs:
            about = {
                "type": spec.feature_type,
                "names": spec.feature_names,
                "ids": spec.feature_ids,
            }
            if spec.feature_type == "FLOAT":
                about["cardinality"] = 1
            output = self.output_schema[field]
            described.append((about, output.field_blobs(), output.field_types()))
        return described
