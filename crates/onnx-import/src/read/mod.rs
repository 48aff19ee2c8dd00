//! From the bytes of a file to a [`ModelDef`].
//!
//! The file is mapped while it is read. Each tensor in it is copied out and its pages are given
//! back, so a load holds the weights once and the file may be replaced afterwards. External data
//! stays mapped, and is read where it lies, until a tensor is packed or folded away.

mod files;
mod graph;
mod order;
mod sparse;
mod tensor;
pub(crate) mod types;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use prost::bytes::Bytes;

use self::files::{Files, Mapping};
use self::graph::{opsets, text};
use crate::proto::ModelProto;
use crate::{Metadata, ModelDef};

/// Before this version of the format every initializer had to be listed as an input, so that
/// listing one did not offer it to callers.
const FIRST_WITH_OPTIONAL_INPUTS: i64 = 4;

impl ModelDef {
    /// Reads a file, and maps the external data in its folder.
    pub fn open(path: &Path) -> Result<Self> {
        let read = || {
            let mapping = Mapping::open(path)?;
            let files = Files::beside(path, mapping.clone())?;
            read(Bytes::from_owner(mapping), files)
        };
        read().with_context(|| format!("cannot read the ONNX model {}", path.display()))
    }

    /// Reads the contents of a file, whose external data is in `folder`.
    pub fn from_bytes(bytes: &[u8], folder: Option<&Path>) -> Result<Self> {
        let files = folder.map_or_else(|| Ok(Files::default()), Files::within);
        files.and_then(|files| read(bytes, files)).context("cannot read the ONNX model")
    }
}

fn read(bytes: impl prost::bytes::Buf, mut files: Files) -> Result<ModelDef> {
    ensure!(bytes.has_remaining(), "it is empty");
    if let Some(what) = doppio_file::foreign_format(bytes.chunk()) {
        bail!("it is {what}");
    }
    ensure!(
        bytes.chunk().get(4..8) != Some(b"ORTM"),
        "it is in ONNX Runtime's own format; give the .onnx file that it was made from"
    );
    let model =
        ModelProto::decode(bytes).context("it is truncated, damaged or of another format")?;
    let graph = model.graph.context("it has no graph, so it is truncated or of another format")?;
    let mut metadata = Metadata {
        ir_version: model.ir_version,
        opsets: opsets(model.opset_import),
        producer: model.producer_name,
        domain: model.domain,
        version: model.model_version,
        description: text(&model.doc_string),
        graph_name: graph.name.clone(),
        graph_description: text(&graph.doc_string),
        properties: model.metadata_props.into_iter().map(|at| (at.key, text(&at.value))).collect(),
    };
    if metadata.opsets.is_empty() {
        // The first two versions of the format had no opsets.
        ensure!(model.ir_version < 3, "it names no opset, so it may be truncated");
        metadata.opsets.insert(String::new(), 1);
    }

    let mut graph = files.graph(graph)?;
    if model.ir_version < FIRST_WITH_OPTIONAL_INPUTS {
        graph.optional_inputs.clear();
    }
    let function = |function| files.function(function, &metadata.opsets);
    let functions = model.functions.into_iter().map(function).collect::<Result<_>>()?;
    Ok(ModelDef { metadata, graph, functions })
}
