import numpy as np
import pytest

import doppio
from doppio import core, utils, workspace

DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


LAYOUTS = {
    "contiguous": lambda a: a,
    "fortran": np.asfortranarray,
    "transposed": lambda a: a.transpose(1, 0, 2),
    "strided": lambda a: a[:, ::2, 1::3],
    "rows": lambda a: a[1:, :, :3],
    "reversed": lambda a: a[::-1, :, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[:, :1, :1], (2, 3, 4, 5)),
    "big_endian": lambda a: a.astype(a.dtype.newbyteorder(">"))[:, ::-1],
    "unaligned": lambda a: unaligned(a)[..., ::2],
    "empty": lambda a: a[:, :0, ::2],
    "scalar": lambda a: a[1, 2, 3],
}


def round_trip(value):
    workspace.FeedBlob("x", value)
    return workspace.FetchBlob("x")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_type_arrives_from_every_layout(layout):
    for dtype in DTYPES:
        array = LAYOUTS[layout]((np.arange(60) % 7).astype(dtype).reshape(3, 4, 5))
        np.testing.assert_array_equal(round_trip(array), np.asarray(array, dtype), strict=True)


def test_strings_become_bytes():
    text = np.array([["a", "é"], ["", "d"]]).T
    expected = [[b"a", b""], ["é".encode(), b"d"]]
    for array in (text, text.astype(object), np.char.encode(text)):
        assert round_trip(array).tolist() == expected
    assert round_trip(np.array([b"a\0"], object)).tolist() == [b"a\0"]
    assert round_trip(b"\0plain") == b"\0plain"


def test_any_nonzero_byte_is_true():
    workspace.FeedBlob("x", np.array([0, 2, 255], np.uint8).view(bool))
    workspace.RunOperatorOnce(core.CreateOperator("Not", "x", "y"))
    assert workspace.FetchBlob("y").tolist() == [True, False, False]


def test_neither_side_changes_the_others_data():
    fed = np.ones(3)
    fetched = round_trip(fed)
    fed[0] = fetched[1] = 5
    kept = workspace.FetchBlob("x")
    workspace.FeedBlob("x", np.zeros(3))
    workspace.ResetWorkspace()
    assert kept.tolist() == [1, 1, 1]


@pytest.mark.parametrize("value", [np.ones(2, complex), [None], np.array(["2020"], "M8[Y]")])
def test_a_refused_value_changes_nothing(value):
    workspace.FeedBlob("x", [7])
    with pytest.raises(TypeError):
        workspace.FeedBlob("x", value)
    assert workspace.FetchBlob("x").tolist() == [7]


def test_an_array_too_large_to_copy_is_an_error():
    with pytest.raises(RuntimeError, match="cannot feed blob `x`"):
        workspace.FeedBlob("x", np.broadcast_to(np.float32(0), (2**30, 2**30)))


def test_sequences_keep_their_starts():
    nested = round_trip(doppio.Sequence(np.arange(5), [[0, 1, 3], [0, 2, 2, 5]]))
    assert (nested.starts, nested.levels[0]) == ([0, 2, 2, 5], [0, 1, 3])
    assert nested.data.tolist() == [0, 1, 2, 3, 4]
    for starts in ([], [0, 3, 2, 5], [0, 6], [0, -1, 5]):
        with pytest.raises(ValueError, match="starts"):
            doppio.Sequence(np.arange(5), starts)


def test_tensor_protos_can_be_fed():
    array = np.arange(6, dtype=np.int16).reshape(2, 3)
    proto = utils.NumpyArrayToCaffe2Tensor(array)
    assert list(proto.int32_data) == list(range(6))
    np.testing.assert_array_equal(round_trip(proto), array, strict=True)
