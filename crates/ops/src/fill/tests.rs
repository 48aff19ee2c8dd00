use doppio_net::WorkspaceExt;
use doppio_proto::OperatorDef;
use doppio_tensor::{ByteString, Tensor};
use doppio_workspace::Workspace;

use crate::testing::{Run, floats, matrix, tensor, vector};

fn fill(op: &str, shape: &[i64]) -> Run {
    Run::new(op, []).arg("shape", shape)
}

fn range<T: doppio_tensor::Element>(limits: &[T]) -> Run {
    Run::new("Range", Vec::from_iter(limits.iter().cloned().map(Tensor::scalar)))
}

#[test]
fn fills_give_their_type_shape_and_values() {
    let sizes = || Run::new("ConstantFill", [tensor(&[2], [1i64, 2])]).arg("extra_shape", [1]);
    let strings = |values: &[&str]| {
        tensor(&[values.len()], Vec::from_iter(values.iter().map(|&s| ByteString::from(s))))
    };
    for (run, expected) in [
        (Run::new("ConstantFill", []), Tensor::scalar(0f32)),
        (fill("ConstantFill", &[2]).arg("value", 3), tensor(&[2], [3i64, 3])),
        (fill("ConstantFill", &[1]).arg("value", 1).arg("dtype", 5), tensor(&[1], [true])),
        (fill("ConstantFill", &[1]).arg("value", 200).arg("dtype", 6), tensor(&[1], [200u8])),
        (fill("ConstantFill", &[2]).arg("value", "a").arg("dtype", 4), strings(&["a", "a"])),
        (sizes().writing(&["x0"]), tensor(&[2, 1], [0f32; 2])),
        (sizes().arg("input_as_shape", 1), tensor(&[1, 2, 1], [0f32; 2])),
        (
            Run::new("ConstantFill", [tensor(&[2], [1, 2]), Tensor::scalar(5f32)]),
            tensor(&[2], [5f32; 2]),
        ),
        (
            fill("GivenTensorFill", &[2, 1]).arg("values", [1.0f32, 2.0]),
            tensor(&[2, 1], [1f32, 2.0]),
        ),
        (fill("GivenTensorFill", &[]).arg("values", [7]).arg("dtype", 2), Tensor::scalar(7)),
        (fill("GivenTensorFill", &[0]), Tensor::default()),
        (fill("GivenTensorDoubleFill", &[]).arg("values", [0.5f32]), Tensor::scalar(0.5f64)),
        (fill("GivenTensorBoolFill", &[2]).arg("values", [1, 0]), tensor(&[2], [true, false])),
        (fill("GivenTensorInt16Fill", &[]).arg("values", [-3]), Tensor::scalar(-3i16)),
        (fill("GivenTensorInt64Fill", &[]).arg("values", [i64::MAX]), Tensor::scalar(i64::MAX)),
        (fill("GivenTensorStringFill", &[2]).arg("values", ["a", ""]), strings(&["a", ""])),
        (fill("GivenTensorByteStringToUInt8Fill", &[2]).arg("values", ["ab"]), tensor(&[2], b"ab")),
        (range(&[3i64]), tensor(&[3], [0i64, 1, 2])),
        (range(&[5, 0, -2]), tensor(&[3], [5, 3, 1])),
        (range(&[5, 0]), tensor::<i32>(&[0], [])),
        (range(&[i32::MIN, i32::MAX, i32::MAX]), tensor(&[3], [i32::MIN, -1, i32::MAX - 1])),
        (range(&[1f32, 2.1, 0.5]), tensor(&[3], [1f32, 1.5, 2.0])),
        (fill("RangeFill", &[1, 2]), tensor(&[1, 2], [0f32, 1.0])),
        (Run::new("LengthsRangeFill", [tensor(&[3], [2, 0, 1])]), tensor(&[3], [0, 1, 0])),
        (
            Run::new(
                "UniformIntFill",
                [tensor(&[2, 1], [0; 2]), Tensor::scalar(4), Tensor::scalar(4)],
            ),
            tensor(&[2, 1], [4; 2]),
        ),
        (
            Run::new(
                "UniformIntFill",
                [tensor(&[2, 1], [0; 2]), Tensor::scalar(4), Tensor::scalar(3)],
            ),
            tensor::<i32>(&[0, 1], []),
        ),
        (fill("XavierFill", &[0, 3]), tensor::<f32>(&[0, 3], [])),
    ] {
        assert_eq!(run.output(), expected);
    }
}

