use doppio_function_registry::testing::{distinct, uniform};
use doppio_net::WorkspaceExt;
use doppio_proto::OperatorDef;
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

use crate::testing::{Run, floats, matrix, tensor, vector, words};

#[test]
fn results_are_as_worked_out_by_hand() {
    let matrix = || tensor(&[2, 3], [1.0f32, 5.0, 5.0, 4.0, 0.0, 6.0]);
    let [half, two] = [0.5f32, 2.0].map(Tensor::scalar);
    let weighted = [vector([2.0, 4.0]), half, vector([1]), vector([3.0]), two];
    let per_row =
        Run::new("BatchGather", [matrix(), tensor(&[2, 1], [2, 0])]).arg("match_outer", 1);
    let table = [
        (Run::new("ArgMax", [matrix()]), tensor(&[2, 1], [1i64, 2])),
        (Run::new("ArgMin", [matrix()]).arg("axis", 0).arg("keepdims", 0), vector([0i64, 1, 0])),
        (per_row, tensor(&[2, 1], [5.0f32, 4.0])),
        (
            Run::new("OneHot", [vector([1i64]), Tensor::scalar(3i64)]),
            tensor(&[1, 3], [0.0f32, 1.0, 0.0]),
        ),
        (Run::new("LengthsToSegmentIds", [vector([1, 0, 2])]), vector([0, 2, 2])),
        (Run::new("SparseToDense", [vector([2, 0, 2]), vector([1, 2, 4])]), vector([2, 0, 5])),
        (
            Run::new("UnsortedSegmentSum", [vector([7]), vector([0])]).arg("num_segments", 2),
            vector([7, 0]),
        ),
        (
            Run::new("ScatterAssign", [vector([1, 2]), vector([1]), vector([9])]).writing(&["x0"]),
            vector([1, 9]),
        ),
        (Run::new("ScatterWeightedSum", weighted).writing(&["x0"]), vector([2.0, 8.0])),
    ];
    for (run, expected) in table {
        assert_eq!(run.output(), expected);
    }
    let unique = Run::new("Unique", [vector([5i64, -1, 5, 3])]).writing(&["y0", "y1"]);
    assert_eq!(unique.outputs(), [vector([-1i64, 3, 5]), vector([2, 0, 2, 1])]);
}

#[test]
fn top_k_is_a_stable_sort_cut_short_or_padded() {
    let values = Vec::from_iter((0..50).map(|index| (index * 7 % 11) as f32));
    let mut order = Vec::from_iter(0..50i64);
    order.sort_by(|&a, &b| values[b as usize].total_cmp(&values[a as usize]));
    order.push(-1);
    for k in [1, 3, 20, 51] {
        let run =
            Run::new("TopK", [tensor(&[50], &values)]).arg("k", k as i64).writing(&["y0", "y1"]);
        assert_eq!(run.outputs()[1], tensor(&[k], &order[..k]));
    }
    let columns = Run::new("TopK", [tensor(&[2, 2], [1.0, 4.0, f32::NAN, 3.0]), vector([1i64])]);
    assert_eq!(columns.arg("axis", 0).writing(&["y0", "y1", "y2"]).outputs()[2], vector([2i64, 1]));
}

#[test]
fn gradients_match_finite_differences() {
    let gather = |op_type| Run::new(op_type, [uniform(&[3, 3, 3]), tensor(&[2, 2], [2, 0, 2, 2])]);
    let top_k = |k: i64| Run::new("TopK", [distinct(&[2, 4, 3])]).arg("k", k).arg("axis", 1);
    let table = [
        gather("Gather"),
        gather("Gather").arg("dense_gradient", 1),
        gather("Gather").arg("axis", -1),
        gather("BatchGather"),
        Run::new("BatchGather", [uniform(&[2, 3]), tensor(&[2, 1], [2, 0])]).arg("match_outer", 1),
        top_k(2).writing(&["y0", "y1"]),
        top_k(5).writing(&["y0", "y1"]),
        Run::new("UnsortedSegmentSum", [uniform(&[3, 2]), vector([2, 0, 2])]),
    ];
    table.iter().for_each(|run| run.check_gradient(&[0]));
    Run::new("SparseToDense", [vector([2, 0, 2]), uniform(&[3, 2])]).check_gradient(&[1]);
}

#[test]
fn bad_input_is_explained() {
    let x = || uniform(&[2, 2]);
    let table = [
        (Run::new("Gather", [x(), vector([i64::MIN])]), "`x1`: index -9223372036854775808 is out"),
        (Run::new("BatchGather", [x(), vector([-1])]), "index -1 is out of range for an axis of 2"),
        (Run::new("BatchGatherGradient", [x(), vector([0]), x()]), "`x2`: expected 2 elements"),
        (Run::new("TopK", [x()]).arg("k", 0).writing(&["y0", "y1"]), "at least 1"),
        (Run::new("TopKGradient", [x(), tensor(&[2, 2], [0, 1, 2, 0]), x()]), "index 2 is out"),
        (Run::new("OneHot", [vector([3]), vector([3])]), "index 3 is out"),
        (Run::new("OneHot", [vector([0]), vector([-3])]), "expected a count"),
        (Run::new("SparseToDense", [vector([0]), x()]), "a shape that starts [1]"),
        (Run::new("SparseToDense", [vector([0, i64::MAX]), x()]), "too many elements"),
        (Run::new("LengthsToSegmentIds", [vector([-1])]), "the length -1 is negative"),
        (Run::new("ScatterAssign", [x(), vector([0]), x()]), "must be one blob"),
    ];
    for (run, expected) in table {
        run.fails_with(expected);
    }
}

