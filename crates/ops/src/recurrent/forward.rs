//! The run from the first step to the last.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use doppio_blob::BlobHandle;
use doppio_net::{ControlOperator, OpContext, RunContext};
use doppio_tensor::{Device, Tensor};
use doppio_workspace::Workspace;

use super::definition::{AliasDef, aliases, links, list, states, step_net, timestep};
use super::history::{History, Layout};
use super::rows;
use super::step::{Link, StepNet, Usage};

pub(super) struct RecurrentNetwork {
    sequence: BlobHandle,
    states: Vec<State>,
    aliases: Vec<Alias>,
    inner: Workspace,
    step_net: StepNet,
    history: BlobHandle,
    layout: Arc<Layout>,
    /// The blobs of the inner workspace that the history keeps, with their numbers there.
    kept: Vec<(usize, BlobHandle)>,
    device: Device,
}

struct State {
    initial_name: String,
    initial: BlobHandle,
    rows: BlobHandle,
}

struct Alias {
    def: AliasDef,
    state: BlobHandle,
    output: BlobHandle,
}

impl RecurrentNetwork {
    pub(super) fn new(cx: &OpContext) -> Result<Self> {
        let def = cx.def();
        let outer = cx.workspace();
        let inner = outer.child();
        // A predictor takes a blob that is only an input to keep its value.
        let check_writable = |name: &String| {
            let is_only_read = def.input.contains(name) && !def.output.contains(name);
            ensure!(!is_only_read, "it would overwrite `{name}`, which is an input and no output");
            Ok(())
        };
        let state = |(name, input): (String, usize)| {
            check_writable(&name)?;
            let initial = cx.inputs().get(input);
            Ok(State {
                initial: initial.with_context(|| format!("there is no input {input}"))?.clone(),
                initial_name: def.input[input].clone(),
                // Nets in other workspaces under the same parent have states of their own.
                rows: outer.create_local_blob(&name),
            })
        };
        let states = states(def)?.into_iter().map(state).collect::<Result<_>>()?;
        let alias = |def: AliasDef| {
            check_writable(&def.output)?;
            Ok(Alias { state: outer.blob(&def.state)?, output: outer.blob(&def.output)?, def })
        };
        let aliases = aliases(def)?.into_iter().map(alias).collect::<Result<_>>()?;
        let links = Link::all(links(def, "link")?, outer, &inner)?;
        let net = step_net(def, "step_net")?.context("argument `step_net` is missing")?;
        let step = StepNet::new(cx, &inner, &net, &links)?;

        let mut names = Vec::new();
        if step_net(def, "backward_step_net")?.is_some() {
            let mut skipped: Vec<String> = list(def, "recompute_blobs_on_backward")?;
            skipped.extend(links.iter().map(|link| link.def.internal.clone()));
            names.extend(Usage::of(&net.op).made().map(str::to_owned));
            names.retain(|name| !skipped.contains(name));
            names.sort_unstable();
        }
        let kept = names.iter().map(|name| inner.create_local_blob(name)).enumerate().collect();
        Ok(Self {
            sequence: cx.inputs()[0].clone(),
            states,
            aliases,
            inner,
            step_net: step,
            history: cx.outputs()[def.output.len() - 1].clone(),
            layout: Arc::new(Layout { names, links, timestep: timestep(def)? }),
            kept,
            device: cx.device(),
        })
    }
}

impl ControlOperator for RecurrentNetwork {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let [steps, examples] = steps_and_examples(&self.sequence)?;
        for State { initial_name, initial, rows } in &self.states {
            rows::between(initial, rows, |initial, state| start(initial, steps, examples, state))
                .with_context(|| format!("the initial state `{initial_name}`"))?;
        }

        let cx = cx.in_workspace(&self.inner);
        self.history.with_taken(|history: &mut History| -> Result<()> {
            history.layout = Arc::clone(&self.layout);
            history.steps = 0;
            for step in 0..steps {
                history.lend(step, &self.kept, || self.step_net.run(&cx, step))?;
                history.steps += 1;
            }
            Ok(())
        })?;

        for Alias { def, state, output } in &self.aliases {
            rows::between(state, output, |state, output| {
                let first = rows::resolve(state, def.offset)?;
                rows::extract(state, first, rows::count(state)? - first, self.device, output)
            })
            .with_context(|| format!("the alias `{}`", def.output))?;
        }
        Ok(())
    }
}

pub(super) fn steps_and_examples(sequence: &BlobHandle) -> Result<[usize; 2]> {
    let sequence = sequence.read();
    let sequence = sequence.tensor().context("the sequence")?;
    match *sequence.shape() {
        [steps, examples, ..] => Ok([steps, examples]),
        _ => bail!("the sequence: expected [steps, examples, ...], found {sequence}"),
    }
}

/// Sizes a state, on the host, and sets its first rows.
fn start(initial: &Tensor, steps: usize, examples: usize, state: &mut Tensor) -> Result<()> {
    let [rows, copies, size] = match *initial.shape() {
        [size] => [1, examples, size],
        [found, size] if found == examples => [1, 1, size],
        [rows, found, size] if found == examples => [rows, 1, size],
        _ => bail!(
            "expected [size], [{examples}, size] or [steps, {examples}, size], found {initial}"
        ),
    };
    state.resize_on(Device::Cpu, initial.dtype(), &[rows.saturating_add(steps), examples, size])?;
    let mut copies = if initial.is_empty() { 0..0 } else { 0..copies };
    copies.try_for_each(|copy| state.copy_range(copy * size, initial, 0, initial.len()))
}
