//! One step of a plan, and its loop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use doppio_blob::BlobHandle;
use doppio_proto::ExecutionStep;
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

use super::{Plan, Progress};
use crate::net::describe;
use crate::{Net, RunContext};

pub(super) struct Step<'a> {
    pub(super) plan: &'a Plan<'a>,
    def: &'a ExecutionStep,
    label: Arc<str>,
    depth: usize,
    /// `None` if each entry makes its own, in a new workspace.
    body: Option<Body<'a>>,
}

/// A step's contents, bound to a workspace.
struct Body<'a> {
    work: Vec<Work<'a>>,
    reporters: Vec<(Duration, Work<'a>)>,
    stop: Option<BlobHandle>,
}

pub(super) enum Work<'a> {
    Net(Arc<Net>),
    Step(Step<'a>),
}

impl<'a> Step<'a> {
    pub(super) fn new(
        plan: &'a Plan<'a>,
        def: &'a ExecutionStep,
        workspace: &Workspace,
        depth: usize,
    ) -> Result<Self> {
        let label = describe("step", def.name()).into();
        let mut step = Self { plan, def, label, depth, body: None };
        if !def.create_workspace() {
            step.body = Some(step.bind(workspace).with_context(|| Arc::clone(&step.label))?);
        }
        Ok(step)
    }

    fn bind(&self, workspace: &Workspace) -> Result<Body<'a>> {
        let Self { plan, def, .. } = *self;
        let milliseconds = |count: i64| Duration::from_millis(count.max(1).unsigned_abs());
        let mut work = Vec::new();
        let mut reporters = Vec::new();
        for substep in &def.substep {
            let step = Work::Step(Self::new(plan, substep, workspace, self.depth + 1)?);
            match substep.run_every_ms {
                Some(interval) => reporters.push((milliseconds(interval), step)),
                None => work.push(step),
            }
        }
        for name in &def.network {
            work.push(Work::Net(plan.net(workspace, name)?));
        }
        let stop = def.should_stop_blob.as_deref().map(|name| workspace.blob(name));
        let stop = stop.transpose().context("`should_stop_blob`")?;
        if let Some(name) = &def.report_net {
            let interval = milliseconds(i64::from(def.report_interval()) * 1000);
            reporters.push((interval, Work::Net(plan.net(workspace, name)?)));
        }
        Ok(Body { work, reporters, stop })
    }

    /// The context for a thread that runs this step.
    pub(super) fn on_own_thread(&self, cx: &RunContext) -> RunContext {
        cx.clone().watched(self.plan.watch, &self.label)
    }

    pub(super) fn run(&self, cx: &RunContext) -> Result<()> {
        let outcome = match &self.body {
            Some(body) => self.run_body(body, cx),
            None => self.plan.child_of(cx.workspace()).and_then(|workspace| {
                self.run_body(&self.bind(&workspace)?, &cx.in_workspace(&workspace))
            }),
        };
        outcome.with_context(|| Arc::clone(&self.label))
    }

    fn run_body(&self, body: &Body, cx: &RunContext) -> Result<()> {
        if body.reporters.is_empty() {
            self.iterate(body, cx)
        } else {
            self.with_reporters(&body.reporters, cx, || self.iterate(body, cx))
        }
    }

    fn iterate(&self, body: &Body, cx: &RunContext) -> Result<()> {
        let options = self.plan.options;
        let total = match body.stop {
            Some(_) => self.def.only_once().then_some(1),
            None => Some(self.def.num_iter.unwrap_or(1).max(0).unsigned_abs()),
        };
        if body.work.is_empty() {
            ensure!(total.is_some(), "it would loop for ever, having nothing to run");
            return Ok(());
        }
        for iteration in 0..total.unwrap_or(u64::MAX) {
            // A net checks as it starts.
            if self.def.network.is_empty() {
                cx.cancel_token().check()?;
            }
            if options.should_continue.as_ref().is_some_and(|ask| !ask(iteration)) {
                break;
            }
            let stopped = self.run_once(body, cx)?;
            if let Some(tell) = &options.on_progress {
                tell(&Progress {
                    step: self.def.name(),
                    depth: self.depth,
                    done: iteration + 1,
                    total,
                });
            }
            if stopped {
                break;
            }
        }
        Ok(())
    }

    /// Runs one iteration, or part of one, and says whether the stop blob is set.
    fn run_once(&self, body: &Body, cx: &RunContext) -> Result<bool> {
        let instances = self.def.num_concurrent_instances().max(1).unsigned_abs() as usize;
        let concurrent = instances > 1 || (self.def.concurrent_substeps() && body.work.len() > 1);
        if concurrent && self.def.network.is_empty() {
            self.side_by_side(&body.work, instances, cx)?;
            return self.should_stop(body);
        }
        for work in &body.work {
            work.run(cx)?;
            if self.should_stop(body)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn should_stop(&self, body: &Body) -> Result<bool> {
        match body.stop.as_ref().map(BlobHandle::read) {
            Some(blob) if !blob.is_empty() => blob
                .tensor()
                .and_then(Tensor::item)
                .with_context(|| format!("stop blob `{}`", self.def.should_stop_blob())),
            _ => Ok(false),
        }
    }
}

impl Work<'_> {
    #[inline]
    pub(super) fn run(&self, cx: &RunContext) -> Result<()> {
        match self {
            Self::Net(net) => net.run(cx),
            Self::Step(step) => step.run(cx),
        }
    }

    pub(super) fn on_own_thread(&self, cx: &RunContext) -> RunContext {
        match self {
            Self::Net(_) => cx.clone(),
            Self::Step(step) => step.on_own_thread(cx),
        }
    }
}
