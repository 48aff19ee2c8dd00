//! `doppio convert`

use std::path::{Path, PathBuf};

use anyhow::Result;
use doppio::predictor::retarget;
use doppio::prelude::*;
use doppio::proto::__private::unknown_fields;
use doppio::proto::{BlobProto, Format, TensorProto, TensorProtos};

use crate::files::{self, File, NetOrPlan, TensorFormat};
use crate::model::{self, FileAccess};
use crate::{Global, terminal};

/// Convert a definition between binary and text, or weights between formats
#[derive(clap::Args)]
pub(crate) struct Convert {
    /// A definition, a checkpoint, or a safetensors, .npz or .npy file
    input: PathBuf,
    /// Text for .pbtxt or .prototxt; weights for .safetensors, .npz, .npy, .minidb, .lmdb or
    /// .leveldb; else binary [default: text on standard output]
    output: Option<PathBuf>,
    /// The format of a definition, whatever the extension
    #[arg(long)]
    format: Option<Encoding>,
    /// What kind of definition the input is [default: a net or a plan, by its content]
    #[arg(long)]
    kind: Option<Message>,
    #[command(flatten)]
    access: FileAccess,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Encoding {
    Binary,
    Text,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Message {
    Net,
    Plan,
    Operator,
    Tensor,
    Tensors,
    Blob,
}

impl Convert {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let file = File::read(&self.input)?;
        let is_definition = self.kind.is_some() || !file.holds_tensors();
        let weights_to = self.output.as_deref().filter(|_| self.format.is_none());
        if let Some((path, format)) =
            weights_to.and_then(|path| Some((path, TensorFormat::of(path)?)))
        {
            let tensors = if is_definition {
                let init = file.net()?;
                self.warn_of_unknown_fields::<NetDef>(&file)?;
                self.run_init_net(init)?
            } else {
                file.named_tensors()?
            };
            return format.write(path, &tensors);
        }
        if !is_definition {
            return self.write(&model::init_net_of(&file)?);
        }

        let mut definition = match self.kind {
            None => file.net_or_plan()?,
            Some(Message::Net) => NetOrPlan::Net(file.parse(NetDef::from_bytes)?),
            Some(Message::Plan) => NetOrPlan::Plan(file.parse(PlanDef::from_bytes)?),
            Some(Message::Operator) => return self.rewrite::<OperatorDef>(&file),
            Some(Message::Tensor) => return self.rewrite::<TensorProto>(&file),
            Some(Message::Tensors) => return self.rewrite::<TensorProtos>(&file),
            Some(Message::Blob) => return self.rewrite::<BlobProto>(&file),
        };
        match definition {
            NetOrPlan::Net(_) => self.warn_of_unknown_fields::<NetDef>(&file)?,
            NetOrPlan::Plan(_) => self.warn_of_unknown_fields::<PlanDef>(&file)?,
        }
        drop(file);
        if let Some(device) = global.device {
            match &mut definition {
                NetOrPlan::Net(net) => retarget(net, device),
                NetOrPlan::Plan(plan) => {
                    plan.network.iter_mut().for_each(|net| retarget(net, device))
                }
            }
        }
        match definition {
            NetOrPlan::Net(net) => self.write(&net),
            NetOrPlan::Plan(plan) => self.write(&plan),
        }
    }

    fn rewrite<T: Definition>(&self, file: &File) -> Result<()> {
        let definition = file.parse(T::from_bytes)?;
        self.warn_of_unknown_fields::<T>(file)?;
        self.write(&definition)
    }

    fn warn_of_unknown_fields<T: Definition>(&self, file: &File) -> Result<()> {
        let fields = file.parse(|bytes| Ok(unknown_fields::<T>(bytes)))?;
        if !fields.is_empty() {
            eprintln!(
                "warning: {} has unknown fields, which are dropped: {}",
                self.input.display(),
                fields.join(", ")
            );
        }
        Ok(())
    }

    fn run_init_net(&self, mut init: NetDef) -> Result<files::NamedTensors> {
        retarget(&mut init, Device::Cpu);
        let workspace = self.access.workspace();
        workspace.run_net_once(&init)?;
        Ok(files::tensors_in(&workspace))
    }

    fn write(&self, definition: &impl Definition) -> Result<()> {
        let path = self.output.as_deref().filter(|&path| path != Path::new("-"));
        let format = match self.format {
            Some(Encoding::Binary) => Format::Binary,
            Some(Encoding::Text) => Format::Text,
            None => path.map_or(Format::Text, Format::from_extension),
        };
        match path {
            Some(path) => definition.write(path, format),
            None if format == Format::Text => {
                terminal::print_bytes(definition.to_text().as_bytes())
            }
            None => terminal::print_bytes(&definition.to_binary()),
        }
    }
}
