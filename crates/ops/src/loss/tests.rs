use doppio_function_registry::testing::{uniform, uniform_in};
use doppio_tensor::Tensor;

use crate::testing::{Run, floats, matrix, tensor};

fn softmax_loss(inputs: impl Into<Vec<Tensor>>) -> Run {
    Run::new("SoftmaxWithLoss", inputs).writing(&["p", "loss"])
}

fn loss(run: &Run) -> f32 {
    run.outputs()[1].item().unwrap()
}

#[test]
fn losses_differentiate() {
    let p = uniform_in(&[2, 3], 0.2, 1.0);
    let labels = tensor(&[2], [2, 0]);
    softmax_loss([p.clone(), labels.clone()]).check_gradient_of(1, &[0]);
    softmax_loss([p.clone(), labels.clone(), uniform_in(&[2], 1.0, 2.0)])
        .check_gradient_of(1, &[0]);
    for run in [
        Run::new("LabelCrossEntropy", [p.clone(), labels]),
        Run::new("CrossEntropy", [p.clone(), p.clone()]),
        Run::new("SigmoidCrossEntropyWithLogits", [uniform(&[2, 3]), p.clone()]),
        Run::new("MakeTwoClass", [p.clone()]),
        Run::new("AveragedLoss", [p]),
    ] {
        run.check_gradient(&[0]);
    }
}

#[test]
fn extreme_logits_give_their_true_loss() {
    let logits = tensor(&[1, 2], [300.0f32, -200.0]);
    let label = tensor(&[1], [1]);
    assert_eq!(loss(&softmax_loss([logits.clone(), label.clone()])), 500.0);
    assert_eq!(loss(&softmax_loss([logits.clone(), label.clone(), tensor(&[1], [0.0f32])])), 0.0);
    assert!(loss(&softmax_loss([tensor(&[1, 2], [f32::NAN, 0.0]), label])).is_nan());
    let run = Run::new("SigmoidCrossEntropyWithLogits", [logits, tensor(&[1, 2], [0.0f32, 1.0])]);
    assert_eq!(run.output(), tensor(&[1], [250.0f32]));
}

#[test]
fn accuracy_breaks_ties_by_position_and_counts_nan_as_wrong() {
    let scores = tensor(&[4, 2], [1.0, 1.0, 1.0, 1.0, f32::NAN, f32::NAN, 0.0, 1.0]);
    assert_eq!(
        Run::new("Accuracy", [scores, tensor(&[4], [0, 1, 0, 1])]).output(),
        Tensor::scalar(0.5f32)
    );
}

#[test]
fn bad_labels_are_named() {
    let with = |labels| [uniform_in(&[1, 2], 0.1, 1.0), labels];
    let stray = "`x1`: element 0 is 2, which is out of range for 2 classes";
    let cases = [
        (softmax_loss(with(tensor(&[1], [2]))), stray),
        (Run::new("LabelCrossEntropy", with(tensor(&[1], [2]))), stray),
        (Run::new("Accuracy", with(tensor(&[1], [2]))), stray),
        (softmax_loss(with(tensor(&[2], [0, 1]))), "`x1`: expected 1 elements"),
        (softmax_loss(with(tensor(&[1], [1.0f32]))), "`x1`: expected int32 or int64"),
        (
            softmax_loss(with(tensor(&[1, 2], [0.5f32, 0.25]))).arg("label_prob", 1),
            "add up to 0.75",
        ),
        (
            softmax_loss(with(tensor(&[1, 2], [2.0f32, -1.0]))).arg("label_prob", 1),
            "negative probability",
        ),
    ];
    for (run, expected) in cases {
        run.fails_with(expected);
    }
}

#[test]
fn average_precision_counts_the_latest_rows() {
    let inputs = [matrix([[0.9f32, 0.1], [0.5, 0.2]]), matrix([[0, 0], [1, 0]])];
    let meter = Run::new("APMeter", inputs).arg("buffer_size", 3);
    assert_eq!(meter.repeated(1).unwrap(), [floats([0.5, 0.0])]);
    assert_eq!(meter.repeated(2).unwrap(), [floats([7.0 / 12.0, 0.0])]);
}
