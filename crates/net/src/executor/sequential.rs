//! Operators one after another, on the calling thread.

use anyhow::Result;

use super::{Executor, NetType};
use crate::RunContext;
use crate::node::Node;

inventory::submit!(NetType {
    names: &["simple", "async_simple", "rnn", "simple_refcount", "dag", "async_scheduling"],
    build: |_, _, nodes| Ok(Box::new(Sequential(nodes))),
});

struct Sequential(Vec<Node>);

impl Executor for Sequential {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        self.0.iter_mut().try_for_each(|node| {
            cx.cancel_token().check()?;
            node.run(cx)
        })
    }
}
