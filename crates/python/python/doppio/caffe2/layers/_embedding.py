"""Layers that look ids up in tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from doppio.caffe2 import brew, schema
from doppio.caffe2.core import BlobReference, DataType, Net
from doppio.caffe2.layers._dense import uniform_fill
from doppio.caffe2.layers._records import (
    get_avg_length,
    get_categorical_limit,
    has_scores,
    ids_of,
    require,
    require_fields,
    row_shape,
)
from doppio.caffe2.layers.layers import LayerPsParam, ModelLayer
from doppio.caffe2.layers.tags import Tags


class _Format(NamedTuple):
    """How a table is stored."""

    suffix: str
    """What ends the names of the operators that pool its rows."""
    decoder: str | None
    """The operator that turns its rows into `float32`."""


_FORMATS = {
    "fp32": _Format("", None),
    "fp16": _Format("", "HalfToFloat"),
    "uint8rowwise": _Format("8BitsRowwise", "Rowwise8BitQuantizedToFloat"),
    "fused_uint8rowwise": _Format("Fused8BitRowwise", "Fused8BitRowwiseQuantizedToFloat"),
    "fused_uint4rowwise": _Format("Fused4BitRowwise", "Fused4BitRowwiseQuantizedToFloat"),
}

_FOR_ALL_LISTS = ("Sum", "Mean", "WeightedSum", "WeightedMean", "None")
_FOR_IDS = ("Sqrt", "Max", "LogSumExp", "LogMeanExp")
_FOR_LEARNED_SCORES = ("PositionWeighted", "RecencyWeighted")


class _Table(NamedTuple):
    w: BlobReference


class _TableWithScales(NamedTuple):
    w: BlobReference
    scale_bias: BlobReference


def get_sparse_lookup_predictor_version(
    version: str,
    blob_size: int | None = None,
    min_blob_size_4bits: int | None = None,
    embedding_dim: int | None = None,
    sparse_feature_name: object = None,
) -> str:
    """For `brew.arg_scope`: how tables are stored for prediction. Small or odd ones keep 8 bits."""
    require(version in _FORMATS, f"expected a version among {list(_FORMATS)}, found {version!r}")
    if version != "fused_uint4rowwise":
        return version
    if blob_size is None or min_blob_size_4bits is None or embedding_dim is None:
        raise ValueError(f"4 bits for `{sparse_feature_name}` take a `min_blob_size_4bits`")
    suits = blob_size >= min_blob_size_4bits and embedding_dim % 2 == 0
    return version if suits else "fused_uint8rowwise"


class SparseLookup(ModelLayer):
    """Pools the rows of a table that each example's ids name.

    | `reducer` | result |
    | --- | --- |
    | `Sum`, `Mean` | of the rows; with `use_external_weights`, as `PositionWeighted` |
    | `WeightedSum`, `WeightedMean` | of the rows times their scores, if the list has any |
    | `PositionWeighted`, `RecencyWeighted` | a `WeightedSum` whose scores get a gradient |
    | `Sqrt` | the sum, over the root of the count |
    | `Max`, `LogSumExp`, `LogMeanExp` | of the rows, of which each example needs one |
    | `None` | the rows themselves |

    Training first resets the rows of any evicted ids.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        inner_shape: int | Sequence[int],
        reducer: str,
        weight_init: Any = None,
        weight_optim: Any = None,
        name: str = "sparse_lookup",
        regularizer: Any = None,
        use_external_weights: bool = False,
        uniform_weight_init_scale_numerator: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.sparse_key = ids_of(input_record)()
        self._is_scored = has_scores(input_record)
        allowed = _FOR_ALL_LISTS + (_FOR_LEARNED_SCORES if self._is_scored else _FOR_IDS)
        require(reducer in allowed, f"expected a reducer among {allowed}, found {reducer!r}")
        is_weighted_sum = self._is_scored and reducer in (
            "Sum",
            "WeightedSum",
            *_FOR_LEARNED_SCORES,
        )
        require(
            is_weighted_sum or not use_external_weights, "external weights need scores and a sum"
        )
        self.reducer = reducer
        self._learns_scores = use_external_weights or reducer in _FOR_LEARNED_SCORES

        row = [inner_shape] if isinstance(inner_shape, int) else list(inner_shape)
        self.input_dim = get_categorical_limit(input_record)
        self.shape = [self.input_dim, *row]
        fill = weight_init or uniform_fill(self.input_dim, uniform_weight_init_scale_numerator)
        usage = LayerPsParam(self.sparse_key, get_avg_length(input_record))
        self.w = self.create_param("w", self.shape, fill, weight_optim, usage, regularizer)
        self.evicted_values = input_record.fields.get("_evicted_values")
        if self.evicted_values is not None:
            self.reinit_vec = self.create_param("reinit_vec", row, fill, model.NoOptim)
        self.scale_bias = self._state("scale_bias", [], "ConstantFill")
        self.output_schema = self._column("output", row)

    def get_memory_usage(self) -> int:
        """The table's bytes."""
        return 4 * math.prod(self.shape)

    def get_fp16_compatible_parameters(self) -> list[BlobReference]:
        """The table."""
        return [self.w]

    def support_8bit(self) -> bool:
        """Whether its rows are vectors that are long enough to gain from quantization."""
        return len(self.shape) == 2 and self.shape[1] >= 8

    def get_8bits_compatible_parameters(self, fused: bool = True) -> list[Any]:
        """The blobs to quantize: `w`, and unless it is `fused` also `scale_bias`."""
        if not self.support_8bit():
            return []
        return [_Table(self.w) if fused else _TableWithScales(self.w, self.scale_bias)]

    def add_train_ops(self, net: Net) -> None:
        """Reads a `float32` table."""
        if self.evicted_values is not None:
            net.CopyRowsToTensor([self.w, self.evicted_values(), self.reinit_vec], self.w)
        self._pool(net, "fp32")

    def add_ops(self, net: Net) -> None:
        """Reads the table as `get_sparse_lookup_predictor_version` says that it is stored."""
        options = brew.get_current_scope().get("get_sparse_lookup_predictor_version", {})
        version = get_sparse_lookup_predictor_version(
            options.get("version", "fp32"),
            math.prod(self.shape),
            options.get("min_blob_size_4bits"),
            self.shape[-1],
            self.sparse_key,
        )
        self._pool(net, version if self.support_8bit() or not _FORMATS[version].suffix else "fp16")

    def _pool(self, net: Net, version: str) -> None:
        suffix, decoder = _FORMATS[version]
        scales = [self.scale_bias] if version == "uint8rowwise" else []
        ids = self.sparse_key
        lengths = self.input_record.lengths()
        output = self.output_schema()

        if self.reducer in ("None", "Max", "LogSumExp", "LogMeanExp"):
            rows = output if self.reducer == "None" else net.NextScopedBlob("table_rows")
            if decoder is None:
                net.Gather([self.w, ids], rows)
            else:
                getattr(net, decoder)([net.Gather([part, ids]) for part in [self.w, *scales]], rows)
            if self.reducer != "None":
                pool = getattr(net, f"SortedSegmentRange{self.reducer}")
                pool([rows, net.LengthsToSegmentIds(lengths)], output)
            return

        weights = []
        if self.reducer == "Sqrt":
            weights = [net.LengthsToWeights(lengths, power=0.5)]
        elif self._learns_scores or (self._is_scored and self.reducer.startswith("Weighted")):
            weights = [self.input_record.values()]
        kind = ("Weighted" if weights else "") + ("Mean" if "Mean" in self.reducer else "Sum")
        if kind == "WeightedMean" and not scales:
            counts = net.LengthsToWeights(lengths, power=1.0)
            weights = [net.Mul([*weights, net.StopGradient(counts)])]
            kind = "WeightedSum"
        getattr(net, f"SparseLengths{kind}{suffix}")(
            [self.w, *weights, ids, lengths, *scales],
            output,
            grad_on_weights=1 if self._learns_scores else None,
        )


