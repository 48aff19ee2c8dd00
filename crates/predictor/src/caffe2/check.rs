//! Refusing a model that cannot run, in its own terms.

use std::collections::HashSet;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use doppio_net::{Net, find_operator};
use doppio_ops::__private::text_step_nets;
use doppio_proto::NetDef;
use doppio_workspace::Workspace;

use crate::caffe2::dataflow::Dataflow;
use crate::interface::Interface;

pub(crate) fn missing_operators(init: &NetDef, predict: &NetDef) -> Vec<String> {
    let mut counts = BTreeMap::new();
    count_operators(init, &mut counts);
    count_operators(predict, &mut counts);
    counts.into_keys().filter(|name| find_operator(name).is_err()).collect()
}

/// Counts each operator of `net` and of the nets inside it, even those that are stored as text.
pub(crate) fn count_operators(net: &NetDef, counts: &mut BTreeMap<String, usize>) {
    for op in net.all_ops() {
        *counts.entry(op.r#type().to_owned()).or_default() += 1;
        text_step_nets(op).for_each(|step| count_operators(&step, counts));
    }
}

/// Refuses, before any work, a model that cannot run for a reason that concerns it as a whole.
pub(crate) fn check_model(init: &NetDef, predict: &NetDef) -> Result<()> {
    ensure!(
        !are_swapped(init, predict),
        "the init net and the predict net are swapped: the predict net only makes blobs, and the init net reads them"
    );
    let missing = missing_operators(init, predict);
    let reasons: Vec<_> = missing
        .iter()
        .filter_map(|name| find_operator(name).err())
        .map(|error| error.to_string())
        .collect();
    ensure!(reasons.is_empty(), "{}", reasons.join("\n"));
    Ok(())
}

/// Creates the net as it was written, so that an error speaks of the user's own operators.
pub(crate) fn check_operators(
    weights: &Workspace,
    interface: &Interface,
    predict: &NetDef,
) -> Result<()> {
    let scratch = weights.child();
    for input in &interface.inputs {
        scratch.create_local_blob(input);
    }
    Net::new(&scratch, predict).map(drop)
}

/// An init net needs no input, though it may go on to convert or pack what it has filled.
fn are_swapped(init: &NetDef, predict: &NetDef) -> bool {
    let needed: HashSet<_> = Dataflow::of(init, &[]).free.into_iter().collect();
    if needed.is_empty() || predict.op.is_empty() || !Dataflow::of(predict, &[]).free.is_empty() {
        return false;
    }
    predict.op.iter().all(|op| op.input.is_empty())
        || predict.op.iter().flat_map(|op| &op.output).any(|name| needed.contains(name.as_str()))
}
