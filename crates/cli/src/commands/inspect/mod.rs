//! `doppio inspect`

mod onnx;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use doppio::net::find_operator;
use doppio::predictor::{ModelSummary, Parameter};
use doppio::prelude::*;
use serde_json::{Value, json};

use crate::files::NetOrPlan;
use crate::model::{FileAccess, ModelFiles};
use crate::{Global, scripts, show, terminal};

/// Describe a model, a plan, a file of tensors or a Python program, and name all that doppio lacks
#[derive(clap::Args)]
pub(crate) struct Inspect {
    #[command(flatten)]
    model: ModelFiles,
    /// List every parameter
    #[arg(long)]
    parameters: bool,
    /// Load the model, and list its operators as they run after optimisation
    #[arg(long)]
    optimized: bool,
    /// The interpreter, with doppio installed, that reads a script, a notebook or a folder of them
    #[arg(long, default_value = "python3", value_name = "PROGRAM")]
    python: PathBuf,
    #[command(flatten)]
    access: FileAccess,
}

impl Inspect {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        if scripts::is_python(self.model.path()?) {
            return Err(scripts::inspect(&self.python, self.model.path()?, global));
        }
        if let Some(model) = self.model.onnx()? {
            return self.print_onnx(model, global);
        }
        let file = self.model.definition()?;
        if file.holds_tensors() && file.stored_model()?.is_none() {
            return print_tensors(&file.named_tensors()?, global);
        }
        let missing = match file.net_or_plan()? {
            NetOrPlan::Net(net) => self.print_model(net, global)?,
            NetOrPlan::Plan(plan) => print_plan(&plan, global)?,
        };
        let reasons = missing.iter().filter_map(|name| find_operator(name).err());
        let reasons: Vec<_> = reasons.map(|error| error.to_string()).collect();
        ensure!(missing.is_empty(), "doppio cannot run this:\n{}", reasons.join("\n"));
        Ok(())
    }

    /// Returns the missing operators.
    fn print_model(&self, net: NetDef, global: &Global) -> Result<Vec<String>> {
        let init = self.model.init_net()?;
        let (name, has_weights) = (net.name().to_owned(), init.is_some());
        let summary = ModelSummary::of(init.as_ref(), &net);
        let optimized = (self.optimized && summary.missing_operators.is_empty())
            .then(|| self.access.predictor(init, net, true, global))
            .transpose()?;
        let optimized = optimized.as_ref().map(|predictor| &predictor.net().op);

        if global.json {
            let parameter = |p: &Parameter| json!({"name": p.name, "shape": p.shape});
            terminal::print_json(&json!({
                "name": name,
                "inputs": summary.inputs,
                "optional_inputs": summary.optional_inputs,
                "outputs": summary.outputs,
                "output_shapes": summary.output_shapes,
                "parameters": summary.parameters.iter().map(parameter).collect::<Value>(),
                "operators": summary.operators,
                "missing_operators": summary.missing_operators,
                "optimized_operators": optimized.map(|ops| optimized_to_json(ops)),
            }))?;
            return Ok(summary.missing_operators);
        }

        let mut text = String::new();
        field(&mut text, "net", if name.is_empty() { "(unnamed)" } else { &name })?;
        field(&mut text, "inputs", &list(&summary.inputs))?;
        if !summary.optional_inputs.is_empty() {
            field(&mut text, "with defaults", &list(&summary.optional_inputs))?;
        }
        field(&mut text, "outputs", &list(&summary.outputs))?;
        field(&mut text, "their shapes", &list(&summary.output_shapes))?;
        let parameters = match has_weights {
            true => describe_parameters(&summary.parameters),
            false => "not known without --init, so any are among the inputs".to_owned(),
        };
        field(&mut text, "parameters", &parameters)?;
        for Parameter { name, shape, .. } in summary.parameters.iter().filter(|_| self.parameters) {
            writeln!(
                text,
                "  {name} {}",
                shape.as_ref().map_or("[?]".into(), |s| format!("{s:?}"))
            )?;
        }
        write_operators(&mut text, &summary.operators, &summary.missing_operators)?;
        if let Some(ops) = optimized {
            write_optimized(&mut text, ops)?;
        }
        terminal::print(text)?;
        Ok(summary.missing_operators)
    }
}

fn optimized_to_json(ops: &[OperatorDef]) -> Value {
    let op =
        |op: &OperatorDef| json!({"type": op.r#type(), "inputs": op.input, "outputs": op.output});
    ops.iter().map(op).collect()
}

fn write_optimized(text: &mut String, ops: &[OperatorDef]) -> std::fmt::Result {
    field(text, "optimized", &ops.len().to_string())?;
    for op in ops {
        writeln!(text, "  {} = {}({})", op.output.join(", "), op.r#type(), op.input.join(", "))?;
    }
    Ok(())
}

fn field(text: &mut String, name: &str, value: &str) -> std::fmt::Result {
    writeln!(text, "{:15}{value}", format!("{name}:"))
}

fn list(names: &[String]) -> String {
    const SHOWN: usize = 24;
    match names.len() {
        0 => "none".to_owned(),
        count @ ..=SHOWN => names[..count].join(", "),
        count => {
            format!("{}, and {} more (--json lists all)", names[..SHOWN].join(", "), count - SHOWN)
        }
    }
}

fn describe_parameters(parameters: &[Parameter]) -> String {
    let shapes = parameters.iter().filter_map(|parameter| parameter.shape.as_ref());
    let sizes =
        shapes.map(|shape| shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size)));
    format!("{} values in {} blobs", sizes.fold(0, usize::saturating_add), parameters.len())
}

fn write_operators(
    text: &mut String,
    counts: &BTreeMap<String, usize>,
    missing: &[String],
) -> std::fmt::Result {
    field(text, "operators", &counts.values().sum::<usize>().to_string())?;
    for (op_type, count) in counts {
        writeln!(text, "  {count:5}  {op_type}")?;
    }
    field(text, "missing", &if missing.is_empty() { "none".to_owned() } else { missing.join(", ") })
}

/// Returns the missing operators.
fn print_plan(plan: &PlanDef, global: &Global) -> Result<Vec<String>> {
    let mut operators = BTreeMap::<String, usize>::new();
    for (op_type, count) in
        plan.network.iter().flat_map(|net| ModelSummary::of(None, net).operators)
    {
        *operators.entry(op_type).or_default() += count;
    }
    let missing: Vec<_> =
        operators.keys().filter(|name| find_operator(name).is_err()).cloned().collect();
    let nets: Vec<_> = plan.network.iter().map(|net| net.name().to_owned()).collect();
    let steps: Vec<_> = plan.execution_step.iter().map(|step| step.name().to_owned()).collect();
    if global.json {
        terminal::print_json(&json!({
            "name": plan.name(), "nets": nets, "steps": steps, "operators": operators, "missing_operators": missing,
        }))?;
    } else {
        let mut text = String::new();
        field(&mut text, "plan", plan.name())?;
        field(&mut text, "nets", &list(&nets))?;
        field(&mut text, "steps", &list(&steps))?;
        write_operators(&mut text, &operators, &missing)?;
        terminal::print(text)?;
    }
    Ok(missing)
}

fn print_tensors(tensors: &[(String, Tensor)], global: &Global) -> Result<()> {
    if global.json {
        return terminal::print_json(&json!({"tensors": show::to_json(tensors, false)?}));
    }
    terminal::print(show::to_text(tensors, false)?)
}
