use doppio_tensor::Tensor;

use crate::support::*;

#[test]
fn top_k_puts_nan_on_top_and_keeps_equals_in_order() {
    let x = vector(&[-0.0f32, -1.0, f32::NAN, 0.0]);
    let expected = [&vector(&[f32::NAN, 0.0, 0.0]), &vector(&[2i64, 0, 3])];
    check_node(7, node("values, at = TopK(x)").with("k", 3), &[&x], &expected);
    let none = [&vector::<f32>(&[]), &vector::<i64>(&[])];
    check_node(11, node("values, at = TopK(x, k)"), &[&x, &vector(&[0i64])], &none);
    let error = node_refusal(11, node("values, at = TopK(x, k)"), &[&x, &vector(&[5i64])]);
    assert!(error.contains("cannot take 5 elements"), "{error}");
}

#[test]
fn unique_sorts_strings_and_negative_integers() {
    let [first, inverse, counts]: [Tensor; 3] = [&[1i64, 0][..], &[1, 0, 1], &[1, 2]].map(vector);
    let unique = node("y, first, inverse, counts = Unique(x)");
    let texts = [strings(&[3], &["b", "a", "b"]), strings(&[2], &["a", "b"])];
    for [x, y] in [texts, [vector(&[1i8, -1, 1]), vector(&[-1i8, 1])]] {
        check_node(11, unique.clone(), &[&x], &[&y, &first, &inverse, &counts]);
    }
}
