//! `doppio profile`

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use doppio::prelude::*;
use doppio::profile::{Profiler, Report, Row};
use doppio_file::write_atomically;
use serde_json::{Value, json};

use super::plan::PlanRunner;
use crate::files::NetOrPlan;
use crate::inputs::Inputs;
use crate::made_up::MadeUpInputs;
use crate::model::{FileAccess, Loaded, ModelFiles};
use crate::{Global, terminal};

/// Show where a model or a plan spends its time
#[derive(clap::Args)]
pub(crate) struct Profile {
    #[command(flatten)]
    model: ModelFiles,
    /// Runs of a model to average. A plan runs once
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..), value_name = "N")]
    runs: u64,
    /// Runs of a model to do first, and not count
    #[arg(long, default_value_t = 2, value_name = "N")]
    warmup: u64,
    /// How many of the slowest operators to list
    #[arg(long, default_value_t = 15, value_name = "N")]
    top: usize,
    /// Write a timeline as JSON, to open at ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Run a model's operators as they are written
    #[arg(long)]
    no_optimize: bool,
    #[command(flatten)]
    runner: PlanRunner,
    #[command(flatten)]
    access: FileAccess,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    made_up: MadeUpInputs,
}

impl Profile {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let profiler = Arc::new(Profiler::new());
        let (runs, wall_time) = self.measure(&profiler, global)?;
        if let Some(path) = &self.trace {
            write_atomically(path, |file| Ok(profiler.write_trace(file)?))?;
        }

        let report = profiler.report();
        if global.json {
            return terminal::print_json(&to_json(&report, runs, wall_time));
        }
        terminal::print(format_args!(
            "{}\nA run takes {:.3} ms (mean of {runs}; threads: {}). Operators account for {:.1}% of that.\n",
            report.tables(runs, self.top),
            wall_time.as_secs_f64() * 1e3 / runs as f64,
            doppio::num_threads(),
            100.0 * report.total().time.div_duration_f64(wall_time),
        ))
    }

    /// Returns the number of counted runs, and the time of them all.
    fn measure(&self, profiler: &Arc<Profiler>, global: &Global) -> Result<(u64, Duration)> {
        let optimize = !self.no_optimize;
        let model = match self.model.onnx()? {
            Some(model) => Loaded::from_onnx(model, optimize, global)?,
            None => match self.model.definition()?.net_or_plan()? {
                NetOrPlan::Net(net) => {
                    Loaded::from_net(net, &self.model, &self.access, optimize, global)?
                }
                NetOrPlan::Plan(plan) => return Ok((1, self.run_plan(plan, profiler, global)?)),
            },
        };
        Ok((self.runs, self.run_model(&model, profiler)?))
    }

    fn run_plan(
        &self,
        plan: PlanDef,
        profiler: &Arc<Profiler>,
        global: &Global,
    ) -> Result<Duration> {
        let cx = RunContext::new(&self.access.workspace()).with_observer(profiler.clone());
        if let Some(init) = self.model.init_net()? {
            cx.workspace().run_net_once(&init)?;
        }
        self.runner.run(plan, &self.inputs, &cx, global)
    }

    fn run_model(&self, model: &Loaded, profiler: &Arc<Profiler>) -> Result<Duration> {
        let mut inputs = self.inputs.read(Some(model))?;
        let required = model.ports.get(..model.predictor.inputs().len());
        self.made_up.complete(&mut inputs, required.unwrap_or_default())?;
        let mut session = model.predictor.session()?;
        let mut run = |profiler: Arc<Profiler>| {
            inputs.iter().try_for_each(|(name, tensor)| session.feed(name, tensor))?;
            let start = Instant::now();
            session.run_with(|cx| cx.with_observer(profiler))?;
            anyhow::Ok(start.elapsed())
        };
        for _ in 0..self.warmup {
            run(Arc::new(Profiler::with_max_events(0)))?;
        }
        (0..self.runs).map(|_| run(profiler.clone())).sum()
    }
}

/// Every figure is for one run.
fn to_json(report: &Report, runs: u64, wall_time: Duration) -> Value {
    let per_run = |total: f64| total / runs as f64;
    let row = |row: &Row| {
        json!({
            "name": row.name, "type": row.op_type, "position": row.position,
            "calls": per_run(row.calls as f64), "seconds": per_run(row.time.as_secs_f64()),
            "flops": per_run(row.flops as f64), "bytes": per_run(row.bytes as f64),
        })
    };
    let rows = |rows: &[Row]| rows.iter().map(row).collect::<Value>();
    json!({
        "runs": runs,
        "threads": doppio::num_threads(),
        "seconds": per_run(wall_time.as_secs_f64()),
        "total": row(&report.total()),
        "operators": rows(report.operators()),
        "types": rows(&report.types()),
        "waits": rows(report.waits()),
        "dropped_events": report.dropped_events(),
    })
}
