//! A net under optimisation, in which every name is written exactly once.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use doppio_net::find_operator;
use doppio_proto::{FromArgument, OperatorDef};
use doppio_tensor::{DType, Tensor};
use doppio_workspace::Workspace;

use crate::interface::Interface;

pub(crate) struct Graph<'a> {
    pub(crate) ops: Vec<OperatorDef>,
    /// What the net's outputs are now called.
    pub(crate) outputs: Vec<String>,
    /// Holds the constants.
    pub(crate) weights: &'a Workspace,
    pub(crate) constants: HashSet<String>,
    /// Every name in use, with the last suffix that made another from it.
    names: HashMap<String, usize>,
}

impl<'a> Graph<'a> {
    /// Gives each overwritten blob a new name, so that passes can move operators freely.
    pub(crate) fn new(
        ops: Vec<OperatorDef>,
        interface: &Interface,
        weights: &'a Workspace,
    ) -> Self {
        let names = weights
            .blob_names()
            .into_iter()
            .chain(interface.required.clone())
            .map(|name| (name, 1))
            .collect();
        let constants = interface.weights.iter().cloned().collect();
        let mut graph =
            Self { ops: Vec::new(), outputs: interface.outputs.clone(), weights, constants, names };
        let mut latest = HashMap::new();
        for mut op in ops {
            substitute(&mut op.input, &latest);
            op.control_input.clear();
            for output in &mut op.output {
                let version = graph.fresh_name(output);
                latest.insert(std::mem::replace(output, version.clone()), version);
            }
            graph.ops.push(op);
        }
        substitute(&mut graph.outputs, &latest);
        graph
    }

    /// `wanted` if it is free, and otherwise `wanted#2`, `wanted#3` and so on.
    pub(crate) fn fresh_name(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while self.names.contains_key(&name) {
            let suffix =
                self.names.entry(wanted.to_owned()).and_modify(|suffix| *suffix += 1).or_default();
            name = format!("{wanted}#{suffix}");
        }
        self.names.insert(name.clone(), 1);
        name
    }

    /// How many times each name is read. Being an output counts as once.
    pub(crate) fn read_counts(&self) -> HashMap<String, usize> {
        let mut counts = HashMap::new();
        for name in self.ops.iter().flat_map(|op| &op.input).chain(&self.outputs) {
            *counts.entry(name.clone()).or_default() += 1;
        }
        counts
    }

    /// The shape of a constant, if `name` is one and holds floats.
    pub(crate) fn float_shape(&self, name: &str) -> Option<Vec<usize>> {
        let blob = self.weights.find_blob(self.constants.get(name)?)?;
        let blob = blob.read();
        blob.tensor()
            .ok()
            .filter(|tensor| tensor.dtype() == DType::F32)
            .map(|tensor| tensor.shape().to_vec())
    }

    /// The elements of a constant, if `name` is one and is a vector of floats.
    pub(crate) fn float_vector(&self, name: &str) -> Option<Vec<f32>> {
        self.float_shape(name).filter(|shape| shape.len() == 1)?;
        Some(self.weights.fetch(name).ok()?.data().ok()?.to_vec())
    }

    /// Stores a new constant under a name like `wanted`, and returns that name.
    pub(crate) fn add_constant(&mut self, wanted: &str, tensor: Tensor) -> String {
        let name = self.fresh_name(wanted);
        self.weights.create_local_blob(&name).write().set(tensor);
        self.constants.insert(name.clone());
        name
    }

    pub(crate) fn add_vector(&mut self, wanted: &str, values: &[f32]) -> Result<String> {
        Ok(self.add_constant(wanted, Tensor::from_slice(&[values.len()], values)?))
    }

    /// Counts one read of `name` less, and frees it if it is a constant that nothing else reads.
    pub(crate) fn release(&mut self, name: &str, reads: &mut HashMap<String, usize>) {
        let Some(count) = reads.get_mut(name) else { return };
        *count -= 1;
        if *count == 0 && self.constants.remove(name) {
            self.weights.remove_blob(name);
        }
    }

    /// Offers each operator to the one that wrote one of its inputs, if nothing else reads that.
    ///
    /// `absorb(graph, writer, reader, input)` returns true if it made `writer` do the work of both.
    /// That then takes the reader's place and output.
    pub(crate) fn merge_pairs(
        &mut self,
        mut absorb: impl FnMut(&mut Self, &mut OperatorDef, &OperatorDef, usize) -> Result<bool>,
    ) -> Result<()> {
        let reads = self.read_counts();
        let (mut merged, mut writers) = (Vec::<Option<OperatorDef>>::new(), HashMap::new());
        for mut op in std::mem::take(&mut self.ops) {
            for input in (0..op.input.len()).filter(|_| op.output.len() == 1).collect::<Vec<_>>() {
                let name = &op.input[input];
                let Some(&position) = writers.get(name).filter(|_| reads[name] == 1) else {
                    continue;
                };
                let slot: &mut Option<_> = &mut merged[position];
                let Some(mut writer) = slot.take() else { continue };
                if absorb(self, &mut writer, &op, input)? {
                    writer.output = op.output;
                    op = writer;
                    break;
                }
                *slot = Some(writer);
            }
            if let [output] = &op.output[..] {
                writers.insert(output.clone(), merged.len());
            }
            merged.push(Some(op));
        }
        self.ops = merged.into_iter().flatten().collect();
        Ok(())
    }
}

pub(crate) fn substitute(names: &mut [String], replacements: &HashMap<String, String>) {
    for name in names {
        if let Some(replacement) = replacements.get(name) {
            name.clone_from(replacement);
        }
    }
}

pub(crate) fn is_pure(op: &OperatorDef) -> bool {
    find_operator(op.r#type()).is_ok_and(|schema| schema.is_pure())
}

/// An argument's value. The operator was already created once, so one of a wrong type is a stray.
pub(crate) fn arg<T: FromArgument>(op: &OperatorDef, name: &str) -> Option<T> {
    op.get_arg(name).ok().flatten()
}

pub(crate) fn is_channels_last(op: &OperatorDef) -> bool {
    arg::<String>(op, "order").is_some_and(|order| order.eq_ignore_ascii_case("NHWC"))
}

/// Whether each element of the one output depends only on that element of the one input, and has
/// its type.
pub(crate) fn is_pointwise(op: &OperatorDef) -> bool {
    const TYPES: &[&str] = &[
        "Abs",
        "Ceil",
        "Clip",
        "Cos",
        "Elu",
        "Erf",
        "Exp",
        "Floor",
        "Gelu",
        "HardSigmoid",
        "LeakyRelu",
        "Log",
        "Negative",
        "Pow",
        "Reciprocal",
        "Relu",
        "ReluN",
        "Rsqrt",
        "Scale",
        "Selu",
        "Sigmoid",
        "Sign",
        "Sin",
        "Softplus",
        "Softsign",
        "Sqr",
        "Sqrt",
        "Swish",
        "Tanh",
        "ThresholdedRelu",
    ];
    op.input.len() == 1 && op.output.len() == 1 && TYPES.contains(&op.r#type())
}
