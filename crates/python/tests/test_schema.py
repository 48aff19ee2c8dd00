"""Records."""

import pickle

import numpy as np
import pytest

from doppio import core, schema, workspace
from doppio.schema import List, Map, Metadata, Scalar, Struct

RECORD = Struct(
    ("dense", (np.float32, 3)),
    ("sparse", Map(Scalar(np.int64, metadata=Metadata(categorical_limit=9)), np.float32)),
    ("user:name", str),
    ("user:tags", List(np.int32)),
)


def test_a_leaf_has_a_path_a_position_and_metadata():
    assert RECORD.field_names() == [
        "dense",
        "sparse:lengths",
        "sparse:values:keys",
        "sparse:values:values",
        "user:name",
        "user:tags:lengths",
        "user:tags:values",
    ]
    assert [leaf.id() for leaf in RECORD.all_scalars()] == list(range(7))
    assert RECORD.sparse.slice() == slice(1, 4)
    assert RECORD.sparse.values is RECORD["sparse:values:values"]
    assert RECORD.user.tags.items is RECORD[2][1]["values"]
    assert RECORD.clone().sparse.keys.metadata.categorical_limit == 9


def test_a_record_survives_its_columns_and_a_pickle():
    columns = (RECORD.field_names(), RECORD.field_types(), None, RECORD.field_metadata())
    for twin in (schema.from_column_list(*columns), pickle.loads(pickle.dumps(RECORD))):
        assert twin == RECORD
        assert isinstance(twin.user.tags, List)
    assert schema.from_dtype([("a", "f4", 2), ("b", [("c", "i8")])]) == Struct(
        ("a", (np.float32, 2)), ("b:c", np.int64)
    )


def test_records_are_added_subtracted_and_selected():
    more = Struct(("user:age", np.int32))
    assert (RECORD + more).user.field_names()[-1] == "age"
    assert RECORD + more - more == RECORD
    assert (RECORD - RECORD["user", 0]).field_names() == RECORD["sparse",].field_names()


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: RECORD + RECORD, TypeError),
        (lambda: setattr(RECORD, "dense", Scalar()), TypeError),
        (lambda: RECORD["user:nothing"], KeyError),
        (lambda: Scalar(np.float32, metadata=Metadata(categorical_limit=2)), TypeError),
        (lambda: schema.from_column_list(["a", "a:b"]), ValueError),
        (lambda: schema.from_blob_list(Scalar(np.int32), [np.zeros(1)], True), TypeError),
    ],
)
def test_mistakes_are_refused(mistake, error):
    with pytest.raises(error):
        mistake()


def test_a_net_fills_records():
    net = core.Net("records")
    empty = schema.InitEmptyRecord(net, RECORD)
    given = schema.ConstRecord(net, schema.from_blob_list(List(np.int64), [[2], [7, 8]]))
    workspace.RunNetOnce(net)
    assert schema.FetchRecord(empty).dense().shape == (0, 3)
    assert schema.FetchRecord(given, throw_on_type_mismatch=True).items().tolist() == [7, 8]
    net.AddExternalOutput(*empty.field_blobs())
    net.recover_output_record_by_prefix("user:")
    assert net.output_record().field_blobs() == empty.user.field_blobs()
