use doppio_tensor::{DType, Tensor};

use crate::support::*;

#[test]
fn strings_and_complex_numbers_move_as_others_do() {
    let x = strings(&[2, 2], &["a", "b", "c", "d"]);
    check_node(13, node("y = Transpose(x)"), &[&x], &[&strings(&[2, 2], &["a", "c", "b", "d"])]);
    let last = node("y = Gather(x, at)").with("axis", 1);
    check_node(13, last, &[&x, &Tensor::scalar(-1i64)], &[&strings(&[2], &["b", "d"])]);
    let inputs = [&strings(&[1], &["a"]), &strings(&[2], &["b", "c"])];
    check_node(
        13,
        node("y = Concat(a, b)").with("axis", 0),
        &inputs,
        &[&strings(&[3], &["a", "b", "c"])],
    );

    let complex = |parts: [u8; 4]| {
        let mut tensor = Tensor::zeros(DType::Complex128, &[2, 2]).unwrap();
        tensor
            .bytes_mut()
            .unwrap()
            .chunks_mut(16)
            .zip(parts)
            .for_each(|(bytes, part)| bytes.fill(part));
        tensor
    };
    check_node(13, node("y = Transpose(x)"), &[&complex([1, 2, 3, 4])], &[&complex([1, 3, 2, 4])]);
}

#[test]
fn non_zero_has_a_column_for_each_find() {
    let x = tensor(&[2, 2], &[0.5f32, 0.0, -0.0, f32::NAN]);
    check_node(13, node("y = NonZero(x)"), &[&x], &[&tensor(&[2, 2], &[0i64, 1, 0, 1])]);
    check_node(13, node("y = NonZero(x)"), &[&vector(&[0u8])], &[&tensor::<i64>(&[1, 0], &[])]);
}
