//! Running the steps of a plan on the CPU.
//!
//! A step takes its outputs out of their slots, which moves only pointers, and so can borrow its
//! inputs from the others. A warm run allocates nothing here.

use std::mem::take;
use std::time::Instant;

use anyhow::Result;
use doppio_blob::Blob;
use doppio_function_registry::BoundFunction;
use doppio_graph::copy_contents;
use doppio_net::__private::catching_panics;
use doppio_net::RunContext;
use doppio_tensor::Device;

use super::steps::{Machine, call_function, call_routine, report};
use super::{Callee, Computation, Place, Plan};

/// All that one caller changes while it runs a plan.
pub(super) struct Frame {
    pub(super) slots: Vec<Blob>,
    functions: Vec<BoundFunction>,
    /// The outputs of the present step.
    outputs: Vec<Blob>,
}

impl Frame {
    pub(super) fn new(plan: &Plan) -> Result<Self> {
        let bind = |(name, config): &(&str, _)| BoundFunction::new(name, Device::Cpu, config);
        Ok(Self {
            slots: std::iter::repeat_with(Blob::default).take(plan.slot_count).collect(),
            functions: plan.functions.iter().map(bind).collect::<Result<_>>()?,
            outputs: Vec::new(),
        })
    }

    fn values<'a>(&'a self, plan: &'a Plan) -> Values<'a> {
        Values { constants: &plan.constants, slots: &self.slots }
    }
}

impl Machine for Frame {
    fn copy(&mut self, plan: &Plan, from: Place, to: usize) -> Result<()> {
        let mut target = take(&mut self.slots[to]);
        copy_contents(self.values(plan).get(from), &mut target)?;
        self.slots[to] = target;
        Ok(())
    }

    fn holds(&mut self, plan: &Plan, condition: Place) -> Result<bool> {
        self.values(plan).get(condition).tensor()?.item()
    }

    fn compute(&mut self, plan: &Plan, step: &Computation, cx: &RunContext) -> Result<()> {
        let start = cx.observers().next().map(|_| Instant::now());
        let Self { slots, functions, outputs } = self;
        outputs.extend(step.outputs.iter().map(|&slot| take(&mut slots[slot])));
        let values = Values { constants: &plan.constants, slots };
        let input = |index: usize| values.get(step.inputs[index]);
        let flops = catching_panics(|| match &step.callee {
            &Callee::Function(index) => {
                call_function(&mut functions[index], step, input, outputs, start.is_some())
            }
            Callee::Routine(routine) => call_routine(&**routine, step, input, outputs).map(|()| 0),
        });
        step.outputs.iter().zip(outputs.drain(..)).for_each(|(&slot, blob)| slots[slot] = blob);

        let flops = flops?;
        if let Some(start) = start {
            report(step, &step.label, start, flops, |place| self.values(plan).get(place), cx);
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Values<'a> {
    constants: &'a [Blob],
    slots: &'a [Blob],
}

impl<'a> Values<'a> {
    fn get(self, place: Place) -> &'a Blob {
        match place {
            Place::Constant(index) => &self.constants[index],
            Place::Slot(index) => &self.slots[index],
        }
    }
}
