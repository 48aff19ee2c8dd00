//! The counted loop that `Loop`, `Scan` and `SequenceMap` all are.
//!
//! It is a `While` of the graph, whose variables are the round's number, the condition, the model's
//! own variables, and a sequence for each output that gets an entry in every round.

use doppio_graph::Op;

use crate::prelude::*;
use crate::sequence::{self, ConcatFromSequence};

pub(super) struct Repeat {
    /// The most rounds.
    pub(super) limit: Option<Value>,
    /// Whether to run the first.
    pub(super) condition: Option<Value>,
    /// The first value of each, and what holds for all its values.
    pub(super) variables: Vec<(Value, Fact)>,
    /// How many entries each round gives.
    pub(super) collections: usize,
}

/// What a round is given, and what it gives.
pub(super) struct Round {
    /// From 0.
    pub(super) number: Value,
    pub(super) condition: Value,
    pub(super) variables: Vec<Value>,
    pub(super) entries: Vec<Value>,
}

pub(super) struct Finished {
    pub(super) variables: Vec<Value>,
    pub(super) collections: Vec<Collection>,
}

/// One entry of every round.
pub(super) struct Collection {
    pub(super) sequence: Value,
    element: Fact,
}

impl Repeat {
    pub(super) fn build(
        self,
        node: &mut Node,
        body: impl FnOnce(&mut Node, Round) -> Result<Round>,
    ) -> Result<Finished> {
        let zero = node.constant(Tensor::scalar(0i64));
        let condition = self.condition.unwrap_or_else(|| node.constant(Tensor::scalar(true)));
        let counters = [(zero, node.fact(zero).like()), (condition, Fact::of_type(DType::Bool))];
        let (mut initial, mut facts): (Vec<_>, Vec<_>) =
            counters.into_iter().chain(self.variables).unzip();
        let first_collection = initial.len();
        facts.resize(first_collection + self.collections, Fact::default());

        let mut elements = Vec::new();
        let body = node.block(&facts, |node, old| {
            let (own, collections) = old.split_at(first_collection);
            let variables = own[2..].to_vec();
            let round = body(
                node,
                Round { number: own[0], condition: own[1], variables, entries: Vec::new() },
            )?;
            let one = node.constant(Tensor::scalar(1i64));
            let mut new = vec![node.op("Add", &[own[0], one])?, round.condition];
            new.extend(round.variables);
            for (&sequence, &entry) in collections.iter().zip(&round.entries) {
                elements.push(node.fact(entry).without_symbols());
                new.push(node.op("SequenceInsert", &[sequence, entry])?);
            }
            ensure!(new.len() == old.len(), "the body has the wrong number of outputs");
            Ok(new)
        })?;

        initial.extend(elements.iter().map(|element| sequence::empty(node, element.dtype)));
        facts.splice(
            first_collection..,
            elements.iter().map(|element| Fact::of_type(element.dtype)),
        );
        let test = node.block(&facts, |node, variables| {
            let inputs = Vec::from_iter(variables[..2].iter().copied().chain(self.limit));
            Ok([variables, &[node.run(LoopCondition, &inputs)]].concat())
        })?;

        let last = node.add(Op::While { test, body }, &initial, initial.len());
        let sequences = last[first_collection..].iter().zip(elements);
        Ok(Finished {
            variables: last[2..first_collection].to_vec(),
            collections: sequences
                .map(|(&sequence, element)| Collection { sequence, element })
                .collect(),
        })
    }
}

/// Joins the entries along a new axis.
pub(super) fn stack(node: &mut Node, collection: Collection, axis: i64) -> Value {
    let routine = ConcatFromSequence { axis, stacks: true, element: Some(collection.element) };
    node.run(routine, &[collection.sequence])
}

/// `number, condition[, limit] → flag`: whether to run the round with this number.
#[derive(Debug)]
struct LoopCondition;

impl Routine for LoopCondition {
    fn facts(&self, _: &[&Fact]) -> Vec<Fact> {
        vec![Fact::new(DType::Bool, Shape::new())]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let number = inputs.tensor(0)?.item::<i64>()?;
        let holds = inputs.tensor(1)?.item::<bool>().context("the condition")?;
        let is_within_limit = inputs.integer(2)?.is_none_or(|limit| number < limit);
        outputs[0].tensor_mut().assign(&[], &[holds && is_within_limit])
    }
}
