use doppio_tensor::Tensor;

use crate::support::*;

#[test]
fn ranges_count_without_overflow() {
    let cases: [([i64; 3], &[i64]); 3] = [
        ([5, 0, -2], &[5, 3, 1]),
        ([5, 0, 1], &[]),
        ([i64::MIN, i64::MAX, i64::MAX], &[i64::MIN, -1, i64::MAX - 1]),
    ];
    for (bounds, expected) in cases {
        let bounds = bounds.map(Tensor::scalar);
        check_node(11, node("y = Range(a, b, c)"), &bounds.each_ref(), &[&vector(expected)]);
    }
    let endless = [0.0f32, 1.0, 0.0].map(Tensor::scalar);
    assert!(node_refusal(11, node("y = Range(a, b, c)"), &endless.each_ref()).contains("no range"));
}

#[test]
fn a_range_between_two_sizes_may_be_empty() {
    let nodes = [
        node("one = Constant()").with("value", Tensor::scalar(1i64)),
        node("a = Size(x)"),
        node("b = Size(y)"),
        node("range = Range(a, b, one)"),
        node("len = Size(range)"),
    ];
    let inputs = [&vector(&[0u8; 3]), &vector(&[0u8])];
    check(&model(13, graph("x, y", nodes, "len")), &inputs, &[&Tensor::scalar(0i64)]);
}

#[test]
fn a_negative_index_is_hot_only_from_opset_11() {
    let inputs = [&vector(&[-1.0f32, 0.0]), &Tensor::scalar(2i32), &strings(&[2], &["off", "on"])];
    for (opset, last) in [(9, "off"), (11, "on")] {
        let expected = strings(&[2, 2], &["off", last, "on", "off"]);
        check_node(opset, node("y = OneHot(at, depth, values)"), &inputs, &[&expected]);
    }
}
