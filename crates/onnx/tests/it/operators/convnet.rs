use doppio_onnx::__private::proto::NodeProto;
use doppio_tensor::{DType, Tensor};

use crate::support::*;

/// Small integers, so that sums are exact in any order.
fn image(seed: u64, shape: &[usize]) -> Tensor {
    tensor(
        shape,
        &Vec::from_iter(seeded(seed, shape.iter().product(), 6).map(|code| f32::from(code) - 3.0)),
    )
}

/// Asserts that the tuned function for `float32` agrees with the routine for `float64`.
#[track_caller]
fn check_against_doubles(layer: NodeProto, inputs: &[&Tensor]) {
    let ports = layer.input.join(", ");
    let widen = |name| node(&format!("wide_{name} = Cast({name})")).with("to", DType::F64);
    let mut nodes = Vec::from_iter(layer.input.iter().map(widen));
    let input = layer.input.iter().map(|name| format!("wide_{name}")).collect();
    nodes
        .extend([NodeProto { input, ..layer.clone() }, node("z = Cast(y)").with("to", DType::F32)]);
    let doubles = load(&typed(&model(19, graph(&ports, nodes, "z")), inputs, true)).unwrap();
    check_node(19, layer, inputs, &[&doubles.run(inputs).unwrap()[0]]);
}

fn windows(line: &str) -> impl Iterator<Item = NodeProto> {
    let strided = node(line).with("strides", vec![2i64, 4]);
    let padded = strided.clone().with("pads", vec![1i64, 0, 2, 1]);
    let automatic =
        ["VALID", "SAME_UPPER", "SAME_LOWER"].map(|rule| strided.clone().with("auto_pad", rule));
    automatic.into_iter().chain([padded])
}

#[test]
fn tuned_convolutions_agree_with_the_plain_ones() {
    let inputs = [&image(1, &[2, 4, 7, 8]), &image(2, &[4, 2, 3, 2]), &image(3, &[4])];
    for line in ["y = Conv(x, w, b)", "y = ConvTranspose(x, w, b)"] {
        for layer in windows(line).map(|layer| layer.with("group", 2)) {
            check_against_doubles(layer.clone(), &inputs);
            check_against_doubles(layer.with("dilations", vec![2i64, 3]), &inputs);
        }
    }
}

#[test]
fn tuned_pools_agree_with_the_plain_ones() {
    let x = image(1, &[2, 3, 7, 8]);
    for (line, counts_pads) in
        [("y = MaxPool(x)", 0), ("y = AveragePool(x)", 0), ("y = AveragePool(x)", 1)]
    {
        for layer in windows(line) {
            let layer =
                layer.with("kernel_shape", vec![3i64, 2]).with("count_include_pad", counts_pads);
            check_against_doubles(layer.clone(), &[&x]);
            check_against_doubles(layer.with("ceil_mode", 1), &[&x]);
        }
    }
    check_against_doubles(node("y = GlobalAveragePool(x)"), &[&x]);
    check_against_doubles(node("y = LRN(x)").with("size", 2).with("alpha", 0.5f32), &[&x]);
}

#[test]
fn an_odd_pixel_of_padding_goes_to_the_named_end() {
    let inputs = [&tensor(&[1, 1, 3], &[1.0f32, 2.0, 3.0]), &tensor(&[1, 1, 2], &[10.0f32, 1.0])];
    for (rule, expected) in
        [("SAME_UPPER", [12.0f32, 23.0, 30.0]), ("SAME_LOWER", [1.0, 12.0, 23.0])]
    {
        let conv = node("y = Conv(x, w)").with("auto_pad", rule);
        check_node(11, conv, &inputs, &[&tensor(&[1, 1, 3], &expected)]);
    }
}

#[test]
fn a_convnet_is_packed_and_stays_channels_last() {
    let nodes = [
        node("a = Conv(x, w)").with("auto_pad", "SAME_LOWER"),
        node("b = BatchNormalization(a, ones, ones, ones, ones)"),
        node("c = Relu(b)"),
        node("d = MaxPool(c)").with("kernel_shape", vec![2i64, 2]).with("ceil_mode", 1),
        node("e = Resize(d, _, scales)"),
        node("y = GlobalAveragePool(e)"),
    ];
    let mut graph = graph("x", nodes, "y");
    graph.initializer = vec![
        stored("w", &image(1, &[2, 3, 2, 2])),
        stored("ones", &vector(&[1.0f32; 2])),
        stored("scales", &vector(&[1.0f32, 1.0, 2.0, 2.0])),
    ];
    let expected =
        ["Transpose", "PackedConv", "MaxPool", "ResizeNearest", "AveragePool", "Transpose"];
    assert_eq!(steps(&model(19, graph), &[&image(2, &[1, 3, 5, 5])]), expected);
}

#[test]
fn older_resizing_is_asymmetric_and_bytes_are_rounded() {
    let upsample = node("y = Upsample(x)").with("scales", vec![2.0f32]).with("mode", "linear");
    check_node(7, upsample, &[&vector(&[0u8, 255])], &[&vector(&[0u8, 128, 255, 255])]);
    let inputs = [&vector(&[1i32, 2, 3, 4]), &vector(&[0.6f32])];
    check_node(10, node("y = Resize(x, scales)"), &inputs, &[&vector(&[1i32, 3])]);
}

#[test]
fn bad_layers_are_refused() {
    let x = image(1, &[1, 2, 3]);
    let pool = |kernel: i64| node("y = MaxPool(x)").with("kernel_shape", vec![kernel]);
    let sizes = vector(&[1i64, 1, i64::MAX]);
    let cases: [(_, &[&Tensor], _); 7] = [
        (pool(0), &[&x], "attribute `kernel_shape`: expected 1 to"),
        (pool(4), &[&x], "a window that spans 4 does not fit"),
        (pool(1).with("strides", vec![1i64, 1]), &[&x], "`strides`: expected 1 for each of 1 axes"),
        (node("y = Conv(x, w)").with("group", 2), &[&x, &x], "in 2 groups does not suit"),
        (node("y = ConvTranspose(x, w)"), &[&x, &x], "does not suit"),
        (
            node("y = Resize(x, roi, scales)"),
            &[&x, &x, &vector(&[1.0f32, 1.0, f32::NAN])],
            "a positive scale",
        ),
        (
            node("y = Resize(x, roi, scales, sizes)"),
            &[&x, &x, &vector::<f32>(&[]), &sizes],
            "bytes",
        ),
    ];
    for (layer, inputs, expected) in cases {
        let error = node_refusal(19, layer, inputs);
        assert!(error.contains(expected), "{error}");
    }
}
