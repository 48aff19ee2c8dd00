"""Writes echo.onnx, a decoder that repeats the pattern of its prompt. It needs the `onnx` package.

A token is an ASCII code, and a text has at most 128. The first layer tells each position which
token came before it. The second finds where the latest token came before, and copies what followed.
"""

from pathlib import Path

import onnx

TEXT = """
<ir_version: 10, opset_import: ["": 23], producer_name: "make_echo_onnx.py">
echo (
    int64[batch, new] input_ids,
    int64[batch, new] position_ids,
    float[batch, 1, past, 128] "past_key_values.0.key",
    float[batch, 1, past, 128] "past_key_values.0.value",
    float[batch, 1, past, 128] "past_key_values.1.key",
    float[batch, 1, past, 128] "past_key_values.1.value"
) => (
    float[batch, new, 128] logits,
    float[batch, 1, total, 128] "present.0.key",
    float[batch, 1, total, 128] "present.0.value",
    float[batch, 1, total, 128] "present.1.key",
    float[batch, 1, total, 128] "present.1.value"
)
<int64 width = {128}, int64 one = {1}, float[2] off_on = {0, 1}>
{
    token = OneHot(input_ids, width, off_on)
    here = OneHot(position_ids, width, off_on)
    position_before = Sub(position_ids, one)
    before = OneHot(position_before, width, off_on)
    token_before, "present.0.key", "present.0.value" =
        Attention<is_causal = 1, q_num_heads = 1, kv_num_heads = 1, scale = 30.0>(
            before, here, token, "", "past_key_values.0.key", "past_key_values.0.value")
    logits, "present.1.key", "present.1.value" =
        Attention<is_causal = 1, q_num_heads = 1, kv_num_heads = 1, scale = 30.0>(
            token, token_before, token, "", "past_key_values.1.key", "past_key_values.1.value")
}
"""

onnx.save(onnx.parser.parse_model(TEXT), Path(__file__).with_name("echo.onnx"))
