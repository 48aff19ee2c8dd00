//! Holds the crate table of docs/architecture.md against what cargo reports.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::Value;

type Graph = BTreeMap<String, BTreeSet<String>>;

/// Rows read ``| `crate` | its job | builds on, builds on | what it never knows |``.
fn documented() -> Graph {
    let rows = include_str!("../../docs/architecture.md").lines().filter_map(|line| {
        let ["", name, _, builds_on, _, ""] =
            line.split('|').map(str::trim).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let builds_on = builds_on.split(", ").filter(|name| !name.is_empty()).map(str::to_owned);
        Some((name.strip_prefix('`')?.strip_suffix('`')?.to_owned(), builds_on.collect()))
    });
    rows.collect()
}

fn actual() -> Graph {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--no-deps", "--format-version=1"])
        .output()
        .unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let short_name =
        |package: &Value| Some(package["name"].as_str()?.strip_prefix("doppio-")?.to_owned());
    let crates = metadata["packages"].as_array().unwrap().iter().filter_map(|package| {
        let folder = std::path::Path::new(package["manifest_path"].as_str()?).ancestors().nth(2)?;
        let shipped = package["dependencies"]
            .as_array()?
            .iter()
            .filter(|dependency| dependency["kind"].is_null());
        Some((
            short_name(package).filter(|_| folder.ends_with("crates"))?,
            shipped.filter_map(short_name).collect(),
        ))
    });
    crates.collect()
}

fn beneath(graph: &Graph, name: &str) -> BTreeSet<String> {
    graph[name]
        .iter()
        .flat_map(|next| beneath(graph, next).into_iter().chain([next.clone()]))
        .collect()
}

#[test]
fn each_crate_builds_on_what_the_table_says() {
    let closure = |graph: Graph| -> Graph {
        graph.keys().map(|name| (name.clone(), beneath(&graph, name))).collect()
    };
    assert_eq!(closure(actual()), closure(documented()));
}

#[test]
fn serving_onnx_needs_no_caffe2_operator_database_queue_or_c_compiler() {
    let output = Command::new(env!("CARGO"))
        .args(["tree", "--package=doppio-onnx", "--edges=normal,build", "--prefix=none"])
        .output()
        .unwrap();
    let tree = String::from_utf8(output.stdout).unwrap();
    let links = |name| tree.lines().any(|line| line.split(' ').next() == Some(name));
    assert!(links("doppio-predictor"), "{tree}");
    for name in ["doppio-ops", "doppio-storage", "doppio-queue-ops", "cc", "cmake"] {
        assert!(!links(name), "{name}");
    }
}
