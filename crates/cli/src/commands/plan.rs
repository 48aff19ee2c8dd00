//! `doppio plan`

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use doppio::net::PlanOptions;
use doppio::predictor::retarget;
use doppio::prelude::*;
use doppio::queue::{PipelineReport, QueueStats};
use serde_json::{Value, json};

use crate::files::{self, File, NetOrPlan};
use crate::inputs::Inputs;
use crate::model::FileAccess;
use crate::outputs::OutputFiles;
use crate::progress::StepBars;
use crate::ranks::{self, Job};
use crate::{Global, show, terminal};

/// Run a plan, showing its progress
#[derive(clap::Args)]
pub(crate) struct Plan {
    /// The plan, in binary or text
    file: PathBuf,
    /// Print this blob at the end. --output writes these blobs, or else every tensor
    #[arg(long, value_name = "BLOB")]
    fetch: Vec<String>,
    #[command(flatten)]
    outputs: OutputFiles,
    #[command(flatten)]
    runner: PlanRunner,
    #[command(flatten)]
    access: FileAccess,
    #[command(flatten)]
    inputs: Inputs,
}

impl Plan {
    pub(crate) fn run(self, global: &Global, job: &Job) -> Result<()> {
        self.outputs.check(None)?;
        let NetOrPlan::Plan(mut plan) = File::read(&self.file)?.net_or_plan()? else {
            bail!("{} is a net, not a plan; run it with `doppio run`", self.file.display());
        };
        ranks::adapt_plan(job, &mut plan)?;
        let workspace = self.access.workspace();
        let seconds = self
            .runner
            .run(plan, &self.inputs, &RunContext::new(&workspace), global)?
            .as_secs_f64();
        if !ranks::is_first() {
            return Ok(());
        }

        let fetch = |name: &String| Ok((name.clone(), workspace.fetch(name)?));
        let fetched: Vec<_> = self.fetch.iter().map(fetch).collect::<Result<_>>()?;
        if fetched.is_empty() && !self.outputs.is_empty() {
            self.outputs.write(&files::tensors_in(&workspace), &self.inputs.pictures)?;
        } else {
            self.outputs.write(&fetched, &self.inputs.pictures)?;
        }

        let values = self.outputs.is_empty();
        let report = PipelineReport::of(&workspace);
        if global.json {
            return terminal::print_json(&json!({
                "seconds": seconds,
                "outputs": show::to_json(&fetched, values)?,
                "queues": report.queues().iter().map(queue_to_json).collect::<Value>(),
            }));
        }
        eprintln!("finished in {seconds:.3} s");
        if !report.queues().is_empty() {
            eprintln!("{}", terminal::printable(report.to_string().trim_end()));
        }
        terminal::print(show::to_text(&fetched, values)?)
    }
}

fn queue_to_json(queue: &QueueStats) -> Value {
    json!({
        "name": queue.name,
        "capacity": queue.capacity,
        "length": queue.len,
        "mean_length": queue.mean_len,
        "enqueued": queue.enqueued,
        "dequeued": queue.dequeued,
        "bytes": queue.bytes,
        "producer_wait_seconds": queue.producer_wait.as_secs_f64(),
        "consumer_wait_seconds": queue.consumer_wait.as_secs_f64(),
    })
}

/// How a plan is run, by this command and by `doppio profile`.
#[derive(clap::Args)]
pub(super) struct PlanRunner {
    /// Fail once every thread of a plan has waited this long; 0 waits for ever
    #[arg(long, default_value = "30", value_parser = parse_seconds, value_name = "SECONDS")]
    stall_timeout: Duration,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    Duration::try_from_secs_f64(text.parse()?).ok().context("expected a number of seconds")
}

impl PlanRunner {
    /// Feeds the inputs and runs the plan. Returns how long the run took.
    pub(super) fn run(
        &self,
        mut plan: PlanDef,
        inputs: &Inputs,
        cx: &RunContext,
        global: &Global,
    ) -> Result<Duration> {
        if let Some(device) = global.device {
            plan.network.iter_mut().for_each(|net| retarget(net, device));
        }
        for (name, tensor) in inputs.read(None)? {
            cx.workspace().feed(&name, tensor.to_device(global.device.unwrap_or_default())?);
        }

        let bars = Arc::new(StepBars::new());
        let on_progress = bars.clone();
        let on_warning = bars.clone();
        let options = PlanOptions::new()
            .stop_on_signals(true)
            .stall_timeout(Some(self.stall_timeout).filter(|timeout| !timeout.is_zero()))
            .on_progress(move |progress| on_progress.update(progress))
            .on_warning(move |text| on_warning.warn(text));
        let start = Instant::now();
        let outcome = cx.run_plan(&plan, &options);
        bars.clear();
        outcome.map(|()| start.elapsed())
    }
}
