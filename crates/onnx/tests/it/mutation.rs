//! Damaged files give a model or an error, and never a panic.

use doppio_onnx::Model;
use doppio_tensor::{DType, Tensor};
use prost::Message;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

/// A file with initializers, attributes of several kinds, subgraphs and a sequence.
fn valid_file(inputs: &[&Tensor]) -> Vec<u8> {
    let then = graph("", [node("a = Add(x, w)")], "a");
    let otherwise = graph("", [node("b = LeakyRelu(x)").with("alpha", 0.5)], "b");
    let nodes = [
        node("chosen = If(flag)").with("then_branch", then).with("else_branch", otherwise),
        node("turned = Transpose(chosen)").with("perm", vec![1i64, 0]),
        node("sizes = Constant()").with("value", vector(&[2i64, -1])),
        node("shaped = Reshape(turned, sizes)"),
        node("both = SequenceConstruct(shaped, x)"),
        node("joined = ConcatFromSequence(both)").with("axis", 0),
        node("picked = Gather(joined, rows)"),
        node("y = Cast(picked)").with("to", DType::F16),
    ];
    let mut main = graph("x, flag", nodes, "y");
    main.initializer = vec![stored("w", &vector(&[1f32; 3])), stored("rows", &vector(&[3i64, 0]))];
    typed(&model(17, main), inputs, true).encode_to_vec()
}

#[test]
fn every_truncation_and_many_changed_bytes() {
    let inputs = [&tensor(&[2, 3], &[1f32; 6]), &Tensor::scalar(true)];
    let valid = valid_file(&inputs);
    let runs = |bytes: &[u8]| {
        let predictor = Model::from_bytes(bytes).and_then(Model::into_predictor);
        let outcome = predictor.and_then(|predictor| predictor.run(&inputs));
        let error = outcome.err().map(|error| format!("{error:#}"));
        assert!(!error.iter().any(|error| error.contains("panicked")), "{error:?}: {bytes:?}");
        error.is_none()
    };
    assert!(runs(&valid));
    assert!((0..valid.len() / 2).all(|len| !runs(&valid[..len])));
    (valid.len() / 2..valid.len()).for_each(|len| _ = runs(&valid[..len]));

    let mut rng = SmallRng::seed_from_u64(1);
    let mut survivors = 0;
    for _ in 0..5000 {
        let mut bytes = valid.clone();
        for _ in 0..rng.random_range(1..=2) {
            let byte = &mut bytes[rng.random_range(..valid.len())];
            *byte = if rng.random() { rng.random() } else { rng.random_range(0..8) };
        }
        survivors += usize::from(runs(&bytes));
    }
    assert!(survivors > 50, "only {survivors} changed files ran, so few can have got far");
}
