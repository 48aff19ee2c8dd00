//! The options that say which model to load, and how.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use doppio::ops::storage;
use doppio::predictor::{Predictor, PredictorOptions};
use doppio::prelude::*;

use crate::Global;
use crate::files::{self, File, Kind};

#[derive(clap::Args)]
pub(crate) struct ModelFiles {
    /// The definition, in binary or text, or a database that holds a whole model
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
    if matches!(file.kind(), Kind::Other | Kind::Image) {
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
        PredictorOptions::new()
            .optimize(optimize)
            .device(global.device.unwrap_or_default())
            .root_folder(&self.root)
            .confine_files(!self.allow_any_path)
            .load(init.unwrap_or_default(), net)
    }
}
