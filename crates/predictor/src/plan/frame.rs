//! Running the steps of a plan.
//!
//! A step takes its outputs out of their slots, which moves only pointers, and so can borrow its
//! inputs from the others. A warm run allocates nothing here.

use std::mem::take;
use std::time::Instant;

use anyhow::{Context, Result};
use doppio_blob::Blob;
use doppio_function_registry::{BoundFunction, BufferArg};
use doppio_graph::{Inputs, Routine, copy_contents};
use doppio_net::__private::catching_panics;
use doppio_net::RunContext;
use doppio_tensor::__private::check_budget;
use doppio_tensor::{Device, Shape, Tensor};
use smallvec::SmallVec;

use super::{Callee, Computation, Place, Plan, Step};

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

    pub(super) fn run(&mut self, plan: &Plan, steps: &[Step], cx: &RunContext) -> Result<()> {
        cx.cancel_token().check()?;
        for step in steps {
            match step {
                Step::Compute(computation) => {
                    cx.cancel_token().check()?;
                    self.compute(plan, computation, cx)
                        .with_context(|| computation.description.clone())?;
                }
                &Step::Copy { from, to } => {
                    let mut target = take(&mut self.slots[to]);
                    copy_contents(self.values(plan).get(from), &mut target)?;
                    self.slots[to] = target;
                }
                Step::If { condition, then, otherwise } => {
                    let branch = if self.holds(plan, *condition)? { then } else { otherwise };
                    self.run(plan, branch, cx)?;
                }
                Step::While { test, condition, body } => loop {
                    self.run(plan, test, cx)?;
                    if !self.holds(plan, *condition)? {
                        break;
                    }
                    self.run(plan, body, cx)?;
                    // A sequence grows by clones, which are counted but never refused.
                    check_budget(0)?;
                },
            }
        }
        Ok(())
    }

    fn values<'a>(&'a self, plan: &'a Plan) -> Values<'a> {
        Values { constants: &plan.constants, slots: &self.slots }
    }

    fn holds(&self, plan: &Plan, condition: Place) -> Result<bool> {
        let flag = self.values(plan).get(condition).tensor().and_then(Tensor::item);
        flag.context("the condition of a branch or loop")
    }

    fn compute(&mut self, plan: &Plan, step: &Computation, cx: &RunContext) -> Result<()> {
        let start = cx.observers().next().map(|_| Instant::now());
        let Self { slots, functions, outputs } = self;
        outputs.extend(step.outputs.iter().map(|&slot| take(&mut slots[slot])));
        let values = Values { constants: &plan.constants, slots };
        let flops = catching_panics(|| match &step.callee {
            &Callee::Function(index) => {
                call_function(&mut functions[index], step, values, outputs, start.is_some())
            }
            Callee::Routine(routine) => call_routine(&**routine, step, values, outputs).map(|()| 0),
        });
        step.outputs.iter().zip(outputs.drain(..)).for_each(|(&slot, blob)| slots[slot] = blob);

        let flops = flops?;
        if let Some(start) = start {
            let event = step.label.event(start..Instant::now(), flops, self.bytes(plan, step));
            cx.observers().for_each(|observer| observer.operator_finished(&event));
        }
        Ok(())
    }

    /// The size of a step's input and output tensors together.
    fn bytes(&self, plan: &Plan, step: &Computation) -> u64 {
        let outputs = step.outputs.iter().map(|&slot| Place::Slot(slot));
        let blobs = step.inputs.iter().copied().chain(outputs).map(|at| self.values(plan).get(at));
        blobs.filter_map(Blob::downcast_ref).map(Tensor::size_bytes).sum::<usize>() as u64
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

/// Returns the count of floating-point operations, if the run `is_observed`.
fn call_function(
    function: &mut BoundFunction,
    step: &Computation,
    values: Values,
    outputs: &mut [Blob],
    is_observed: bool,
) -> Result<u64> {
    let overwritten = Place::Slot(step.outputs[0]);
    let old = match step.inputs.contains(&overwritten) {
        true => Some(outputs[0].tensor().map(|old| (old.dtype(), Shape::from(old.shape())))?),
        false => None,
    };
    let mut inputs = SmallVec::<[_; 6]>::new();
    for &place in &step.inputs {
        inputs.push(match &old {
            Some((dtype, shape)) if place == overwritten => {
                BufferArg::in_output(0, Device::Cpu, *dtype, shape)?
            }
            _ => values.get(place).tensor()?.into(),
        });
    }
    let mut outputs = SmallVec::<[_; 4]>::from_iter(outputs.iter_mut().map(Blob::tensor_mut));
    function.calc_into(&inputs, &mut outputs)?;
    Ok(if is_observed { function.latest_flops(&inputs) } else { 0 })
}

fn call_routine(
    routine: &dyn Routine,
    step: &Computation,
    values: Values,
    outputs: &mut [Blob],
) -> Result<()> {
    let absent = Blob::default();
    let mut inputs = SmallVec::<[_; 8]>::from_iter(step.inputs.iter().map(|&at| values.get(at)));
    if let Some(updated) = routine.properties().overwrites
        && step.inputs[updated] != Place::Slot(step.outputs[0])
    {
        copy_contents(inputs[updated], &mut outputs[0])?;
        inputs[updated] = &absent;
    }
    routine.run(Inputs(&inputs), outputs)
}
