//! The kinds of file that the program reads, which it tells apart by their content.

pub(crate) mod idx;
pub(crate) mod image;
pub(crate) mod labels;
mod npy;
mod npz;
mod tensor_format;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use doppio::ops::storage::{self, DbType, StoredModel};
use doppio::prelude::*;
use doppio::proto::__private::read_file;

pub(crate) use self::tensor_format::TensorFormat;

pub(crate) type NamedTensors = Vec<(String, Tensor)>;

/// A file that has been read, and told apart from the other kinds.
pub(crate) struct File {
    path: PathBuf,
    bytes: Vec<u8>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Npy,
    Npz,
    Safetensors,
    Checkpoint,
    Image,
    /// A definition, or nothing known.
    Other,
}

pub(crate) enum NetOrPlan {
    Net(NetDef),
    Plan(PlanDef),
}

impl File {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let (bytes, kind) = if is_sorted_database(path) {
            (Vec::new(), Kind::Checkpoint)
        } else {
            let bytes = read_file(path).with_context(|| cannot_read(path))?;
            let kind = kind_of(&bytes);
            (bytes, kind)
        };
        Ok(Self { path: path.to_owned(), bytes, kind })
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    /// Whether it is an array, an archive of them, or a database.
    pub(crate) fn holds_tensors(&self) -> bool {
        !matches!(self.kind, Kind::Image | Kind::Other)
    }

    /// Runs a parser on the contents, and names the file in its error.
    pub(crate) fn parse<T>(&self, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        parse(&self.bytes).with_context(|| cannot_read(&self.path))
    }

    pub(crate) fn array(&self) -> Result<Tensor> {
        self.parse(|mut bytes| npy::read(&mut bytes))
    }

    pub(crate) fn named_tensors(&self) -> Result<NamedTensors> {
        match self.kind {
            Kind::Npz => self.parse(npz::read),
            Kind::Safetensors => self.parse(doppio::safetensors::from_bytes),
            Kind::Checkpoint => Ok(tensors_in(&self.checkpoint()?)),
            Kind::Npy => {
                let name = self.path.file_stem().unwrap_or_default().to_string_lossy();
                Ok(vec![(name.into_owned(), self.array()?)])
            }
            Kind::Image | Kind::Other => {
                self.parse(|bytes| match doppio_file::foreign_format(bytes) {
                    Some(what) => bail!("it is {what}"),
                    None => {
                        bail!("it is not an .npy, .npz, safetensors, checkpoint, PNG or JPEG file")
                    }
                })
            }
        }
    }

    /// A workspace with the checkpoint's blobs. Readers in it may not name other folders.
    pub(crate) fn checkpoint(&self) -> Result<Workspace> {
        let workspace = Workspace::new();
        workspace.set_confines_files(true);
        storage::load(&workspace, &self.path, DbType::of(&self.path))?;
        Ok(workspace)
    }

    pub(crate) fn stored_model(&self) -> Result<Option<StoredModel>> {
        stored_model(&self.path)
    }

    pub(crate) fn net_or_plan(&self) -> Result<NetOrPlan> {
        if let Some(model) = self.stored_model()? {
            return Ok(NetOrPlan::Net(model.predict_net().clone()));
        }
        self.parse(|bytes| {
            match self.kind {
                Kind::Checkpoint => {
                    bail!("it is a database with no net; `doppio convert` makes an init net of a checkpoint")
                }
                Kind::Safetensors => {
                    bail!("it holds only weights; `doppio convert` makes an init net of them")
                }
                _ => {}
            }
            // A binary plan can pass for a net, but then its operators have no type.
            let net = NetDef::from_bytes(bytes);
            let is_sound = |net: &NetDef| {
                net.op.iter().all(|op| op.r#type.is_some())
                    && !net.r#type().contains(char::is_control)
            };
            if net.as_ref().is_ok_and(is_sound) {
                return net.map(NetOrPlan::Net);
            }
            match (net, PlanDef::from_bytes(bytes)) {
                (_, Ok(plan)) if plan.network.len() + plan.execution_step.len() > 0 => {
                    Ok(NetOrPlan::Plan(plan))
                }
                (Err(error), Err(in_plan)) if error.to_string().contains("like a plan") => {
                    Err(in_plan)
                }
                (net, _) => net.map(NetOrPlan::Net),
            }
        })
    }

    pub(crate) fn net(&self) -> Result<NetDef> {
        match self.net_or_plan()? {
            NetOrPlan::Net(net) => Ok(net),
            NetOrPlan::Plan(_) => {
                bail!("{} is a plan, not a net; run it with `doppio plan`", self.path.display())
            }
        }
    }
}

/// Whether there is an LMDB or a LevelDB at `path`.
pub(crate) fn is_sorted_database(path: &Path) -> bool {
    match DbType::of(path) {
        DbType::Lmdb => path.is_file() || path.join("data.mdb").is_file(),
        other => other == DbType::LevelDb,
    }
}

/// The model at `path`, if that is a database that `predictor_exporter` saved.
pub(crate) fn stored_model(path: &Path) -> Result<Option<StoredModel>> {
    let is_database = is_sorted_database(path) || kind_of(&start_of(path)?) == Kind::Checkpoint;
    if is_database { StoredModel::find(path) } else { Ok(None) }
}

/// Whether `path` is meant as an ONNX model. That starts with a number, its version, where a net or
/// a plan starts with text. The extension counts too, so that a damaged one gets a fitting error.
pub(crate) fn is_onnx(path: &Path) -> Result<bool> {
    const NUMBER_IN_FIRST_FIELD: u8 = 8;
    let start = start_of(path)?;
    let has_version = start.first() == Some(&NUMBER_IN_FIRST_FIELD);
    let is_named = matches!(extension(path).as_str(), "onnx" | "ort");
    Ok(is_named || (has_version && kind_of(&start) == Kind::Other))
}

/// Enough of a file to tell its kind. It is empty for a pipe, whose contents reading would take.
fn start_of(path: &Path) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    if path.is_file() {
        let read = fs::File::open(path).and_then(|file| file.take(16).read_to_end(&mut start));
        read.with_context(|| cannot_read(path))?;
    }
    Ok(start)
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

fn kind_of(bytes: &[u8]) -> Kind {
    match bytes {
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Kind::Npy,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Kind::Npz,
        [0x89, b'P', b'N', b'G', ..] | [0xff, 0xd8, 0xff, ..] => Kind::Image,
        // Both start with a length: that of a JSON header, or of the first record's key.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Kind::Safetensors,
        [_, _, 0, 0, _, _, _, _, _, ..] => Kind::Checkpoint,
        _ => Kind::Other,
    }
}

/// Every tensor of a workspace. Other blobs, such as an optimizer's mutex, are left out with a note.
pub(crate) fn tensors_in(workspace: &Workspace) -> NamedTensors {
    let mut tensors = Vec::new();
    for name in workspace.blob_names() {
        match workspace.fetch(&name) {
            Ok(tensor) => tensors.push((name, tensor)),
            Err(error) => {
                eprintln!("note: leaving out {}", crate::terminal::printable(&format!("{error:#}")))
            }
        }
    }
    tensors
}

pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub(crate) fn workspace_of(tensors: impl IntoIterator<Item = (String, Tensor)>) -> Workspace {
    let workspace = Workspace::new();
    tensors.into_iter().for_each(|(name, tensor)| workspace.feed(&name, tensor));
    workspace
}
