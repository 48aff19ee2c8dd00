//! One module a command.

mod convert;
mod graph;
mod inspect;
mod plan;
mod profile;
mod reference;
mod run;

use anyhow::Result;

use crate::Global;
use crate::ranks::in_job;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Demo(crate::demo::Demo),
    Run(run::Run),
    Plan(plan::Plan),
    Inspect(inspect::Inspect),
    Convert(convert::Convert),
    Graph(graph::Graph),
    Profile(profile::Profile),
    Reference(reference::Reference),
}

/// An ONNX domain as it is shown. In files, the default one has no name.
fn domain_name(domain: &str) -> &str {
    if domain.is_empty() { "ai.onnx" } else { domain }
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Demo(command) => in_job(|job| command.run(global, job)),
            Self::Run(command) => command.run(global),
            Self::Plan(command) => in_job(|job| command.run(global, job)),
            Self::Inspect(command) => command.run(global),
            Self::Convert(command) => command.run(global),
            Self::Graph(command) => command.run(global),
            Self::Profile(command) => command.run(global),
            Self::Reference(command) => command.run(global),
        }
    }
}
