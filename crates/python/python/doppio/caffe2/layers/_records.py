"""What layers ask about the records that they are given."""

from __future__ import annotations

from typing import Any

import numpy as np

from doppio.caffe2 import schema
from doppio.caffe2._errors import Refusal
from doppio.caffe2._formula import Term
from doppio.caffe2.core import Net
from doppio.caffe2.schema import FeatureSpec, Field, Metadata, Scalar

IdList = schema.List(np.int64)
IdScoreList = schema.Map(np.int64, np.float32)
IdListWithEvicted = schema.ListWithEvicted(np.int64)
IdScoreListWithEvicted = schema.MapWithEvicted(np.int64, np.float32)


def require(holds: object, message: str) -> None:
    if not holds:
        raise Refusal(message)


def require_fields(record: Any, *names: str) -> None:
    has_all = isinstance(record, schema.Struct) and all(name in record for name in names)
    require(has_all, f"expected a Struct with the fields {list(names)}, found {record!r}")


def row_shape(column: Any, least_rank: int = 1) -> tuple[int, ...]:
    """The shape of one row of a `Scalar`."""
    require(isinstance(column, Scalar), f"expected a Scalar, found {column!r}")
    shape: tuple[int, ...] = column.dtype.shape
    require(
        len(shape) >= least_rank and all(shape),
        f"expected a Scalar whose type has {least_rank} or more sizes above 0, found {column!r}",
    )
    return shape


def converted(net: Net, column: Scalar, dtype: Any) -> Term:
    """A column's blob, cast unless it is declared to have this type."""
    values = Term(net, column())
    if column.dtype.base == np.dtype(dtype).base:
        return values
    return values.apply("Cast", to=schema.data_type_for_dtype(dtype))


def almost_equal_schemas(
    record: Field,
    original_schema: Field,
    check_field_names: bool = True,
    check_field_types: bool = True,
    check_field_metas: bool = False,
) -> bool:
    """`schema.equal_schemas`, where an `IdList` or an `IdScoreList` may also list evicted ids."""
    forms = [original_schema]
    for plain, evicting in ((IdList, IdListWithEvicted), (IdScoreList, IdScoreListWithEvicted)):
        if original_schema == plain:
            forms.append(evicting)
    checks = (check_field_names, check_field_types, check_field_metas)
    return any(schema.equal_schemas(record, form, *checks) for form in forms)


def has_scores(record: Field) -> bool:
    return almost_equal_schemas(record, IdScoreList, check_field_types=False)


def ids_of(record: Any) -> Scalar:
    is_sparse = has_scores(record) or almost_equal_schemas(record, IdList)
    require(is_sparse, f"expected an IdList or an IdScoreList, found {record!r}")
    ids: Scalar = record.keys if has_scores(record) else record.items
    return ids


def get_key(record: Field) -> Scalar:
    """The column of ids of an `IdList` or an `IdScoreList`, which must have metadata."""
    ids = ids_of(record)
    require(ids.metadata is not None, f"the ids of {record!r} need metadata")
    return ids


def get_categorical_limit(record: Field) -> int:
    """What the ids of an `IdList` or an `IdScoreList` lie below."""
    limit = (ids_of(record).metadata or Metadata()).categorical_limit or 0
    require(limit > 0, f"the ids of {record!r} need metadata with a `categorical_limit`")
    return limit


def get_avg_length(record: Any) -> float | None:
    """The expected length of a row's list, if that is known."""
    metadata: Metadata = record["lengths"].metadata or Metadata()
    return metadata.expected_value


def set_request_only(field: Field) -> None:
    """Marks each column as the same for all the examples of a request."""
    for column in field.all_scalars():
        metadata = column.metadata or Metadata()
        features = (metadata.feature_specs or FeatureSpec())._replace(feature_is_request_only=True)
        column.set_metadata(metadata._replace(feature_specs=features))


def is_request_only_scalar(scalar: Field) -> bool:
    """Whether it has columns, and `set_request_only` has marked them all."""
    features = [metadata and metadata.feature_specs for metadata in scalar.field_metadata()]
    return bool(features) and all(found and found.feature_is_request_only for found in features)
