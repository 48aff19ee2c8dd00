//! Operators one after another, on the calling thread.

use anyhow::Result;
use doppio_proto::NetDef;

use super::task::Task;
use super::{Executor, NetType};
use crate::RunContext;
use crate::node::Node;

inventory::submit!(NetType {
    names: &["simple", "async_simple", "rnn"],
    build: |_, def, nodes| Ok(Box::new(Sequential::new(def, nodes))),
});

pub(super) struct Sequential(Vec<Task>);

impl Sequential {
    pub(super) fn new(def: &NetDef, nodes: Vec<Node>) -> Self {
        let mut nodes = nodes.into_iter().peekable();
        let mut tasks = Vec::new();
        while let Some(first) = nodes.next() {
            let mut run = vec![first];
            if !run[0].may_wait() {
                run.extend(std::iter::from_fn(|| nodes.next_if(|node| !node.may_wait())));
            }
            tasks.push(Task::new(def, run));
        }
        Self(tasks)
    }
}

impl Executor for Sequential {
    fn run(&self, cx: &RunContext) -> Result<()> {
        self.0.iter().try_for_each(|task| task.run(cx))
    }
}
