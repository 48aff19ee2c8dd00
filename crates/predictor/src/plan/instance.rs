//! A predictor that runs a plan, and one caller's inputs and outputs.
//!
//! An input with a default counts as a constant, so that passes can fold and pack it. The first run
//! that replaces one makes a second plan, in which all of them are inputs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use doppio_blob::{Blob, BlobHandle};
use doppio_graph::{Graph, Port};
use doppio_net::RunContext;
use doppio_process::sync::Mutex;
use doppio_proto::NetDef;
use doppio_tensor::{Device, Tensor};
use doppio_workspace::Workspace;

use super::Plan;
use super::device::DeviceFrame;
use super::frame::Frame;
use super::steps::run_steps;
use crate::engine::{Engine, Instance, held_bytes};
use crate::interface::Interface;
use crate::{InvalidInput, Predictor, PredictorOptions};

/// A model that has been imported as a graph of functions and routines.
#[derive(Debug)]
pub struct GraphModel {
    /// What to compute.
    pub graph: Graph,
    /// What each parameter of the graph must be.
    pub inputs: Vec<Port>,
    /// What each result is.
    pub outputs: Vec<Port>,
    /// Present if a run may replace some of the graph's constants.
    pub overrides: Option<Overrides>,
    /// The optimisations that only the graph's format knows. They run before the others.
    pub passes: fn(&mut Graph) -> Result<()>,
}

/// The constants that a run may replace.
pub struct Overrides {
    /// What each must be, and its default.
    pub defaults: Vec<(Port, Tensor)>,
    /// Imports the model again, with them as further parameters.
    pub import: Box<dyn Fn() -> Result<Graph> + Send + Sync>,
}

impl std::fmt::Debug for Overrides {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Overrides").field("defaults", &self.defaults).finish_non_exhaustive()
    }
}

/// Optimises and plans a graph.
pub fn load_graph(model: GraphModel, options: &PredictorOptions) -> Result<Predictor> {
    let GraphModel { mut graph, inputs, outputs, overrides, passes } = model;
    let device = if options.device.is_host() { Device::Cpu } else { options.device };
    device.check()?;
    ensure!(options.declared.is_empty(), "this model declares its own inputs");
    let defaults = overrides.iter().flat_map(|overrides| &overrides.defaults);
    let ports = Vec::from_iter(inputs.iter().chain(defaults.map(|(port, _)| port)).cloned());
    let mut names = Vec::from_iter(ports.iter().map(|port| port.name.clone()));
    let positions = names.iter().cloned().zip(0..).collect();
    let optional = names.split_off(inputs.len());
    let mut interface = Interface {
        required: names.clone(),
        inputs: names,
        optional,
        outputs: outputs.iter().map(|port| port.name.clone()).collect(),
        input_ports: ports.clone(),
        output_ports: outputs,
        ..Interface::default()
    };

    let optimize = options.optimize;
    if optimize {
        passes(&mut graph)?;
    }
    options.on_threads(|| {
        let plan = Plan::new(graph, optimize, device)?;
        // The plan that replaces defaults might not take caches.
        if overrides.is_none() {
            let caches =
                interface.inputs.iter().zip(&plan.takes_cache).filter(|(_, takes)| **takes);
            interface.caches = caches.map(|(name, _)| name.clone()).collect();
        }
        let planned =
            Planned { ports, positions, plan, overrides, general: Mutex::default(), optimize };
        Predictor::from_engine(interface, Arc::new(planned), device)
    })
}

struct Planned {
    /// The inputs, and then those that have defaults.
    ports: Vec<Port>,
    positions: HashMap<String, usize>,
    plan: Plan,
    overrides: Option<Overrides>,
    /// The plan that takes all of `ports`, once a run has needed it.
    general: Mutex<Option<Arc<Plan>>>,
    optimize: bool,
}

impl Planned {
    fn general_plan(&self, overrides: &Overrides) -> Result<Arc<Plan>> {
        if let Some(plan) = &*self.general.lock() {
            return Ok(Arc::clone(plan));
        }
        let plan = Plan::new((overrides.import)()?, self.optimize, self.plan.device)?;
        Ok(Arc::clone(self.general.lock().get_or_insert(Arc::new(plan))))
    }
}

impl Engine for Planned {
    fn net(&self) -> &NetDef {
        &self.plan.listing
    }

    fn is_pure(&self) -> bool {
        self.plan.device.is_host()
    }

    fn instantiate(self: Arc<Self>) -> Result<Box<dyn Instance>> {
        let handles = |count| Vec::from_iter((0..count).map(|_| BlobHandle::default()));
        Ok(Box::new(PlanInstance {
            inputs: handles(self.ports.len()),
            fed: vec![false; self.ports.len()],
            outputs: handles(self.plan.outputs.len()),
            frames: Mutex::new(Frames { usual: AnyFrame::new(&self.plan)?, general: None }),
            workspace: Workspace::new(),
            model: self,
        }))
    }
}

struct PlanInstance {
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
