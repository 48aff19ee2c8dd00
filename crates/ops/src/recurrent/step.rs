//! A step net with its links, created once for all steps.
//!
//! A linked blob is a copy. It is loaded before the operators that read it, and stored after those
//! that write it. Links may overlap, so that an operator reads through one what an earlier operator
//! wrote through another. The net is cut into *stages* at such places; most nets are one stage.

use std::collections::HashSet;

use anyhow::{Context, Result};
use doppio_blob::BlobHandle;
use doppio_net::{Net, OpContext, RunContext};
use doppio_proto::{NetDef, OperatorDef};
use doppio_tensor::Device;
use doppio_workspace::Workspace;

use super::definition::{LinkDef, timestep};
use super::rows;

/// A link whose names are resolved.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) def: LinkDef,
    pub(super) internal: BlobHandle,
    pub(super) external: BlobHandle,
}

impl Link {
    /// The internal blob becomes one of `inner`'s own.
    pub(super) fn new(def: LinkDef, inner: &Workspace, external: BlobHandle) -> Self {
        Self { internal: inner.create_local_blob(&def.internal), external, def }
    }

    /// Links to blobs of `outer`.
    pub(super) fn all(
        defs: Vec<LinkDef>,
        outer: &Workspace,
        inner: &Workspace,
    ) -> Result<Vec<Self>> {
        let link = |def: LinkDef| outer.blob(&def.external).map(|blob| Self::new(def, inner, blob));
        defs.into_iter().map(link).collect()
    }

    pub(super) fn load(&self, step: usize, device: Device) -> Result<()> {
        let LinkDef { offset, window, .. } = self.def;
        rows::between(&self.external, &self.internal, |whole, part| {
            rows::extract(whole, step.saturating_add(offset), window, device, part)
        })
        .with_context(|| self.describe())
    }

    fn store(&self, step: usize) -> Result<()> {
        let LinkDef { offset, window, .. } = self.def;
        rows::between(&self.internal, &self.external, |part, whole| {
            rows::replace(part, step.saturating_add(offset), window, whole)
        })
        .with_context(|| self.describe())
    }

    /// Like [`store`](Self::store), but adds to what is there.
    pub(super) fn add(&self, step: usize) -> Result<()> {
        let LinkDef { offset, window, .. } = self.def;
        rows::between(&self.internal, &self.external, |part, whole| {
            rows::add(part, step.saturating_add(offset), window, whole)
        })
        .with_context(|| self.describe())
    }

    fn overlaps(&self, other: &Self) -> bool {
        let starts_before_end =
            |a: &LinkDef, b: &LinkDef| a.offset < b.offset.saturating_add(b.window);
        self.external == other.external
            && starts_before_end(&self.def, &other.def)
            && starts_before_end(&other.def, &self.def)
    }

    fn describe(&self) -> String {
        format!("the link of `{}` to `{}`", self.def.internal, self.def.external)
    }
}

/// How some operators use each name.
#[derive(Default)]
pub(super) struct Usage<'a> {
    /// The names that are read before they are written.
    pub(super) given: HashSet<&'a str>,
    pub(super) written: HashSet<&'a str>,
}

impl<'a> Usage<'a> {
    pub(super) fn of(ops: &'a [OperatorDef]) -> Self {
        let mut usage = Self::default();
        ops.iter().for_each(|op| usage.add(op));
        usage
    }

    fn add(&mut self, op: &'a OperatorDef) {
        let inputs = op.input.iter().map(String::as_str);
        self.given.extend(inputs.filter(|name| !self.written.contains(name)));
        // A branch or a loop need not declare the blobs that its nets use.
        if matches!(op.r#type(), "If" | "While") {
            let nets = op.arg.iter().filter_map(|argument| argument.n.as_ref());
            nets.flat_map(|net| &net.op).for_each(|op| self.add(op));
        }
        self.written.extend(op.output.iter().map(String::as_str));
    }

    /// The names whose values come from these operators alone.
    pub(super) fn made(&self) -> impl Iterator<Item = &'a str> {
        self.written.difference(&self.given).copied()
    }
}

struct Stage {
    loads: Vec<Link>,
    net: Net,
    stores: Vec<Link>,
}

pub(super) struct StepNet {
    timestep: BlobHandle,
    device: Device,
    stages: Vec<Stage>,
}

impl StepNet {
    /// Creates `def` in `inner`. What it writes before reading stays there, even if the operator's
    /// workspace has a blob of that name.
    pub(super) fn new(
        cx: &OpContext,
        inner: &Workspace,
        def: &NetDef,
        links: &[Link],
    ) -> Result<Self> {
        let timestep = inner.create_local_blob(&timestep(cx.def())?);
        Usage::of(&def.op).made().for_each(|name| drop(inner.create_local_blob(name)));
        let mut stages = Vec::new();
        let mut rest = &def.op[..];
        while !rest.is_empty() {
            let ops;
            (ops, rest) = rest.split_at(stage_len(rest, links));
            let mut stage = NetDef::new(def.name()).with_ops(ops.iter().cloned());
            stage.device_option = def.device_option.clone().or(cx.device_option().cloned());
            let usage = Usage::of(ops);
            stages.push(Stage {
                loads: among(links, &usage.given).cloned().collect(),
                net: Net::new(inner, &stage)?,
                stores: among(links, &usage.written).cloned().collect(),
            });
        }
        Ok(Self { timestep, device: cx.device(), stages })
    }

    /// `cx` is for the inner workspace.
    pub(super) fn run(&self, cx: &RunContext, step: usize) -> Result<()> {
        cx.cancel_token().check()?;
        self.timestep.write().tensor_mut().assign(&[1], &[i32::try_from(step)?])?;
        for Stage { loads, net, stores } in &self.stages {
            loads.iter().try_for_each(|link| link.load(step, self.device))?;
            net.run(cx)?;
            stores.iter().try_for_each(|link| link.store(step))?;
        }
        Ok(())
    }
}

fn among<'a>(links: &'a [Link], names: &HashSet<&str>) -> impl Iterator<Item = &'a Link> {
    links.iter().filter(|link| names.contains(link.def.internal.as_str()))
}

/// How many operators come before the first that uses rows which were written through another link.
fn stage_len(ops: &[OperatorDef], links: &[Link]) -> usize {
    let mut written: Vec<&Link> = Vec::new();
    for (position, op) in ops.iter().enumerate() {
        let usage = Usage::of(std::slice::from_ref(op));
        let is_stale = |link: &Link| {
            written.iter().any(|other| other.internal != link.internal && other.overlaps(link))
        };
        if among(links, &usage.given).chain(among(links, &usage.written)).any(is_stale) {
            return position;
        }
        written.extend(among(links, &usage.written));
    }
    ops.len()
}
