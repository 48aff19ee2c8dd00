//! One caller's inputs, outputs and frames for a plan.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use doppio_blob::{Blob, BlobHandle};
use doppio_net::RunContext;
use doppio_process::sync::Mutex;
use doppio_workspace::Workspace;

use super::Plan;
use super::device::DeviceFrame;
use super::frame::Frame;
use super::load::Planned;
use super::steps::run_steps;
use crate::InvalidInput;
use crate::engine::{Instance, held_bytes};

pub(super) struct PlanInstance {
    model: Arc<Planned>,
    inputs: Vec<BlobHandle>,
    fed: Vec<bool>,
    outputs: Vec<BlobHandle>,
    /// Never contended. The lock makes the bound functions `Sync`.
    frames: Mutex<Frames>,
    /// Empty, for the context of a run.
    workspace: Workspace,
}

struct Frames {
    usual: AnyFrame,
    general: Option<(Arc<Plan>, AnyFrame)>,
}

enum AnyFrame {
    Host(Frame),
    Device(DeviceFrame),
}

impl AnyFrame {
    fn new(plan: &Plan) -> Result<Self> {
        match plan.device.is_host() {
            true => Frame::new(plan).map(Self::Host),
            false => DeviceFrame::new(plan).map(Self::Device),
        }
    }

    fn run(&mut self, plan: &Plan, handles: [&[BlobHandle]; 2], cx: &RunContext) -> Result<()> {
        let start = cx.observers().next().map(|_| Instant::now());
        match self {
            Self::Host(frame) => run_on_host(plan, frame, handles, cx),
            Self::Device(frame) => frame.run(plan, handles, cx),
        }?;
        if let Some(start) = start {
            let span = start..Instant::now();
            cx.observers()
                .for_each(|observer| observer.net_finished(plan.listing.name(), span.clone()));
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        match self {
            Self::Host(frame) => frame.slots.iter().map(held_bytes).sum(),
            Self::Device(frame) => frame.blobs().map(held_bytes).sum(),
        }
    }
}

impl PlanInstance {
    pub(super) fn new(model: Arc<Planned>) -> Result<Self> {
        let handles = |count| Vec::from_iter((0..count).map(|_| BlobHandle::default()));
        Ok(Self {
            inputs: handles(model.ports.len()),
            fed: vec![false; model.ports.len()],
            outputs: handles(model.plan.outputs.len()),
            frames: Mutex::new(Frames { usual: AnyFrame::new(&model.plan)?, general: None }),
            workspace: Workspace::new(),
            model,
        })
    }

    fn check_inputs(&self) -> Result<()> {
        let required = self.model.plan.inputs.len();
        for (position, (port, input)) in self.model.ports.iter().zip(&self.inputs).enumerate() {
            if self.fed[position] {
                port.check_input(&input.read())?;
            } else if position < required {
                input.write().clear();
                port.check_input(&Blob::default())?;
            }
        }
        Ok(())
    }

    fn replaces_a_default(&self) -> bool {
        self.fed[self.model.plan.inputs.len()..].contains(&true)
    }
}

/// Lends the contents of the inputs' and outputs' blobs to their slots for one run.
fn run_on_host(
    plan: &Plan,
    frame: &mut Frame,
    [inputs, outputs]: [&[BlobHandle]; 2],
    cx: &RunContext,
) -> Result<()> {
    let exchange = |frame: &mut Frame| {
        for (&slot, blob) in plan.inputs.iter().zip(inputs).chain(plan.outputs.iter().zip(outputs))
        {
            std::mem::swap(&mut frame.slots[slot], &mut *blob.write());
        }
    };
    exchange(frame);
    let outcome = run_steps(frame, plan, &plan.steps, cx);
    exchange(frame);
    outcome
}

impl Instance for PlanInstance {
    fn feed(&mut self, name: &str) -> Option<BlobHandle> {
        let position = *self.model.positions.get(name)?;
        self.fed[position] = true;
        Some(self.inputs[position].clone())
    }

    fn forget_inputs(&mut self) {
        self.fed.fill(false);
    }

    fn outputs(&self) -> &[BlobHandle] {
        &self.outputs
    }

    fn prepare(&mut self) -> Result<RunContext> {
        self.check_inputs().map_err(InvalidInput::because)?;
        let model = &*self.model;
        if let Some(overrides) = model.overrides.as_ref().filter(|_| self.replaces_a_default()) {
            if let general @ None = &mut self.frames.get_mut().general {
                let plan =
                    model.general_plan(overrides).context("cannot replace an initializer")?;
                let frame = AnyFrame::new(&plan)?;
                *general = Some((plan, frame));
            }
            for (position, (_, default)) in (model.plan.inputs.len()..).zip(&overrides.defaults) {
                if !self.fed[position] {
                    self.inputs[position].write().set(default.clone());
                }
            }
        }
        Ok(RunContext::new(&self.workspace))
    }

    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let is_general = self.replaces_a_default();
        let Frames { usual, general } = self.frames.get_mut();
        let handles = [&self.inputs[..], &self.outputs[..]];
        match general.as_mut().filter(|_| is_general) {
            Some((plan, frame)) => frame.run(plan, handles, cx),
            None => usual.run(&self.model.plan, handles, cx),
        }
    }

    fn held_bytes(&mut self) -> usize {
        let Frames { usual, general } = self.frames.get_mut();
        let frames = general.iter().map(|(_, frame)| frame).chain([&*usual]);
        let handles = self.inputs.iter().chain(&self.outputs);
        frames.map(AnyFrame::held_bytes).chain(handles.map(|blob| held_bytes(&blob.read()))).sum()
    }
}
