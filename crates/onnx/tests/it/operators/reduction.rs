use doppio_tensor::Tensor;

use crate::support::*;

#[test]
fn the_extremes_of_nothing_are_the_limits_of_the_type() {
    let reduce =
        |name: &str| node(&format!("y = {name}(x)")).with("axes", vec![-1]).with("keepdims", 0);
    let floats = tensor::<f32>(&[2, 0], &[]);
    check_node(13, reduce("ReduceMax"), &[&floats], &[&vector(&[f32::NEG_INFINITY; 2])]);
    check_node(13, reduce("ReduceMin"), &[&floats], &[&vector(&[f32::INFINITY; 2])]);
    check_node(13, reduce("ReduceProd"), &[&floats], &[&vector(&[1.0f32; 2])]);
    check_node(13, reduce("ReduceMax"), &[&tensor::<i8>(&[1, 0], &[])], &[&vector(&[i8::MIN])]);
    let error = node_refusal(13, node("y = ArgMax(x)").with("axis", 1), &[&floats]);
    assert!(error.contains("is empty"), "{error}");
}

#[test]
fn fixed_and_varying_axes_agree() {
    let x = tensor(&[2, 1, 2], &[3.0f32, -4.0, 0.0, 1.0]);
    let cases: [(&str, [f32; 2]); 5] = [
        ("ReduceSum", [-1.0, 1.0]),
        ("ReduceMean", [-0.5, 0.5]),
        ("ReduceL1", [7.0, 1.0]),
        ("ReduceL2", [5.0, 1.0]),
        ("ReduceSumSquare", [25.0, 1.0]),
    ];
    for (name, expected) in cases {
        let reduce = node(&format!("y = {name}(x, axes)"));
        check_node(18, reduce, &[&x, &vector(&[-1i64, 1])], &[&tensor(&[2, 1, 1], &expected)]);
    }
    let error = node_refusal(18, node("y = ReduceSum(x, axes)"), &[&x, &vector(&[3i64])]);
    assert!(error.contains("axis"), "{error}");
}

#[test]
fn sums_of_exponentials_do_not_overflow() {
    let x = vector(&[f32::NEG_INFINITY, 1000.0, 1000.0]);
    let total = 1000.0 + 2f32.ln();
    let reduce = node("y = ReduceLogSumExp(x)").with("keepdims", 0);
    check_node(18, reduce, &[&x], &[&Tensor::scalar(total)]);
    check_node(
        29,
        node("y = LogCumSumExp(x)"),
        &[&x],
        &[&vector(&[f32::NEG_INFINITY, 1000.0, total])],
    );
}

#[test]
fn softmax_flattens_only_before_opset_13() {
    let x = tensor(&[1, 2, 2], &[0.0f32; 4]);
    let along = |name: &str| node(&format!("y = {name}(x)")).with("axis", 1);
    let result = |values: [f32; 4]| tensor(&[1, 2, 2], &values);
    check_node(11, along("Softmax"), &[&x], &[&result([0.25; 4])]);
    check_node(13, along("Softmax"), &[&x], &[&result([0.5; 4])]);
    check_node(11, along("LogSoftmax"), &[&x], &[&result([0.25f32.ln(); 4])]);
    check_node(11, along("Hardmax"), &[&x], &[&result([1.0, 0.0, 0.0, 0.0])]);
    check_node(13, along("Hardmax"), &[&x], &[&result([1.0, 1.0, 0.0, 0.0])]);
}

#[test]
fn a_label_outside_the_classes_is_refused() {
    let inputs = [&tensor(&[1, 2], &[0.0f32; 2]), &vector(&[2i64])];
    let error = node_refusal(13, node("y = SoftmaxCrossEntropyLoss(x, labels)"), &inputs);
    assert!(error.ends_with("label 2 is not among 2 classes"), "{error}");
}

#[test]
fn a_logarithm_of_a_probability_near_one_keeps_its_digits() {
    let x = vector(&[0.0f32, -20.0]);
    let model = typed(&model(13, graph("x", [node("y = LogSoftmax(x)")], "y")), &[&x], false);
    let y = load(&model).unwrap().run(&[&x]).unwrap().remove(0);
    assert!((y.data::<f32>().unwrap()[0] / (-20f32).exp() + 1.0).abs() < 1e-5, "{y:?}");
}
