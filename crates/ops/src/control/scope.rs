//! Nets that run in workspaces of their own, which are kept for the backward pass.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use doppio_blob::BlobHandle;
use doppio_net::gradient::none;
use doppio_net::{
    ControlOperator, Io, Net, OpContext, RunContext, WorkspaceExt, register_operator,
};
use doppio_proto::NetDef;
use doppio_workspace::Workspace;

use super::branch::net_def;

register_operator! {
    /// An empty stack of workspaces, for `Do`.
    CreateScope = |_| Ok(create_scope), inputs: 0, outputs: 1, gradient: none;
    /// Whether a stack of workspaces has any, as `bool[1]`.
    HasScope = |_| Ok(has_scope), inputs: 1, outputs: 1, gradient: none;
    /// Runs a net in a workspace that sees only this operator's blobs, under other names.
    ///
    /// Its last input and last output are one stack of workspaces. A forward run pushes a
    /// workspace, and a gradient operator pops one.
    Do = Do::new, inputs: 1.., outputs: 1.., args: [
        ("net", "The net."),
        ("inner_blobs", "The names that the net uses for this operator's blobs."),
        ("outer_blobs_idx", "For each name, a position among the inputs followed by the outputs, without the stack."),
        ("reuse_workspace", "Run in the top workspace, if there is one, and push none."),
        ("copy_external_blobs", "After the run, keep copies of those blobs in the workspace."),
    ];
}

/// Workspaces above `len` are kept, with their nets and memory, to be pushed again.
#[derive(Default)]
struct Scopes {
    workspaces: Vec<Workspace>,
    len: usize,
}

fn create_scope(io: &mut Io) -> Result<()> {
    io.output_blob(0).get_or_default::<Scopes>().len = 0;
    Ok(())
}

fn has_scope(io: &mut Io) -> Result<()> {
    let any = io.input_value::<Scopes>(0)?.len > 0;
    io.output(0).assign(&[1], &[any])
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Push,
    PushAndCopy,
    Reuse,
    Pop,
}

struct Do {
    net: NetDef,
    /// (inner name, outer name)
    bindings: Vec<(String, String)>,
    scopes: BlobHandle,
    mode: Mode,
}

impl Do {
    fn new(cx: &OpContext) -> Result<Self> {
        let def = cx.def();
        let reuse = cx.arg_or("reuse_workspace", false)?;
        let copy = cx.arg_or("copy_external_blobs", false)?;
        let mode = match (def.is_gradient_op(), reuse, copy) {
            (true, true, _) => bail!("a gradient operator cannot have `reuse_workspace`"),
            (_, true, true) => {
                bail!("`reuse_workspace` and `copy_external_blobs` exclude each other")
            }
            (true, ..) => Mode::Pop,
            (_, true, _) => Mode::Reuse,
            (.., true) => Mode::PushAndCopy,
            _ => Mode::Push,
        };
        let inputs = &def.input[..def.input.len() - 1];
        let outputs = &def.output[..def.output.len() - 1];
        let stack_in = &def.input[inputs.len()];
        let stack_out = &def.output[outputs.len()];
        ensure!(
            stack_in == stack_out,
            "the last input and output must be one scope, found `{stack_in}` and `{stack_out}`"
        );
        Ok(Self {
            net: net_def(cx, "net")?.clone(),
            bindings: bindings(cx, &[inputs, outputs].concat())?,
            scopes: cx.outputs()[outputs.len()].clone(),
            mode,
        })
    }

    /// The workspace to run in, with this operator's blobs forwarded to it.
    fn enter(&self, outer: &Workspace) -> Result<Workspace> {
        let mut blob = self.scopes.write();
        let Scopes { workspaces, len } = blob.get_or_default();
        let index = match self.mode {
            Mode::Pop => len.checked_sub(1).context("the forward pass left no workspace")?,
            Mode::Reuse => len.saturating_sub(1),
            Mode::Push | Mode::PushAndCopy => *len,
        };
        match workspaces.get(index) {
            None => workspaces.push(outer.child_forwarding(&self.bindings)?),
            Some(inner) if self.mode == Mode::Pop => {
                inner.forward_undefined_blobs(outer, &self.bindings)?
            }
            Some(inner) => {
                // Copies that an earlier run kept would hide the outer blobs.
                for (name, _) in &self.bindings {
                    inner.remove_blob(name);
                }
                inner.forward_blobs(outer, &self.bindings)?;
            }
        }
        *len = if self.mode == Mode::Pop { index } else { index + 1 };
        Ok(workspaces[index].clone())
    }

    fn net_in(&self, inner: &Workspace) -> Result<Arc<Net>> {
        let create = || Net::new(inner, &self.net).map(Arc::new);
        if self.mode == Mode::Pop {
            // It reads copies that each forward run makes anew, so it cannot be kept.
            return create();
        }
        inner.find_net(self.net.name()).map(Ok).unwrap_or_else(|| {
            // If another thread has just kept its own, this one serves for this run.
            create().inspect(|net| drop(inner.insert_any_net(self.net.name(), net.clone())))
        })
    }
}

impl ControlOperator for Do {
    fn run(&mut self, cx: &RunContext) -> Result<()> {
        let inner = self.enter(cx.workspace())?;
        let net = self.net_in(&inner)?;
        net.run(&cx.in_workspace(&inner))?;
        if self.mode == Mode::PushAndCopy {
            inner.copy_forwarded_tensors(&Vec::from_iter(
                self.bindings.iter().map(|(name, _)| name),
            ))?;
        }
        Ok(())
    }
}

/// Pairs each inner name with one of `outer`, using every outer name once.
fn bindings(cx: &OpContext, outer: &[String]) -> Result<Vec<(String, String)>> {
    let inner: Vec<String> = cx.arg_or("inner_blobs", Vec::new())?;
    let positions: Vec<usize> = cx.arg_or("outer_blobs_idx", Vec::new())?;
    ensure!(
        inner.len() == positions.len(),
        "`inner_blobs` has {} entries, but `outer_blobs_idx` has {}",
        inner.len(),
        positions.len()
    );
    let mut inner_seen = HashSet::new();
    let mut outer_seen = HashSet::new();
    let mut pairs = Vec::new();
    for (name, position) in inner.iter().zip(positions) {
        let source = outer.get(position).with_context(|| {
            format!("`{name}` is bound to blob {position}, but there are {}", outer.len())
        })?;
        ensure!(inner_seen.insert(name), "inner blob `{name}` is bound twice");
        ensure!(outer_seen.insert(source), "outer blob `{source}` is bound twice");
        pairs.push((name.clone(), source.clone()));
    }
    if let Some(name) = outer.iter().find(|name| !outer_seen.contains(name)) {
        bail!("outer blob `{name}` has no inner name");
    }
    Ok(pairs)
}
