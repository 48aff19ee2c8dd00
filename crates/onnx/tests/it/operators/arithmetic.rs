use doppio_tensor::{Tensor, f16};

use crate::support::*;

#[test]
fn every_type_broadcasts_and_integers_wrap() {
    let add = || node("y = Add(a, b)");
    let column = tensor(&[2, 1], &[200u8, 1]);
    check_node(
        14,
        add(),
        &[&column, &vector(&[100u8, 2])],
        &[&tensor(&[2, 2], &[44u8, 202, 101, 3])],
    );
    let [one, three] = [1.0, 3.0].map(|x| Tensor::scalar(f16::from_f32(x)));
    check_node(14, node("y = Sum(a, b, c)"), &[&one, &one, &one], &[&three]);
    let inputs = [&vector(&[u64::MAX]), &vector(&[2u64])];
    check_node(14, node("y = Div(a, b)"), &inputs, &[&vector(&[u64::MAX / 2])]);
    let error = node_refusal(14, node("y = Div(a, b)"), &[&vector(&[1i8]), &vector(&[0i8])]);
    assert_eq!(error, "node `y` (Div): integer division by zero");
}

#[test]
fn activations_agree_in_both_precisions() {
    let mish = || node("y = Mish(x)");
    check_node(18, mish(), &[&vector(&[0.0f32, 1.0])], &[&vector(&[0.0f32, 0.865_098_4])]);
    let leaky = || node("y = LeakyRelu(x)").with("alpha", 0.5);
    check_node(16, leaky(), &[&vector(&[-2.0f32, 3.0])], &[&vector(&[-1.0f32, 3.0])]);
    check_node(16, leaky(), &[&vector(&[-2.0f64, 3.0])], &[&vector(&[-1.0f64, 3.0])]);
}
