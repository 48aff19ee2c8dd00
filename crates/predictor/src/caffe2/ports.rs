//! The types and shapes of a net's inputs and outputs, which its definition does not state.
//!
//! An input is what the user declares, or else what the layer that first reads it needs. The rules of
//! the operators carry that to the outputs.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use doppio_graph::{Port, Size, ValueType};
use doppio_proto::{NetDef, OperatorDef};
use doppio_symbolic::{Dim, Fact, Symbol, TensorId};
use doppio_workspace::Workspace;

use crate::caffe2::shapes::{Effort, Shapes};
use crate::interface::Interface;

impl Interface {
    /// Fills in the ports of `net`, whose init net has filled `weights`.
    pub(crate) fn infer_ports(
        &mut self,
        net: &NetDef,
        weights: &Workspace,
        declared: &[Port],
    ) -> Result<()> {
        let names = Vec::from_iter(self.inputs.iter().chain(&self.optional));
        for Port { name, .. } in declared {
            ensure!(names.contains(&name), "cannot declare `{name}`; the inputs are {names:?}");
        }
        let mut first_users = HashMap::new();
        for op in net.op.iter().rev() {
            first_users.extend(op.input.iter().chain(&op.output).map(|name| (name, op)));
        }
        let port = |&name: &&String| {
            declared.iter().find(|port| port.name == *name).cloned().unwrap_or_else(|| {
                let needed = first_users.get(name).and_then(|op| needed_by(op, name, weights));
                Port::new(name.clone(), needed.unwrap_or(ValueType::Unknown))
            })
        };
        self.input_ports = names.iter().map(port).collect();

        let mut shapes = Shapes::default();
        self.weights.iter().for_each(|name| _ = shapes.declare(name, fact_of(weights, name)));
        let mut inputs = HashMap::new();
        for port in &self.input_ports {
            inputs.insert(shapes.declare(&port.name, port.value_type.fact()).into(), port);
        }
        shapes.append(net.clone());
        let blobs = shapes.infer(Effort::RulesOnly);
        let port = |name: &String| {
            let known = blobs.get(name).and_then(|blob| value_type(&blob.fact, &inputs));
            Port::new(name.clone(), known.unwrap_or(ValueType::Unknown))
        };
        self.output_ports = self.outputs.iter().map(port).collect();
        Ok(())
    }
}

fn fact_of(weights: &Workspace, name: &str) -> Fact {
    let fact = weights.find_blob(name).and_then(|blob| blob.read().downcast_ref().map(Fact::of));
    fact.unwrap_or_default()
}

/// What `op` needs `name` to be, if it is a layer and that is its data.
fn needed_by(op: &OperatorDef, name: &str, weights: &Workspace) -> Option<ValueType> {
    let [data, weight, ..] = &op.input[..] else { return None };
    let weight = (data == name).then(|| fact_of(weights, weight))?;
    let sizes = match op.r#type() {
        "Conv" | "Conv1D" | "Conv2D" | "Conv3D" => Some(image_sizes(op, name, &weight.shape()?)?),
        // These flatten an input of any rank.
        "FC" | "FCTransposed" => None,
        _ => return None,
    };
    Some(ValueType::Tensor(weight.dtype?, sizes))
}

fn image_sizes(conv: &OperatorDef, name: &str, filter: &[usize]) -> Option<Vec<Size>> {
    let order = conv.get_arg::<String>("order").ok()?;
    let is_channels_last = order.is_some_and(|order| order.eq_ignore_ascii_case("NHWC"));
    let channel_axis = if is_channels_last { filter.len().checked_sub(1)? } else { 1 };
    let groups = conv.get_arg::<usize>("group").ok()?.unwrap_or(1);
    let channels = filter.get(channel_axis)?.checked_mul(groups)?;
    let size = |axis| match axis == channel_axis {
        true => Size::Fixed(channels),
        false => Size::Named(format!("{name}.{axis}")),
    };
    Some((0..filter.len()).map(size).collect())
}

fn value_type(fact: &Fact, inputs: &HashMap<TensorId, &Port>) -> Option<ValueType> {
    let sizes = fact.ranked().map(|dims| dims.iter().map(|dim| size(dim, inputs)).collect());
    Some(ValueType::Tensor(fact.dtype?, sizes))
}

/// A number, the name of the input's size that it equals, or a formula in the inputs' sizes.
fn size(dim: &Dim, inputs: &HashMap<TensorId, &Port>) -> Size {
    if let Some(number) = dim.number() {
        return number.try_into().map_or(Size::Any, Size::Fixed);
    }
    for (&tensor, port) in inputs {
        if let ValueType::Tensor(_, Some(sizes)) = &port.value_type
            && let Some(axis) =
                (0..sizes.len()).find(|&axis| *dim == Symbol { tensor, axis }.into())
        {
            return sizes[axis].clone();
        }
    }
    match dim.evaluate(&|symbol| inputs.contains_key(&symbol.tensor).then_some(1)) {
        Some(_) => Size::Named(dim.display(&|tensor| inputs[&tensor].name.clone()).to_string()),
        None => Size::Any,
    }
}
