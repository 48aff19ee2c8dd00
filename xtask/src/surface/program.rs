//! What the `doppio` program says of itself: its options, its JSON, its operators and functions.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::{Listing, committed};

/// Runs in docs/examples that between them print every key of `--json`, each after its label.
const JSON_RUNS: [(&str, &str); 11] = [
    ("demo", "demo --epochs 1"),
    ("run", "run xor.pbtxt --init xor_init.pbtxt -i [[0,1]]"),
    ("run", "run xor.pbtxt --init xor_init.pbtxt -i [[0,1]] --labels labels.txt"),
    ("plan", "plan sum_plan.pbtxt --fetch sum -o sum.npz"),
    ("plan", "plan sum_plan.pbtxt --fetch sum"),
    ("inspect NET", "inspect xor.pbtxt --init xor_init.pbtxt --optimized"),
    ("inspect PLAN", "inspect sum_plan.pbtxt"),
    ("inspect TENSORS", "inspect sum.npz"),
    ("profile", "profile xor.pbtxt --init xor_init.pbtxt -i [[0,1]]"),
    ("reference operators", "reference operators Conv"),
    ("reference functions", "reference functions MulOp"),
];

pub(super) fn listings(shell: &Shell, program: &Path) -> Result<[Listing; 3]> {
    let mut lines = options(shell, program)?;
    lines.extend(json_keys(shell, program)?);
    Ok([
        Listing { name: "command-line".into(), lines },
        registered(shell, program, "operators", "arguments")?,
        registered(shell, program, "functions", "keys")?,
    ])
}

/// The indented lines of a help text under the headings that `wanted` picks, as (usage, help).
fn entries(help: &str, wanted: impl Fn(&str) -> bool) -> Vec<(&str, &str)> {
    let sections = help.split("\n\n").filter_map(|section| section.split_once(":\n"));
    let lines = sections.filter(|(title, _)| wanted(title)).flat_map(|(_, body)| body.lines());
    let entries = lines.map(|line| line.trim().split_once("  ").unwrap_or((line.trim(), "")));
    entries.map(|(usage, help)| (usage, help.trim())).collect()
}

fn options(shell: &Shell, program: &Path) -> Result<Vec<String>> {
    let help = |command: Option<&str>| {
        cmd!(shell, "{program} {command...} -h").env_remove("DOPPIO_NUM_THREADS").read()
    };
    let (top, mut lines) = (help(None)?, Vec::new());
    for entry in entries(&top, |title| title != "Commands") {
        lines.extend(option("doppio", entry)?);
    }
    for (name, _) in entries(&top, |title| title == "Commands") {
        let command = format!("doppio {name}");
        lines.push(command.clone());
        if name != "help" {
            for entry in entries(&help(Some(name))?, |title| title != "Global options") {
                lines.extend(option(&command, entry)?);
            }
        }
    }
    Ok(lines)
}

/// The usage with its default, and a line for each possible value.
fn option(command: &str, (usage, help): (&str, &str)) -> Result<Vec<String>> {
    ensure!(help.starts_with(char::is_alphabetic), "`{command} {usage}` has no help text");
    let note = |label| Some(help.split_once(label)?.1.split_once(']')?.0);
    let line = format!("{command} {usage}");
    let default = note("[default: ").filter(|value| !value.contains(' '));
    let values = note("[possible values: ").into_iter().flat_map(|values| values.split(", "));
    let mut lines = vec![default.map_or(line.clone(), |value| format!("{line} (default {value})"))];
    lines.extend(values.map(|value| format!("{line} = {value}")));
    Ok(lines)
}

