//! Backward operators over values, which get their blobs only once all their uses are known.
//!
//! Gradient makers call every gradient of `x` `x_grad`. A value keeps the name that its maker chose
//! unless that would overwrite a value that is still needed. This one rule separates the terms of
//! a sum, and also protects a gradient that two blobs share from an operator that works in place.

use std::collections::HashMap;

use doppio_proto::OperatorDef;

use super::names::Names;

/// Something that a backward operator reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Value(usize);

struct Slot {
    name: String,
    /// The first step that may overwrite it.
    free_from: usize,
    /// Whether a backward operator writes it, so that its name is ours to choose.
    is_written: bool,
}

struct Step {
    op: OperatorDef,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
}

#[derive(Default)]
pub(super) struct Tape {
    slots: Vec<Slot>,
    existing: HashMap<String, Value>,
    steps: Vec<Step>,
}

impl Tape {
    /// What a blob holds before the first backward operator.
    pub(super) fn existing(&mut self, name: &str) -> Value {
        *self.existing.entry(name.to_owned()).or_insert_with(|| {
            self.slots.push(Slot { name: name.to_owned(), free_from: 0, is_written: false });
            Value(self.slots.len() - 1)
        })
    }

    /// The maker's name for a value; after [`finish`](Self::finish), its blob.
    pub(super) fn name(&self, value: Value) -> &str {
        &self.slots[value.0].name
    }

    /// Asks for another name for a value that a backward operator writes.
    pub(super) fn end_name_with(&mut self, value: Value, ending: &str) {
        let slot = &mut self.slots[value.0];
        if slot.is_written && !slot.name.ends_with(ending) {
            slot.name.push_str(ending);
        }
    }

    /// Appends `op`, reading `inputs` in place of its own, and returns its outputs.
    pub(super) fn push(&mut self, op: OperatorDef, inputs: Vec<Value>) -> Vec<Value> {
        let step = self.steps.len();
        for input in &inputs {
            self.slots[input.0].free_from = step;
        }
        let first = self.slots.len();
        let slots = op.output.iter().map(|name| Slot {
            name: name.clone(),
            free_from: step + 1,
            is_written: true,
        });
        self.slots.extend(slots);
        let outputs: Vec<_> = (first..self.slots.len()).map(Value).collect();
        self.steps.push(Step { op, inputs, outputs: outputs.clone() });
        outputs
    }

    /// The operators, with blobs chosen so that each of `results` survives to the end.
    pub(super) fn finish(&mut self, results: impl Iterator<Item = Value>) -> Vec<OperatorDef> {
        results.for_each(|result| self.slots[result.0].free_from = usize::MAX);
        let mut names = Names::default();
        for (name, value) in &self.existing {
            names.hold(name, self.slots[value.0].free_from);
        }
        let steps = std::mem::take(&mut self.steps).into_iter().enumerate();
        steps
            .map(|(step, Step { mut op, inputs, outputs })| {
                for output in &outputs {
                    let slot = &mut self.slots[output.0];
                    slot.name = names.take(&slot.name, step, slot.free_from);
                }
                op.input = inputs.iter().map(|&value| self.name(value).into()).collect();
                op.output = outputs.iter().map(|&value| self.name(value).into()).collect();
                op
            })
            .collect()
    }
}
