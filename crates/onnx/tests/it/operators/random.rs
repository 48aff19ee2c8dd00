use doppio_onnx::__private::proto::NodeProto;
use doppio_onnx::Predictor;
use doppio_tensor::{DType, Tensor};

use crate::support::*;

const COUNT: usize = 4000;

fn loaded(node: NodeProto, inputs: &[&Tensor]) -> Predictor {
    let graph = graph(&node.input.join(", "), [node.clone()], "y");
    load(&typed(&model(22, graph), inputs, true)).unwrap()
}

fn drawn(node: NodeProto, inputs: &[&Tensor]) -> Tensor {
    loaded(node.with("seed", 5.0), inputs).run(inputs).unwrap().remove(0)
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    values.sum::<f64>() / COUNT as f64
}

#[test]
fn normal_numbers_have_their_mean_and_spread() {
    let like = Tensor::zeros(DType::F64, &[COUNT]).unwrap();
    let y = drawn(node("y = RandomNormalLike(x)").with("mean", 3.0).with("scale", 2.0), &[&like]);
    let y = y.data::<f64>().unwrap();
    assert!((mean(y.iter().copied()) - 3.0).abs() < 0.15);
    assert!((mean(y.iter().map(|y| (y - 3.0).powi(2))) - 4.0).abs() < 0.4);
}

#[test]
fn uniform_numbers_fill_their_range() {
    let uniform = node("y = RandomUniform()").with("shape", vec![2, COUNT as i64 / 2]);
    let y = drawn(uniform.with("low", -1.0).with("high", 3.0), &[]);
    let y = y.data::<f32>().unwrap();
    assert!(y.iter().all(|y| (-1.0..3.0).contains(y)));
    assert!((mean(y.iter().map(|&y| y.into())) - 1.0).abs() < 0.1);
}

#[test]
fn runs_differ_and_only_a_seed_repeats_them() {
    let series = |node: NodeProto| {
        let predictor = loaded(node.with("shape", vec![4i64]), &[]);
        [(); 2].map(|()| predictor.run(&[]).unwrap())
    };
    let unseeded = || node("y = RandomNormal()");
    let [first, second] = series(unseeded().with("seed", 1.0));
    assert_ne!(first, second);
    assert_eq!(series(unseeded().with("seed", 1.0)), [first, second]);
    assert_ne!(series(unseeded()), series(unseeded()));
}

#[test]
fn flags_and_classes_come_with_their_chances() {
    let certain = drawn(node("y = Bernoulli(p)"), &[&vector(&[0f32, 1.0])]);
    assert_eq!(certain, vector(&[0f32, 1.0]));
    let flags = drawn(node("y = Bernoulli(p)"), &[&vector(&[0.25f64; COUNT])]);
    assert!((mean(flags.data().unwrap().iter().copied()) - 0.25).abs() < 0.04);

    let logits = tensor(&[1, 3], &[1000.0, 1000.0 + 3f32.ln(), f32::NEG_INFINITY]);
    let classes = drawn(node("y = Multinomial(x)").with("sample_size", COUNT as i64), &[&logits]);
    let classes = classes.data::<i32>().unwrap();
    assert!(!classes.contains(&2));
    assert!((mean(classes.iter().map(|&class| class.into())) - 0.75).abs() < 0.04);
}

#[test]
fn bad_logits_and_types_are_refused() {
    let multinomial = |logits| node_refusal(22, node("y = Multinomial(x)"), &[&logits]);
    assert!(multinomial(tensor(&[1, 1], &[f32::NAN])).contains("has a NaN"));
    assert!(multinomial(tensor::<f32>(&[1, 0], &[])).contains("[batch, classes]"));
    let like = node_refusal(22, node("y = RandomUniformLike(x)"), &[&vector(&[1i64])]);
    assert!(like.contains("attribute `dtype`"), "{like}");
}
