use doppio_function_registry::register_cases;
use doppio_function_registry::testing::Role::{Input, Output, OutputGrad};
use doppio_function_registry::testing::{Case, distinct, integers, uniform, uniform_in};
use doppio_tensor::Tensor;

use crate::reference::{fill, sum, values};

const ROWS: usize = 5;
const CLASSES: usize = 11;

register_cases!(|| {
    let mut cases = vec![averaged_loss(), accuracy(1), accuracy(6)];
    cases.extend(sigmoid_losses());
    for soft in [false, true] {
        cases.extend([cross_entropy(soft), softmax_loss(soft, false), softmax_loss(soft, true)]);
    }
    cases
});

fn labels(soft: bool) -> Tensor {
    if !soft {
        return integers::<i32>(&[ROWS], CLASSES as i32);
    }
    // Each row is a rotation of 0, 1, 2, ... over their sum.
    let share =
        |at: usize| ((at + at / CLASSES) % CLASSES) as f32 / (CLASSES * (CLASSES - 1) / 2) as f32;
    Tensor::from_slice(&[ROWS, CLASSES], &Vec::from_iter((0..ROWS * CLASSES).map(share)))
        .expect("it fits")
}

fn row_entropy(p: impl Fn(usize) -> f64, labels: &[f64], row: usize) -> f64 {
    if labels.len() == ROWS {
        -p(row * CLASSES + labels[row] as usize).ln()
    } else {
        -sum(CLASSES, |class| labels[row * CLASSES + class] * p(row * CLASSES + class).ln())
    }
}

fn cross_entropy(soft: bool) -> Case {
    let name = if soft { "CrossEntropy" } else { "LabelCrossEntropy" };
    Case::new(name, [uniform_in(&[ROWS, CLASSES], 0.2, 1.0), labels(soft)], |inputs, outputs| {
        let [p, labels] = values(inputs);
        fill(&mut outputs[0], |row| row_entropy(|at| p[at], &labels, row))
    })
    .backward(&format!("{name}Gradient"), &[Input(0), Input(1), OutputGrad(0)], &[0])
}

fn softmax_loss(soft: bool, weighted: bool) -> Case {
    let mut inputs = vec![uniform_in(&[ROWS, CLASSES], -3.0, 3.0), labels(soft)];
    inputs.extend(weighted.then(|| uniform_in(&[ROWS], 0.5, 2.0)));
    let roles: Vec<_> = (0..inputs.len()).map(Input).chain([Output(0), OutputGrad(1)]).collect();
    Case::new("SoftmaxWithLoss", inputs, move |inputs, outputs| {
        let [x, labels, weights] = values(inputs);
        let p = |at: usize| x[at].exp() / sum(CLASSES, |class| x[at - at % CLASSES + class].exp());
        let weight = |row| if weighted { weights[row] } else { 1.0 };
        let total = if soft { ROWS as f64 } else { sum(ROWS, weight) };
        fill(&mut outputs[0], p)?;
        fill(&mut outputs[1], |_| {
            4.0 * sum(ROWS, |row| weight(row) * row_entropy(p, &labels, row)) / total
        })
    })
    .outputs(2)
    .key("scale", 4.0)
    .key("label_prob", soft)
    .key("average_by_batch_size", soft)
    .backward("SoftmaxWithLossGradient", &roles, &[0])
}

fn sigmoid_losses() -> [Case; 3] {
    type Loss = fn(f64, f64) -> f64;
    let losses: [(&str, Loss); 3] = [
        ("neither", |p, t| -t * p.ln() - (1.0 - t) * (1.0 - p).ln()),
        ("log_D_trick", |p, t| (1.0 - 2.0 * t) * p.ln()),
        ("unjoined_lr_loss", |p, t| -t * (p / (1.0 - p)).ln() - (1.0 - t) * (1.0 - p).ln()),
    ];
    losses.map(|(key, loss)| {
        let inputs =
            [uniform_in(&[ROWS, CLASSES], -4.0, 4.0), uniform_in(&[ROWS, CLASSES], 0.0, 1.0)];
        Case::new("SigmoidCrossEntropyWithLogits", inputs, move |inputs, outputs| {
            let [x, t] = values(inputs);
            let element = |at: usize| loss(1.0 / (1.0 + (-x[at]).exp()), t[at]);
            fill(&mut outputs[0], |row| {
                sum(CLASSES, |class| element(row * CLASSES + class)) / CLASSES as f64
            })
        })
        .key(key, true)
        .backward(
            "SigmoidCrossEntropyWithLogitsGradient",
            &[OutputGrad(0), Input(0), Input(1)],
            &[0],
        )
    })
}

fn averaged_loss() -> Case {
    Case::new("AveragedLoss", [uniform(&[2, 3])], |inputs, outputs| {
        let [x] = values(inputs);
        fill(&mut outputs[0], |_| sum(6, |at| x[at]) / 6.0)
    })
    .backward("AveragedLossGradient", &[Input(0), OutputGrad(0)], &[0])
}

fn accuracy(top_k: usize) -> Case {
    const MANY: usize = 40;
    let inputs = [distinct(&[MANY, CLASSES]), integers::<i64>(&[MANY], CLASSES as i32)];
    Case::new("Accuracy", inputs, move |inputs, outputs| {
        let [scores, labels] = values(inputs);
        let is_right = |row: usize| {
            let mut ranking: Vec<_> = (0..CLASSES).collect();
            ranking.sort_by(|a, b| scores[row * CLASSES + b].total_cmp(&scores[row * CLASSES + a]));
            ranking[..top_k].contains(&(labels[row] as usize))
        };
        fill(&mut outputs[0], |_| sum(MANY, |row| is_right(row).into()) / MANY as f64)
    })
    .key("top_k", top_k)
}
