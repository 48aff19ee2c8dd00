//! Replaces each `Do` with the operators of its net.
//!
//! Caffe2's helpers wrap every branch and loop body in a `Do`, which runs it in a workspace that is
//! kept for the backward pass. Without a backward pass, giving its blobs unique names does the same.

use std::collections::HashMap;

use doppio_proto::{NetDef, OperatorDef};

use super::control::{Control, needs_its_names, plain_ops};
use super::dataflow::Dataflow;
use crate::names::Names;

/// Leaves a `Do` as it is if the difference could show, or if it is not valid.
pub(crate) fn inline(net: &mut NetDef) {
    let looks_at_scopes = |op: &OperatorDef| op.r#type() == "HasScope" || op.is_gradient_op();
    if net.all_ops().any(|op| op.r#type() == "Do") && !net.all_ops().any(looks_at_scopes) {
        let used = net.all_ops().flat_map(|op| op.input.iter().chain(&op.output));
        let mut names = used.chain(&net.external_input).chain(&net.external_output).collect();
        inline_in(net, &mut names);
    }
}

fn inline_in(net: &mut NetDef, names: &mut Names) {
    for mut op in std::mem::take(&mut net.op) {
        for nested in nested_nets(&mut op) {
            // These list the stacks of workspaces, which nothing will write any more.
            nested.external_input.clear();
            nested.external_output.clear();
            inline_in(nested, names);
        }
        let Some(mut renames) = bindings(&op) else {
            net.op.push(op);
            continue;
        };
        let mut inner = nested_nets(&mut op).next().map(std::mem::take).unwrap_or_default();
        rename(&mut inner, &mut |name| {
            renames.entry(name.to_owned()).or_insert_with(|| names.fresh(name)).clone()
        });
        net.op.extend(inner.op.into_iter().map(|mut op| {
            op.device_option = op.device_option.or_else(|| inner.device_option.clone());
            op
        }));
    }
}

fn nested_nets(op: &mut OperatorDef) -> impl Iterator<Item = &mut NetDef> {
    let wanted: &[&str] = match op.r#type() {
        "Do" => &["net"],
        _ if Control::of(op).is_some() => &["then_net", "else_net", "cond_net", "loop_net"],
        _ => &[],
    };
    let arguments = op.arg.iter_mut().filter(move |argument| wanted.contains(&argument.name()));
    arguments.filter_map(|argument| argument.n.as_mut())
}

/// The outer name for each inner one, if `op` is a `Do` that can be inlined.
fn bindings(op: &OperatorDef) -> Option<HashMap<String, String>> {
    let net = op.find_arg("net").filter(|_| op.r#type() == "Do")?.n.as_ref()?;
    let (_, inputs) = op.input.split_last()?;
    let (_, outputs) = op.output.split_last()?;
    let outer = [inputs, outputs].concat();
    let inner: Vec<String> = op.get_arg("inner_blobs").ok()?.unwrap_or_default();
    let positions: Vec<usize> = op.get_arg("outer_blobs_idx").ok()?.unwrap_or_default();
    let bind = |(name, &at): (&String, &usize)| Some((name.clone(), outer.get(at)?.clone()));
    let bindings = inner.iter().zip(&positions).map(bind).collect::<Option<HashMap<_, _>>>()?;

    let is_one_to_one = bindings.len() == inner.len() && inner.len() == positions.len();
    let is_closed = Dataflow::of(net, &[]).free.iter().all(|&name| bindings.contains_key(name));
    let can_rename = !plain_ops(net).into_iter().any(needs_its_names);
    (is_one_to_one && is_closed && can_rename).then_some(bindings)
}

fn rename(net: &mut NetDef, new_name: &mut dyn FnMut(&str) -> String) {
    for op in &mut net.op {
        op.input.iter_mut().chain(&mut op.output).for_each(|name| *name = new_name(name));
        nested_nets(op).for_each(|nested| rename(nested, new_name));
    }
}
