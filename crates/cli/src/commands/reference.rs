//! `doppio reference`, which also makes the pages under docs/reference.

use std::fmt::Write;

use anyhow::{Context, Result};
use doppio::function::{Registered, functions};
use doppio::net::{Schema, find_operator, operators};
use serde_json::{Value, json};

use crate::{Global, terminal};

/// Describe the operators or the functions of this build, in Markdown
#[derive(clap::Args)]
pub(crate) struct Reference {
    of: Subject,
    /// Describe only these
    names: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    Operators,
    Functions,
}

struct Entry {
    name: &'static str,
    doc: String,
    /// As (label, value).
    facts: Vec<(&'static str, String)>,
    settings: &'static [(&'static str, &'static str)],
}

impl Reference {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let (title, setting, mut entries): (_, _, Vec<_>) = match self.of {
            Subject::Operators => {
                self.names.iter().try_for_each(|name| find_operator(name).map(drop))?;
                ("Operators", "argument", operators().map(operator).collect())
            }
            Subject::Functions => ("Functions", "key", functions().map(function).collect()),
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
}

/// Each line of a doc comment keeps the space that followed its slashes.
fn unindented(doc: &str) -> String {
    doc.lines().map(|line| line.strip_prefix(' ').unwrap_or(line)).collect::<Vec<_>>().join("\n")
}

fn operator(schema: &'static Schema) -> Entry {
    let facts = vec![
        ("inputs", schema.inputs().to_string()),
        ("outputs", schema.outputs().to_string()),
        ("gradient", if schema.has_gradient() { "yes" } else { "no" }.to_owned()),
    ];
    Entry { name: schema.name(), doc: unindented(schema.doc()), facts, settings: schema.args() }
}

fn function(function: &'static Registered) -> Entry {
    let facts = vec![
        ("inputs", function.inputs().to_string()),
        ("outputs", function.outputs().to_string()),
    ];
    Entry {
        name: function.name(),
        doc: unindented(function.doc()),
        facts,
        settings: function.keys(),
    }
}

impl Entry {
    fn write(&self, text: &mut String, setting: &str) -> std::fmt::Result {
        let facts: Vec<_> =
            self.facts.iter().map(|(label, value)| format!("{label}: {value}")).collect();
        writeln!(text, "## {}\n\n{}\n\n*{}*\n", self.name, self.doc.trim(), facts.join("; "))?;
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
        for (label, value) in &self.facts {
            object[label] = json!(value);
        }
        let settings =
            self.settings.iter().map(|(name, meaning)| json!({"name": name, "doc": meaning}));
        object[format!("{setting}s")] = settings.collect();
        object
    }
}
