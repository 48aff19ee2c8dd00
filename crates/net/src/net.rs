//! A created net.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use doppio_proto::NetDef;
use doppio_workspace::Workspace;
use parking_lot::{Mutex, MutexGuard};

use crate::executor::{self, Executor};
use crate::node::Node;
use crate::{Observer, RunContext};

/// Operators bound to the blobs of a workspace, ready to run many times.
pub struct Net {
    name: String,
    executor: Mutex<Box<dyn Executor>>,
    observers: Mutex<Vec<Arc<dyn Observer>>>,
}

impl Net {
    /// Creates the operators of `def`, and their output blobs. Their inputs must exist.
    ///
    /// The workspace does not list the net; [`create_net`](crate::WorkspaceExt::create_net) does that.
    pub fn new(workspace: &Workspace, def: &NetDef) -> Result<Self> {
        let create = || {
            let build = executor::find(def.r#type())?;
            check_externals(def)?;
            let nodes = def.op.iter().enumerate().map(|(position, op)| {
                Node::new(workspace, op, position, def.device_option.as_ref())
            });
            build(workspace, def, nodes.collect::<Result<_>>()?)
        };
        let executor = create().with_context(|| describe(def.name()))?;
        Ok(Self {
            name: def.name().to_owned(),
            executor: Mutex::new(executor),
            observers: Mutex::default(),
        })
    }

    /// The definition's name, which may be empty.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs every operator once. `cx` must be for the workspace that the net was created in.
    ///
    /// Runs from several threads take turns.
    pub fn run(&self, cx: &RunContext) -> Result<()> {
        let observed = self.with_own_observers(cx);
        let cx = observed.as_ref().unwrap_or(cx);
        let start = cx.is_observed().then(Instant::now);
        self.take_turn(cx)
            .and_then(|mut executor| executor.run(cx))
            .with_context(|| describe(&self.name))?;
        if let Some(span) = start.map(|start| start..Instant::now()) {
            cx.observers().for_each(|observer| observer.net_finished(&self.name, span.clone()));
        }
        Ok(())
    }

    /// Has `observer` see every later run of this net.
    pub fn attach_observer(&self, observer: Arc<dyn Observer>) {
        self.observers.lock().push(observer);
    }

    /// Undoes [`attach_observer`](Self::attach_observer).
    pub fn detach_observer(&self, observer: &Arc<dyn Observer>) {
        self.observers.lock().retain(|attached| !Arc::ptr_eq(attached, observer));
    }

    fn with_own_observers(&self, cx: &RunContext) -> Option<RunContext> {
        let observers = self.observers.lock();
        (!observers.is_empty())
            .then(|| observers.iter().cloned().fold(cx.clone(), RunContext::with_observer))
    }

    fn take_turn(&self, cx: &RunContext) -> Result<MutexGuard<'_, Box<dyn Executor>>> {
        loop {
            if let Some(executor) = self.executor.try_lock_for(Duration::from_millis(20)) {
                return Ok(executor);
            }
            cx.cancel_token().check()?;
        }
    }
}

fn describe(name: &str) -> String {
    if name.is_empty() { "unnamed net".to_owned() } else { format!("net `{name}`") }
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
