use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use doppio_blob::BlobHandle;
use doppio_net::{
    ControlOperator, Io, OpContext, Operator, RunContext, Signal, WorkspaceExt, register_operator,
};
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

register_operator! {
    /// Writes a hash of its inputs, `salt` and the output's position to each output.
    Mix = mix, inputs: 0.., outputs: 0..;
    /// Adds one, in place, from 0.
    Count = |_| Ok(count), inputs: 0, outputs: 1;
    /// Whether its input has reached `limit`.
    Reached = reached, inputs: 1, outputs: 1;
    /// Spoils its outputs, and then fails, or panics if `panic` is set.
    Fail = fail, inputs: 0.., outputs: 0..;
    /// Arrives at a gate, and waits until `count` have.
    Meet = |cx| control(cx, meet), inputs: 1.., outputs: 0..;
    /// Like `Meet`, in definition order.
    MeetInOrder = |cx| control(cx, meet), inputs: 1.., outputs: 0.., ordered: true;
    /// Runs the workspace's net called `net`.
    RunAgain = |cx| control(cx, |_, _, cx| cx.workspace().net("net")?.run(cx)), inputs: 0.., outputs: 0..;
}

fn mix(cx: &OpContext) -> Result<impl Operator + use<>> {
    let salt = cx.arg_or("salt", 0i64)?;
    Ok(move |io: &mut Io| {
        for output in 0..io.output_count() {
            // Written first, to expose an input that is the same memory.
            io.output(output).assign(&[], &[-1i64])?;
            let mut hash = salt + output as i64;
            for input in 0..io.input_count() {
                hash = hash.wrapping_mul(31).wrapping_add(io.input(input)?.item()?);
            }
            io.output(output).assign(&[], &[hash])?;
        }
        Ok(())
    })
}

fn count(io: &mut Io) -> Result<()> {
    let old = io.output(0).item::<i64>().unwrap_or(0);
    io.output(0).assign(&[], &[old + 1])
}

fn reached(cx: &OpContext) -> Result<impl Operator + use<>> {
    let limit: i64 = cx.required_arg("limit")?;
    Ok(move |io: &mut Io| {
        let reached = io.input(0)?.item::<i64>()? >= limit;
        io.output(0).assign(&[], &[reached])
    })
}

fn fail(cx: &OpContext) -> Result<impl Operator + use<>> {
    let panics = cx.arg_or("panic", false)?;
    Ok(move |io: &mut Io| {
        io.all_output_blobs().for_each(|blob| blob.set("spoiled"));
        assert!(!panics, "on purpose");
        bail!("on purpose")
    })
}

#[derive(Default)]
pub(crate) struct Gate {
    arrived: AtomicI64,
    changed: Signal,
}

impl Gate {
    pub(crate) fn arrive(&self) {
        self.arrived.fetch_add(1, Ordering::SeqCst);
        self.changed.notify_all();
    }

    pub(crate) fn arrived(&self) -> i64 {
        self.arrived.load(Ordering::SeqCst)
    }
}

type Action = fn(&[BlobHandle], i64, &RunContext) -> Result<()>;

struct Control(Vec<BlobHandle>, i64, Action);

fn control(cx: &OpContext, action: Action) -> Result<Control> {
    Ok(Control(cx.inputs().to_vec(), cx.arg_or("count", i64::MAX)?, action))
}

impl ControlOperator for Control {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        self.2(&self.0, self.1, cx)
    }
}

fn meet(inputs: &[BlobHandle], count: i64, cx: &RunContext) -> Result<()> {
    let gate = Arc::clone(inputs[0].read().get::<Arc<Gate>>()?);
    gate.arrive();
    gate.changed.wait_for(cx.wait(), "pass the gate", || (gate.arrived() >= count).then_some(()))
}

/// A workspace with a blob `gate`.
pub(crate) fn gated() -> (Workspace, Arc<Gate>) {
    let workspace = Workspace::new();
    let gate = Arc::<Gate>::default();
    workspace.create_blob("gate").write().set(Arc::clone(&gate));
    (workspace, gate)
}

/// An operator from a line such as `Mix a b -> c salt=3`.
pub(crate) fn op(line: &str) -> OperatorDef {
    let (args, words): (Vec<_>, Vec<_>) =
        line.split_whitespace().partition(|word| word.contains('='));
    let mut sides = words[1..].split(|&word| word == "->");
    let def = OperatorDef::new(words[0], sides.next().unwrap(), sides.next().unwrap_or_default());
    let args = args.iter().filter_map(|arg| arg.split_once('='));
    args.fold(def, |def, (name, value)| def.with_arg(name, value.parse::<i64>().unwrap()))
}

pub(crate) fn net(name: &str, lines: &[&str]) -> NetDef {
    lines.iter().map(|line| op(line)).fold(NetDef::new(name), NetDef::with_op)
}

#[track_caller]
pub(crate) fn value(workspace: &Workspace, name: &str) -> i64 {
    workspace.fetch(name).unwrap().item().unwrap()
}

pub(crate) fn feed(workspace: &Workspace, name: &str, value: i64) {
    workspace.feed(name, Tensor::scalar(value));
}

#[track_caller]
pub(crate) fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, expected: &str) {
    let message = format!("{:#}", outcome.unwrap_err());
    assert!(message.contains(expected), "expected `{expected}` in: {message}");
}

/// Fails the test, rather than hanging it, if `work` never ends.
pub(crate) fn promptly<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(work()));
    receiver.recv_timeout(Duration::from_secs(120)).expect("it neither hangs nor panics")
}