class _LearnedScores(ModelLayer):
    """A learned number, at first 1, for each entry of a list, chosen by some index."""

    def _add_table(self, name: str, size: int, optimizer: Any, field: str) -> BlobReference:
        self.shape = size
        self.tags.add(Tags.HANDLE_AS_SPARSE_LAYER)
        self.output_schema = schema.Struct((field, self._column(f"{name}_gather", [size])))
        return self.create_param(name, [size], ("ConstantFill", {"value": 1.0}), optimizer)

    def get_memory_usage(self) -> int:
        """The number of weights."""
        return self.shape


class PositionWeighted(_LearnedScores):
    """`position_weights`: a learned score for each entry of a list, by its position there.

    Positions lie below the `categorical_limit` of the lengths, or else below that of the ids.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        weight_optim: Any = None,
        name: str = "position_weights",
    ) -> None:
        super().__init__(model, name, input_record)
        require(isinstance(input_record, schema.List), f"expected a List, found {input_record!r}")
        longest = (input_record.lengths.metadata or schema.Metadata()).categorical_limit
        size = longest or get_categorical_limit(input_record)
        self.pos_w = self._add_table("pos_w", size, weight_optim, "position_weights")

    def add_ops(self, net: Net) -> None:
        """Adds the look-up."""
        positions = net.LengthsRangeFill(self.input_record.lengths())
        net.Gather([self.pos_w, positions], self.output_schema.position_weights())


class BucketWeighted(_LearnedScores):
    """`bucket_weights`: a learned score for each entry of a list, by the bucket of its value.

    Buckets lie between `bucket_boundaries`, or are the whole numbers below `max_score`.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        max_score: int = 0,
        bucket_boundaries: Sequence[float] | None = None,
        hash_buckets: bool = True,
        weight_optim: Any = None,
        name: str = "bucket_weighted",
    ) -> None:
        super().__init__(model, name, input_record)
        require(isinstance(input_record, schema.List), f"expected a List, found {input_record!r}")
        self.bucket_boundaries = bucket_boundaries
        self.hash_buckets = hash_buckets
        if bucket_boundaries is not None:
            size = len(bucket_boundaries) + 1
        else:
            size = max_score if max_score > 0 else get_categorical_limit(input_record)
        self.bucket_w = self._add_table("bucket_w", size, weight_optim, "bucket_weights")

    def add_ops(self, net: Net) -> None:
        """Adds the look-up."""
        values = self.input_record.values()
        if self.bucket_boundaries is None:
            buckets = net.Cast(values, to=DataType.INT32)
        else:
            buckets = net.Bucketize(values, boundaries=list(map(float, self.bucket_boundaries)))
        if self.hash_buckets:
            buckets = net.IndexHash(buckets, seed=0, modulo=self.shape)
        net.Gather([self.bucket_w, buckets], self.output_schema.bucket_weights())


