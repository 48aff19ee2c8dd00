//! The options that say which model to load, and how.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use doppio::onnx::{Model, Port, ValueType};
use doppio::ops::storage;
use doppio::predictor::{Predictor, PredictorOptions};
use doppio::prelude::*;

use crate::Global;
use crate::files::image::ImageOptions;
use crate::files::{self, File};

#[derive(clap::Args)]
pub(crate) struct ModelFiles {
    /// An ONNX model, a definition in binary or text, or a database that holds a whole model
    #[arg(required_unless_present = "net", value_name = "FILE")]
    file: Option<PathBuf>,
    /// Another way to give FILE
    #[arg(long, conflicts_with = "file", value_name = "FILE")]
    net: Option<PathBuf>,
    /// The weights: an init net, a checkpoint, or a safetensors or .npz file
    #[arg(long, value_name = "FILE")]
    init: Option<PathBuf>,
}

impl ModelFiles {
    pub(crate) fn path(&self) -> Result<&Path> {
        self.file.as_deref().or(self.net.as_deref()).context("no file was given")
    }

    /// The model, if the file is in ONNX's format.
    pub(crate) fn onnx(&self) -> Result<Option<Model>> {
        if !files::is_onnx(self.path()?)? {
            return Ok(None);
        }
        ensure!(self.init.is_none(), "an ONNX model has its own weights, and takes no --init");
        Model::open(self.path()?).map(Some)
    }

    pub(crate) fn definition(&self) -> Result<File> {
        File::read(self.path()?)
    }

    /// The init net. Weights in another format get one made for them.
    pub(crate) fn init_net(&self) -> Result<Option<NetDef>> {
        match &self.init {
            Some(path) => init_net_of(&File::read(path)?).map(Some),
            None => files::stored_model(self.path()?)?.map(|model| model.init_net()).transpose(),
        }
    }
}

pub(crate) fn init_net_of(file: &File) -> Result<NetDef> {
    if !file.holds_tensors() {
        return file.net();
    }
    if let Some(model) = file.stored_model()? {
        return model.init_net();
    }
    let weights = files::workspace_of(file.named_tensors()?);
    storage::init_net(&weights, weights.blob_names())
}

/// Which files the definition's own operators may use.
#[derive(clap::Args)]
pub(crate) struct FileAccess {
    /// The folder in which operators may read and write files
    #[arg(long, default_value = ".", value_name = "FOLDER")]
    root: PathBuf,
    /// Let operators use files outside that folder
    #[arg(long)]
    allow_any_path: bool,
}

impl FileAccess {
    pub(crate) fn workspace(&self) -> Workspace {
        let workspace = Workspace::with_root_folder(&self.root);
        workspace.set_confines_files(!self.allow_any_path);
        workspace
    }

    pub(crate) fn predictor(
        &self,
        init: Option<NetDef>,
        net: NetDef,
        optimize: bool,
        global: &Global,
    ) -> Result<Predictor> {
        options(optimize, global)
            .root_folder(&self.root)
            .confine_files(!self.allow_any_path)
            .load(init.unwrap_or_default(), net)
    }
}

pub(crate) fn options(optimize: bool, global: &Global) -> PredictorOptions {
    PredictorOptions::new().optimize(optimize).device(global.device.unwrap_or_default())
}

/// A model that is ready to run, and what it says about its inputs.
pub(crate) struct Loaded {
    pub(crate) predictor: Predictor,
    /// For a net, its [`first_readers`].
    pub(crate) readers: Vec<OperatorDef>,
    /// For an ONNX model, its inputs and then those that have defaults.
    pub(crate) ports: Vec<Port>,
    /// Whether each output gives one result, of the same name.
    pub(crate) gives_tensors: bool,
}

impl Loaded {
    pub(crate) fn from_onnx(model: Model, optimize: bool, global: &Global) -> Result<Self> {
        let is_tensor = |port: &Port| matches!(port.value_type, ValueType::Tensor(..));
        Ok(Self {
            readers: Vec::new(),
            ports: [model.inputs(), model.optional_inputs()].concat(),
            gives_tensors: model.outputs().iter().all(is_tensor),
            predictor: model.into_predictor_with(&options(optimize, global))?,
        })
    }

    pub(crate) fn from_net(
        net: NetDef,
        files: &ModelFiles,
        access: &FileAccess,
        optimize: bool,
        global: &Global,
    ) -> Result<Self> {
        Ok(Self {
            readers: first_readers(&net),
            ports: Vec::new(),
            gives_tensors: true,
            predictor: access.predictor(files.init_net()?, net, optimize, global)?,
        })
    }

    /// How to read a picture for the input `name`.
    pub(crate) fn picture_options(&self, given: &ImageOptions, name: &str) -> ImageOptions {
        match self.declared(name) {
            Some(declared) => given.for_declared(declared),
            None => {
                given.for_reader(self.readers.iter().find(|op| op.input.iter().any(|n| n == name)))
            }
        }
    }

    pub(crate) fn declared(&self, name: &str) -> Option<&ValueType> {
        self.ports.iter().find(|port| port.name == name).map(|port| &port.value_type)
    }
}

/// The operators of `net` that read a blob from outside it as their first input.
fn first_readers(net: &NetDef) -> Vec<OperatorDef> {
    let mut seen = HashSet::new();
    let is_first = |op: &&'_ OperatorDef| {
        let first = op.input.first().is_some_and(|name| seen.insert(name.clone()));
        seen.extend(op.output.iter().cloned());
        first
    };
    net.op.iter().filter(is_first).cloned().collect()
}
