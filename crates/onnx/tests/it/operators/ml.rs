use doppio_onnx::__private::proto::NodeProto;

use crate::support::*;

/// One tree: is feature 1 at most 0.5? Missing values count as true. The true side has id `on_true`.
fn stump(line: &str, on_true: i64) -> NodeProto {
    node(line)
        .with("nodes_treeids", vec![0, 0, 0])
        .with("nodes_nodeids", vec![0, 1, 2])
        .with("nodes_modes", vec!["BRANCH_LEQ", "LEAF", "LEAF"])
        .with("nodes_featureids", vec![1, 0, 0])
        .with("nodes_values", vec![0.5, 0.0, 0.0])
        .with("nodes_truenodeids", vec![on_true, 0, 0])
        .with("nodes_falsenodeids", vec![2, 0, 0])
        .with("nodes_missing_value_tracks_true", vec![1, 0, 0])
}

fn with_votes(node: NodeProto, prefix: &str, weights: [f32; 2]) -> NodeProto {
    node.with(&format!("{prefix}_treeids"), vec![0, 0])
        .with(&format!("{prefix}_nodeids"), vec![1, 2])
        .with(&format!("{prefix}_ids"), vec![0, 0])
        .with(&format!("{prefix}_weights"), weights.to_vec())
}

fn regressor(on_true: i64) -> NodeProto {
    with_votes(stump("y = ai.onnx.ml.TreeEnsembleRegressor(x)", on_true), "target", [-1.0, 3.0])
}

#[test]
fn a_tree_follows_thresholds_and_missing_values() {
    let x = tensor(&[3, 2], &[9.0f32, 0.5, 9.0, 0.6, 9.0, f32::NAN]);
    let based = regressor(1).with("base_values", vec![10.0]);
    check_node(21, based, &[&x], &[&tensor(&[3, 1], &[9.0f32, 13.0, 9.0])]);
}

#[test]
fn a_damaged_tree_is_refused() {
    let x = tensor(&[1, 2], &[0.0f32; 2]);
    assert!(node_refusal(21, regressor(0), &[&x]).contains("a tree has a cycle"));
    assert!(node_refusal(21, regressor(7), &[&x]).contains("tree 0 has no node 7"));
    let narrow = tensor(&[1, 1], &[0.0f32]);
    assert!(node_refusal(21, regressor(1), &[&narrow]).contains("expected 2 features"));
}

#[test]
fn one_score_stands_for_two_classes() {
    let x = tensor(&[2, 2], &[0.0f32, 0.0, 0.0, 1.0]);
    let labels = strings(&[2], &["no", "yes"]);
    let odds = 3f32.ln();
    for (weights, transform) in [([0.25, 0.75], "NONE"), ([-odds, odds], "LOGISTIC")] {
        let tree = stump("label, scores = ai.onnx.ml.TreeEnsembleClassifier(x)", 1)
            .with("classlabels_strings", vec!["no", "yes"])
            .with("post_transform", transform);
        let scores = tensor(&[2, 2], &[0.75f32, 0.25, 0.25, 0.75]);
        check_node(21, with_votes(tree, "class", weights), &[&x], &[&labels, &scores]);
    }
}

#[test]
fn a_linear_model_takes_a_vector_as_one_sample() {
    let model = node("y = ai.onnx.ml.LinearRegressor(x)")
        .with("coefficients", vec![0.25, 0.125])
        .with("intercepts", vec![0.475])
        .with("post_transform", "PROBIT");
    check_node(21, model, &[&vector(&[1i64, 2])], &[&tensor(&[1, 1], &[1.959_964f32])]);
}

#[test]
fn support_vector_machines_vote_in_pairs() {
    let model = node("label, scores = ai.onnx.ml.SVMClassifier(x)")
        .with("classlabels_ints", vec![10, 20, 30])
        .with("vectors_per_class", vec![1, 1, 1])
        .with("support_vectors", vec![1.0, 2.0, 3.0])
        .with("coefficients", vec![1.0, -1.0, -1.0, 1.0, 1.0, -1.0])
        .with("rho", vec![1.5, 4.0, 2.5]);
    let scores = tensor(&[1, 3], &[-0.5f32, 0.0, 0.5]);
    check_node(21, model, &[&tensor(&[1, 1], &[2.0f32])], &[&vector(&[20i64]), &scores]);
}

#[test]
fn encoders_know_nan_and_unknown_categories() {
    let encoder = node("y = ai.onnx.ml.LabelEncoder(x)")
        .with("keys_floats", vec![f32::NAN, 0.0])
        .with("values_strings", vec!["none", "zero"]);
    let expected = strings(&[3], &["zero", "_Unused", "none"]);
    check_node(21, encoder, &[&vector(&[-0.0, 1.0, -f32::NAN])], &[&expected]);

    let one_hot = node("y = ai.onnx.ml.OneHotEncoder(x)").with("cats_strings", vec!["a", "b"]);
    let x = strings(&[2], &["b", "c"]);
    check_node(21, one_hot.clone(), &[&x], &[&tensor(&[2, 2], &[0.0f32, 1.0, 0.0, 0.0])]);
    assert!(node_refusal(21, one_hot.with("zeros", 0), &[&x]).contains("element 1 is of no known"));
}

#[test]
fn features_are_normalised_and_joined() {
    let x = tensor(&[2, 2], &[3.0f32, -4.0, 0.0, 0.0]);
    let normalizer = node("y = ai.onnx.ml.Normalizer(x)").with("norm", "L2");
    check_node(21, normalizer, &[&x], &[&tensor(&[2, 2], &[0.6f32, -0.8, 0.0, 0.0])]);
    let joiner = node("y = ai.onnx.ml.FeatureVectorizer(a, b)").with("inputdimensions", vec![1, 3]);
    let joined = tensor(&[2, 4], &[3.0f32, 3.0, -4.0, 0.0, 0.0, 0.0, 0.0, 0.0]);
    check_node(21, joiner, &[&x, &x], &[&joined]);
}