class PairwiseSimilarity(ModelLayer):
    """The product of each of an example's `x_embeddings` with each of its `y_embeddings`.

    `all_embeddings` stands for both. A field `indices_to_gather` chooses among the products.
    "cosine_similarity" first normalises along axis 1.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        output_dim: int,
        pairwise_similarity_func: str = "dot",
        name: str = "pairwise_similarity",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        is_known = pairwise_similarity_func in ("dot", "cosine_similarity")
        require(is_known, f"expected dot or cosine_similarity, found {pairwise_similarity_func!r}")
        self.pairwise_similarity_func = pairwise_similarity_func
        is_one = isinstance(input_record, schema.Struct) and "all_embeddings" in input_record
        sides = ["all_embeddings"] * 2 if is_one else ["x_embeddings", "y_embeddings"]
        require_fields(input_record, *sides)
        self._sides = [input_record[side] for side in sides]
        for side in self._sides:
            row_shape(side, 0)
        dtype = self._sides[0].dtype.base
        self.output_schema = self._column(
            "output", [output_dim], dtype if dtype.itemsize else np.float32
        )

    def add_ops(self, net: Net) -> None:
        """Adds the products, as one row for each example."""
        sides = [side() for side in self._sides]
        if self.pairwise_similarity_func == "cosine_similarity":
            sides = [net.Normalize(side, axis=1) for side in sides]
        products = net.BatchMatMul(sides, trans_b=1)
        if "indices_to_gather" in self.input_record:
            chosen = self.input_record.indices_to_gather()
            net.BatchGather([net.Flatten(products), chosen], self.output_schema())
        else:
            net.Flatten(products, self.output_schema())
