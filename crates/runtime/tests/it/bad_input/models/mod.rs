//! Random small models of the operators that the predictor rewrites, with odd arguments, optional
//! outputs, branches and loops.
//!
//! A model that runs in a workspace must give the same results in a predictor, optimised or not.

mod generate;
mod layers;

use std::fmt;

use anyhow::{Context, Result};
use doppio::prelude::*;

use super::call::Brief;
use super::isolation::Worker;
use super::served::{check_facts, compare, is_tame};
use super::{generator, scaled};

/// How many models with a branch or a loop are compared. Others turn up along the way.
const MODELS: usize = 500;

/// The inputs that branches depend on. The first is true where the second is false.
const FLAGS: [&str; 2] = ["yes", "no"];

/// A rewrite, and how an operator shows it.
type Rewrite = (&'static str, fn(&OperatorDef) -> bool);

/// Some model must have each, or the comparison would prove little.
const REWRITES: [Rewrite; 11] = [
    ("packed filter", |op| op.r#type() == "PackedConv"),
    ("fused residual", |op| op.r#type() == "PackedConv" && op.input.len() == 4),
    ("concatenation in place", |op| op.r#type() == "PackedConv" && has(op, "total_channels")),
    ("folded scale", |op| op.r#type() == "PackedConv" && op.input[1].contains("/scaled")),
    ("merged scales", |op| op.r#type() == "AffineChannel" && op.input[1].contains("/scale")),
    ("fused clamp", |op| op.r#type() == "FusedFC"),
    ("packed matrix with a clamp", |op| op.r#type() == "PackedMatMul" && has(op, "max")),
    ("packed default", |op| op.r#type() == "PackedMatMul" && op.input.len() == 3),
    ("fused activation", |op| op.r#type() == "Swish"),
    ("packed filter in a branch", |op| nests(op, "then_net", "PackedConv")),
    ("copy at the end of a loop", |op| nests(op, "loop_net", "Assign")),
];

fn has(op: &OperatorDef, argument: &str) -> bool {
    op.find_arg(argument).is_some()
}

fn nests(op: &OperatorDef, argument: &str, wanted: &str) -> bool {
    let net = op.find_arg(argument).and_then(|argument| argument.n.as_ref());
    net.is_some_and(|net| net.op.iter().any(|op| op.r#type() == wanted))
}

struct Model {
    init: NetDef,
    predict: NetDef,
    input: Tensor,
}

pub(super) fn compare_many(worker: &mut Worker) {
    let rng = &mut generator("Predictor");
    let mut unseen = REWRITES.to_vec();
    let mut with_subgraphs = 0;
    // Under some seeds a rare rewrite takes more models to turn up.
    for _ in 0..20 * scaled(MODELS) {
        if with_subgraphs >= scaled(MODELS) && unseen.is_empty() {
            return;
        }
        let model = generate::model(rng, worker);
        let Ok(expected) = worker.attempt(&model, || model.run_plainly(true)) else { continue };
        // The other branches were never tried on these values, and may fail.
        let flipped = worker.attempt(&model, || model.run_plainly(false)).ok();
        let flipped = flipped.filter(|flipped| flipped.is_tame);
        match worker.attempt(&model, || model.check(&expected, flipped.as_ref())) {
            Ok(optimized) => unseen.retain(|(_, shows)| !optimized.all_ops().any(shows)),
            Err(error) => worker.fault(&format!("{error}: {}", error.root_cause()), &model),
        }
        let is_control = |op: &OperatorDef| matches!(op.r#type(), "If" | "While");
        with_subgraphs += usize::from(model.predict.all_ops().any(is_control));
    }
    unseen.iter().for_each(|(rewrite, _)| worker.fault(rewrite, "no model had this rewrite"));
    if with_subgraphs < scaled(MODELS) {
        worker.fault("too few models had subgraphs", with_subgraphs);
    }
}

/// A run in a workspace.
struct Run {
    inputs: [(&'static str, Tensor); 3],
    workspace: Workspace,
    outputs: Vec<Tensor>,
    is_tame: bool,
}

impl Model {
    fn run_plainly(&self, yes: bool) -> Result<Run> {
        let inputs = [
            ("x", self.input.clone()),
            (FLAGS[0], Tensor::scalar(yes)),
            (FLAGS[1], Tensor::scalar(!yes)),
        ];
        let workspace = Workspace::new();
        inputs.iter().for_each(|(name, tensor)| workspace.feed(name, tensor.clone()));
        workspace.run_net_once(&self.init)?;
        workspace.run_net_once(&NetDef::default().with_ops(self.predict.op.clone()))?;
        let fetch = |name: &String| workspace.fetch(name);
        let outputs = self.predict.external_output.iter().map(fetch).collect::<Result<_>>()?;
        let is_tame = workspace.blob_names().iter().flat_map(fetch).all(|blob| is_tame(&blob));
        Ok(Run { inputs, workspace, outputs, is_tame })
    }

    /// Returns the optimised net.
    fn check(&self, expected: &Run, flipped: Option<&Run>) -> Result<NetDef> {
        let nets = [&self.init, &self.predict];
        check_facts(&nets, &expected.inputs, &expected.workspace).context("facts")?;
        self.serve(false, expected, flipped).context("as written")?;
        self.serve(true, expected, flipped).context("optimised")
    }

    /// Each run after the first finds the buffers dirty.
    fn serve(&self, optimize: bool, expected: &Run, flipped: Option<&Run>) -> Result<NetDef> {
        let predict = self.predict.clone().with_inputs(["x", FLAGS[0], FLAGS[1]]);
        let predictor =
            PredictorOptions::new().optimize(optimize).load(self.init.clone(), predict)?;
        for run in [expected].into_iter().chain(flipped).chain([expected]) {
            let inputs = run.inputs.each_ref().map(|(name, tensor)| (*name, tensor));
            let found = predictor.run_named(&inputs)?;
            found
                .iter()
                .zip(&run.outputs)
                .try_for_each(|(found, expected)| compare(found, expected))?;
        }
        Ok(predictor.net().clone())
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let defaults = self.init.op.iter().filter(|op| op.r#type() == "ConstantFill");
        let defaults = Vec::from_iter(defaults.map(|op| &op.output[0]));
        write!(f, "{} with {defaults:?} -> {:?}", self.input, self.predict.external_output)?;
        write_ops(f, &self.predict)
    }
}

fn write_ops(f: &mut fmt::Formatter<'_>, net: &NetDef) -> fmt::Result {
    for op in &net.op {
        write!(f, "; {}", Brief(op))?;
        for nested in op.arg.iter().filter_map(|argument| argument.n.as_ref()) {
            f.write_str(" {")?;
            write_ops(f, nested)?;
            f.write_str(" }")?;
        }
    }
    Ok(())
}
