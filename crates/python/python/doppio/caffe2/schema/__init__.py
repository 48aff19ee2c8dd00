"""Records: nested names for the blobs that hold one batch of structured data."""

from doppio.caffe2.schema._builders import (
    Map,
    MapWithEvicted,
    NamedTuple,
    RawTuple,
    Tuple,
    as_record,
    from_column_list,
    from_dtype,
)
from doppio.caffe2.schema._fields import FIELD_SEPARATOR, FeatureSpec, Field, Metadata, Scalar
from doppio.caffe2.schema._groups import List, ListWithEvicted, Struct
from doppio.caffe2.schema._records import (
    ConstRecord,
    FeedRecord,
    FetchRecord,
    InitEmptyRecord,
    NewRecord,
    attach_metadata_to_scalars,
    data_type_for_dtype,
    dtype_for_core_type,
    equal_schemas,
    from_blob_list,
    is_schema_subset,
    schema_check,
)

__all__ = [
    "FIELD_SEPARATOR",
    "ConstRecord",
    "FeatureSpec",
    "FeedRecord",
    "FetchRecord",
    "Field",
    "InitEmptyRecord",
    "List",
    "ListWithEvicted",
    "Map",
    "MapWithEvicted",
    "Metadata",
    "NamedTuple",
    "NewRecord",
    "RawTuple",
    "Scalar",
    "Struct",
    "Tuple",
    "as_record",
    "attach_metadata_to_scalars",
    "data_type_for_dtype",
    "dtype_for_core_type",
    "equal_schemas",
    "from_blob_list",
    "from_column_list",
    "from_dtype",
    "is_schema_subset",
    "schema_check",
]
