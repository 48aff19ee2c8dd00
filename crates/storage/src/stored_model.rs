//! Models that Python's `predictor_exporter` saved in one database.
//!
//! Such a database is a checkpoint of the parameters, and of one string that holds three nets:
//!
//! | net | job | here |
//! | --- | --- | --- |
//! | global init | loads the parameters from the same database | each `Load` becomes fills |
//! | predict init | fills the inputs and outputs with zeros, only so that they exist | those fills go |
//! | predict | computes | stays |

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use doppio_proto::{BlobProto, Definition, NetDef, OperatorDef};
use doppio_workspace::Workspace;
use prost::Message;

use crate::checkpoint::Selection;
use crate::export::fills;
use crate::{DbCursor, DbType};

const DESCRIPTION_KEY: &[u8] = b"!!META_NET_DEF";
const READER: &str = "!!PREDICTOR_DBREADER";
const PREDICT_NET: &str = "PREDICT_NET_TYPE";

/// The nets of Caffe2's `MetaNetDef`. Its other fields repeat what they say.
#[derive(Message)]
struct Description {
    #[prost(message, repeated, tag = "2")]
    nets: Vec<NamedNet>,
}

#[derive(Message)]
struct NamedNet {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "vec", tag = "2")]
    net: Vec<u8>,
}

/// A model in one database, as Python's `predictor_exporter.save_to_db` writes it.
#[derive(Clone, Debug)]
pub struct StoredModel {
    path: PathBuf,
    global_init: NetDef,
    predict_init: NetDef,
    predict: NetDef,
}

impl StoredModel {
    /// Reads the nets of the model at `path`, but not yet its parameters.
    ///
    /// # Errors
    /// If the database is missing or damaged, or holds no model.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::find(path)?.with_context(|| {
            format!("database {} holds no model of `predictor_exporter`", path.display())
        })
    }

    /// Like [`open`](Self::open), but gives `None` for a database that holds no model.
    ///
    /// # Errors
    /// If the database is missing or damaged.
    pub fn find(path: impl AsRef<Path>) -> Result<Option<Self>> {
        let path = path.as_ref();
        for record in DbCursor::open(path, DbType::of(path))? {
            let record = record?;
            if record.key == DESCRIPTION_KEY {
                let context = || format!("cannot read the model in {}", path.display());
                return Self::parse(path, &record.value).map(Some).with_context(context);
            }
        }
        Ok(None)
    }

    fn parse(path: &Path, blob: &[u8]) -> Result<Self> {
        let nets = Description::decode(BlobProto::from_binary(blob)?.content())?.nets;
        // The keys of a model that has a name end in it.
        let suffixes =
            Vec::from_iter(nets.iter().filter_map(|net| net.key.strip_prefix(PREDICT_NET)));
        let suffix = match suffixes[..] {
            [only] => only,
            _ if suffixes.contains(&"") => "",
            _ => bail!("expected one predict net, found {}", suffixes.len()),
        };
        let net = |kind: &str| {
            let entry = nets.iter().find(|net| net.key.strip_prefix(kind) == Some(suffix));
            NetDef::from_binary(entry.map_or(&[], |entry| &entry.net)).context(kind.to_owned())
        };
        Ok(Self {
            path: path.to_owned(),
            global_init: net("GLOBAL_INIT_NET_TYPE")?,
            predict_init: net("PREDICT_INIT_NET_TYPE")?,
            predict: net(PREDICT_NET)?,
        })
    }

    /// The net that computes.
    pub fn predict_net(&self) -> &NetDef {
        &self.predict
    }

    /// Reads the parameters, and gives a net that makes them without the database.
    ///
    /// # Errors
    /// If a parameter is missing or damaged, or is what no fill operator can give exactly.
    pub fn init_net(&self) -> Result<NetDef> {
        let mut init = NetDef::new("init");
        for op in &self.global_init.op {
            if op.r#type() == "Load" && op.input == [READER] {
                init.op.extend(self.fills_for(op)?);
            } else {
                init.op.push(op.clone());
            }
        }

        let mut unneeded = self.blobs_without_initial_value();
        init.op.iter().flat_map(|op| &op.output).for_each(|name| _ = unneeded.remove(name));
        for op in &self.predict_init.op {
            let is_placeholder = op.r#type() == "ConstantFill"
                && matches!(&op.output[..], [name] if unneeded.remove(name));
            if !is_placeholder {
                init.op.push(op.clone());
            }
        }
        Ok(init)
    }

    fn fills_for(&self, load: &OperatorDef) -> Result<Vec<OperatorDef>> {
        let loads_all = load.get_arg("load_all")?.unwrap_or(false);
        let stored_names =
            load.get_arg("source_blob_names")?.unwrap_or_else(|| load.output.clone());
        let selection = Selection {
            names: (!loads_all).then(|| stored_names.iter().cloned().collect()),
            ..Selection::default()
        };
        // A stored reader may not lead to other folders.
        let workspace = Workspace::new();
        workspace.set_confines_files(true);
        let cursor = DbCursor::open(&self.path, DbType::of(&self.path))?;
        let mut blobs = selection.read([cursor], &workspace, || Ok(()))?;

        let stored_name_of: BTreeMap<_, _> = if loads_all {
            let parameters = blobs.keys().filter(|name| name.as_bytes() != DESCRIPTION_KEY);
            parameters.map(|name| (name.clone(), name.clone())).collect()
        } else {
            load.output.iter().cloned().zip(stored_names).collect()
        };
        let mut ops = Vec::new();
        for (name, stored_name) in stored_name_of {
            let context = || format!("cannot load `{stored_name}` from {}", self.path.display());
            let blob = blobs.remove(&stored_name).context("it is missing").with_context(context)?;
            ops.extend(fills(&name, &blob).with_context(context)?);
        }
        Ok(ops)
    }

    /// The inputs, which the caller feeds, and the outputs that the predict net writes before it
    /// reads them. A blob that the predict init net reads is not among them.
    fn blobs_without_initial_value(&self) -> HashSet<&String> {
        let mut written = HashSet::new();
        let mut read_first = HashSet::new();
        for op in self.predict.all_ops() {
            read_first.extend(op.input.iter().filter(|name| !written.contains(name)));
            written.extend(&op.output);
        }
        let outputs = self.predict.external_output.iter().filter(|name| !read_first.contains(name));
        let mut blobs: HashSet<_> = outputs.chain(&self.predict.external_input).collect();
        self.predict_init
            .op
            .iter()
            .flat_map(|op| &op.input)
            .for_each(|name| _ = blobs.remove(name));
        blobs
    }
}
