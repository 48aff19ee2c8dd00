//! A model's inputs and outputs.

use doppio_onnx::__private::proto::ModelProto;
use doppio_onnx::InvalidInput;
use doppio_tensor::{DType, Tensor};

use crate::support::*;

/// `x + bias`, where `bias` is both an input and an initializer.
fn biased() -> ModelProto {
    let mut graph = graph("x, bias", [node("y = Add(x, bias)")], "y");
    graph.input[0].r#type = Some(tensor_type(DType::F32, [None, Some(1)]));
    graph.input[1].r#type = Some(tensor_type(DType::F32, []));
    graph.initializer.push(stored("bias", &Tensor::scalar(10.0f32)));
    model(14, graph)
}

#[test]
fn an_initializer_that_is_an_input_is_replaced_for_one_run() {
    let predictor = load(&biased()).unwrap();
    assert_eq!([predictor.inputs(), predictor.optional_inputs()], [["x"], ["bias"]]);
    let column = |value: f32| tensor(&[1, 1], &[value]);
    for _ in 0..2 {
        assert_eq!(predictor.run(&[&column(1.0)]).unwrap(), [column(11.0)]);
        assert_eq!(predictor.run(&[&column(1.0), &Tensor::scalar(2.0f32)]).unwrap(), [column(3.0)]);
    }
    assert!(load(&ModelProto { ir_version: 3, ..biased() }).unwrap().optional_inputs().is_empty());
}

#[test]
fn a_bad_input_names_itself() {
    let predictor = load(&biased()).unwrap();
    for x in [tensor(&[1, 1], &[1.0f64]), tensor(&[1, 2], &[1.0f32; 2]), vector(&[1.0f32])] {
        let expected = format!("input `x`: expected float32[?, 1], found {x}");
        assert_eq!(refusal(predictor.run(&[&x])), expected);
    }
    assert_eq!(refusal(predictor.run_named(&[])), "input `x` is missing; expected float32[?, 1]");
}

#[test]
fn an_output_may_be_an_input_a_constant_or_a_repeat() {
    let nodes = [
        node("y = Relu(x)"),
        node("same = Identity(y)"),
        node("c = Constant()").with("value_int", 3),
    ];
    let x = vector(&[-1.0f32]);
    let y = vector(&[0.0f32]);
    check(
        &model(14, graph("x", nodes, "x, y, same, c")),
        &[&x],
        &[&x, &y, &y, &Tensor::scalar(3i64)],
    );
}

#[test]
fn threads_share_a_predictor_whose_shapes_change_on_every_call() {
    let predictor = &load(&biased()).unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for rows in (0..50).map(|run| (run * 7 + thread) % 13) {
                    let column = |value: f32| tensor(&[rows, 1], &vec![value; rows]);
                    assert_eq!(
                        predictor.run(&[&column(rows as f32)]).unwrap(),
                        [column(rows as f32 + 10.0)]
                    );
                }
            });
        }
    });
}

#[test]
fn the_passes_fuse_formulas_and_fold_fixed_sizes() {
    let nodes =
        ["gate = Sigmoid(x)", "y = Mul(x, gate)", "sizes = Shape(y)", "z = Reshape(y, sizes)"];
    let model = typed(&model(14, graph("x", nodes.map(node), "z")), &[&vector(&[1.0f32])], true);
    let predictor = load(&model).unwrap();
    assert_eq!(Vec::from_iter(predictor.net().op.iter().map(|op| op.r#type())), ["Swish"]);
}

#[test]
fn weights_that_need_more_than_16_bits_keep_them() {
    const SIDE: usize = 256;
    let x = tensor(&[1, SIDE], &Vec::from_iter((0..SIDE).map(|at| f32::from(at == SIDE - 1))));
    for last in [1.5f32, 1.5 + f32::EPSILON] {
        let mut values = vec![0.25; SIDE * SIDE];
        values[SIDE * SIDE - 1] = last;
        let mut layer = graph("x", [node("y = MatMul(x, w)")], "y");
        layer.initializer.push(stored("w", &tensor(&[SIDE, SIDE], &values)));
        let predictor = load(&typed(&model(21, layer), &[&x], true)).unwrap();
        assert_eq!(
            predictor.run(&[&x]).unwrap(),
            [tensor(&[1, SIDE], &values[(SIDE - 1) * SIDE..])]
        );
    }
}

#[test]
fn only_a_square_makes_a_spelled_out_norm_one_step() {
    let x = tensor(&[1, 2], &[2.0f32, -2.0]);
    for (exponent, size, is_fused) in [(2.0f32, 1.0f32, true), (4.0, 0.5, false)] {
        let lines = [
            "powers = Pow(x, exponent)",
            "mean = ReduceMean(powers, last)",
            "guarded = Add(mean, epsilon)",
            "root = Sqrt(guarded)",
            "inverse = Reciprocal(root)",
            "normal = Mul(x, inverse)",
            "y = Mul(scale, normal)",
        ];
        let mut norm = graph("x", lines.map(node), "y");
        norm.initializer = vec![
            stored("exponent", &vector(&[exponent])),
            stored("last", &vector(&[-1i64])),
            stored("epsilon", &vector(&[1e-9f32])),
            stored("scale", &vector(&[1.0f32, 3.0])),
        ];
        let norm = model(21, norm);
        check(&norm, &[&x], &[&tensor(&[1, 2], &[size, -3.0 * size])]);
        assert_eq!(load(&typed(&norm, &[&x], true)).unwrap().net().op.len() == 1, is_fused);
    }
}

#[test]
fn a_predictor_has_the_models_ports_and_blames_bad_indices_on_the_request() {
    let mut lookup = graph("ids", [node("y = Gather(table, ids)")], "y");
    lookup.input[0].r#type = Some(tensor_type(DType::I64, [None]));
    lookup.output[0].r#type = Some(tensor_type(DType::F32, [None]));
    lookup.initializer.push(stored("table", &vector(&[5.0f32, 6.0])));
    let predictor = load(&model(14, lookup)).unwrap();
    assert_eq!(predictor.input_ports()[0].value_type.to_string(), "int64[?]");
    assert_eq!(predictor.output_ports()[0].value_type.to_string(), "float32[?]");
    for ids in [vector(&[2i64]), vector(&[1i32])] {
        assert!(predictor.run(&[&ids]).unwrap_err().is::<InvalidInput>());
    }
}

#[test]
fn a_layer_reads_a_weight_in_place_of_its_transpose() {
    // A smaller weight would be transposed as it is imported, and a wider one would be packed.
    let weight = tensor(&[9, 9], &Vec::from_iter((0..81u8).map(f32::from)));
    let x = tensor(&[1, 9], &Vec::from_iter((0..9).map(|at| f32::from(at == 0))));
    for (axes, step, stride) in [([1, 0], "FC", 9), ([0, 1], "FCTransposed", 1)] {
        let y = Vec::from_iter((0..9u8).map(|at| f32::from(at * stride)));
        let nodes = [
            node("t = Transpose(w)").with("perm", Vec::<i64>::from(axes)),
            node("y = MatMul(x, t)"),
        ];
        let mut layer = graph("x", nodes, "y");
        layer.initializer.push(stored("w", &weight));
        let predictor = load(&typed(&model(21, layer), &[&x], true)).unwrap();
        assert_eq!(Vec::from_iter(predictor.net().op.iter().map(|op| op.r#type())), [step]);
        assert_eq!(predictor.run(&[&x]).unwrap(), [tensor(&[1, 9], &y)]);
    }
}
