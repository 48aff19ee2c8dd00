//! Mistakes in a plan that show before anything runs.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use doppio_proto::{ExecutionStep, NetDef, PlanDef};

use crate::limits;
use crate::net::describe;

pub(super) type NetDefs<'a> = HashMap<&'a str, &'a NetDef>;

/// Checks every step, and gives the nets by name.
pub(super) fn check_plan(def: &PlanDef) -> Result<NetDefs<'_>> {
    let mut nets = NetDefs::new();
    for net in &def.network {
        ensure!(nets.insert(net.name(), net).is_none(), "net `{}` is defined twice", net.name());
    }
    check_steps(&def.execution_step, &nets, 1)?;
    Ok(nets)
}

fn check_steps(steps: &[ExecutionStep], nets: &NetDefs, depth: usize) -> Result<()> {
    steps.iter().try_for_each(|step| {
        limits::MAX_NESTING.check(depth)?;
        check_fields(step, nets)
            .and_then(|()| check_steps(&step.substep, nets, depth + 1))
            .with_context(|| describe("step", step.name()))
    })
}

fn check_fields(step: &ExecutionStep, nets: &NetDefs) -> Result<()> {
    ensure!(step.substep.is_empty() || step.network.is_empty(), "it has both substeps and nets");
    for name in step.network.iter().chain(&step.report_net) {
        ensure!(nets.contains_key(name.as_str()), "the plan does not define net `{name}`");
    }
    if step.should_stop_blob.is_some() {
        ensure!(step.num_iter.is_none(), "it has both `num_iter` and `should_stop_blob`");
    } else {
        ensure!(step.only_once.is_none(), "`only_once` needs `should_stop_blob`");
    }
    ensure!(
        step.report_net.is_none() || step.report_interval.is_some(),
        "`report_net` needs `report_interval`"
    );
    Ok(())
}
