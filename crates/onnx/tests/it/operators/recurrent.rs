use doppio_tensor::{DType, Tensor};

use crate::support::*;

#[test]
fn each_example_stops_or_starts_at_its_own_length() {
    // With weights of one, the state is the sum of the inputs so far.
    let sums = node("y, last = RNN(x, w, r, b, lengths)")
        .with("direction", "bidirectional")
        .with("activations", vec!["Relu", "Relu"]);
    let x = tensor(&[2, 2, 1], &[1.0f32, 10.0, 2.0, 20.0]);
    let ones = tensor(&[2, 1, 1], &[1.0f32; 2]);
    let inputs = [&x, &ones, &ones, &tensor(&[2, 2], &[0.0f32; 4]), &vector(&[2i32, 1])];
    let y = tensor(&[2, 2, 2, 1], &[1.0f32, 10.0, 3.0, 10.0, 3.0, 0.0, 2.0, 0.0]);
    check_node(14, sums, &inputs, &[&y, &tensor(&[2, 2, 1], &[3.0f32, 10.0, 3.0, 10.0])]);
}

#[test]
fn a_reset_scales_the_recurrent_bias_only_if_it_is_late() {
    // The update gate is 0 and the reset gate a half, so the result is the candidate.
    let zeros = tensor(&[1, 3, 1], &[0.0f64; 3]);
    let biases = tensor(&[1, 6], &[0.0f64, 0.5, 1.0, 0.0, 0.0, 8.0]);
    let inputs = [&tensor(&[1, 1, 1], &[0.0f64]), &zeros, &zeros, &biases];
    for (is_late, expected) in [(0, 9.0f64), (1, 5.0)] {
        let gru = node("y = GRU(x, w, r, b)").with("activations", vec!["Relu", "Relu"]);
        check_node(
            14,
            gru.with("linear_before_reset", is_late),
            &inputs,
            &[&tensor(&[1; 4], &[expected])],
        );
    }
}

#[test]
fn a_tuned_cell_gives_what_the_general_one_does() {
    const SIZE: usize = 19;
    let random = |seed, shape: &[usize]| {
        let codes = seeded(seed, shape.iter().product(), 200);
        tensor(shape, &Vec::from_iter(codes.map(|code| f32::from(code) / 200.0 - 0.5)))
    };
    for (name, gates, is_late) in [("LSTM", 4, 0), ("GRU", 3, 0), ("GRU", 3, 1)] {
        let layer = |output: &str| {
            let layer =
                node(&format!("{output} = {name}(x, w, r, b)")).with("direction", "bidirectional");
            if is_late == 1 { layer.with("linear_before_reset", is_late) } else { layer }
        };
        // A limit that is never reached rules the tuned cell out.
        let nodes = [
            layer("tuned"),
            layer("general").with("clip", 1e9f32),
            node("y = Sub(tuned, general)"),
        ];
        let width = gates * SIZE;
        let shapes = [&[3, 2, 5][..], &[2, width, 5], &[2, width, SIZE], &[2, 2 * width]];
        let inputs = Vec::from_iter((1..).zip(shapes).map(|(seed, shape)| random(seed, shape)));
        let zeros = Tensor::zeros(DType::F32, &[3, 2, 2, SIZE]).unwrap();
        check(&model(14, graph("x, w, r, b", nodes, "y")), &Vec::from_iter(&inputs), &[&zeros]);
    }
}

#[test]
fn weights_of_the_wrong_shape_are_refused() {
    let [x, w, r] =
        [[1, 1, 3], [1, 8, 2], [1, 8, 2]].map(|shape| Tensor::zeros(DType::F32, &shape).unwrap());
    let error = node_refusal(14, node("y = LSTM(x, w, r)"), &[&x, &w, &r]);
    assert!(error.contains("input 1: expected shape [1, 8, 3]"), "{error}");
}
