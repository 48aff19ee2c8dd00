//! Operators that run one after another, shared by overlapping runs of their net.
//!
//! A fork waits for an operator that computes, and goes ahead between two of them, so the child can
//! run the task from its start. It does not wait for an operator that may block: the child finds
//! that instance in use, and makes another.

use std::time::Duration;

use anyhow::Result;
use doppio_process::sync::{Mutex, MutexGuard};
use doppio_process::{allow_fork, fork_is_waiting};
use doppio_proto::{DeviceOption, NetDef, OperatorDef};

use crate::RunContext;
use crate::node::Node;

/// Asking a polling token reads the clock, which costs as much as a small operator.
const OPERATORS_PER_POLL: usize = 16;

pub(super) enum Task {
    /// Operators that never wait, so runs can take turns.
    Compute(Mutex<Vec<Node>>),
    Wait(Box<Waiting>),
}

/// An operator that may block. A run that finds it in use makes another instance.
pub(super) struct Waiting {
    /// A fork does not wait for its holder, so it is a plain lock, which is only ever tried.
    first: std::sync::Mutex<Node>,
    others: Mutex<Vec<Node>>,
    def: OperatorDef,
    position: usize,
    net_device: Option<DeviceOption>,
}

impl Task {
    /// `nodes` are one that may wait, or any number that do not.
    pub(super) fn new(net: &NetDef, mut nodes: Vec<Node>) -> Self {
        let Some(node) = nodes.pop_if(|node| node.may_wait()) else {
            return Self::Compute(Mutex::new(nodes));
        };
        let position = node.label.position;
        Self::Wait(Box::new(Waiting {
            first: node.into(),
            others: Mutex::default(),
            def: net.op[position].clone(),
            position,
            net_device: net.device_option.clone(),
        }))
    }

    pub(super) fn may_wait(&self) -> bool {
        matches!(self, Self::Wait(_))
    }

    #[inline]
    pub(super) fn run(&self, cx: &RunContext) -> Result<()> {
        match self {
            Self::Compute(nodes) => compute(nodes, cx),
            Self::Wait(waiting) => {
                cx.cancel_token().check_flags()?;
                match waiting.first.try_lock() {
                    Ok(mut node) => allow_fork(|| node.run(cx)),
                    Err(_) => waiting.run_another(cx),
                }
            }
        }
    }
}

fn compute(nodes: &Mutex<Vec<Node>>, cx: &RunContext) -> Result<()> {
    let cancel = cx.cancel_token();
    let mut nodes = loop {
        match nodes.checked_lock_for("the state of this net", Duration::from_millis(20))? {
            Some(nodes) => break nodes,
            None => cancel.check()?,
        }
    };
    for index in 0..nodes.len() {
        let may_poll = (nodes[index].label.position + 1).is_multiple_of(OPERATORS_PER_POLL);
        if fork_is_waiting() || (may_poll && cancel.is_poll_due()) {
            // Polling may wait for Python's GIL, which a thread holds while it forks.
            MutexGuard::pause(&mut nodes, || cancel.check())?;
        }
        cancel.check_flags()?;
        nodes[index].run(cx)?;
    }
    Ok(())
}

impl Waiting {
    #[cold]
    fn run_another(&self, cx: &RunContext) -> Result<()> {
        let idle = self.others.lock().pop();
        let mut node = match idle {
            Some(node) => node,
            None => {
                Node::new(cx.workspace(), &self.def, self.position, self.net_device.as_ref(), &[])?
            }
        };
        let outcome = node.run(cx);
        self.others.lock().push(node);
        outcome
    }
}