fn json_keys(shell: &Shell, program: &Path) -> Result<BTreeSet<String>> {
    let scratch = shell.create_temp_dir()?;
    for name in ["xor.pbtxt", "xor_init.pbtxt", "sum_plan.pbtxt"] {
        shell.copy_file(Path::new("docs/examples").join(name), scratch.path())?;
    }
    let _inside = shell.push_dir(scratch.path());
    shell.write_file("labels.txt", "differ\n")?;

    let mut keys = BTreeSet::new();
    for (label, arguments) in JSON_RUNS {
        let arguments = arguments.split(' ');
        let text = cmd!(shell, "{program} {arguments...} --json").ignore_stderr().read()?;
        add_keys(&format!("doppio {label} --json: "), &serde_json::from_str(&text)?, &mut keys);
    }
    Ok(keys)
}

fn add_keys(path: &str, value: &Value, keys: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => {
            items.iter().for_each(|item| add_keys(&format!("{path}[]"), item, keys));
        }
        Value::Object(fields) => {
            // A capital starts an operator's name, which is data.
            for (key, value) in fields.iter().filter(|(key, _)| key.starts_with(char::is_lowercase))
            {
                let path = format!("{path}.{key}");
                add_keys(&path, value, keys);
                keys.insert(path);
            }
        }
        _ => {}
    }
}

/// A line for each operator or function, and one for each of its `settings`.
fn registered(shell: &Shell, program: &Path, subject: &str, settings: &str) -> Result<Listing> {
    let entries: Vec<Value> =
        serde_json::from_str(&cmd!(shell, "{program} reference {subject} --json").read()?)?;
    let name_of = |entry: &Value| entry["name"].as_str().map(str::to_owned).context("no name");
    let count = |arity: &Value| match (&arity["min"], &arity["max"]) {
        (min, Value::Null) => format!("{min}.."),
        (min, max) if min == max => min.to_string(),
        (min, max) => format!("{min}..={max}"),
    };
    let earlier = committed(shell, subject);
    let mut lines = Vec::new();
    for entry in &entries {
        let name = name_of(entry)?;
        let counts = format!("{name}: {} -> {}", count(&entry["inputs"]), count(&entry["outputs"]));
        lines.extend(earlier.iter().filter(|line| is_narrower(line, &counts)).cloned());
        lines.push(counts);
        if entry["has_gradient"] == true {
            lines.push(format!("{name} has a gradient"));
        }
        for setting in entry[settings].as_array().with_context(|| format!("no {settings}"))? {
            lines.push(format!("{name}.{}", name_of(setting)?));
        }
    }
    Ok(Listing { name: subject.into(), lines })
}

/// Whether `earlier` is another line `Name: inputs -> outputs`, all of whose counts `now` allows.
fn is_narrower(earlier: &str, now: &str) -> bool {
    fn parse(line: &str) -> Option<(&str, [[usize; 2]; 2])> {
        let limits = |counts: &str| {
            let (min, max) = counts.split_once("..").unwrap_or((counts, counts));
            Some([min.parse().ok()?, max.trim_start_matches('=').parse().unwrap_or(usize::MAX)])
        };
        let (name, counts) = line.split_once(": ")?;
        let (inputs, outputs) = counts.split_once(" -> ")?;
        Some((name, [limits(inputs)?, limits(outputs)?]))
    }
    let Some(((old_name, old), (name, new))) = parse(earlier).zip(parse(now)) else { return false };
    let is_within = old.iter().zip(new).all(|(old, new)| new[0] <= old[0] && old[1] <= new[1]);
    old_name == name && old != new && is_within
}

#[cfg(test)]
mod tests {
    use super::is_narrower;

    #[test]
    fn earlier_counts_stay_only_while_they_are_allowed() {
        let stays = |earlier| is_narrower(earlier, "Add: 2..=4 -> 1..");
        assert!(stays("Add: 2..=3 -> 1") && stays("Add: 2 -> 2.."));
        for line in
            ["Add: 1..=3 -> 1", "Add: 2.. -> 1", "Add: 2..=4 -> 1..", "Sub: 2 -> 1", "Add.axis"]
        {
            assert!(!stays(line), "{line}");
        }
    }
}
