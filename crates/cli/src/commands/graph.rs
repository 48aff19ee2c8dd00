//! `doppio graph`

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail};
use doppio::graph::Graph as Picture;
use doppio_file::write_atomically;

use crate::files::{self, NetOrPlan};
use crate::model::{FileAccess, ModelFiles, options};
use crate::{Global, terminal};

/// Draw a model or a plan
#[derive(clap::Args)]
pub(crate) struct Graph {
    #[command(flatten)]
    model: ModelFiles,
    /// An .svg or .dot file [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The format, whatever the extension [default: svg]
    #[arg(long)]
    format: Option<Format>,
    /// Load the model, and draw its net as it runs after optimisation
    #[arg(long)]
    optimized: bool,
    #[command(flatten)]
    access: FileAccess,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Svg,
    Dot,
}

impl Graph {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let format = match (self.format, self.output.as_deref().map(files::extension).as_deref()) {
            (Some(format), _) => format,
            (None, None | Some("svg")) => Format::Svg,
            (None, Some("dot" | "gv")) => Format::Dot,
            (None, Some(_)) => {
                bail!("a graph is written as .svg or .dot; for another name, give --format")
            }
        };
        let picture = self.picture(global)?;
        let text = match format {
            Format::Svg => picture.to_svg()?,
            Format::Dot => picture.to_dot(),
        };
        match self.output {
            Some(path) => write_atomically(path, |file| Ok(file.write_all(text.as_bytes())?)),
            None => terminal::print_bytes(text.as_bytes()),
        }
    }

    fn picture(&self, global: &Global) -> Result<Picture> {
        Ok(match self.model.onnx()? {
            Some(model) if self.optimized => {
                Picture::of_net(model.into_predictor_with(&options(true, global))?.net())
            }
            Some(model) => Picture::of_net(&model.outline()),
            None => match self.model.definition()?.net_or_plan()? {
                NetOrPlan::Net(net) if self.optimized => Picture::of_net(
                    self.access.predictor(self.model.init_net()?, net, true, global)?.net(),
                ),
                NetOrPlan::Net(net) => Picture::of_net(&net),
                NetOrPlan::Plan(plan) => Picture::of_plan(&plan),
            },
        })
    }
}
