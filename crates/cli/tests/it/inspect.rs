//! The commands that describe a model: `inspect`, `graph`, `profile` and `reference`.

use serde_json::{Value, json};

use crate::{Folder, XOR};

#[test]
fn inspect_tells_inputs_from_parameters() {
    let folder = Folder::new();
    let summary = folder.json(&format!("inspect {XOR} --optimized"));
    assert_eq!((&summary["inputs"], &summary["outputs"]), (&json!(["bits"]), &json!(["xor"])));
    assert_eq!(summary["operators"], json!({"FC": 2, "Relu": 1}));
    assert_eq!(summary["optimized_operators"][0]["inputs"][0], "bits");
    assert!(folder.run(&format!("inspect {XOR}")).contains("9 values in 4 blobs"));
    assert_eq!(folder.json("inspect sum_plan.pbtxt")["steps"], json!(["start", "pipeline"]));
}

#[test]
fn inspect_names_every_missing_operator_at_once() {
    let folder = Folder::new();
    let nested = "op { type: 'If' arg { name: 'then_net' n { op { type: 'Inner' } } } }";
    folder.write("net.pbtxt", format!("op {{ type: 'Outer' }} {nested}"));
    folder.write("init.pbtxt", "op { type: 'Filler' }");
    let output = folder.command("inspect net.pbtxt --init init.pbtxt --json").output().unwrap();
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(summary["missing_operators"], json!(["Filler", "Inner", "Outer"]));
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn inspect_reads_a_step_net_that_is_stored_as_text() {
    let folder = Folder::new();
    let step = r#"arg { name: 'step_net' s: 'op { type: "Inner" } op { type: "Tanh" }' }"#;
    folder.write("net.pbtxt", format!("op {{ type: 'RecurrentNetwork' {step} }}"));
    let output = folder.command("inspect net.pbtxt --json").output().unwrap();
    let summary: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(summary["operators"], json!({"Inner": 1, "RecurrentNetwork": 1, "Tanh": 1}));
    assert_eq!(summary["missing_operators"], json!(["Inner"]));
}

#[test]
fn graph_goes_by_the_extension() {
    let folder = Folder::new();
    folder.run("graph xor.pbtxt -o xor.dot");
    assert!(folder.read("xor.dot").starts_with(b"digraph \"xor\""));
    assert!(folder.run("graph sum_plan.pbtxt").contains(">1000 times</text>"));
    folder.assert_fails("graph xor.pbtxt -o xor.png", ".svg or .dot");
}

#[test]
fn profile_counts_one_run_and_traces_them_all() {
    let folder = Folder::new();
    let report =
        folder.json(&format!("profile {XOR} -i [[0,1]] --no-optimize --runs 3 --trace t.json"));
    let types = report["types"].as_array().unwrap();
    let products = types.iter().find(|row| row["type"] == "FC").unwrap();
    assert_eq!(products["calls"], 2.0);
    assert!(products["flops"].as_f64() >= Some(12.0), "{products}");

    let trace: Value = serde_json::from_slice(&folder.read("t.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(events.iter().filter(|event| event["name"] == "Relu").count(), 3);
}

#[test]
fn reference_describes_one_operator() {
    let folder = Folder::new();
    assert!(folder.run("reference operators Save").starts_with("## Save\n"));
    folder.assert_fails("reference operators Svae", "`Save`");
}
