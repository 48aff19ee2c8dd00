//! A created net.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use doppio_process::sync::Mutex;
use doppio_proto::NetDef;
use doppio_workspace::Workspace;

use crate::executor::{self, Executor};
use crate::nesting::Nesting;
use crate::node::Node;
use crate::{Observer, RunContext};

/// Operators bound to the blobs of a workspace, ready to run many times.
pub struct Net {
    name: String,
    executor: Box<dyn Executor>,
    observers: Mutex<Vec<Arc<dyn Observer>>>,
    /// Spares an unobserved run the lock.
    has_observers: AtomicBool,
}

impl Net {
    /// Creates the operators of `def`, and their output blobs. Their inputs must exist.
    ///
    /// The workspace does not list the net; [`create_net`](crate::WorkspaceExt::create_net) does that.
    ///
    /// # Errors
    /// If the net type or an operator type is unknown, an input is missing, or an operator refuses
    /// its definition. The outputs of the operators before it have been created by then.
    pub fn new(workspace: &Workspace, def: &NetDef) -> Result<Self> {
        let create = || {
            let build = executor::find(def.r#type())?;
            check_externals(def)?;
            let nodes = def.op.iter().enumerate().map(|(position, op)| {
                Node::new(
                    workspace,
                    op,
                    position,
                    def.device_option.as_ref(),
                    &def.op[position + 1..],
                )
            });
            build(workspace, def, nodes.collect::<Result<_>>()?)
        };
        Ok(Self {
            name: def.name().to_owned(),
            executor: Nesting::enter(None, create).with_context(|| describe("net", def.name()))?,
            observers: Mutex::default(),
            has_observers: AtomicBool::new(false),
        })
    }

    /// The definition's name, which may be empty.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs every operator once. `cx` must be for the workspace that the net was created in.
    ///
    /// Runs from several threads take turns at computing, but none waits behind one that is blocked.
    ///
    /// # Errors
    /// The first failure of an operator, with the net and the operator named. Its cause is
    /// [`Cancelled`](crate::Cancelled) if the run was stopped. The net can run again afterwards.
    pub fn run(&self, cx: &RunContext) -> Result<()> {
        if self.has_observers.load(Ordering::Relaxed) {
            let observers = self.observers.lock().clone();
            self.run_in(&observers.into_iter().fold(cx.clone(), RunContext::with_observer))
        } else {
            self.run_in(cx)
        }
    }

    fn run_in(&self, cx: &RunContext) -> Result<()> {
        let start = cx.is_observed().then(Instant::now);
        let run = || {
            cx.cancel_token().check()?;
            self.executor.run(cx)
        };
        Nesting::enter(Some(std::ptr::from_ref(self).addr()), run)
            .with_context(|| describe("net", &self.name))?;
        if let Some(span) = start.map(|start| start..Instant::now()) {
            cx.observers().for_each(|observer| observer.net_finished(&self.name, span.clone()));
        }
        Ok(())
    }

    /// Has `observer` see every later run of this net.
    pub fn attach_observer(&self, observer: Arc<dyn Observer>) {
        let mut observers = self.observers.lock();
        observers.push(observer);
        self.has_observers.store(true, Ordering::Relaxed);
    }

    /// Undoes [`attach_observer`](Self::attach_observer).
    pub fn detach_observer(&self, observer: &Arc<dyn Observer>) {
        let mut observers = self.observers.lock();
        observers.retain(|attached| !Arc::ptr_eq(attached, observer));
        self.has_observers.store(!observers.is_empty(), Ordering::Relaxed);
    }
}

/// As in ``net `train` ``, or `unnamed net`.
pub(crate) fn describe(kind: &str, name: &str) -> String {
    if name.is_empty() { format!("unnamed {kind}") } else { format!("{kind} `{name}`") }
}

/// A net that declares any input must declare them all, and must be able to give its outputs.
fn check_externals(def: &NetDef) -> Result<()> {
    let mut known: HashSet<_> = def.external_input.iter().collect();
    for (position, op) in def.op.iter().enumerate() {
        for input in &op.input {
            ensure!(
                def.external_input.is_empty() || known.contains(input),
                "operator {position} ({}) reads `{input}`, which is neither an external input nor written before",
                op.r#type()
            );
        }
        known.extend(&op.output);
    }
    for output in &def.external_output {
        ensure!(
            known.contains(output),
            "external output `{output}` is neither written nor an external input"
        );
    }
    Ok(())
}

impl fmt::Debug for Net {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Net").field("name", &self.name).finish_non_exhaustive()
    }
}
