//! Running the steps of a plan on a GPU.
//!
//! A value *varies* if it depends on the elements of an input. A step that reads one runs on the
//! device. If it has no form for that, it falls back to the CPU through copies, and its label says
//! so. All other steps work on constants and shapes, and stay on the CPU, where the sizes that they
//! compute are needed. So with fixed shapes, and no fallback, the host's part is the same in every
//! run, and the device's part can be [replayed](crate::replay).

use std::time::Instant;

use anyhow::Result;
use doppio_blob::{Blob, BlobHandle};
use doppio_function_registry::BoundFunction;
use doppio_graph::{Access, copy_contents};
use doppio_net::__private::catching_panics;
use doppio_net::RunContext;
use doppio_tensor::__private::NeedsHost;
use doppio_tensor::{Device, Tensor};
use smallvec::SmallVec;

use super::slots::{Side, Slots};
use super::steps::{Machine, call_function, call_routine, report, run_steps};
use super::{Callee, Computation, Place, Plan};
use crate::replay::{Replay, Replayable, Site};

/// All that one caller changes while it runs a plan on a GPU.
pub(super) struct DeviceFrame {
    state: State,
    replay: Replay,
}

struct State {
    slots: Slots,
    on_host: Vec<BoundFunction>,
    /// Absent where the device lacks the function, or has refused its arguments.
    on_device: Vec<Option<BoundFunction>>,
    /// Whether the host has read or made a value that varies, in this run.
    host_took_part: bool,
}

impl DeviceFrame {
    pub(super) fn new(plan: &Plan) -> Result<Self> {
        let bind = |device| {
            plan.functions.iter().map(move |(name, keys)| BoundFunction::new(name, device, keys))
        };
        let state = State {
            slots: Slots::new(plan.slot_count),
            on_host: bind(Device::Cpu).collect::<Result<_>>()?,
            on_device: bind(plan.device).map(unless_for_host).collect::<Result<_>>()?,
            host_took_part: false,
        };
        Ok(Self { state, replay: Replay::default() })
    }

    pub(super) fn blobs(&self) -> impl Iterator<Item = &Blob> {
        self.state.slots.blobs()
    }

    /// The inputs may be anywhere, and the outputs end on the CPU.
    pub(super) fn run(
        &mut self,
        plan: &Plan,
        [inputs, outputs]: [&[BlobHandle]; 2],
        cx: &RunContext,
    ) -> Result<()> {
        let Self { state, replay } = self;
        for (&slot, input) in plan.inputs.iter().zip(inputs) {
            state.slots.feed(plan, slot, &input.read())?;
        }
        replay.run(plan.device, &mut Run { plan, state }, cx)?;
        for (&slot, output) in plan.outputs.iter().zip(outputs) {
            let made = state.slots.original(plan, Place::Slot(slot));
            match made.downcast_ref::<Tensor>() {
                Some(tensor) => output.write().tensor_mut().copy_on(Device::Cpu, tensor),
                None => copy_contents(made, &mut output.write()),
            }?;
        }
        Ok(())
    }
}

/// Turns the failure of what only the host can do into `None`.
fn unless_for_host<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.is::<NeedsHost>() { Ok(None) } else { Err(error) })
}

struct Run<'a> {
    plan: &'a Plan,
    state: &'a mut State,
}

impl Run<'_> {
    fn site(&self, slot: usize) -> Option<Site> {
        Site::of(self.state.slots.original(self.plan, Place::Slot(slot)))
    }
}

impl Replayable for Run<'_> {
    fn input_sites(&self) -> Option<Vec<Site>> {
        self.plan.inputs.iter().map(|&slot| self.site(slot)).collect()
    }

    fn output_sites(&self) -> Vec<Option<Site>> {
        self.plan.outputs.iter().map(|&slot| self.site(slot)).collect()
    }

    fn run(&mut self, cx: &RunContext) -> Result<bool> {
        self.state.host_took_part = false;
        run_steps(self.state, self.plan, &self.plan.steps, cx)?;
        Ok(!self.state.host_took_part)
    }
}

impl Computation {
    fn access(&self, input: usize) -> Access {
        match &self.callee {
            Callee::Function(_) => Access::Reads,
            Callee::Routine(routine) => routine.access(input),
        }
    }
}

