//! Loading a predictor from a graph.
//!
//! An input with a default counts as a constant, so that passes can fold and pack it. The first run
//! that replaces one makes a second plan, in which all of them are inputs.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use doppio_graph::{Graph, Port};
use doppio_process::sync::Mutex;
use doppio_proto::NetDef;
use doppio_tensor::{Device, Tensor};

use super::Plan;
use super::instance::PlanInstance;
use crate::engine::{Engine, Instance};
use crate::interface::Interface;
use crate::{Predictor, PredictorOptions};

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

pub(super) struct Planned {
    /// The inputs, and then those that have defaults.
    pub(super) ports: Vec<Port>,
    pub(super) positions: HashMap<String, usize>,
    pub(super) plan: Plan,
    pub(super) overrides: Option<Overrides>,
    /// The plan that takes all of `ports`, once a run has needed it.
    general: Mutex<Option<Arc<Plan>>>,
    optimize: bool,
}

impl Planned {
    pub(super) fn general_plan(&self, overrides: &Overrides) -> Result<Arc<Plan>> {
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
        Ok(Box::new(PlanInstance::new(self)?))
    }
}
