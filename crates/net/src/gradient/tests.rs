//! Backward passes of nets over single numbers, which the tests can also run.

use std::collections::HashMap;

use anyhow::{Result, bail};
use doppio_proto::OperatorDef;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{BackwardPass, Gradient};

/// Operators from lines such as `Mul x y > z`.
fn parse(lines: &[&str]) -> Vec<OperatorDef> {
    let parse = |line: &&str| {
        let (call, outputs) = line.split_once('>').unwrap();
        let mut words = call.split_whitespace();
        OperatorDef::new(words.next().unwrap(), words, outputs.split_whitespace())
    };
    lines.iter().map(parse).collect()
}

fn show(ops: &[OperatorDef]) -> Vec<String> {
    let show = |op: &OperatorDef| {
        format!("{} {} > {}", op.r#type(), op.input.join(" "), op.output.join(" "))
    };
    ops.iter().map(show).collect()
}

fn maker(
    op: &OperatorDef,
    output_grads: &[Option<Gradient>],
) -> Result<(Vec<OperatorDef>, Vec<Option<Gradient>>)> {
    let Some(passed @ Gradient::Dense(dy)) = &output_grads[0] else { bail!("sparse") };
    let x = &op.input;
    let y = &op.output[0];
    let dx: Vec<_> = x.iter().map(|input| format!("{input}_grad")).collect();
    let line = match op.r#type() {
        "Sum" => return Ok((vec![], vec![Some(passed.clone()); x.len()])),
        "Stop" => return Ok((vec![], vec![None])),
        "Gather" => {
            let sparse = Gradient::Sparse { indices: x[1].clone(), values: dy.clone() };
            return Ok((vec![], vec![Some(sparse), None]));
        }
        "Neg" => format!("Neg {dy} > {}", dx[0]),
        "Tanh" => format!("TanhGradient {y} {dy} > {}", dx[0]),
        "Mul" if x.contains(y) => bail!("it overwrites an input"),
        "Mul" => format!("MulGradient {dy} {} > {}", x.join(" "), dx.join(" ")),
        other => bail!("`{other}` has no gradient"),
    };
    Ok((parse(&[&line]), dx.into_iter().map(|name| Some(Gradient::Dense(name))).collect()))
}

fn backward(lines: &[&str]) -> Result<BackwardPass> {
    BackwardPass::with_maker(&parse(lines), &[("y", Some(Gradient::Dense("dy".into())))], maker)
}

fn run<'a>(ops: &'a [OperatorDef], blobs: &mut HashMap<&'a str, f64>) {
    for op in ops {
        let x: Vec<_> = op.input.iter().map(|name| blobs[name.as_str()]).collect();
        let y = match op.r#type() {
            "ConstantFill" => vec![1.0],
            "Sum" => vec![x.iter().sum()],
            "Neg" => vec![-x[0]],
            "Tanh" => vec![x[0].tanh()],
            "TanhGradient" => vec![(1.0 - x[0] * x[0]) * x[1]],
            "Mul" => vec![x[0] * x[1]],
            "MulGradient" => vec![x[0] * x[2], x[0] * x[1]],
            other => panic!("{other}"),
        };
        blobs.extend(op.output.iter().map(String::as_str).zip(y));
    }
}

#[test]
fn terms_are_summed_under_caffe2s_names() {
    let pass = backward(&["Tanh x > a", "Mul x x > b", "Sum a b x > y"]).unwrap();
    let expected = [
        "MulGradient dy x x > x_grad _x_grad_autosplit_0",
        "TanhGradient a dy > _x_grad_autosplit_1",
        "Sum x_grad dy _x_grad_autosplit_0 _x_grad_autosplit_1 > x_grad",
    ];
    assert_eq!(show(pass.ops()), expected);
}

#[test]
fn sparse_terms_are_concatenated_or_added_to_dense_ones() {
    let pass = backward(&["Gather w i > a", "Gather w j > b", "Sum a b > y"]).unwrap();
    let expected = [
        "Concat j i > w_grad_indices_concat w_grad_indices_concat_split",
        "Concat dy dy > w_grad_values_concat w_grad_values_concat_split",
    ];
    assert_eq!(show(pass.ops()), expected);

    let pass = backward(&["Gather w i > a", "Neg w > b", "Sum a b > y"]).unwrap();
    let expected = ["SparseToDense i dy w_grad > w_grad_dense", "Sum w_grad w_grad_dense > w_grad"];
    assert_eq!(show(&pass.ops()[1..]), expected);
}