impl State {
    /// Whether a step whose results vary is worth trying on the device.
    fn suits_device(&self, step: &Computation) -> bool {
        match step.callee {
            Callee::Function(index) => self.on_device[index].is_some(),
            // Elements are moved on the device only if some are there already.
            Callee::Routine(_) => step.inputs.iter().enumerate().any(|(index, &place)| {
                step.access(index) == Access::Moves && self.slots.origin(place) == Side::Device
            }),
        }
    }

    /// Where a step that runs on `side` needs one of its inputs.
    fn side_of_input(&self, step: &Computation, side: Side, input: usize) -> Side {
        match (&step.callee, step.access(input)) {
            (_, Access::Measures) => self.slots.origin(step.inputs[input]),
            (&Callee::Function(index), _) => match &self.on_device[index] {
                Some(function) if !function.input_device(input).is_host() => side,
                _ => Side::Host,
            },
            (_, Access::Moves) => side,
            (_, Access::Reads) => Side::Host,
        }
    }

    /// Returns the count of floating-point operations, if the run `is_observed`.
    fn call(
        &mut self,
        plan: &Plan,
        step: &Computation,
        side: Side,
        is_observed: bool,
    ) -> Result<u64> {
        let sides = (0..step.inputs.len()).map(|input| self.side_of_input(step, side, input));
        let sides = SmallVec::<[_; 8]>::from_iter(sides);
        for (index, (&place, &side)) in step.inputs.iter().zip(&sides).enumerate() {
            let is_read = side == Side::Host && step.access(index) != Access::Measures;
            self.host_took_part |= is_read && self.slots.varies(place);
            self.slots.bring(plan, place, side)?;
        }
        let Self { slots, on_host, on_device, .. } = self;
        let outputs = step.outputs.iter().map(|&slot| slots.take(plan, slot, side));
        let mut outputs = outputs.collect::<Result<SmallVec<[_; 4]>>>()?;
        let input = |index: usize| slots.get(plan, step.inputs[index], sides[index]);
        let flops = catching_panics(|| match &step.callee {
            &Callee::Function(index) => {
                let on_device = on_device[index].as_mut().filter(|_| side == Side::Device);
                let function = on_device.unwrap_or(&mut on_host[index]);
                call_function(function, step, input, &mut outputs, is_observed)
            }
            Callee::Routine(routine) => {
                call_routine(&**routine, step, input, &mut outputs).map(|()| 0)
            }
        });
        step.outputs.iter().zip(outputs).for_each(|(&slot, blob)| slots.put_back(slot, side, blob));
        flops
    }
}

impl Machine for State {
    fn compute(&mut self, plan: &Plan, step: &Computation, cx: &RunContext) -> Result<()> {
        let start = cx.observers().next().map(|_| Instant::now());
        let is_random = matches!(&step.callee, Callee::Routine(routine) if !routine.is_pure());
        let varies = is_random
            || step.inputs.iter().enumerate().any(|(index, &place)| {
                step.access(index) != Access::Measures && self.slots.varies(place)
            });
        self.host_took_part |= is_random;

        let mut done = None;
        if varies && self.suits_device(step) {
            done = unless_for_host(self.call(plan, step, Side::Device, start.is_some()))?;
            if let (None, &Callee::Function(index)) = (done, &step.callee) {
                self.on_device[index] = None;
            }
        }
        let (side, flops) = match done {
            Some(flops) => (Side::Device, flops),
            None => (Side::Host, self.call(plan, step, Side::Host, start.is_some())?),
        };
        step.outputs.iter().for_each(|&slot| self.slots.written(slot, side, varies));

        if let Some(start) = start {
            let fallen_back = (varies && side == Side::Host).then(|| step.label.fallen_back());
            let label = fallen_back.as_ref().unwrap_or(&step.label);
            report(step, label, start, flops, |place| self.slots.original(plan, place), cx);
        }
        Ok(())
    }

    fn copy(&mut self, plan: &Plan, from: Place, to: usize) -> Result<()> {
        let side = self.slots.origin(from);
        let varies = self.slots.varies(from);
        let mut target = self.slots.take(plan, to, side)?;
        let outcome = copy_contents(self.slots.original(plan, from), &mut target);
        self.slots.put_back(to, side, target);
        self.slots.written(to, side, varies);
        outcome
    }

    fn holds(&mut self, plan: &Plan, condition: Place) -> Result<bool> {
        self.host_took_part |= self.slots.varies(condition);
        self.slots.original(plan, condition).tensor()?.item()
    }
}
