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

#[test]
fn remainders_and_powers_of_integers_follow_the_signs() {
    let inputs = [&vector(&[-7i32, 7, 6]), &vector(&[3i32, -3, -3])];
    check_node(13, node("y = Mod(a, b)"), &inputs, &[&vector(&[2i32, -2, 0])]);
    check_node(13, node("y = Mod(a, b)").with("fmod", 1), &inputs, &[&vector(&[-1i32, 1, 0])]);
    let inputs = [&vector(&[3i64, -1, 2]), &vector(&[39i64, -3, -1])];
    check_node(15, node("y = Pow(a, b)"), &inputs, &[&vector(&[3i64.pow(39), -1, 0])]);
    let inputs = [&Tensor::scalar(3.0f32), &tensor(&[1, 1], &[2.0f32])];
    check_node(15, node("y = Pow(a, b)"), &inputs, &[&tensor(&[1, 1], &[9.0f32])]);
}

#[test]
fn large_integers_stay_exact() {
    let large = i64::MAX - 1;
    let x = vector(&[large, -large]);
    check_node(14, node("y = Relu(x)"), &[&x], &[&vector(&[large, 0])]);
    check_node(14, node("y = Abs(x)"), &[&x], &[&vector(&[large, large])]);
    check_node(18, node("y = BitwiseNot(x)"), &[&vector(&[1u64])], &[&vector(&[u64::MAX - 1])]);
}

#[test]
fn a_missing_limit_lets_infinity_through() {
    let x = vector(&[f32::NEG_INFINITY, 3.0, f32::NAN]);
    let clipped = vector(&[f32::NEG_INFINITY, 2.0, f32::NAN]);
    check_node(7, node("y = Clip(x)").with("max", 2.0), &[&x], &[&clipped]);
    let model = model(13, graph("x, high", [node("y = Clip(x, _, high)")], "y"));
    check(&model, &[&x, &Tensor::scalar(2.0f32)], &[&clipped]);
}

#[test]
fn where_broadcasts_all_three_inputs() {
    let select = || node("y = Where(flags, a, b)");
    let shapes: [&[usize]; 5] = [&[], &[3], &[2, 1], &[2, 1, 3], &[2, 2, 3]];
    let counting = |shape: &[usize], first: i16| {
        tensor(shape, &Vec::from_iter((first..).take(shape.iter().product())))
    };
    for (flag_shape, a_shape) in shapes.iter().flat_map(|&flags| shapes.map(|a| (flags, a))) {
        let flags = counting(flag_shape, 0).view::<i16>().unwrap().mapv(|index| index % 2 == 0);
        let a = counting(a_shape, 100);
        let b = counting(&[2, 2, 1], 200);
        let mut expected = b.view::<i16>().unwrap().broadcast([2, 2, 3]).unwrap().to_owned();
        let chosen = a.view::<i16>().unwrap();
        let choices = flags
            .broadcast([2, 2, 3])
            .unwrap()
            .into_iter()
            .zip(chosen.broadcast([2, 2, 3]).unwrap());
        for (y, (&flag, &a)) in expected.iter_mut().zip(choices) {
            *y = if flag { a } else { *y };
        }
        let expected = tensor(&[2, 2, 3], &Vec::from_iter(expected));
        let flags = tensor(flag_shape, flags.as_slice().unwrap());
        let y = load(&typed(
            &model(16, graph("flags, a, b", [select()], "y")),
            &[&flags, &a, &b],
            false,
        ));
        let y = y.unwrap().run(&[&flags, &a, &b]).unwrap().remove(0);
        let found = y.view::<i16>().unwrap();
        assert_eq!(found.broadcast([2, 2, 3]).unwrap().into_dyn(), expected.view::<i16>().unwrap());
    }
    let inputs = [&vector(&[true, false]), &strings(&[], &["yes"]), &strings(&[2], &["a", "b"])];
    check_node(16, select(), &inputs, &[&strings(&[2], &["yes", "b"])]);
    let error =
        node_refusal(16, select(), &[&vector(&[true; 2]), &vector(&[0u8; 3]), &vector(&[0u8])]);
    assert!(error.ends_with("[[2], [3], [1]] do not broadcast"), "{error}");
}

#[test]
fn arithmetic_on_sizes_rounds_towards_zero_when_it_is_folded() {
    let number =
        |name: &str, value: i64| node(&format!("{name} = Constant()")).with("value_int", value);
    let nodes = [
        number("two", 2),
        number("eight", 8),
        node("shape = Shape(x)"),
        node("less = Sub(shape, eight)"),
        node("half = Div(less, two)"),
        node("is_two = Equal(shape, two)"),
        node("y = Where(is_two, shape, half)"),
    ];
    let x = tensor(&[2, 5], &[0u8; 10]);
    check(&model(18, graph("x", nodes, "y")), &[&x], &[&vector(&[2i64, -1])]);
}

#[test]
fn dropout_in_training_scales_what_it_keeps() {
    let inputs = [&vector(&[3.0f32; 400]), &Tensor::scalar(0.25f32), &Tensor::scalar(true)];
    let dropout = node("y, kept = Dropout(x, ratio, training)").with("seed", 1);
    let model =
        typed(&model(22, graph("x, ratio, training", [dropout], "y, kept")), &inputs, false);
    let outputs = load(&model).unwrap().run(&inputs).unwrap();
    let kept = outputs[1].data::<bool>().unwrap();
    assert!((260..340).contains(&kept.iter().filter(|&&is_kept| is_kept).count()));
    assert_eq!(
        outputs[0],
        vector(&Vec::from_iter(kept.iter().map(|&is_kept| 4.0 * f32::from(is_kept))))
    );
}
