use doppio_function_registry::testing::{uniform, uniform_in};
use doppio_tensor::{DType, Tensor};

use crate::testing::{Run, tensor};

const TRAINING: [&str; 5] = ["y", "x3", "x4", "mean", "inverse"];
const THREE: [&str; 3] = ["y", "mean", "spread"];

/// An operator on an array of this shape, and on some vectors of four positive numbers.
fn run(op_type: &str, shape: &[usize], vectors: usize) -> Run {
    let vectors = (0..vectors).map(|_| uniform_in(&[4], 0.5, 1.5));
    Run::new(op_type, Vec::from_iter([uniform(shape)].into_iter().chain(vectors)))
}

/// Every operator, and how many of its inputs have a gradient.
fn family(shape: &[usize]) -> Vec<(Run, usize)> {
    vec![
        (run("Softmax", shape, 0), 1),
        (run("Normalize", shape, 0).arg("axis", 1), 1),
        (run("AffineChannel", shape, 2), 1),
        (run("AffineChannel", shape, 2).arg("is_learnable", 1), 3),
        (run("SpatialBN", shape, 4).arg("is_test", 1), 3),
        (run("SpatialBN", shape, 4).writing(&TRAINING), 3),
        (run("InstanceNorm", shape, 2), 3),
        (run("InstanceNorm", shape, 2).writing(&THREE[..2]), 3),
        (run("GroupNorm", shape, 2).arg("group", 2).writing(&THREE), 3),
        (run("LayerNorm", shape, 0).writing(&THREE), 1),
        (run("LayerNorm", shape, 2).arg("axis", 3).arg("elementwise_affine", 1).writing(&THREE), 3),
        (run("LRN", shape, 0).arg("size", 3).arg("alpha", 2.0).arg("beta", 0.75), 1),
    ]
}

#[test]
fn all_differentiate_in_both_orders() {
    for order in ["NCHW", "NHWC"] {
        for (run, inputs) in family(&[2, 4, 2, 4]) {
            run.arg("order", order).check_gradient(&[0, 1, 2][..inputs]);
        }
    }
}

#[test]
fn all_take_empty_batches_and_images() {
    for shape in [[0, 4, 2, 4], [2, 4, 0, 4]] {
        for (run, inputs) in family(&shape) {
            assert_eq!(run.output().shape(), shape);
            run.check_gradient(&[0, 1, 2][..inputs]);
        }
    }
}

#[test]
fn batch_norm_takes_sums_over_several_batches() {
    let one = |value: f32| tensor(&[1], [value]);
    let x = tensor(&[2, 1], [1.0f32, 5.0]);
    // With a second batch like the first, the mean is 3 and the variance 4.
    let inputs = [x.clone(), one(2.0), one(1.0), one(1.0), one(0.0), one(12.0), one(52.0)];
    let forward = Run::new("SpatialBN", inputs)
        .arg("num_batches", 2)
        .arg("epsilon", 0.0)
        .arg("momentum", 0.25);
    let expected = [tensor(&[2, 1], [-1.0f32, 3.0]), one(2.5), one(4.0), one(3.0), one(0.5)];
    assert_eq!(forward.writing(&["y", "x3", "x4", "x5", "x6"]).outputs(), expected);

    let inputs =
        [x, one(2.0), tensor(&[2, 1], [1.0f32, 0.0]), one(3.0), one(0.5), one(4.0), one(6.0)];
    let backward = Run::new("SpatialBNGradient", inputs).arg("num_batches", 2);
    let expected = [tensor(&[2, 1], [0.5f32, -2.5]), one(2.0), one(3.0)];
    assert_eq!(backward.writing(&["dx", "x5", "x6"]).outputs(), expected);
}

#[test]
fn a_batch_of_one_value_keeps_the_running_variance_finite() {
    let variance = run("SpatialBN", &[1, 4], 4).writing(&TRAINING).outputs().swap_remove(2);
    assert!(variance.data::<f32>().unwrap().iter().all(|value| value.is_finite()));
}

#[test]
fn layer_norm_takes_doubles() {
    let inputs = [tensor(&[1, 2], [1.0, 5.0]), tensor(&[2], [2.0, 3.0]), tensor(&[2], [0.0, 1.0])];
    let run = Run::new("LayerNorm", inputs).arg("epsilon", 0.0).arg("elementwise_affine", 1);
    let expected = [tensor(&[1, 2], [-2.0, 4.0]), tensor(&[1, 1], [3.0]), tensor(&[1, 1], [2.0])];
    assert_eq!(run.writing(&THREE).outputs(), expected);
}

#[test]
fn a_zero_vector_normalizes_to_zero() {
    let zeros = Tensor::zeros(DType::F32, &[2, 3]).unwrap();
    assert_eq!(Run::new("Normalize", [zeros.clone()]).output(), zeros);
}

#[test]
fn bad_arguments_and_shapes_are_named() {
    let cases = [
        (run("SpatialBN", &[1, 3, 2], 4).arg("is_test", 1), "`x1`: expected 3 elements"),
        (run("SpatialBN", &[1, 4, 2], 4), "outputs without `is_test`: expected 5"),
        (
            run("SpatialBN", &[1, 4], 4).arg("num_batches", 2).writing(&TRAINING),
            "inputs with `num_batches`",
        ),
        (run("InstanceNorm", &[4], 2), "`x0`: expected a batch and a channel dimension"),
        (run("InstanceNorm", &[1, 4], 2).arg("order", "CHWN"), "`order`: expected"),
        (run("GroupNorm", &[1, 4], 2).arg("group", 3), "channels that fill 3 equal groups"),
        (run("GroupNorm", &[1, 4], 2).arg("group", 0), "`group`: expected at least 1"),
        (run("LRN", &[1, 4], 0).arg("size", 0), "`size`: expected at least 1"),
        (run("Softmax", &[4], 0), "axis 1 is out of range"),
    ];
    for (run, expected) in cases {
        run.fails_with(expected);
    }
}
