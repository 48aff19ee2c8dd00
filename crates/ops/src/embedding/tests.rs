use doppio_function_registry::testing::{distinct, uniform};
use doppio_proto::OperatorDef;

use crate::function_operator::function_call;
use crate::testing::{Run, floats, matrix, tensor, vector};

fn lookup(op_type: &str, indices: &[i64], lengths: &[i32]) -> Run {
    let weights = op_type.contains("Weighted").then(|| uniform(&[indices.len()]));
    let lookups = [tensor(&[indices.len()], indices), tensor(&[lengths.len()], lengths)];
    Run::new(
        op_type,
        Vec::from_iter([uniform(&[4, 2, 3])].into_iter().chain(weights).chain(lookups)),
    )
}

#[test]
fn lookups_differentiate_with_repeated_rows_and_empty_segments() {
    let indices = [3, 0, 3, 1, 3];
    let lengths = [2, 0, 3];
    for op_type in ["SparseLengthsSum", "SparseLengthsMean", "SparseLengthsWeightedSum"] {
        lookup(op_type, &indices, &lengths).check_gradient(&[0]);
    }
    lookup("SparseLengthsWeightedSum", &indices, &lengths)
        .arg("grad_on_weights", 1)
        .check_gradient(&[0, 1]);
    for op_type in ["LengthsSum", "LengthsMean"] {
        Run::new(op_type, [uniform(&[5, 3]), tensor(&[3], lengths)]).check_gradient(&[0]);
    }
}

#[test]
fn older_gradients_count_their_rows() {
    let inputs = [tensor(&[2], [6.0f32, 5.0]), tensor(&[2], [2, 1])];
    assert_eq!(Run::new("LengthsMeanGradient", inputs).output(), tensor(&[3], [3.0f32, 3.0, 5.0]));
}

#[test]
fn nothing_to_look_up_gives_zeros() {
    assert_eq!(lookup("SparseLengthsMean", &[], &[0]).output(), tensor(&[1, 2, 3], [0.0f32; 6]));
    assert_eq!(lookup("SparseLengthsSum", &[], &[]).output().shape(), [0, 2, 3]);
}

#[test]
fn stray_indices_and_lengths_are_named() {
    let cases: [(&[i64], &[i32], _); 4] = [
        (&[0, 4], &[2], "`x1`: element 1 is 4, which is out of range for 4 rows"),
        (&[-1], &[1], "`x1`: element 0 is -1"),
        (&[0, 1], &[3, -1], "`x2`: element 1 is a negative length"),
        (&[0, 1], &[1], "`x2`: expected lengths that add up to 2, found 1"),
    ];
    for (indices, lengths, expected) in cases {
        let error = lookup("SparseLengthsSum", indices, lengths).error();
        assert!(error.contains(expected), "{error}");
    }
    let error = Run::new("Fused8BitRowwiseQuantizedToFloat", [tensor(&[1, 7], [0u8; 7])]).error();
    assert!(error.contains("8 bytes of scale and offset"), "{error}");
}

#[test]
fn consecutive_rows_differentiate_by_weight_and_by_maximum() {
    let weighted =
        Run::new("LengthsWeightedSum", [uniform(&[3, 2]), uniform(&[3]), vector([2, 0, 1])]);
    weighted.check_gradient(&[0]);
    weighted.arg("grad_on_weights", 1).check_gradient(&[0, 1]);
    Run::new("LengthsMax", [distinct(&[3, 2]), vector([2, 0, 1])]).check_gradient(&[0]);
}

#[test]
fn pruning_maps_and_drops_lookups() {
    let inputs =
        [vector([2i64, 1, 0]), vector([2, 1]), vector([0, -1, 1]), floats([1.0, 2.0, 3.0])];
    Run::new("SparseLengthsSumSparseLookup", inputs).gives([
        vector([1i64, 0]),
        vector([1, 1]),
        floats([1.0, 3.0]),
    ]);
}

#[test]
fn quantised_rows_are_gathered_as_floats() {
    let table = matrix([[0.0f32, 255.0], [510.0, 0.0]]);
    let table = Run::new("FloatToFused8BitRowwiseQuantized", [table]).output();
    Run::new("GatherFused8BitRowwise", [table, vector([1])]).gives([matrix([[510.0f32, 0.0]])]);
}

#[test]
fn the_greedy_engine_clips_outliers() {
    let def = OperatorDef::new("FloatToFused4BitRowwiseQuantized", ["x"], ["y"]);
    let is_greedy = |def| function_call(&def).unwrap().unwrap().1.get_or("greedy", false).unwrap();
    assert!(is_greedy(def.clone().with_engine("GREEDY")) && !is_greedy(def));
}
