"""Writes xor.onnx, which is the net of xor.pbtxt in ONNX's format. It needs the `onnx` package."""

from pathlib import Path

import onnx

TEXT = """
<ir_version: 8, opset_import: ["": 17], producer_name: "make_xor_onnx.py">
xor (float[batch, 2] bits) => (float[batch, 1] xor)
<float[2, 2] hidden_w = {1, 1, 1, 1}, float[2] hidden_b = {0, -1}, float[2, 1] xor_w = {1, -2}>
{
    sums = Gemm(bits, hidden_w, hidden_b)
    hidden = Relu(sums)
    xor = MatMul(hidden, xor_w)
}
"""

onnx.save(onnx.parser.parse_model(TEXT), Path(__file__).with_name("xor.onnx"))
