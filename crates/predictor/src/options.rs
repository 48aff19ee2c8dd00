//! Loading a predictor.

use std::path::PathBuf;

use anyhow::{Context, Result};
use doppio_net::WorkspaceExt;
use doppio_process::release_free_memory;
use doppio_proto::NetDef;
use doppio_tensor::Device;
use doppio_workspace::Workspace;

use crate::Predictor;
use crate::caffe2::scopes;
use crate::check::{check_model, check_operators};
use crate::compile::{can_optimize, compile};
use crate::interface::Interface;
use crate::program::Program;
use crate::retarget::retarget;

/// How to load a [`Predictor`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PredictorOptions {
    optimize: bool,
    device: Device,
    root_folder: PathBuf,
    confine_files: bool,
    parent: Option<Workspace>,
}

impl Default for PredictorOptions {
    fn default() -> Self {
        Self {
            optimize: true,
            device: Device::Cpu,
            root_folder: ".".into(),
            confine_files: true,
            parent: None,
        }
    }
}

impl PredictorOptions {
    /// Optimised, on the CPU, and confined to files under the current folder.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether to fold, fuse, change layouts and reuse memory. If not, weights can be fed too.
    pub fn optimize(self, optimize: bool) -> Self {
        Self { optimize, ..self }
    }

    /// Where to run, whatever device the nets were saved for.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// The folder that the model's own paths start from. A parent's takes its place.
    pub fn root_folder(self, root_folder: impl Into<PathBuf>) -> Self {
        Self { root_folder: root_folder.into(), ..self }
    }

    /// Whether to refuse the model any file outside the root folder.
    pub fn confine_files(self, confine_files: bool) -> Self {
        Self { confine_files, ..self }
    }

    /// A workspace whose blobs the model may read. On the CPU, each run sees their present values;
    /// once a weight there has changed, the model runs without optimisation.
    pub fn parent(self, parent: &Workspace) -> Self {
        Self { parent: Some(parent.clone()), ..self }
    }

    /// Runs `init` once, and prepares `predict`. Both are consumed, as they may be large.
    ///
    /// # Errors
    /// If the nets are swapped or use an operator that this build lacks, `init` fails, an operator of
    /// `predict` refuses its definition, or there is no such device.
    pub fn load(&self, init: NetDef, mut predict: NetDef) -> Result<Predictor> {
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

        let (mut program, fallback) =
            if self.optimize && can_optimize(&predict, &interface, &weights) {
                compile(predict, &interface, &weights, self.device)
                    .context("cannot optimise the net")?
            } else {
                interface.optional.append(&mut interface.weights);
                (Program::as_written(predict, &interface.outputs, &weights), None)
            };
        if !self.device.is_host() {
            program.move_to(self.device)?;
        }
        release_free_memory();
        Predictor::from_parts(interface, program, fallback, self.device)
    }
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
