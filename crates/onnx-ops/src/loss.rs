//! Losses of classifiers, whose scores have the classes on axis 1.

use crate::prelude::*;
use crate::support::buffers::{resized, zeros};
use crate::support::choice::choice;
use crate::support::numbers::{floats, store_floats};

register_operator! {
    NegativeLogLikelihoodLoss = |node| loss(node, node.input(0)?), inputs: 2..=3, widens_halves: true;
    SoftmaxCrossEntropyLoss = |node| {
        let logs = node.op_with("LogSoftmax", &[node.input(0)?], &[("axis", 1i64.into())])?;
        Ok([loss(node, logs)?, logs])
    }, inputs: 2..=3, widens_halves: true;
}

fn loss(node: &mut Node, logs: Value) -> Result<Value> {
    let reductions =
        [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let reduction = choice(node, "reduction", &reductions)?;
    let ignored = node.find_attr("ignore_index")?;
    let mut inputs = node.operands();
    inputs[0] = logs;
    Ok(node.run(NegativeLogLikelihood { reduction, ignored }, &inputs))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reduction {
    None,
    Sum,
    /// The sum, divided by that of the labels' weights.
    Mean,
}

/// `log probabilities, labels, weights of the classes? → loss`.
#[derive(Debug)]
struct NegativeLogLikelihood {
    reduction: Reduction,
    /// The label that has no weight.
    ignored: Option<i64>,
}

impl Routine for NegativeLogLikelihood {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![match self.reduction {
            Reduction::None => inputs[1].retyped(inputs[0].dtype),
            _ => Fact::new(inputs[0].dtype, Shape::new()),
        }]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let labels = inputs.tensor(1)?;
        let [samples, classes, ref places @ ..] = *x.shape() else {
            bail!("expected samples and classes, found {x}");
        };
        labels.expect_shape(&[&[samples], places].concat()).context("the labels")?;
        let weights = inputs.optional(2)?;
        weights.map_or(Ok(()), |weights| weights.expect_len(classes)).context("the weights")?;
        let weights = weights.map(floats).transpose()?;
        let logs = floats(x)?;
        let inner = labels.len() / samples.max(1);

        let mut losses = zeros::<f64>(labels.len())?;
        let mut total_weight = 0.0;
        for (at, label) in inputs.integers(1)?.enumerate() {
            cancellation_point(ELEMENT_WORK);
            if Some(label) == self.ignored {
                continue;
            }
            let class = usize::try_from(label).ok().filter(|&class| class < classes);
            let class =
                class.with_context(|| format!("label {label} is not among {classes} classes"))?;
            let weight = weights.as_ref().map_or(1.0, |weights| weights[class]);
            losses[at] = -weight * logs[(at / inner * classes + class) * inner + at % inner];
            total_weight += weight;
        }
        let divisor = match self.reduction {
            Reduction::None => {
                return store_floats(&losses, resized(&mut outputs[0], x.dtype(), labels.shape())?);
            }
            Reduction::Sum => 1.0,
            Reduction::Mean => total_weight,
        };
        let loss = losses.iter().sum::<f64>() / divisor;
        store_floats(&[loss], resized(&mut outputs[0], x.dtype(), &[])?)
    }
}
