use doppio_tensor::{DType, Tensor};

use crate::support::*;

#[test]
fn small_numbers_survive_every_type() {
    let x = vector(&[1.0f32, 1.0]);
    for &dtype in DType::ALL.iter().filter(|dtype| !dtype.name().starts_with("complex")) {
        let nodes = [node("narrow = Cast(x)").with("to", dtype), node("y = CastLike(narrow, x)")];
        check(&model(21, graph("x", nodes, "y")), &[&x], &[&x]);
    }
}

#[test]
fn text_keeps_all_the_digits_of_an_integer_and_no_more_than_a_float_has() {
    let cast = |to: DType| node("y = Cast(x)").with("to", to);
    let texts = strings(&[2], &["0.1", "-INF"]);
    let floats = vector(&[0.1f32, f32::NEG_INFINITY]);
    check_node(21, cast(DType::String), &[&floats], &[&texts]);
    check_node(21, cast(DType::F32), &[&texts], &[&floats]);
    check_node(
        21,
        cast(DType::I64),
        &[&strings(&[], &["9007199254740993"])],
        &[&Tensor::scalar((1i64 << 53) + 1)],
    );
    assert!(
        node_refusal(21, cast(DType::F32), &[&strings(&[], &["one"])])
            .contains("\"one\" is no number")
    );
}

#[test]
fn a_float_that_four_bits_cannot_hold_becomes_zero() {
    let nodes = [node("narrow = Cast(x)").with("to", DType::I4), node("y = CastLike(narrow, x)")];
    let x = vector(&[-9.0f32, -8.0, 6.9, 8.0, f32::NAN]);
    check(&model(21, graph("x", nodes, "y")), &[&x], &[&vector(&[0.0f32, -8.0, 6.0, 0.0, 0.0])]);
}
