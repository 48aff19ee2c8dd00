//! `doppio inspect` of an ONNX model.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result};
use doppio::onnx::{Model, Port};
use serde_json::{Value, json};

use super::{Inspect, field, list, optimized_to_json, write_operators, write_optimized};
use crate::commands::domain_name;
use crate::model::options;
use crate::{Global, terminal};

impl Inspect {
    pub(super) fn print_onnx(&self, model: Model, global: &Global) -> Result<()> {
        let missing = model.missing_operators()?;
        let verdict = model.check_operators().context("doppio cannot run this");
        let mut object = to_json(&model, &missing);
        let mut text = self.describe_onnx(&model, &missing)?;
        if self.optimized && verdict.is_ok() {
            let predictor = model.into_predictor_with(&options(true, global))?;
            object["optimized_operators"] = optimized_to_json(&predictor.net().op);
            write_optimized(&mut text, &predictor.net().op)?;
        }
        if global.json { terminal::print_json(&object) } else { terminal::print(text) }?;
        verdict
    }

    fn describe_onnx(&self, model: &Model, missing: &[String]) -> Result<String> {
        let metadata = model.metadata();
        let mut text = String::new();
        for (name, value) in [("graph", &metadata.graph_name), ("producer", &metadata.producer)] {
            field(&mut text, name, if value.is_empty() { "(unnamed)" } else { value })?;
        }
        let opsets = opsets(model).map(|(domain, version)| format!("{domain} {version}"));
        field(&mut text, "opsets", &list(&Vec::from_iter(opsets)))?;
        write_ports(&mut text, "inputs", model.inputs())?;
        let optional = Vec::from_iter(model.optional_inputs().iter().map(|port| port.name.clone()));
        if !optional.is_empty() {
            field(&mut text, "with defaults", &list(&optional))?;
        }
        write_ports(&mut text, "outputs", model.outputs())?;

        let values: usize = model.initializers().map(|(_, tensor)| tensor.len()).sum();
        let count = model.initializers().count();
        field(&mut text, "parameters", &format!("{values} values in {count} initializers"))?;
        for (name, tensor) in model.initializers().filter(|_| self.parameters) {
            writeln!(text, "  {name}: {tensor}")?;
        }
        write_operators(&mut text, &operator_counts(model), missing)?;
        Ok(text)
    }
}

fn write_ports(text: &mut String, title: &str, ports: &[Port]) -> std::fmt::Result {
    field(text, title, &ports.len().to_string())?;
    ports.iter().try_for_each(|port| writeln!(text, "  {}: {}", port.name, port.value_type))
}

fn opsets(model: &Model) -> impl Iterator<Item = (&str, i64)> {
    let opsets = model.metadata().opsets.iter();
    opsets.map(|(domain, &version)| (domain_name(domain), version))
}

/// A name has its domain before it, unless that is the default.
fn operator_counts(model: &Model) -> BTreeMap<String, usize> {
    let qualified = |((domain, name), count): ((String, String), _)| {
        (if domain.is_empty() { name } else { format!("{domain}.{name}") }, count)
    };
    model.operator_counts().into_iter().map(qualified).collect()
}

fn to_json(model: &Model, missing: &[String]) -> Value {
    let port = |port: &Port| json!({"name": port.name, "type": port.value_type.to_string()});
    let ports = |ports: &[Port]| ports.iter().map(port).collect::<Value>();
    let parameters =
        model.initializers().map(|(name, tensor)| json!({"name": name, "shape": tensor.shape()}));
    let metadata = model.metadata();
    json!({
        "name": metadata.graph_name,
        "producer": metadata.producer,
        "ir_version": metadata.ir_version,
        "opsets": BTreeMap::from_iter(opsets(model)),
        "properties": metadata.properties,
        "inputs": ports(model.inputs()),
        "optional_inputs": ports(model.optional_inputs()),
        "outputs": ports(model.outputs()),
        "parameters": parameters.collect::<Value>(),
        "operators": operator_counts(model),
        "missing_operators": missing,
        "optimized_operators": null,
    })
}
