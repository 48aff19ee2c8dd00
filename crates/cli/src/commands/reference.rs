//! `doppio reference`, which also makes the pages under docs/reference.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use doppio::function::{FunctionSchema, functions};
use doppio::net::{OperatorSchema, find_operator, operators};
use doppio::onnx::__private::{NEWEST_OPSET, first_version};
use doppio::tensor::Arity;
use serde_json::{Value, json};

use super::domain_name;
use crate::{Global, terminal};

/// Describe the operators or the functions of this build, in Markdown
#[derive(clap::Args)]
pub(crate) struct Reference {
    /// What to describe
    subject: Subject,
    /// Describe only these
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    Operators,
    Functions,
    /// The names of the ONNX operators, by domain
    Onnx,
}

struct Entry {
    name: &'static str,
    doc: String,
    inputs: Arity,
    outputs: Arity,
    /// Only for an operator.
    has_gradient: Option<bool>,
    settings: &'static [(&'static str, &'static str)],
}

impl Reference {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let (title, setting, mut entries): (_, _, Vec<_>) = match self.subject {
            Subject::Onnx => return self.list_onnx(global),
            Subject::Operators => {
                self.names.iter().try_for_each(|name| find_operator(name).map(drop))?;
                (
                    "Operators",
                    "argument",
                    operators().filter(|schema| !schema.is_internal()).map(operator).collect(),
                )
            }
            Subject::Functions => (
                "Functions",
                "key",
                functions().filter(|schema| !schema.is_internal()).map(function).collect(),
            ),
        };
        for name in &self.names {
            entries
                .iter()
                .find(|entry| entry.name == name)
                .with_context(|| format!("there is no `{name}`"))?;
        }
        entries.retain(|entry| {
            self.names.is_empty() || self.names.iter().any(|name| name == entry.name)
        });
        if global.json {
            return terminal::print_json(
                &entries.iter().map(|entry| entry.to_json(setting)).collect(),
            );
        }

        let mut text = String::new();
        if self.names.is_empty() {
            let link = |entry: &Entry| format!("[{}](#{})", entry.name, entry.name.to_lowercase());
            let links: Vec<_> = entries.iter().map(link).collect();
            writeln!(text, "# {title}\n\nThere are {}:\n\n{}\n", entries.len(), links.join(",\n"))?;
        }
        entries.iter().try_for_each(|entry| entry.write(&mut text, setting))?;
        terminal::print(text.trim_end().to_owned() + "\n")
    }

    fn list_onnx(&self, global: &Global) -> Result<()> {
        for name in &self.names {
            let is_known = doppio::onnx::operators().any(|(_, known)| known == name);
            ensure!(is_known, "there is no ONNX operator `{name}`");
        }
        let mut domains = BTreeMap::<_, Vec<_>>::new();
        for (domain, name) in doppio::onnx::operators() {
            if self.names.is_empty() || self.names.iter().any(|wanted| wanted == name) {
                domains.entry(domain_name(domain)).or_default().push(name);
            }
        }
        if global.json {
            return terminal::print_json(&json!(domains));
        }
        let mut text = format!(
            "# ONNX operators\n\nA model states its opset, which is the version of a domain that it \
             follows. Those of `ai.onnx` load up to {NEWEST_OPSET}.\nBelow, \"all\" means every \
             opset that has the operator. [ONNX](../onnx.md#what-loads) lists the forms that are refused.\n"
        );
        for (domain, names) in domains {
            writeln!(text, "\n## {domain}\n\nThere are {}.\n", names.len())?;
            writeln!(text, "| operator | opsets |\n| --- | --- |")?;
            let registered_domain = if domain == "ai.onnx" { "" } else { domain };
            for name in names {
                match first_version(registered_domain, name) {
                    Some(first @ 2..) => writeln!(text, "| `{name}` | from {first} |")?,
                    _ => writeln!(text, "| `{name}` | all |")?,
                }
            }
        }
        terminal::print(text)
    }
}

/// Each line of a doc comment keeps the space that followed its slashes.
fn unindented(doc: &str) -> String {
    doc.lines().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect::<Vec<_>>().join("\n")
}

fn operator(schema: &'static OperatorSchema) -> Entry {
    Entry {
        name: schema.name(),
        doc: unindented(schema.doc()),
        inputs: schema.inputs(),
        outputs: schema.outputs(),
        has_gradient: Some(schema.has_gradient()),
        settings: schema.args(),
    }
}

fn function(function: &'static FunctionSchema) -> Entry {
    Entry {
        name: function.name(),
        doc: unindented(function.doc()),
        inputs: function.inputs(),
        outputs: function.outputs(),
        has_gradient: None,
        settings: function.keys(),
    }
}

/// A `max` of null means any number.
fn arity_to_json(arity: Arity) -> Value {
    let (min, max) = arity.range().into_inner();
    json!({"min": min, "max": (max < usize::MAX).then_some(max)})
}

impl Entry {
    fn write(&self, text: &mut String, setting: &str) -> std::fmt::Result {
        let Self { name, doc, inputs, outputs, .. } = self;
        let gradient = match self.has_gradient {
            Some(true) => "; gradient: yes",
            Some(false) => "; gradient: no",
            None => "",
        };
        writeln!(text, "## {name}\n\n{}\n", doc.trim())?;
        writeln!(text, "*inputs: {inputs}; outputs: {outputs}{gradient}*\n")?;
        if self.settings.is_empty() {
            return Ok(());
        }
        writeln!(text, "| {setting} | meaning |\n| --- | --- |")?;
        for (name, meaning) in self.settings {
            writeln!(text, "| `{name}` | {} |", meaning.replace('|', "\\|"))?;
        }
        writeln!(text)
    }

    fn to_json(&self, setting: &str) -> Value {
        let mut object = json!({"name": self.name, "doc": self.doc.trim()});
        object["inputs"] = arity_to_json(self.inputs);
        object["outputs"] = arity_to_json(self.outputs);
        if let Some(has_gradient) = self.has_gradient {
            object["has_gradient"] = has_gradient.into();
        }
        let settings =
            self.settings.iter().map(|(name, meaning)| json!({"name": name, "doc": meaning}));
        object[format!("{setting}s")] = settings.collect();
        object
    }
}