#[test]
fn bad_arguments_are_named() {
    for (run, message) in [
        (
            fill("ConstantFill", &[-1]),
            "argument `shape`: expected an integer of at least 0, found -1",
        ),
        (fill("ConstantFill", &[1 << 40, 1 << 40]), "too many elements"),
        (fill("ConstantFill", &[1]).arg("dtype", 6).arg("value", 256), "from 0 to 255"),
        (Run::new("ConstantFill", []).arg("shape", 3), "argument `shape`"),
        (Run::new("ConstantFill", [Tensor::default()]).arg("shape", [1]), "cannot both"),
        (
            Run::new("ConstantFill", [tensor(&[1], [-2i64])]).arg("input_as_shape", 1),
            "`x0`: expected dimensions, found -2",
        ),
        (
            fill("GivenTensorFill", &[1 << 40]).arg("values", [1.0f32]),
            "needs 1099511627776 values, found 1",
        ),
        (fill("UniformFill", &[1]).arg("min", 2), "expected `min` below `max`"),
        (fill("UniformFill", &[1]).arg("max", f32::INFINITY), "cannot draw between 0 and inf"),
        (fill("GaussianFill", &[1]).arg("std", f32::NAN), "`std` is NaN"),
        (fill("MSRAFill", &[3]), "shape [3] has no axis 1"),
        (range(&[0, 1, 0]), "`x2`: the step must not be 0"),
        (range(&[f32::NAN]), "cannot count from 0 to NaN"),
        (range(&[f64::INFINITY]), "too many elements"),
        (Run::new("LengthsRangeFill", [tensor(&[2], [2, -1])]), "expected lengths, found -1"),
    ] {
        run.fails_with(message);
    }
}

fn drawn(op: &OperatorDef, random_seed: Option<u32>) -> Tensor {
    let workspace = Workspace::new();
    let mut op = op.clone();
    op.device_option.get_or_insert_default().random_seed = random_seed;
    workspace.run_operator_once(&op.with_arg("shape", [200, 50])).unwrap();
    workspace.fetch("y").unwrap()
}

#[test]
fn random_fills_have_their_moments_and_honour_the_seed() {
    let op = |op| OperatorDef::new(op, OperatorDef::NO_BLOBS, ["y"]);
    for (op, mean, variance) in [
        (op("UniformFill").with_arg("min", 1.0).with_arg("max", 7.0), 4.0, 3f32),
        (op("GaussianFill").with_arg("mean", -2.0).with_arg("std", 3.0), -2.0, 9.0),
        (op("XavierFill"), 0.0, 1.0 / 50.0),
        (op("MSRAFill"), 0.0, 2.0 / 200.0),
    ] {
        let y = drawn(&op, Some(1));
        let values = y.view::<f32>().unwrap();
        assert!((values.mean().unwrap() - mean).abs() < 0.05 * variance.sqrt(), "{}", op.r#type());
        assert!((values.var(0.0) / variance - 1.0).abs() < 0.05, "{}", op.r#type());
        assert_eq!(y, drawn(&op, Some(1)));
        assert_ne!(y, drawn(&op, Some(2)));
        assert_ne!(drawn(&op, None), drawn(&op, None));
    }
    let mut integers =
        drawn(&op("UniformIntFill").with_arg("min", -1), Some(1)).data::<i32>().unwrap().to_vec();
    integers.sort_unstable();
    integers.dedup();
    assert_eq!(integers, [-1, 0, 1]);
}

#[test]
fn a_diagonal_wraps_in_a_tall_matrix() {
    let fill = |shape: &[i64]| Run::new("DiagonalFill", []).arg("shape", shape).arg("value", 3);
    fill(&[4, 2]).gives([matrix([[3i64, 0], [0, 3], [0, 0], [3, 0]])]);
    fill(&[2, 2, 2]).gives([tensor(&[2, 2, 2], [3i64, 0, 0, 0, 0, 0, 0, 3])]);
    fill(&[2, 3, 2]).fails_with("more that are equal");
}

#[test]
fn halves_are_filled() {
    let half = doppio_tensor::f16::from_f32;
    Run::new("Float16ConstantFill", [])
        .arg("shape", [2])
        .arg("value", 1.5)
        .gives([vector([half(1.5); 2])]);
    let drawn = Run::new("Float16UniformFill", []).arg("shape", [50]).arg("min", 0.5).output();
    assert!(drawn.data().unwrap().iter().all(|x| (half(0.5)..=half(1.0)).contains(x)));
}

#[test]
fn distinct_draws_avoid_what_they_are_told() {
    let draw = |count| {
        let inputs = [tensor(&[count], vec![0; count]), vector([2, 9])];
        Run::new("UniqueUniformFill", inputs).arg("min", 1).arg("max", 4)
    };
    let mut drawn = draw(3).output();
    drawn.data_mut::<i32>().unwrap().sort_unstable();
    assert_eq!(drawn, vector([1, 3, 4]));
    draw(4).fails_with("cannot draw 4 distinct integers of 3");
}

#[test]
fn draws_follow_their_weights() {
    let weights = matrix([[0.0f32, 0.0, 2.0], [0.0, 1.0, 0.0]]);
    Run::new("WeightedSample", [weights, matrix([[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]])])
        .gives([matrix([[2], [1]]), matrix([[3.0f32], [5.0]])]);
    Run::new("WeightedSample", [matrix([[-1.0f32]])]).fails_with("-1 is not a weight");
    let many = Run::new("WeightedMultiSampling", [floats([0.0, 1.0, 4.0, 4.0])]);
    let drawn = many.arg("num_samples", 4000).output();
    let count = |index| drawn.data::<i32>().unwrap().iter().filter(|&&at| at == index).count();
    assert_eq!(count(1) + count(2), 4000);
    // That is more than seven standard deviations to each side.
    assert!((800..1200).contains(&count(1)), "{}", count(1));
}
