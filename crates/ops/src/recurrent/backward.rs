//! Backpropagation through time.
//!
//! Each state has a gradient of its own shape, which starts as that of the outputs that alias it.
//! From the last step to the first, the backward step net reads the row after the step, and its
//! results are added to the step's own row, and to the gradients of the sequence and the weights.

use anyhow::{Context, Result, ensure};
use doppio_blob::BlobHandle;
use doppio_net::{ControlOperator, OpContext, RunContext};
use doppio_tensor::{Device, Tensor};
use doppio_workspace::Workspace;

use super::definition::{aliases, links, list, renamed, states, step_net, timestep};
use super::forward::steps_and_examples;
use super::history::History;
use super::layers::{Layer, take_layers};
use super::rows;
use super::step::{Link, StepNet, Usage};

pub(super) struct RecurrentNetworkGradient {
    sequence: Differentiated,
    weights: Vec<Differentiated>,
    states: Vec<State>,
    history: BlobHandle,
    inner: Workspace,
    step_net: StepNet,
    /// The blobs of the inner workspace that the history must provide.
    recalled: Vec<(String, BlobHandle)>,
    /// Loaded before each step.
    incoming: Vec<Link>,
    /// Added after each step.
    outgoing: Vec<Link>,
    /// The weights' gradients that each step adds to, by its own blob.
    terms: Vec<Term>,
    layers: Vec<Layer>,
    device: Device,
}

/// A forward input, and the output that is its gradient.
struct Differentiated {
    value: BlobHandle,
    grad: BlobHandle,
}

struct State {
    rows: BlobHandle,
    grad_name: String,
    grad: BlobHandle,
    initial: Differentiated,
    /// The gradients of its aliases, with their offsets.
    alias_grads: Vec<(BlobHandle, i64)>,
}

/// What one step contributes to the gradient of a weight.
pub(super) struct Term {
    pub(super) name: String,
    pub(super) of_step: BlobHandle,
    pub(super) total: BlobHandle,
}

impl RecurrentNetworkGradient {
    pub(super) fn new(cx: &OpContext) -> Result<Self> {
        let def = cx.def();
        let outer = cx.workspace();
        let inner = outer.child();
        let weight_inputs: Vec<usize> = list(def, "param")?;
        let sequence = Differentiated::new(cx, 0, 0)?;
        let weights = weight_inputs.iter().zip(1..);
        let weights = weights.map(|(&input, output)| Differentiated::new(cx, input, output));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        let states = State::all(cx, 1 + weights.len())?;

        let forward_links = Link::all(links(def, "link")?, outer, &inner)?;
        let mut incoming = Vec::new();
        let mut outgoing = Vec::new();
        for link in links(def, "backward_link")? {
            // The sequence's gradient is not found by name, as a backward pass may rename outputs.
            let state = states.iter().find(|state| state.grad_name == link.external);
            let external = state.map_or(&sequence.grad, |state| &state.grad).clone();
            let side =
                if state.is_some() && link.offset > 0 { &mut incoming } else { &mut outgoing };
            side.push(Link::new(link, &inner, external));
        }

        let mut net = step_net(def, "backward_step_net")?
            .context("there is no `backward_step_net`: the network was made to run forward only")?;
        let mut terms = terms(cx, &inner, &weights)?;
        let forward = step_net(def, "step_net")?.unwrap_or_default();
        let mut made = Vec::from_iter(Usage::of(&forward.op).made());
        let linked = forward_links.iter().chain(&incoming).chain(&outgoing);
        let linked = Vec::from_iter(linked.map(|link| link.def.internal.clone()));
        let timestep = timestep(def)?;
        made.retain(|&name| name != timestep && !linked.iter().any(|link| link == name));
        let given = Usage::of(&net.op).given;
        let recalled = made.into_iter().filter(|name| given.contains(name));
        let recalled =
            recalled.map(|name| (name.to_owned(), inner.create_local_blob(name))).collect();

        let layers = take_layers(cx, &inner, &mut net, &mut terms, &outgoing)?;
        Ok(Self {
            step_net: StepNet::new(cx, &inner, &net, &forward_links)?,
            sequence,
            weights,
            states,
            history: cx.inputs()[def.input.len() - 1].clone(),
            inner,
            recalled,
            incoming,
            outgoing,
            terms,
            layers,
            device: cx.device(),
        })
    }

    fn run_steps(&mut self, cx: &RunContext, history: &mut History) -> Result<()> {
        let [steps, _] = steps_and_examples(&self.sequence.value)?;
        ensure!(
            history.steps == steps,
            "the sequence has {steps} steps, but the forward run finished {}",
            history.steps
        );
        let place = |(name, blob): &(String, BlobHandle)| {
            let index = history.layout.names.binary_search(name).ok();
            let index = index.with_context(|| format!("the forward run did not keep `{name}`"))?;
            Ok((index, blob.clone()))
        };
        let places = self.recalled.iter().map(place).collect::<Result<Vec<_>>>()?;
        self.layers.iter_mut().for_each(Layer::clear);
        for step in (0..steps).rev() {
            history.lend(step, &places, || self.run_step(cx, step))?;
        }
        self.layers.iter_mut().try_for_each(Layer::flush)
    }