#[test]
fn a_refused_scatter_changes_nothing() {
    let workspace = Workspace::new();
    workspace.feed("indices", vector([0, 2]));
    workspace.feed("rows", vector([8.0f32, 9.0]));
    workspace.feed("weight", vector([2.0f32]));
    let weighted = ["x", "weight", "indices", "rows", "weight"];
    for (op_type, inputs) in
        [("ScatterAssign", &["x", "indices", "rows"][..]), ("ScatterWeightedSum", &weighted)]
    {
        workspace.feed("x", vector([1.0f32, 2.0]));
        assert!(workspace.run_operator_once(&OperatorDef::new(op_type, inputs, ["x"])).is_err());
        assert_eq!(workspace.fetch("x").unwrap(), vector([1.0f32, 2.0]));
    }
}

#[test]
fn masks_keep_rows_and_put_them_back() {
    let mask = vector([true, false, true]);
    Run::new("BooleanMask", [words(["a", "b", "c"]), mask.clone()])
        .gives([words(["a", "c"]), vector([0i64, 2])]);
    Run::new("BooleanMask", [uniform(&[3, 2]), mask.clone()]).check_gradient(&[0]);
    Run::new("BooleanMaskLengths", [vector([2, 0, 1]), mask.clone()]).gives([vector([1, 0, 1])]);
    let pairs = [mask, vector([1, 2]), vector([true, true, false]), vector([3])];
    Run::new("BooleanUnmask", pairs.clone()).gives([vector([1, 3, 2])]);
    Run::new("BooleanUnmask", &pairs[..2]).fails_with("no mask is true at position 1");
    Run::new("RemoveDataBlocks", [matrix([[1], [2], [3]]), vector([2, 0, 2])])
        .gives([matrix([[2]])]);
}

#[test]
fn elements_are_found_by_value() {
    Run::new("Find", [vector([4, 6, 4]), matrix([[4, 5]])]).gives([matrix([[2, -1]])]);
    let repeating = floats([0.0, f32::NAN, -0.0, f32::NAN]);
    Run::new("FindDuplicateElements", [repeating]).gives([vector([2i64])]);
    Run::new("FindDuplicateElements", [words(["a", "b", "a", "a"])]).gives([vector([2i64, 3])]);
    Run::new("IsMemberOf", [matrix([[1, 2]])])
        .arg("value", [2, 3])
        .gives([matrix([[false, true]])]);
    Run::new("IsMemberOf", [words(["a", "b"])]).arg("value", ["a"]).gives([vector([true, false])]);
    let split = Run::new("StumpFuncIndex", [floats([2.0, 1.0, 0.0])]).arg("threshold", 1.0);
    split.gives([vector([1i64, 2]), vector([0i64])]);
}

#[test]
fn ragged_rows_are_ranked() {
    let segments =
        Run::new("LengthsTopK", [floats([1.0, 3.0, 2.0, 5.0]), vector([3, 1])]).arg("k", 2);
    segments.gives([matrix([[3.0f32, 2.0], [5.0, 0.0]]), matrix([[1, 2], [0, -1]])]);
    segments.with_outputs(2).check_gradient(&[0]);
    let x = matrix([[1.0f32, 3.0], [2.0, 5.0]]);
    let rows = Run::new("FlexibleTopK", [x.clone(), vector([2i64, 1])]);
    rows.gives([floats([3.0, 1.0, 5.0]), vector([1i64, 0, 1])]);
    rows.with_outputs(2).check_gradient(&[0]);
    Run::new("FlexibleTopK", [x, vector([3, 1])])
        .with_outputs(2)
        .fails_with("from 1 to 2, found 3");
}

#[test]
fn rows_and_elements_are_written_by_index() {
    let x = matrix([[1, 2, 3], [4, 5, 6]]);
    let copy = Run::new("CopyRowsToTensor", [x.clone(), vector([1]), vector([7, 8, 9])]);
    assert_eq!(copy.writing(&["x0"]).output(), matrix([[1, 2, 3], [7, 8, 9]]));
    let scatter = Run::new("Scatter", [x, matrix([[1], [0]]), matrix([[9], [8]])]);
    scatter.gives([matrix([[1, 9, 3], [8, 5, 6]])]);
    scatter.arg("axis", 0).gives([matrix([[8, 2, 3], [9, 5, 6]])]);
    Run::new("SegmentOneHot", [vector([2, 0]), vector([2i64, 0]), vector([3i64])])
        .gives([matrix([[1.0f32, 0.0, 1.0], [0.0; 3]])]);
}
