use doppio_tensor::{DType, Tensor};

use crate::support::*;

fn unsigned(seed: u64, shape: &[usize]) -> Tensor {
    tensor(shape, &Vec::from_iter(seeded(seed, shape.iter().product(), u8::MAX)))
}

fn signed(seed: u64, shape: &[usize]) -> Tensor {
    tensor(
        shape,
        &Vec::from_iter(seeded(seed, shape.iter().product(), u8::MAX).map(u8::cast_signed)),
    )
}

/// What an operator in `float64` gives for two operands less their zero points, which broadcast.
fn in_doubles(operator: doppio_onnx::__private::proto::NodeProto, inputs: &[&Tensor; 4]) -> Tensor {
    let widen = |name| node(&format!("wide_{name} = Cast({name})")).with("to", DType::F64);
    let mut nodes = Vec::from(["a", "b", "a0", "b0"].map(widen));
    nodes.extend([node("p = Sub(wide_a, wide_a0)"), node("q = Sub(wide_b, wide_b0)"), operator]);
    nodes.push(node("z = Cast(y)").with("to", DType::I32));
    let doubles = load(&typed(&model(19, graph("a, b, a0, b0", nodes, "z")), inputs, true));
    doubles.unwrap().run(inputs).unwrap().remove(0)
}

#[test]
fn integer_products_are_exact() {
    let cases: [[&[usize]; 4]; 6] = [
        [&[53, 301], &[301, 37], &[53, 1], &[37]],
        [&[2, 3, 5], &[5, 4], &[], &[]],
        [&[2, 1, 3, 7], &[3, 7, 2], &[2, 1, 3, 1], &[3, 1, 2]],
        [&[4], &[2, 4, 3], &[], &[]],
        [&[3, 4], &[4], &[], &[]],
        [&[2, 0], &[0, 3], &[], &[]],
    ];
    for [a, b, a_zero, b_zero] in cases {
        let inputs = [&unsigned(1, a), &signed(2, b), &unsigned(3, a_zero), &signed(4, b_zero)];
        let expected = in_doubles(node("y = MatMul(p, q)"), &inputs);
        check_node(10, node("y = MatMulInteger(a, b, a0, b0)"), &inputs, &[&expected]);
    }
}

#[test]
fn integer_convolutions_are_exact() {
    for (groups, filter) in
        [(1i64, [5, 4, 3, 3]), (2, [6, 2, 1, 2]), (4, [4, 1, 3, 2]), (4, [8, 1, 3, 3])]
    {
        let inputs = [
            &signed(1, &[2, 4, 17, 9]),
            &unsigned(2, &filter),
            &signed(3, &[]),
            &unsigned(4, &[filter[0], 1, 1, 1]),
        ];
        let conv = |line| {
            let window = node(line).with("strides", vec![2i64, 1]).with("dilations", vec![1i64, 2]);
            window.with("pads", vec![1i64, 2, 0, 1]).with("group", groups)
        };
        let expected = in_doubles(conv("y = Conv(p, q)"), &inputs);
        check_node(10, conv("y = ConvInteger(a, b, a0, b0)"), &inputs, &[&expected]);
    }
}

#[test]
fn constant_weights_are_packed_at_load() {
    let mut graph = graph("a", [node("y = MatMulInteger(a, b)")], "y");
    graph.initializer.push(stored("b", &signed(1, &[20, 30])));
    assert_eq!(steps(&model(10, graph), &[&unsigned(2, &[1, 20])]), ["MatMulInteger"]);
}

#[test]
fn quantising_rounds_to_even_before_it_adds_the_zero_point() {
    let x = vector(&[1.0f32, 3.0, -1.0, -3.0, 1e30, f32::NEG_INFINITY]);
    let quantize = node("y = QuantizeLinear(x, scale, zero)");
    let cases = [
        [Tensor::scalar(3u8), vector(&[3u8, 5, 3, 1, 255, 0])],
        [Tensor::scalar(-3i8), vector(&[-3i8, -1, -3, -5, 127, -128])],
        [Tensor::scalar(3i16), vector(&[3i16, 5, 3, 1, i16::MAX, i16::MIN])],
    ];
    for [zero_point, expected] in cases {
        check_node(21, quantize.clone(), &[&x, &Tensor::scalar(2.0f32), &zero_point], &[&expected]);
    }
}

#[test]
fn the_last_block_of_scales_may_be_short() {
    let scales = [1.0f32, 2.0, 3.0, 4.0];
    let cases = [
        (1, [2, 3], [1.0f32, 1.0, 2.0, 3.0, 3.0, 4.0]),
        (0, [3, 2], [1.0, 2.0, 1.0, 2.0, 3.0, 4.0]),
    ];
    for (axis, shape, expected) in cases {
        let dequantize =
            node("y = DequantizeLinear(x, scale)").with("axis", axis).with("block_size", 2);
        let inputs = [&tensor(&shape, &[1i8; 6]), &tensor(&[2, 2], &scales)];
        check_node(21, dequantize, &inputs, &[&tensor(&shape, &expected)]);
    }
}

#[test]
fn four_bit_weights_have_packed_zero_points() {
    // Both columns alternate the codes 1 and 2. Their zero points are 0 and 3.
    let product = node("y = com.microsoft.MatMulNBits(a, b, scales, zeros)");
    let product = product.with("K", 20).with("N", 2).with("block_size", 32);
    let inputs = [
        &vector(&[1.0f32; 20]),
        &tensor(&[2, 1, 16], &[0x21u8; 32]),
        &vector(&[1.0f32, 0.5]),
        &vector(&[0x80u8, 0x83]),
    ];
    check_node(21, product.clone(), &inputs, &[&vector(&[30.0f32, -15.0])]);
    let error = node_refusal(21, product, &[inputs[0], inputs[3], inputs[2], inputs[3]]);
    assert!(error.contains("input 1: expected 32 elements"), "{error}");
}

#[test]
fn packed_codes_come_back() {
    for (radix, group_len, dtype) in
        [(8u8, 1i64, DType::U8), (3, 5, DType::U32), (2, 62, DType::U8), (255, 7, DType::U32)]
    {
        let codes = tensor(&[2, 70, 3], &Vec::from_iter(seeded(1, 420, radix - 1)));
        let packing = |line| {
            node(line).with("radix", i64::from(radix)).with("group_size", group_len).with("axis", 1)
        };
        let nodes = [
            packing("words = Pack(x)").with("output_type", dtype),
            packing("y = Unpack(words, count)"),
        ];
        check(
            &model(29, graph("x, count", nodes, "y")),
            &[&codes, &Tensor::scalar(70i64)],
            &[&codes],
        );
    }
}
