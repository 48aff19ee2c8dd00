//! Plans: steps that run nets in loops, side by side and in the background.

mod check;
mod options;
mod step;
mod supervisor;
mod threads;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use doppio_process::sync::Mutex;
use doppio_proto::PlanDef;
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;
pub use options::{PlanOptions, Progress};

use self::check::{NetDefs, check_plan};
use self::step::Step;
use self::supervisor::Supervisor;
use crate::net::describe;
use crate::panics::catching_panics;
use crate::watch::Watch;
use crate::{Net, RunContext, WorkspaceExt};

impl RunContext {
    /// Runs a plan's steps in order, in this run's workspace, where its nets then stay.
    ///
    /// ```
    /// use std::sync::mpsc;
    ///
    /// use doppio_net::{PlanOptions, RunContext};
    /// use doppio_proto::{ExecutionStep, NetDef, PlanDef};
    /// use doppio_workspace::Workspace;
    ///
    /// let step = ExecutionStep::new("loop").with_nets(["net"]).with_iterations(1000);
    /// let plan = PlanDef::new("plan").with_net(NetDef::new("net")).with_step(step);
    /// let (done, progress) = mpsc::channel();
    /// let options = PlanOptions::new()
    ///     .should_continue(|iteration| iteration < 3)
    ///     .on_progress(move |step| done.send(step.done()).unwrap());
    /// RunContext::new(&Workspace::new()).run_plan(&plan, &options)?;
    /// assert!(progress.try_iter().eq([1, 2, 3]));
    /// # anyhow::Ok(())
    /// ```
    ///
    /// # Errors
    /// The first failure, which cancels all else, once every thread has ended. Its cause is
    /// [`Cancelled`](crate::Cancelled) or [`Stalled`](crate::Stalled) if the plan was stopped.
    pub fn run_plan(&self, def: &PlanDef, options: &PlanOptions) -> Result<()> {
        run(self, def, options).with_context(|| describe("plan", def.name()))
    }
}

fn run(cx: &RunContext, def: &PlanDef, options: &PlanOptions) -> Result<()> {
    let nets = check_plan(def)?;
    let supervisor = Arc::new(Supervisor::new(options)?);
    let plan = Plan {
        stale_nets: Mutex::new(nets.keys().copied().collect()),
        nets,
        options,
        workspace: cx.workspace(),
        watch: &supervisor.watch,
        threads: AtomicUsize::new(0),
        workspaces: AtomicI32::new(0),
    };
    let polled = Arc::clone(&supervisor);
    let cancel = cx.cancel_token().polling_child(move || polled.should_cancel());
    let cx = cx.clone().with_cancel_token(cancel);
    supervisor.conclude(def.execution_step.iter().try_for_each(|def| {
        let step = Step::new(&plan, def, cx.workspace(), 0)?;
        let cx = step.on_own_thread(&cx);
        let _working = cx.working();
        catching_panics(|| step.run(&cx))
    }))
}

/// What the steps of one run share.
struct Plan<'a> {
    nets: NetDefs<'a>,
    /// The names under which `workspace` may still have a net from before.
    stale_nets: Mutex<HashSet<&'a str>>,
    options: &'a PlanOptions,
    workspace: &'a Workspace,
    watch: &'a Arc<Watch>,
    threads: AtomicUsize,
    workspaces: AtomicI32,
}

impl Plan<'_> {
    /// The net that all steps in `workspace` share under this name.
    fn net(&self, workspace: &Workspace, name: &str) -> Result<Arc<Net>> {
        if workspace == self.workspace && self.stale_nets.lock().remove(name) {
            workspace.remove_net(name);
        }
        if let Some(net) = workspace.find_net(name) {
            return Ok(net);
        }
        let net = Arc::new(Net::new(workspace, self.nets[name])?);
        workspace.insert_any_net(name, net.clone())?;
        Ok(net)
    }

    /// A child workspace, with an id that is unique among nodes if the parent knows its node.
    fn child_of(&self, parent: &Workspace) -> Result<Workspace> {
        const PER_NODE: i32 = 1 << 16;
        let child = parent.child();
        if let Some(node) = parent.find_blob("NODE_ID") {
            let node = node.read().tensor().and_then(Tensor::item::<i32>).context("`NODE_ID`")?;
            let number = self.workspaces.fetch_add(1, Ordering::Relaxed);
            ensure!(number < PER_NODE, "a node cannot number more than {PER_NODE} workspaces");
            let id = Tensor::scalar(node.wrapping_mul(PER_NODE) + number);
            child.create_local_blob("GLOBAL_WORKSPACE_ID").write().set(id);
        }
        Ok(child)
    }
}