#[test]
fn nothing_flows_past_an_operator_that_stops_it() {
    let pass = backward(&["Opaque x > h", "Stop h > h", "Neg h > y"]).unwrap();
    assert_eq!(pass.gradients().map(|(blob, _)| blob).collect::<Vec<_>>(), ["y"]);
}

#[test]
fn errors_name_the_operators_and_the_blob() {
    let message = |lines| format!("{:#}", backward(lines).unwrap_err());
    assert!(message(&["Opaque x > y"]).contains("operator 0 (Opaque)"));
    let overwritten = message(&["Mul x w > y", "Neg w > w"]);
    assert!(overwritten.contains("`w` that operator 1 (Neg) overwrites"), "{overwritten}");
    let indices = message(&["Gather w i > y", "Neg j > i"]);
    assert!(indices.contains("`i` that operator 1 (Neg) overwrites"), "{indices}");
    assert!(BackwardPass::of_loss(&[], "typo").is_err());
}

/// Few names, so that blobs are often shared, read twice and written in place.
#[test]
fn random_nets_are_refused_or_match_finite_differences() {
    let mut rng = StdRng::seed_from_u64(1);
    let mut accepted = 0;
    for _ in 0..4000 {
        let mut names = vec!["p", "q"];
        let mut forward = Vec::new();
        for _ in 0..rng.random_range(1..8) {
            let kinds = [("Sum", 2), ("Sum", 3), ("Neg", 1), ("Neg", 1), ("Tanh", 1), ("Mul", 2)];
            let (kind, arity) = kinds[rng.random_range(0..kinds.len())];
            let inputs: Vec<_> =
                (0..arity).map(|_| names[rng.random_range(0..names.len())]).collect();
            names.push(["a", "b", "c", "d"][rng.random_range(0..4)]);
            forward.push(OperatorDef::new(kind, inputs, names.last()));
        }
        let targets = [names[names.len() - 1], names[rng.random_range(0..names.len())]];
        let Ok(pass) = BackwardPass::with_maker(&forward, &targets.map(|name| (name, None)), maker)
        else {
            continue;
        };
        accepted += 1;
        let evaluate = |p| {
            let mut blobs = HashMap::from([("p", p), ("q", -0.7)]);
            run(&forward, &mut blobs);
            (blobs[targets[0]] + blobs[targets[1]], blobs)
        };
        let expected = (evaluate(0.3 + 1e-6).0 - evaluate(0.3 - 1e-6).0) / 2e-6;
        let (_, mut blobs) = evaluate(0.3);
        run(pass.ops(), &mut blobs);
        let found = match pass.gradient("p").ok() {
            Some(Gradient::Dense(name)) => blobs[name.as_str()],
            _ => 0.0,
        };
        let nets = [show(&forward), show(pass.ops())];
        assert!((found - expected).abs() < 1e-5, "{found} != {expected}: {targets:?} {nets:#?}");
    }
    assert!(accepted > 1000, "{accepted}");
}

/// `y` is the sum of `count` negations of `x`, so `x` has that many readers and `Sum` as many inputs.
fn fan_out(count: usize) -> Vec<OperatorDef> {
    let terms = Vec::from_iter((0..count).map(|index| format!("t{index}")));
    let negations = terms.iter().map(|term| OperatorDef::new("Neg", ["x"], [term]));
    negations.chain([OperatorDef::new("Sum", &terms, ["y"])]).collect()
}

/// Trying a name allocates it, so allocations count the work without a clock.
#[test]
fn the_work_is_linear_in_the_readers_of_a_blob() {
    let allocations = |count| {
        let forward = fan_out(count);
        let mut pass = None;
        let measured = allocation_counter::measure(|| {
            pass = BackwardPass::with_maker(&forward, &[("y", None)], maker).ok();
        });
        let pass = pass.unwrap();
        let mut blobs = HashMap::from([("y", 0.0)]);
        run(pass.ops(), &mut blobs);
        assert_eq!(blobs["x_grad"], -(count as f64));
        measured.count_total
    };
    assert!(allocations(2000) < 11 * allocations(200));
}
