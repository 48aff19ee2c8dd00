//! Choosing between nets, and repeating one.

use anyhow::{Context, Result};
use doppio_blob::BlobHandle;
use doppio_net::{ControlOperator, Net, OpContext, RunContext, register_operator};
use doppio_proto::NetDef;
use doppio_tensor::Tensor;

register_operator! {
    /// Runs one of two nets, in this workspace, as its first input (one `bool`) is true or false.
    ///
    /// Its other inputs, and its outputs, declare the blobs that the nets use.
    If = If::new, inputs: 1.., outputs: 0.., args: [
        ("then_net", "The net to run if the condition is true."),
        ("else_net", "The net to run otherwise. Default: none."),
    ];
    /// Runs a net, in this workspace, for as long as its first input (one `bool`) is true.
    ///
    /// Its other inputs, and its outputs, declare the blobs that the nets use.
    While = While::new, inputs: 1.., outputs: 0.., args: [
        ("loop_net", "The body."),
        ("cond_net", "A net that updates the condition before each check. Default: none."),
    ];
}

struct Condition {
    name: String,
    blob: BlobHandle,
}

impl Condition {
    fn new(cx: &OpContext) -> Self {
        Self { name: cx.def().input[0].clone(), blob: cx.inputs()[0].clone() }
    }

    fn holds(&self) -> Result<bool> {
        let value = self.blob.read().tensor().and_then(Tensor::item);
        value.with_context(|| format!("the condition `{}`", self.name))
    }
}

/// The definition in the argument `name`, borrowed since it may be large.
pub(super) fn net_def<'a>(cx: &OpContext<'a>, name: &str) -> Result<&'a NetDef> {
    let argument = cx.def().find_arg(name).with_context(|| format!("argument `{name}` is missing"));
    argument?.n.as_ref().with_context(|| format!("argument `{name}`: expected a net"))
}

fn net(cx: &OpContext, name: &str) -> Result<Net> {
    Net::new(cx.workspace(), net_def(cx, name)?)
}

fn optional_net(cx: &OpContext, name: &str) -> Result<Option<Net>> {
    cx.def().find_arg(name).map(|_| net(cx, name)).transpose()
}

struct If {
    condition: Condition,
    then: Net,
    otherwise: Option<Net>,
}

impl If {
    fn new(cx: &OpContext) -> Result<Self> {
        let then = net(cx, "then_net")?;
        let otherwise = optional_net(cx, "else_net")?;
        Ok(Self { condition: Condition::new(cx), then, otherwise })
    }
}

impl ControlOperator for If {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let chosen =
            if self.condition.holds()? { Some(&self.then) } else { self.otherwise.as_ref() };
        chosen.map_or(Ok(()), |net| net.run(cx))
    }
}

struct While {
    condition: Condition,
    body: Net,
    update: Option<Net>,
}

impl While {
    fn new(cx: &OpContext) -> Result<Self> {
        let body = net(cx, "loop_net")?;
        let update = optional_net(cx, "cond_net")?;
        Ok(Self { condition: Condition::new(cx), body, update })
    }
}

impl ControlOperator for While {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        loop {
            self.update.as_ref().map_or(Ok(()), |net| net.run(cx))?;
            if !self.condition.holds()? {
                return Ok(());
            }
            self.body.run(cx)?;
        }
    }
}
