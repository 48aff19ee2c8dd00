use doppio_tensor::Tensor;

use crate::support::*;

#[test]
fn vectors_and_empty_matrices_multiply_as_in_numpy() {
    let product = || node("y = MatMul(a, b)");
    let pair = vector(&[1.0f32, 2.0]);
    check_node(13, product(), &[&pair, &pair], &[&Tensor::scalar(5.0f32)]);
    check_node(13, product(), &[&pair, &tensor(&[2, 1], &[3.0f32, 4.0])], &[&vector(&[11.0f32])]);
    let stack = tensor(&[2, 1, 2], &[1i64 << 60, 1, 3, 4]);
    check_node(
        13,
        product(),
        &[&stack, &vector(&[1i64, 2])],
        &[&tensor(&[2, 1], &[(1i64 << 60) + 2, 11])],
    );
    let empty = [&tensor::<f32>(&[2, 0], &[]), &tensor::<f32>(&[0, 1], &[])];
    check_node(13, product(), &empty, &[&tensor(&[2, 1], &[0.0f32; 2])]);
}

#[test]
fn constant_weights_are_packed() {
    let x = tensor(&[1, 2, 3], &[1.0f32; 6]);
    let nodes = [
        node("h = MatMul(x, w)"),
        node("y = Gemm(h, w2, bias)").with("transB", 1).with("beta", 2.0),
    ];
    let mut graph = graph("x", nodes, "y");
    graph.initializer = vec![
        stored("w", &tensor(&[3, 16], &[1.0f32; 48])),
        stored("w2", &tensor(&[16, 16], &[0.5f32; 256])),
        stored("bias", &vector(&[1.0f32; 16])),
    ];
    let model = model(29, graph);
    check(&model, &[&x], &[&tensor(&[1, 2, 16], &[26.0f32; 32])]);
    let predictor = load(&typed(&model, &[&x], false)).unwrap();
    assert_eq!(predictor.net().op.len(), 2);
}

#[test]
fn einsum_takes_diagonals_broadcasts_and_chains() {
    let einsum = |inputs: &str, equation: &str| {
        node(&format!("y = Einsum({inputs})")).with("equation", equation)
    };
    let a = tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]);
    check_node(12, einsum("a", "ii"), &[&a], &[&Tensor::scalar(5.0f32)]);
    check_node(12, einsum("a", "ba"), &[&a], &[&tensor(&[2, 2], &[1.0f32, 3.0, 2.0, 4.0])]);
    let cubed = tensor(&[2, 2], &[37.0f32, 81.0, 54.0, 118.0]);
    check_node(12, einsum("a, b, c", "ij,jk,kl->li"), &[&a, &a, &a], &[&cubed]);
    let row = tensor(&[1, 2], &[1.0f32, 10.0]);
    check_node(12, einsum("a, b", "...i, ...i -> ..."), &[&a, &row], &[&vector(&[21.0f32, 43.0])]);
    for (equation, cause) in
        [("ij->k", "no operand has `k`"), ("i", "expected 1 dimensions"), ("i..j", "letters")]
    {
        let error = node_refusal(12, einsum("a", equation), &[&a]);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_determinant_pivots() {
    let x = tensor(&[2, 2, 2], &[0.0f64, 2.0, 3.0, 1.0, 1.0, 2.0, 2.0, 4.0]);
    check_node(22, node("y = Det(x)"), &[&x], &[&vector(&[-6.0f64, 0.0])]);
}

#[test]
fn normalisations_take_whole_and_broadcast_scales() {
    let x = tensor(&[2, 2], &[1.0f32, 7.0, -7.0, 1.0]);
    let normalize = |name: &str| node(&format!("y = {name}(x, scale)")).with("epsilon", 0.0);
    for scale in [vector(&[2.0f32; 2]), vector(&[2.0f32])] {
        let centred = tensor(&[2, 2], &[-2.0f32, 2.0, -2.0, 2.0]);
        check_node(17, normalize("LayerNormalization"), &[&x, &scale], &[&centred]);
        let scaled = tensor(&[2, 2], &[0.4f32, 2.8, -2.8, 0.4]);
        check_node(23, normalize("RMSNormalization"), &[&x, &scale], &[&scaled]);
        check_node(14, normalize("SimplifiedLayerNormalization"), &[&x, &scale], &[&scaled]);
    }
}

#[test]
fn statistics_keep_every_normalised_axis() {
    let normalize = node("y, mean, inverse = LayerNormalization(x, scale)").with("axis", 1);
    let inputs = [&tensor(&[1, 1, 2], &[1.0f32, 5.0]), &vector(&[1.0f32; 2])];
    let y = tensor(&[1, 1, 2], &[-1.0f32, 1.0]);
    let [mean, inverse] = [3.0f32, 0.5].map(|statistic| tensor(&[1, 1, 1], &[statistic]));
    check_node(17, normalize, &inputs, &[&y, &mean, &inverse]);
}
