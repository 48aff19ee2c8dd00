//! The ways in that cargo offers. Each starts in an empty folder.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use super::Source;
use crate::build::target_dir;
use crate::packages::{self, Package};

/// Parts of the names of crates that someone who wants only queues must not have to compile.
const NOT_FOR_QUEUES: [&str; 8] =
    ["backend", "cust", "doppio-ops", "function-registry", "kernels", "mpi", "numpy", "pyo3"];

/// The most that a stripped program which serves only ONNX may take.
const MAX_ONNX_BYTES: u64 = 10_000_000;

pub(super) fn features(shell: &Shell, source: &Source) -> Result<()> {
    let _inside = shell.push_dir(&source.clone);
    for Package { name, features, .. } in packages::published(shell)? {
        for feature in std::iter::once("").chain(features.iter().map(String::as_str)) {
            cmd!(shell, "cargo clippy --quiet --locked --package {name} --no-default-features")
                .args([&format!("--features={feature}"), "--", "-D", "warnings"])
                .run()?;
        }
    }
    Ok(())
}

pub(super) fn package(shell: &Shell, source: &Source) -> Result<()> {
    // Cargo takes a packaged version for final, and in an old folder would verify an old copy.
    let _fresh = shell.push_env("CARGO_TARGET_DIR", shell.current_dir());
    let _inside = shell.push_dir(&source.clone);
    let published = packages::published(shell)?;
    let selection = published.iter().map(|package| format!("--package={}", package.name));
    cmd!(shell, "cargo package --locked {selection...}").run()?;
    for Package { name, .. } in &published {
        let files = cmd!(shell, "cargo package --quiet --list --package {name}").read()?;
        for wanted in ["LICENSE", "README.md"] {
            ensure!(files.lines().any(|file| file == wanted), "{name} lacks its {wanted}");
        }
    }
    Ok(())
}

/// Makes a crate of a program in xtask/downstream, with one dependency.
fn write_crate(shell: &Shell, source: &Source, program: &str, dependency: &str) -> Result<()> {
    let Source { url, commit, clone } = source;
    let manifest = format!(
        r#"[package]
name = "{program}"
edition = "2024"

[dependencies]
{dependency} = {{ git = "{url}", rev = "{commit}" }}

[profile.release]
lto = true
codegen-units = 1
"#
    );
    shell.write_file("Cargo.toml", manifest)?;
    let code = shell.read_file(clone.join(format!("xtask/downstream/{program}.rs")))?;
    Ok(shell.write_file("src/main.rs", code)?)
}

pub(super) fn on_queues_alone(shell: &Shell, source: &Source) -> Result<()> {
    write_crate(shell, source, "queues", "doppio-queue-ops")?;
    let tree = cmd!(shell, "cargo tree --prefix none").read()?;
    for name in tree.lines().filter_map(|line| line.split(' ').next()) {
        ensure!(!NOT_FOR_QUEUES.iter().any(|part| name.contains(part)), "queues pull in {name}");
    }
    Ok(cmd!(shell, "cargo run --quiet").run()?)
}

pub(super) fn on_onnx_alone(shell: &Shell, source: &Source) -> Result<()> {
    write_crate(shell, source, "onnx", "doppio-onnx")?;
    let model = source.clone.join("docs/examples/xor.onnx");
    cmd!(shell, "cargo run --quiet --release -- {model}")
        .envs([("CC", "false"), ("CXX", "false"), ("CARGO_PROFILE_RELEASE_STRIP", "true")])
        .run()?;
    let bytes = target_dir(shell).join("release/onnx").metadata()?.len();
    eprintln!("the program takes {bytes} bytes");
    ensure!(bytes < MAX_ONNX_BYTES, "it takes {bytes} bytes");
    Ok(())
}

pub(super) fn on_the_facade(shell: &Shell, source: &Source) -> Result<()> {
    write_crate(shell, source, "facade", "doppio-runtime")?;
    let found = cmd!(shell, "cargo run --quiet --release").read()?;
    let listing = |name| shell.read_file(source.clone.join(format!("xtask/surface/{name}.txt")));
    let listed = listing("operators")? + &listing("functions")?;
    let mut expected: Vec<_> =
        listed.lines().filter_map(|line| Some(line.split_once(": ")?.0)).collect();
    // An operator that has gained optional inputs keeps its earlier line too.
    expected.dedup();
    let counts = (found.lines().count(), expected.len());
    ensure!(found.lines().eq(expected), "it finds {} of {} names", counts.0, counts.1);
    eprintln!("it finds all {} operators and functions", counts.0);
    Ok(())
}

pub(super) fn install(shell: &Shell, source: &Source) -> Result<()> {
    let Source { url, commit, .. } = source;
    cmd!(shell, "cargo install --quiet --root . --git {url} --rev {commit} doppio-cli").run()?;
    let program = shell.current_dir().join("bin/doppio");
    let result: Value = serde_json::from_str(&cmd!(shell, "{program} demo --json -o .").read()?)?;
    let accuracy = result["accuracy"].as_f64().context("the demo gives no accuracy")?;
    ensure!(accuracy > 0.95, "the demo's accuracy is {accuracy}");
    let picture = source.clone.join("docs/examples/seven.png");
    cmd!(shell, "{program} run predict_net.pb --init init_net.pb -i {picture}")
        .args(["--size=8", "--channels=gray", "--scale=1/255"])
        .run()?;
    Ok(())
}
