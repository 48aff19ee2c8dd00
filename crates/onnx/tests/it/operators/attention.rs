//! With keys of zero all scores are equal, so each result is the mean of the values that it sees.

use doppio_tensor::Tensor;

use crate::support::*;

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::zeros(doppio_tensor::DType::F32, shape).unwrap()
}

fn tokens(values: &[f32]) -> Tensor {
    tensor(&[1, values.len(), 1], values)
}

fn cache(values: &[f32]) -> Tensor {
    tensor(&[1, 1, values.len(), 1], values)
}

#[test]
fn a_query_that_sees_nothing_gives_zeros() {
    let inputs =
        [&cache(&[1.0; 3]), &cache(&[0.0; 3]), &cache(&[2.0, 4.0, f32::NAN]), &vector(&[2i64])];
    let attention = node("y = Attention(q, k, v, _, _, _, lengths)").with("is_causal", 1);
    check(
        &model(24, graph("q, k, v, lengths", [attention], "y")),
        &inputs,
        &[&cache(&[0.0, 2.0, 3.0])],
    );
}

#[test]
fn operands_that_do_not_fit_are_refused() {
    let attention = || node("y = Attention(q, k, v, mask)");
    let q = zeros(&[1, 3, 2, 4]);
    let cases = [
        (zeros(&[1, 2, 2, 4]), zeros(&[2]), "cannot share 2"),
        (zeros(&[1, 3, 2, 5]), zeros(&[2]), "heads of 4"),
        (zeros(&[1, 3, 2, 4]), zeros(&[3, 2]), "a mask that broadcasts"),
    ];
    for (kv, mask, cause) in cases {
        let error = node_refusal(23, attention(), &[&q, &kv, &kv, &mask]);
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn padding_masks_of_every_form_hide_the_same_keys() {
    let attention =
        node("y = com.microsoft.MultiHeadAttention(q, k, v, _, padding)").with("num_heads", 1);
    let model = model(17, graph("q, k, v, padding", [attention], "y"));
    let flags = [1i32, 1, 0];
    for padding in
        [vector(&[2i32]), vector(&[2i32, 0]), tensor(&[1, 3], &flags), tensor(&[1, 1, 3], &flags)]
    {
        let inputs = [&tokens(&[1.0]), &tokens(&[0.0; 3]), &tokens(&[2.0, 4.0, 9.0]), &padding];
        check(&model, &inputs, &[&tokens(&[3.0])]);
    }
}

#[test]
fn a_cache_longer_than_its_contents_is_filled_in_order() {
    let line =
        "y, keys, values = com.microsoft.GroupQueryAttention(q, k, v, past_k, past_v, last, total)";
    let attention =
        || node(line).with("num_heads", 2).with("kv_num_heads", 1).with("local_window_size", 2);
    let [q, k, v] = [zeros(&[1, 1, 2]), tokens(&[0.0]), tokens(&[6.0])];
    let past = [cache(&[0.0; 4]), cache(&[1.0, 2.0, 9.0, 9.0])];
    let total = Tensor::scalar(3i32);
    let expected = [&tensor(&[1, 1, 2], &[4.0f32; 2]), &past[0], &cache(&[1.0, 2.0, 6.0, 0.0])];
    check_node(
        17,
        attention(),
        &[&q, &k, &v, &past[0], &past[1], &vector(&[2i32]), &total],
        &expected,
    );
    let error =
        node_refusal(17, attention(), &[&q, &k, &v, &past[0], &past[1], &vector(&[7i32]), &total]);
    assert!(error.contains("a length of 8 does not fit"), "{error}");
}

#[test]
fn a_rotation_starts_at_the_given_position() {
    let rotary = || node("y = com.microsoft.RotaryEmbedding(x, first, cos, sin)");
    let x = tensor(&[1, 2, 2], &[1.0f32, 2.0, 3.0, 4.0]);
    let [cos, sin] = [[1.0f32, 0.0, -1.0], [0.0, 1.0, 0.0]].map(|table| tensor(&[3, 1], &table));
    let turned = tensor(&[1, 2, 2], &[-2.0f32, 1.0, -3.0, -4.0]);
    check_node(17, rotary(), &[&x, &vector(&[1i64]), &cos, &sin], &[&turned]);
    let error = node_refusal(17, rotary(), &[&x, &vector(&[2i64]), &cos, &sin]);
    assert!(error.ends_with("position 3 is not among 3"), "{error}");
}
