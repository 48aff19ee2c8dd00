use doppio_function_registry::testing::{uniform, uniform_in};
use doppio_net::WorkspaceExt;
use doppio_proto::OperatorDef;
use doppio_workspace::Workspace;

use crate::testing::{Run, tensor};

#[test]
fn layers_and_distances_differentiate() {
    Run::on_shapes("FC", &[&[2, 3, 4], &[5, 2, 2], &[5]]).arg("axis", 2).check_gradient(&[0, 1, 2]);
    Run::on_shapes("FCTransposed", &[&[3, 4], &[2, 2, 5], &[5]])
        .arg("axis_w", 2)
        .check_gradient(&[0, 1, 2]);
    Run::on_shapes("ElementwiseLinear", &[&[3, 2, 2], &[4], &[4]]).check_gradient(&[0, 1, 2]);
    for op_type in ["DotProduct", "CosineSimilarity", "L1Distance", "SquaredL2Distance"] {
        Run::new(op_type, [uniform(&[3, 5]), uniform_in(&[3, 5], 1.1, 2.0)])
            .check_gradient(&[0, 1]);
    }
}

#[test]
fn products_differentiate_with_any_transposes_and_axes() {
    for (trans_a, trans_b) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let a: &[usize] = [&[2, 3, 4], &[2, 2, 6]][trans_a];
        let b: &[usize] = [&[2, 2, 5], &[1, 5, 4]][trans_b];
        let flat = Run::on_shapes("MatMul", &[a, b]).arg("axis_a", 2).arg("axis_b", -1);
        let stacked = Run::on_shapes(
            "BatchMatMul",
            &[[&[2, 3, 4], &[2, 4, 3]][trans_a], [&[2, 4, 5], &[2, 5, 4]][trans_b]],
        );
        for run in [flat, stacked] {
            run.arg("trans_a", trans_a as i64)
                .arg("trans_b", trans_b as i64)
                .check_gradient(&[0, 1]);
        }
    }
}

#[test]
fn vectors_multiply_as_in_numpy() {
    let vector = tensor(&[2], [1.0f32, 10.0]);
    let matrix = tensor(&[1, 2, 3], [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let product = |a: &_, b: &_| Run::new("BatchMatMul", [Clone::clone(a), Clone::clone(b)]);
    let expected = tensor(&[1, 3], [41.0f32, 52.0, 63.0]);
    assert_eq!(product(&vector, &matrix).output(), expected);
    assert_eq!(product(&matrix, &vector).arg("trans_a", 1).output(), expected);
    assert_eq!(product(&vector, &vector).output(), tensor(&[1], [101.0f32]));
}

#[test]
fn a_packed_weight_follows_its_changes() {
    let workspace = Workspace::new();
    workspace.feed("x", tensor(&[8, 8], [1.0f32; 64]));
    workspace.feed("b", tensor(&[8], [0.0f32; 8]));
    for value in [1.0f32, 2.0] {
        workspace.feed("w", tensor(&[8, 8], [value; 64]));
        for _ in 0..3 {
            workspace.run_operator_once(&OperatorDef::new("FC", ["x", "w", "b"], ["y"])).unwrap();
            assert_eq!(workspace.fetch("y").unwrap(), tensor(&[8, 8], [8.0 * value; 64]));
        }
    }
}

#[test]
fn mismatches_name_the_blob() {
    let cases = [
        (
            Run::on_shapes("FC", &[&[2, 3], &[4, 5], &[4]]),
            "`x1`: expected 3 columns, to multiply float32[2, 3]",
        ),
        (Run::on_shapes("FC", &[&[2, 3], &[4, 3], &[5]]), "`x2`: expected 4 elements"),
        (Run::on_shapes("FC", &[&[3], &[4, 3], &[4]]), "`x0`: axis 1 is out of range"),
        (Run::on_shapes("MatMul", &[&[2, 3], &[3, 2], &[5]]), "`x2`: expected 4 elements"),
        (Run::on_shapes("BatchMatMul", &[&[2, 1, 1], &[1, 1, 1]]), "without `broadcast`"),
        (Run::on_shapes("BatchMatMul", &[&[], &[1]]), "`x0`: expected at least one dimension"),
        (Run::on_shapes("DotProduct", &[&[2, 3], &[3, 2]]), "`x1`: expected shape [2, 3]"),
    ];
    for (run, expected) in cases {
        run.fails_with(expected);
    }
}
