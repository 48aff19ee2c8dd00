//! Net types: the ways to run a list of operators.

mod graph;
mod hook;
mod parallel;
mod refcount;
mod sequential;
mod task;

use anyhow::{Result, bail};
use doppio_proto::NetDef;
use doppio_workspace::Workspace;
pub use hook::ChainHook;

use crate::RunContext;
use crate::node::Node;

pub(crate) trait Executor: Send + Sync {
    fn run(&self, cx: &RunContext) -> Result<()>;
}

type Build = fn(&Workspace, &NetDef, Vec<Node>) -> Result<Box<dyn Executor>>;

struct NetType {
    names: &'static [&'static str],
    build: Build,
}

inventory::collect!(NetType);

/// What builds the executor of the net type `name`.
pub(crate) fn find(name: &str) -> Result<Build> {
    let name = if name.is_empty() { "simple" } else { name };
    if let Some(net_type) =
        inventory::iter::<NetType>().find(|net_type| net_type.names.contains(&name))
    {
        return Ok(net_type.build);
    }
    let mut known: Vec<_> =
        inventory::iter::<NetType>().flat_map(|net_type| net_type.names).copied().collect();
    known.sort_unstable();
    bail!("unknown net type `{name}`; expected one of {}", known.join(", "))
}
