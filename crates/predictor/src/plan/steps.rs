//! What running a plan involves on any device: the order of its steps, and the calls.

use std::time::Instant;

use anyhow::{Context, Result};
use doppio_blob::Blob;
use doppio_function_registry::{BoundFunction, BufferArg};
use doppio_graph::{Inputs, Routine, copy_contents};
use doppio_net::__private::StepLabel;
use doppio_net::RunContext;
use doppio_tensor::__private::check_budget;
use doppio_tensor::{Shape, Tensor};
use smallvec::SmallVec;

use super::{Computation, Place, Plan, Step};

/// Holds the slots, and does the simple steps.
pub(super) trait Machine {
    fn compute(&mut self, plan: &Plan, step: &Computation, cx: &RunContext) -> Result<()>;

    fn copy(&mut self, plan: &Plan, from: Place, to: usize) -> Result<()>;

    /// The flag in a place.
    fn holds(&mut self, plan: &Plan, condition: Place) -> Result<bool>;
}

pub(super) fn run_steps(
    machine: &mut impl Machine,
    plan: &Plan,
    steps: &[Step],
    cx: &RunContext,
) -> Result<()> {
    const CONDITION: &str = "the condition of a branch or loop";
    cx.cancel_token().check()?;
    for step in steps {
        match step {
            Step::Compute(computation) => {
                cx.cancel_token().check()?;
                machine
                    .compute(plan, computation, cx)
                    .with_context(|| computation.description.clone())?;
            }
            &Step::Copy { from, to } => machine.copy(plan, from, to)?,
            Step::If { condition, then, otherwise } => {
                let holds = machine.holds(plan, *condition).context(CONDITION)?;
                run_steps(machine, plan, if holds { then } else { otherwise }, cx)?;
            }
            Step::While { test, condition, body } => loop {
                run_steps(machine, plan, test, cx)?;
                if !machine.holds(plan, *condition).context(CONDITION)? {
                    break;
                }
                run_steps(machine, plan, body, cx)?;
                // A sequence grows by clones, which are counted but never refused.
                check_budget(0)?;
            },
        }
    }
    Ok(())
}

/// Returns the count of floating-point operations, if the run `is_observed`.
#[inline]
pub(super) fn call_function<'a>(
    function: &mut BoundFunction,
    step: &Computation,
    input: impl Fn(usize) -> &'a Blob,
    outputs: &mut [Blob],
    is_observed: bool,
) -> Result<u64> {
    let overwritten = Place::Slot(step.outputs[0]);
    let old = match step.inputs.contains(&overwritten) {
        true => Some(outputs[0].tensor().map(|old| (old.dtype(), Shape::from(old.shape())))?),
        false => None,
    };
    let mut inputs = SmallVec::<[_; 6]>::new();
    for (index, &place) in step.inputs.iter().enumerate() {
        inputs.push(match &old {
            Some((dtype, shape)) if place == overwritten => {
                BufferArg::in_output(0, function.device(), *dtype, shape)?
            }
            _ => input(index).tensor()?.into(),
        });
    }
    let mut outputs = SmallVec::<[_; 4]>::from_iter(outputs.iter_mut().map(Blob::tensor_mut));
    function.calc_into(&inputs, &mut outputs)?;
    Ok(if is_observed { function.latest_flops(&inputs) } else { 0 })
}

#[inline]
pub(super) fn call_routine<'a>(
    routine: &dyn Routine,
    step: &Computation,
    input: impl Fn(usize) -> &'a Blob,
    outputs: &mut [Blob],
) -> Result<()> {
    let absent = Blob::default();
    let mut inputs = SmallVec::<[&Blob; 8]>::new();
    (0..step.inputs.len()).for_each(|index| inputs.push(input(index)));
    if let Some(updated) = routine.properties().overwrites
        && step.inputs[updated] != Place::Slot(step.outputs[0])
    {
        copy_contents(inputs[updated], &mut outputs[0])?;
        inputs[updated] = &absent;
    }
    routine.run(Inputs(&inputs), outputs)
}

/// Tells the observers that a step has finished.
pub(super) fn report<'a>(
    step: &Computation,
    label: &StepLabel,
    start: Instant,
    flops: u64,
    contents: impl Fn(Place) -> &'a Blob,
    cx: &RunContext,
) {
    let span = start..Instant::now();
    let outputs = step.outputs.iter().map(|&slot| Place::Slot(slot));
    let blobs = step.inputs.iter().copied().chain(outputs).map(contents);
    let bytes = blobs.filter_map(Blob::downcast_ref).map(Tensor::size_bytes).sum::<usize>();
    let event = label.event(span, flops, bytes as u64);
    cx.observers().for_each(|observer| observer.operator_finished(&event));
}
