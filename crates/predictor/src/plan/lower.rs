//! From a graph to a plan.
//!
//! Each value gets the slot of its [`Homes`] entry. Where a block's result is not made in the slot
//! that its control node gives it in, a copy at the end of the block puts it there.

use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

use anyhow::{Result, bail};
use doppio_blob::Blob;
use doppio_function_registry::FuncConfig;
use doppio_graph::{BlockId, Graph, Node, NodeId, Op, Source, ValueId};
use doppio_net::__private::StepLabel;
use doppio_tensor::Device;

use super::caches::grow_in_place;
use super::listing::list;
use super::{Callee, Computation, Place, Plan, Step};
use crate::memory::{Homes, share_buffers, take_constants};
use crate::passes::{self, Defaults};

impl Plan {
    pub(super) fn new(mut graph: Graph, optimize: bool, device: Device) -> Result<Self> {
        let mut pasts = Vec::new();
        if optimize {
            passes::optimize(&mut graph, &Defaults::new(), device, evaluate)?;
        }
        if optimize && device.is_host() {
            pasts = grow_in_place(&mut graph);
        }
        let takes_cache =
            graph.parameters(Graph::ROOT).iter().map(|input| pasts.contains(input)).collect();
        let (constants, contents) = take_constants(&mut graph);

        let mut lowering = Lowering::new(&graph, &constants);
        let inputs = lowering.slots(graph.parameters(Graph::ROOT));
        let mut steps = lowering.steps(Graph::ROOT)?;
        let outputs = lowering.outputs(&mut steps);
        let Lowering { slot_count, functions, .. } = lowering;
        let listing = list(&graph);
        doppio_process::release_free_memory();
        Ok(Self {
            device,
            uploaded: constants.iter().map(|_| OnceLock::new()).collect(),
            constants: contents,
            slot_count,
            functions,
            inputs,
            takes_cache,
            steps,
            outputs,
            listing,
        })
    }
}

fn evaluate(graph: &Graph, node: NodeId, inputs: &mut [(ValueId, Blob)]) -> Result<Vec<Blob>> {
    let node = &graph[node];
    let contents: HashMap<_, _> = inputs.iter().map(|(value, blob)| (value, blob)).collect();
    let inputs = Vec::from_iter(node.inputs.iter().map(|input| contents[input]));
    node.op.evaluate(&inputs, node.outputs.len()).map_err(|error| error.context(describe(node)))
}

fn describe(node: &Node) -> String {
    format!("node `{}` ({})", node.label, node.op.name())
}

struct Lowering<'a> {
    graph: &'a Graph,
    homes: Homes,
    /// By home.
    places: HashMap<ValueId, Place>,
    slot_count: usize,
    functions: Vec<(&'static str, FuncConfig)>,
}

impl<'a> Lowering<'a> {
    fn new(graph: &'a Graph, constants: &[ValueId]) -> Self {
        let homes = Homes::new(graph);
        // The caller may take an output's memory away, so it shares that with no other value.
        let results = graph.results(Graph::ROOT).iter();
        let last: HashSet<_> = results.filter_map(|&result| graph.producer(result)).collect();
        let shared = share_buffers(graph, &homes, |node| last.contains(&node));

        let slot_count = shared.iter().map(|&(_, buffer)| buffer + 1).max().unwrap_or(0);
        let shared = shared.iter().map(|&(value, buffer)| (homes.of(value), Place::Slot(buffer)));
        let constants = constants.iter().copied().zip((0..).map(Place::Constant));
        let places = shared.chain(constants).collect();
        Self { graph, homes, places, slot_count, functions: Vec::new() }
    }

    fn new_slot(&mut self) -> usize {
        self.slot_count += 1;
        self.slot_count - 1
    }

    fn place(&mut self, value: ValueId) -> Place {
        let home = self.homes.of(value);
        let place = self.places.get(&home).copied().unwrap_or_else(|| Place::Slot(self.new_slot()));
        self.places.insert(home, place);
        place
    }

    fn slots(&mut self, values: &[ValueId]) -> Vec<usize> {
        let slot = |&value: &ValueId| match self.place(value) {
            Place::Slot(slot) => slot,
            Place::Constant(_) => unreachable!("nothing writes a constant"),
        };
        values.iter().map(slot).collect()
    }

    /// The slots of the graph's outputs. One that is an input, a constant or a repeat is copied.
    fn outputs(&mut self, steps: &mut Vec<Step>) -> Vec<usize> {
        let graph = self.graph;
        let mut taken = HashSet::new();
        let output = |&result: &ValueId| match self.place(result) {
            Place::Slot(slot) if graph.producer(result).is_some() && taken.insert(slot) => slot,
            from => {
                let to = self.new_slot();
                steps.push(Step::Copy { from, to });
                to
            }
        };
        graph.results(Graph::ROOT).iter().map(output).collect()
    }

    fn steps(&mut self, block: BlockId) -> Result<Vec<Step>> {
        let graph = self.graph;
        let mut steps = Vec::new();
        for (position, id) in graph.nodes(block).enumerate() {
            let node = &graph[id];
            let inputs = Vec::from_iter(node.operands().iter().map(|&input| self.place(input)));
            let outputs = self.slots(&node.outputs);
            let callee = match node.op {
                Op::Function(ref call) => {
                    self.functions.push((call.name(), call.config().clone()));
                    Callee::Function(self.functions.len() - 1)
                }
                Op::Routine(ref routine) => Callee::Routine(routine.clone()),
                Op::If { then, otherwise } => {
                    let then = self.block(then, &outputs)?;
                    let otherwise = self.block(otherwise, &outputs)?;
                    steps.push(Step::If { condition: inputs[0], then, otherwise });
                    continue;
                }
                Op::While { test, body } => {
                    steps.extend(copies(inputs, &outputs));
                    let condition = self.new_slot();
                    let test = self.block(test, &[&outputs[..], &[condition]].concat())?;
                    let body = self.block(body, &outputs)?;
                    steps.push(Step::While { test, condition: Place::Slot(condition), body });
                    continue;
                }
                Op::Opaque(_) | Op::Yield => bail!("{} can run only in a net", describe(node)),
            };
            let label = StepLabel::new(position, node.op.name(), &node.label);
            let description = describe(node);
            steps.push(Step::Compute(Box::new(Computation {
                callee,
                inputs,
                outputs,
                label,
                description,
            })));
        }
        Ok(steps)
    }

    /// The steps that run a block and leave its results in `targets`.
    fn block(&mut self, block: BlockId, targets: &[usize]) -> Result<Vec<Step>> {
        let graph = self.graph;
        let mut steps = self.steps(block)?;
        let mut sources = Vec::new();
        for (&result, &target) in graph.results(block).iter().zip(targets) {
            let mut from = self.place(result);
            // A loop may give one variable the old value of another, which a copy is about to
            // replace. Those values are set aside first.
            let is_old = matches!(graph[result].source, Source::Parameter(of) if of == block);
            if is_old && from != Place::Slot(target) {
                let to = self.new_slot();
                steps.push(Step::Copy { from, to });
                from = Place::Slot(to);
            }
            sources.push(from);
        }
        steps.extend(copies(sources, targets));
        Ok(steps)
    }
}

fn copies(sources: Vec<Place>, targets: &[usize]) -> impl Iterator<Item = Step> {
    let pairs = sources.into_iter().zip(targets).filter(|&(from, &to)| from != Place::Slot(to));
    pairs.map(|(from, &to)| Step::Copy { from, to })
}