    fn run_step(&mut self, cx: &RunContext, step: usize) -> Result<()> {
        self.incoming.iter().try_for_each(|link| link.load(step, self.device))?;
        self.step_net.run(cx, step)?;
        self.outgoing.iter().try_for_each(|link| link.add(step))?;
        self.terms.iter().try_for_each(Term::add)?;
        self.layers.iter_mut().try_for_each(Layer::collect)
    }
}

impl ControlOperator for RecurrentNetworkGradient {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        self.weights.iter().chain([&self.sequence]).try_for_each(Differentiated::clear)?;
        self.states.iter().try_for_each(State::start)?;
        let cx = cx.in_workspace(&self.inner);
        self.history.clone().with_taken(|history| self.run_steps(&cx, history))?;
        self.states.iter().try_for_each(State::finish)?;

        // The sums were made on the host.
        let initial = self.states.iter().map(|state| &state.initial);
        let outputs = initial.chain(&self.weights).chain([&self.sequence]);
        for output in outputs.filter(|_| !self.device.is_host()) {
            let mut grad = output.grad.write();
            *grad.tensor_mut() = grad.tensor()?.to_device(self.device)?;
        }
        Ok(())
    }
}

impl Differentiated {
    /// `input` counts among the forward operator's inputs.
    fn new(cx: &OpContext, input: usize, output: usize) -> Result<Self> {
        let first = list::<usize>(cx.def(), "outputs_with_grads")?.len();
        let value = cx.inputs().get(first.saturating_add(input));
        let grad = cx.outputs().get(output);
        Ok(Self {
            value: value.with_context(|| format!("forward input {input} is missing"))?.clone(),
            grad: grad.with_context(|| format!("output {output} is missing"))?.clone(),
        })
    }

    fn clear(&self) -> Result<()> {
        rows::between(&self.value, &self.grad, rows::zeros_like)
    }
}

impl State {
    /// The gradients of the initial states are the outputs from `first_output` on.
    fn all(cx: &OpContext, first_output: usize) -> Result<Vec<Self>> {
        let def = cx.def();
        let aliases = aliases(def)?;
        let with_grads: Vec<usize> = list(def, "outputs_with_grads")?;
        let state = |((name, input), output): ((String, usize), usize)| {
            let alias_grads = with_grads.iter().zip(cx.inputs()).filter_map(|(&alias, grad)| {
                let alias = aliases.get(alias).filter(|alias| alias.state == name)?;
                Some((grad.clone(), alias.offset))
            });
            let grad_name = renamed(def, &format!("{name}_grad"))?;
            Ok(Self {
                rows: cx.workspace().create_blob(&name),
                grad: cx.workspace().create_local_blob(&grad_name),
                grad_name,
                initial: Differentiated::new(cx, input, output)?,
                alias_grads: alias_grads.collect(),
            })
        };
        states(def)?.into_iter().zip(first_output..).map(state).collect()
    }

    fn start(&self) -> Result<()> {
        let start = || {
            rows::between(&self.rows, &self.grad, rows::zeros_like)?;
            self.alias_grads.iter().try_for_each(|(alias_grad, offset)| {
                rows::between(alias_grad, &self.grad, |alias_grad, grad| {
                    let first = rows::resolve(grad, *offset)?;
                    rows::add(alias_grad, first, rows::count(grad)? - first, grad)
                })
            })
        };
        start().with_context(|| format!("`{}`", self.grad_name))
    }

    fn finish(&self) -> Result<()> {
        self.initial.clear()?;
        rows::between(&self.grad, &self.initial.grad, |grad, initial| {
            // An initial vector served every example, so it gets the sum of theirs.
            let copies = if initial.rank() == 1 { grad.shape().get(1).copied() } else { None };
            let sums = initial.data_mut::<f32>()?;
            for part in grad.data::<f32>()?.chunks(sums.len().max(1)).take(copies.unwrap_or(1)) {
                sums.iter_mut().zip(part).for_each(|(sum, term)| *sum += term);
            }
            Ok(())
        })
    }
}

impl Term {
    fn add(&self) -> Result<()> {
        rows::between(&self.of_step, &self.total, |term: &Tensor, total| {
            ensure!(term.len() == total.len(), "expected {total}, found {term}");
            rows::add_to(term, total.data_mut()?)
        })
        .with_context(|| format!("the step's gradient `{}`", self.name))
    }
}

fn terms(cx: &OpContext, inner: &Workspace, weights: &[Differentiated]) -> Result<Vec<Term>> {
    let def = cx.def();
    let mut names: Vec<String> = list(def, "param_grads")?;
    if names.is_empty() {
        names = def.output[1..=weights.len()].to_vec();
    }
    ensure!(
        names.len() == weights.len(),
        "argument `param_grads`: expected {} entries, found {}",
        weights.len(),
        names.len()
    );
    let term = |(name, weight): (&String, &Differentiated)| {
        let name = renamed(def, name)?;
        Ok(Term { of_step: inner.create_local_blob(&name), total: weight.grad.clone(), name })
    };
    names.iter().zip(weights).map(term).collect()
}
