//! One step of an optimizer, from the domain `ai.onnx.preview.training`.
//!
//! The inputs are the rate, the count of steps so far, all parameters, all gradients, and then all
//! of each kind of moment. The outputs are the new parameters and moments, in that order.

use std::fmt;

use crate::prelude::*;
use crate::support::buffers::resized;
use crate::support::choice::choice;
use crate::support::numbers::{float_attr, floats, store_floats};

const DOMAIN: &str = "ai.onnx.preview.training";

register_operator! {
    Adagrad = adagrad, domain: DOMAIN, inputs: 5..;
    Adam = adam, domain: DOMAIN, inputs: 6..;
    Momentum = momentum, domain: DOMAIN, inputs: 5..;
}

fn adagrad(node: &mut Node) -> Result<Vec<Value>> {
    let decay = float_attr(node, "decay_factor", 0.0)?;
    let epsilon = float_attr(node, "epsilon", 1e-6)?;
    add_steps(node, "Adagrad", move |Schedule { rate, steps }, gradient, [x, squares]| {
        let squares = squares + gradient * gradient;
        [x - rate / (1.0 + steps * decay) * gradient / (squares.sqrt() + epsilon), squares]
    })
}

fn adam(node: &mut Node) -> Result<Vec<Value>> {
    let alpha = float_attr(node, "alpha", 0.9)?;
    let beta = float_attr(node, "beta", 0.999)?;
    let epsilon = float_attr(node, "epsilon", 1e-6)?;
    let kept = 1.0 - float_attr(node, "norm_coefficient_post", 0.0)?;
    add_steps(node, "Adam", move |Schedule { rate, steps }, gradient, [x, mean, square]| {
        let mean = alpha * mean + (1.0 - alpha) * gradient;
        let square = beta * square + (1.0 - beta) * gradient * gradient;
        let correction = (1.0 - beta.powf(steps)).sqrt() / (1.0 - alpha.powf(steps));
        let rate = if steps > 0.0 { rate * correction } else { rate };
        [kept * (x - rate * mean / (square.sqrt() + epsilon)), mean, square]
    })
}

fn momentum(node: &mut Node) -> Result<Vec<Value>> {
    let alpha = f64::from(node.attr::<f32>("alpha")?);
    let beta = f64::from(node.attr::<f32>("beta")?);
    let is_nesterov = choice(node, "mode", &[("standard", false), ("nesterov", true)])?;
    add_steps(node, "Momentum", move |Schedule { rate, steps }, gradient, [x, velocity]| {
        let velocity = alpha * velocity + if steps > 0.0 { beta * gradient } else { gradient };
        [x - rate * if is_nesterov { gradient + alpha * velocity } else { velocity }, velocity]
    })
}

#[derive(Clone, Copy)]
struct Schedule {
    rate: f64,
    steps: f64,
}

/// From an element's gradient, and its value and moments, to the new ones.
trait Rule<const N: usize>:
    Fn(Schedule, f64, [f64; N]) -> [f64; N] + Copy + Send + Sync + 'static
{
}

impl<const N: usize, F> Rule<N> for F where
    F: Fn(Schedule, f64, [f64; N]) -> [f64; N] + Copy + Send + Sync + 'static
{
}

fn add_steps<const N: usize>(
    node: &mut Node,
    name: &'static str,
    rule: impl Rule<N>,
) -> Result<Vec<Value>> {
    let inputs = node.inputs()?;
    let (schedule, tensors) = inputs.split_at(2);
    ensure!(tensors.len().is_multiple_of(N + 1), "expected {} tensors for each parameter", N + 1);
    let count = tensors.len() / (N + 1);
    let weight_decay = float_attr(node, "norm_coefficient", 0.0)?;
    let mut step = |parameter: usize| {
        let own = tensors[parameter..].iter().step_by(count);
        let inputs = Vec::from_iter(schedule.iter().chain(own).copied());
        node.run_many(Step { name, rule, weight_decay }, &inputs, N)
    };
    let results = Vec::from_iter((0..count).map(&mut step));
    Ok((0..N).flat_map(|kind| results.iter().map(move |outputs| outputs[kind])).collect())
}

/// `rate, steps, x, gradient, moments... → x, moments...`
struct Step<R, const N: usize> {
    name: &'static str,
    rule: R,
    weight_decay: f64,
}

impl<R: Rule<N>, const N: usize> Routine for Step<R, N> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[2].like(); N]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let [rate] = floats(inputs.tensor(0)?)?[..] else { bail!("expected one rate") };
        let steps = inputs.integer(1)?.context("the count of steps is missing")? as f64;
        let x = inputs.tensor(2)?;
        let read = |index: usize| {
            let tensor = inputs.tensor(index)?;
            ensure!(tensor.shape() == x.shape(), "{tensor} does not suit the parameter {x}");
            floats(tensor)
        };
        let mut state = [2].into_iter().chain(4..N + 3).map(read).collect::<Result<Vec<_>>>()?;
        for (element, gradient) in read(3)?.into_iter().enumerate() {
            let old: [f64; N] = std::array::from_fn(|kind| state[kind][element]);
            let new =
                (self.rule)(Schedule { rate, steps }, gradient + self.weight_decay * old[0], old);
            state.iter_mut().zip(new).for_each(|(values, value)| values[element] = value);
        }
        let store = |(output, values): (_, &Vec<f64>)| {
            store_floats(values, resized(output, x.dtype(), x.shape())?)
        };
        outputs.iter_mut().zip(&state).try_for_each(store)
    }
}

impl<R, const N: usize> fmt::Debug for Step<R, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
