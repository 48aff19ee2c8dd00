//! The loss along the path to each label.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Result, anyhow, ensure};
use doppio_net::gradient::Backward;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_tensor::Tensor;

use super::messages::{Choice, Hierarchy};
use super::{Layer, MIN_PROBABILITY, message_arg, softmax, surprise};

const HIERARCHY: [(&str, &str); 1] = [("hierarchy", "A serialized `HierarchyProto`.")];

register_operator! {
    /// `x, weights, bias, labels → loss, nodes`: each row's cross-entropy, summed over the nodes on
    /// the path to its label. `nodes` holds the logits and then the probabilities of each.
    HSoftmax = forward, inputs: 4, outputs: 2, pure: true, args: HIERARCHY, gradient: gradient;
    /// `x, weights, bias, labels, nodes, dloss → dx, dweights, dbias, dnodes` of `HSoftmax`.
    HSoftmaxGradient = backward, inputs: 6, outputs: 4, pure: true, args: HIERARCHY;
}

/// One node on the path of one example.
struct Visit {
    example: usize,
    /// Its rows of the weights.
    branches: Range<usize>,
    taken: usize,
    /// Where its logits start in `nodes`.
    start: usize,
}

impl Visit {
    fn elements(&self) -> Range<usize> {
        self.start..self.start + 2 * self.branches.len()
    }
}

struct Paths {
    by_word: HashMap<i64, Vec<Choice>>,
    visits: Vec<Visit>,
}

impl Paths {
    fn new(cx: &OpContext) -> Result<Self> {
        let Hierarchy { paths } = message_arg(cx, HIERARCHY[0].0)?;
        let mut choices = paths.iter().flat_map(|path| &path.choices);
        ensure!(
            choices.all(|choice| (0..choice.branches).contains(&choice.taken)),
            "argument `hierarchy`: a path takes a branch that its node lacks"
        );
        let by_word = paths.into_iter().map(|path| (path.word.into(), path.choices)).collect();
        Ok(Self { by_word, visits: Vec::new() })
    }

    /// Lists the visits, and gives the length of `nodes`.
    fn follow(&mut self, layer: &Layer, labels: Input) -> Result<usize> {
        labels.expect_len(layer.examples)?;
        self.visits.clear();
        let mut start = 0;
        for (example, label) in labels.indices()?.iter().enumerate() {
            let unknown = || labels.error(anyhow!("the hierarchy has no word {label}"));
            for choice in self.by_word.get(&label).ok_or_else(unknown)? {
                let branches = layer.branches(choice.offset, choice.branches as usize)?;
                let visit = Visit { example, branches, taken: choice.taken as usize, start };
                start = visit.elements().end;
                self.visits.try_reserve(1)?;
                self.visits.push(visit);
            }
        }
        Ok(start)
    }
}

fn zeroed<'a>(tensor: &'a mut Tensor, shape: &[usize]) -> Result<&'a mut [f32]> {
    let elements = tensor.resized(shape)?;
    elements.fill(0.0);
    Ok(elements)
}

fn forward(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut paths = Paths::new(cx)?;
    Ok(move |io: &mut Io| {
        let layer = Layer::of(io)?;
        let len = paths.follow(&layer, io.input(3)?)?;
        let [loss, nodes] = io.outputs();
        let loss = zeroed(loss, &[layer.examples])?;
        let nodes = nodes.resized::<f32>(&[len])?;
        for visit in &paths.visits {
            let (logits, probabilities) =
                nodes[visit.elements()].split_at_mut(visit.branches.len());
            let computed = layer.logits(visit.example, visit.branches.clone());
            logits.iter_mut().zip(computed).for_each(|(to, logit)| *to = logit);
            probabilities.copy_from_slice(logits);
            softmax(probabilities);
            loss[visit.example] += surprise(probabilities[visit.taken]);
        }
        Ok(())
    })
}

fn backward(cx: &OpContext) -> Result<impl Operator + use<>> {
    let mut paths = Paths::new(cx)?;
    Ok(move |io: &mut Io| {
        let layer = Layer::of(io)?;
        let [x, weights, bias, labels, nodes, dloss] = io.inputs()?;
        nodes.expect_len(paths.follow(&layer, labels)?)?;
        dloss.expect_len(layer.examples)?;
        let [dx, dweights, dbias, dnodes] = io.outputs();
        let dx = zeroed(dx, x.shape())?;
        let dweights = zeroed(dweights, weights.shape())?;
        let dbias = zeroed(dbias, bias.shape())?;
        let dnodes = zeroed(dnodes, nodes.shape())?;
        let nodes = nodes.data::<f32>()?;
        let dloss = dloss.data::<f32>()?;
        for visit in &paths.visits {
            let count = visit.branches.len();
            let probabilities = &nodes[visit.elements()][count..];
            let (dlogits, dprobabilities) = dnodes[visit.elements()].split_at_mut(count);
            let taken = probabilities[visit.taken];
            let slope = -dloss[visit.example] / taken.max(MIN_PROBABILITY);
            dprobabilities[visit.taken] = slope;
            for (branch, row) in visit.branches.clone().enumerate() {
                let dlogit = (dprobabilities[branch] - slope * taken) * probabilities[branch];
                dlogits[branch] = dlogit;
                dbias[row] += dlogit;
                for (input, weight) in layer.row(visit.example).zip(layer.row(row)) {
                    dweights[weight] += dlogit * layer.x[input];
                    dx[input] += dlogit * layer.weights[weight];
                }
            }
        }
        Ok(())
    })
}

fn gradient(backward: &mut Backward) -> Result<()> {
    let mut inputs = Vec::from_iter((0..4).map(|index| backward.input(index)));
    inputs.extend([backward.output(1), backward.output_grad(0)?]);
    let mut outputs = Vec::from_iter((0..3).map(|index| backward.input_grad(index)));
    outputs.push(format!("_{}_grad", backward.output(1)));
    backward.call("HSoftmaxGradient", &inputs, &outputs);
    Ok(())
}
