//! Loading a predictor from an init net and a predict net.

use std::sync::Arc;

use anyhow::{Context, Result};
use doppio_net::{WorkspaceExt, find_operator};
use doppio_process::release_free_memory;
use doppio_proto::NetDef;
use doppio_tensor::Device;
use doppio_workspace::Workspace;

use super::check::{check_model, check_operators};
use super::compile::{can_optimize, compile};
use super::control::{Control, plain_ops};
use super::instance::Model;
use super::program::Program;
use super::scopes;
use crate::interface::Interface;
use crate::retarget::retarget;
use crate::{Port, Predictor, PredictorOptions, ValueType};

impl Predictor {
    /// Loads a model with the default [`PredictorOptions`].
    pub fn new(init: NetDef, predict: NetDef) -> Result<Self> {
        PredictorOptions::new().load(init, predict)
    }
}

impl PredictorOptions {
    /// Runs `init` once, and prepares `predict`. Both are consumed, as they may be large.
    ///
    /// # Errors
    /// If the nets are swapped or use an operator that this build lacks, `init` fails, an operator of
    /// `predict` refuses its definition, or there is no such device.
    pub fn load(&self, init: NetDef, predict: NetDef) -> Result<Predictor> {
        self.on_threads(|| self.load_nets(init, predict))
    }

    fn load_nets(&self, init: NetDef, mut predict: NetDef) -> Result<Predictor> {
        check_model(&init, &predict)?;
        let weights = self
            .parent
            .as_ref()
            .map_or_else(|| Workspace::with_root_folder(&self.root_folder), Workspace::child);
        weights.set_confines_files(self.confine_files);
        scopes::inline(&mut predict);
        let mut interface = Interface::of(&init, &predict, |name| weights.has_blob(name));
        initialize(&weights, init).context("init net")?;
        release_free_memory();

        // The declarations of real files are unreliable, and `interface` has replaced them.
        predict.external_input.clear();
        predict.external_output.clear();
        predict.r#type = None;
        // The passes compute with the weights, so all moves to the device only after them.
        self.device.check()?;
        retarget(&mut predict, Device::Cpu);
        check_operators(&weights, &interface, &predict)?;
        interface.infer_ports(&predict, &weights, &self.declared)?;

        let is_stateless = can_optimize(&predict, &interface, &weights);
        let is_pure = is_stateless && self.device.is_host() && only_computes(&predict);
        // A branch may run its net on other threads, and a parent's blobs may change.
        let can_replay = is_stateless
            && !self.device.is_host()
            && self.parent.is_none()
            && only_computes(&predict)
            && predict.op.iter().all(|op| Control::of(op).is_none());
        let replays_on = can_replay.then_some(self.device);
        let (mut program, fallback) = if self.optimize && is_stateless {
            compile(predict, &interface, &weights, self.device)
                .context("cannot optimise the net")?
        } else {
            let port = |name: &String| Port::new(name.clone(), ValueType::Unknown);
            interface.input_ports.extend(interface.weights.iter().map(port));
            interface.optional.append(&mut interface.weights);
            (Program::as_written(predict, &interface.outputs, &weights), None)
        };
        if !self.device.is_host() {
            program.move_to(self.device)?;
        }
        release_free_memory();
        let declared = self.declared.clone();
        let model = Model {
            interface: interface.clone(),
            program,
            fallback,
            declared,
            is_pure,
            replays_on,
        };
        Predictor::from_engine(interface, Arc::new(model), self.device)
    }
}

/// Whether no operator has a side effect, or state that matters. Exported nets keep their `Dropout`.
fn only_computes(net: &NetDef) -> bool {
    let is_pure = |name| name == "Dropout" || find_operator(name).is_ok_and(|op| op.is_pure());
    plain_ops(net).iter().all(|op| is_pure(op.r#type()))
}

/// One operator at a time, so that each weight's definition is freed as its tensor is made.
fn initialize(weights: &Workspace, mut init: NetDef) -> Result<()> {
    retarget(&mut init, Device::Cpu);
    for (position, mut op) in init.op.into_iter().enumerate() {
        op.device_option = op.device_option.or_else(|| init.device_option.clone());
        // A parent's blob is never overwritten, though it may be updated in place.
        for output in op.output.iter().filter(|&name| !op.input.contains(name)) {
            weights.create_local_blob(output);
        }
        weights.run_operator_once(&op).with_context(|| format!("step {position}"))?;
    }
    Ok(())
}
