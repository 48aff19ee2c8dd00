//! Creating and running nets through a workspace.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use doppio_proto::{NetDef, OperatorDef, PlanDef};
use doppio_workspace::Workspace;

use crate::node::Node;
use crate::{Net, PlanOptions, RunContext};

/// The methods of a [`Workspace`] that need to know what a net is.
pub trait WorkspaceExt: sealed::Sealed {
    /// Creates a net and keeps it under its name, which must be free.
    fn create_net(&self, def: &NetDef) -> Result<Arc<Net>>;

    /// Like [`create_net`](Self::create_net), after removing any net of that name.
    fn overwrite_net(&self, def: &NetDef) -> Result<Arc<Net>>;

    /// The net called `name`, if there is one.
    fn find_net(&self, name: &str) -> Option<Arc<Net>>;

    /// The net called `name`, or an error that lists those that exist.
    fn net(&self, name: &str) -> Result<Arc<Net>>;

    /// Runs the net called `name` once.
    fn run_net(&self, name: &str) -> Result<()>;

    /// Creates a net, runs it once and drops it.
    fn run_net_once(&self, def: &NetDef) -> Result<()>;

    /// Creates an operator, runs it once and drops it.
    fn run_operator_once(&self, def: &OperatorDef) -> Result<()>;

    /// Runs a plan to its end. [`RunContext::run_plan`] has options.
    fn run_plan(&self, def: &PlanDef) -> Result<()>;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for doppio_workspace::Workspace {}
}

impl WorkspaceExt for Workspace {
    fn create_net(&self, def: &NetDef) -> Result<Arc<Net>> {
        let name = def.name.as_deref().context("a net needs a name to be kept in a workspace")?;
        // Checked first too, so that a refused net creates no blobs.
        ensure!(self.find_net(name).is_none(), "net `{name}` already exists; ask to overwrite it");
        let net = Arc::new(Net::new(self, def)?);
        self.insert_any_net(name, net.clone())?;
        Ok(net)
    }

    fn overwrite_net(&self, def: &NetDef) -> Result<Arc<Net>> {
        // First, since the old net may hold something that the new one needs, such as a database.
        self.remove_net(def.name());
        self.create_net(def)
    }

    fn find_net(&self, name: &str) -> Option<Arc<Net>> {
        self.find_any_net(name)
    }

    fn net(&self, name: &str) -> Result<Arc<Net>> {
        self.find_net(name).with_context(|| {
            format!("net `{name}` does not exist; these do: {:?}", self.net_names())
        })
    }

    fn run_net(&self, name: &str) -> Result<()> {
        self.net(name)?.run(&RunContext::new(self))
    }

    fn run_net_once(&self, def: &NetDef) -> Result<()> {
        RunContext::new(self).run_net_once(def)
    }

    fn run_operator_once(&self, def: &OperatorDef) -> Result<()> {
        RunContext::new(self).run_operator_once(def)
    }

    fn run_plan(&self, def: &PlanDef) -> Result<()> {
        RunContext::new(self).run_plan(def, &PlanOptions::new())
    }
}

impl RunContext {
    /// Creates a net in this run's workspace, runs it once and drops it.
    pub fn run_net_once(&self, def: &NetDef) -> Result<()> {
        Net::new(self.workspace(), def)?.run(self)
    }

    /// Creates an operator in this run's workspace, runs it once and drops it.
    pub fn run_operator_once(&self, def: &OperatorDef) -> Result<()> {
        let mut node = Node::new(self.workspace(), def, 0, None, &[])?;
        let _fork = (!node.may_wait()).then(doppio_process::delay_fork);
        node.run(self)
    }
}
