import numpy as np
import pytest

from doppio import core, workspace


def test_a_quantized_blob_is_fetched_with_its_encoding_and_survives_serialization():
    workspace.FeedBlob("x", np.array([[-1.0, 0.3], [2.0, 900.0]], np.float32))
    quantize = core.CreateOperator("Int8Quantize", "x", "q", Y_scale=0.25, Y_zero_point=10)
    workspace.RunOperatorOnce(quantize)
    workspace.DeserializeBlob("copy", workspace.SerializeBlob("q"))

    data, scale, zero_point = workspace.FetchInt8Blob("copy")
    assert (data.dtype, scale, zero_point) == (np.uint8, 0.25, 10)
    assert data.tolist() == [[6, 11], [18, 255]]
    assert workspace.FetchInt8BlobRealVal("q").tolist() == [[-1.0, 0.25], [2.0, 61.25]]
    with pytest.raises(TypeError, match="`x` is not a quantized tensor"):
        workspace.FetchInt8Blob("x")
