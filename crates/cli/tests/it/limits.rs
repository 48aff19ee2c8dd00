//! Each limit refuses what is past it without spending memory, and its variable moves it.

use std::fs::File;
use std::process::Command;

use crate::{Folder, XOR};

/// The exit code and the errors of a run that has 400 MB of address space.
fn capped(folder: &Folder, variables: &[(&str, &str)], arguments: &str) -> (Option<i32>, String) {
    let script = format!("ulimit -v 400000 && exec \"$0\" {arguments} --threads 1");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_doppio")]).current_dir(&folder.0);
    // glibc reserves 64 MB for each thread that allocates.
    let output = shell.env("MALLOC_ARENA_MAX", "1").envs(variables.iter().copied()).output();
    let output = output.unwrap();
    (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned())
}

#[track_caller]
fn assert_refused((code, errors): (Option<i32>, String), message: &str) {
    assert!(code == Some(1) && errors.contains(message), "{code:?}, no `{message}` in: {errors}");
}

/// A file of `size` bytes that takes no room on disk after its `start`.
fn write_sparse(folder: &Folder, name: &str, start: &[u8], size: u64) {
    folder.write(name, start);
    File::options().write(true).open(folder.path(name)).unwrap().set_len(size).unwrap();
}

fn plan(op: &str, step: &str) -> String {
    format!("network {{ name: 'net' op {{ {op} }} }} execution_step {{ {step} }}")
}

fn fill(elements: u64) -> String {
    let op = format!("type: 'ConstantFill' output: 'y' arg {{ name: 'shape' ints: {elements} }}");
    plan(&op, "network: 'net'")
}

fn queue(capacity: u64) -> String {
    let op =
        format!("type: 'CreateBlobsQueue' output: 'q' arg {{ name: 'capacity' i: {capacity} }}");
    plan(&op, "network: 'net'")
}

const NOTHING: &str = "type: 'CreateMutex' output: 'y'";

fn nested_steps(levels: usize) -> String {
    let open = "substep { ".repeat(levels - 1);
    let close = "}".repeat(levels - 1);
    plan(NOTHING, &format!("{open} network: 'net' {close}"))
}

/// The innermost operator's argument lies `3 * levels + 3` messages deep.
fn nested_nets(levels: usize) -> String {
    let open = "type: 'If' input: 'yes' arg { name: 'then_net' n { op { ".repeat(levels);
    let yes = "type: 'GivenTensorBoolFill' output: 'yes'
        arg { name: 'shape' ints: 1 } arg { name: 'values' ints: 1 }";
    plan(&format!("{yes} }} op {{ {open} {yes} {}", "}}}".repeat(levels)), "network: 'net'")
}

fn threads(count: u64) -> String {
    plan(NOTHING, &format!("num_concurrent_instances: {count} substep {{ network: 'net' }}"))
}

#[test]
fn what_is_far_past_a_default_is_refused_in_little_memory() {
    let folder = Folder::new();
    let cases = [
        ("DOPPIO_MAX_TENSOR_BYTES", fill(1 << 33).into_bytes()),
        ("DOPPIO_MAX_TENSOR_BYTES", fill(1 << 62).into_bytes()),
        ("DOPPIO_MAX_QUEUE_CAPACITY", queue(1 << 30).into_bytes()),
        ("DOPPIO_MAX_THREADS", threads(1 << 30).into_bytes()),
        ("DOPPIO_MAX_NESTING", nested_steps(100).into_bytes()),
        ("DOPPIO_MAX_MESSAGE_DEPTH", nested_steps(100_000).into_bytes()),
        ("DOPPIO_MAX_MESSAGES", [0x12, 0].repeat(4_000_000)),
    ];
    for (variable, plan) in cases {
        folder.write("plan", plan);
        assert_refused(capped(&folder, &[], "plan plan"), variable);
    }
    write_sparse(&folder, "huge", b"", 9 << 30);
    assert_refused(capped(&folder, &[], "plan huge"), "DOPPIO_MAX_FILE_BYTES");
}

#[test]
fn what_is_within_the_limits_but_not_the_memory_is_an_error() {
    let folder = Folder::new();
    folder.write("fill", fill(1 << 28));
    write_sparse(&folder, "large", b"", 1 << 30);
    write_sparse(&folder, "record", &[1, 0, 0, 0, 0, 0, 0, 0x40], 9 + (1 << 30));
    let load = "type: 'Load' output: 'y' arg { name: 'db' s: 'record' }";
    folder.write("load", plan(load, "network: 'net'"));
    for file in ["fill", "large", "load"] {
        assert_refused(capped(&folder, &[], &format!("plan {file}")), "out of memory");
    }
}

#[test]
fn a_variable_moves_its_limit_to_the_unit() {
    let folder = Folder::new();
    let cases = [
        ("DOPPIO_MAX_TENSOR_BYTES", fill(100), 400),
        ("DOPPIO_MAX_QUEUE_CAPACITY", queue(1 << 30), 1 << 30),
        ("DOPPIO_MAX_THREADS", threads(8), 8),
        ("DOPPIO_MAX_NESTING", nested_steps(100), 100),
        ("DOPPIO_MAX_MESSAGE_DEPTH", nested_nets(40), 123),
        ("DOPPIO_MAX_MESSAGES", fill(1), 5),
        ("DOPPIO_MAX_FILE_BYTES", fill(1), fill(1).len()),
    ];
    for (variable, plan, needed) in cases {
        folder.write("plan", plan);
        let run = |limit: usize| capped(&folder, &[(variable, &limit.to_string())], "plan plan");
        let (code, errors) = run(needed);
        assert_eq!(code, Some(0), "{variable}: {errors}");
        assert_refused(run(needed - 1), variable);
    }
}

#[test]
fn nesting_up_to_the_ceilings_fits_on_the_stack() {
    let folder = Folder::new();
    let ceilings = [("DOPPIO_MAX_NESTING", "128"), ("DOPPIO_MAX_MESSAGE_DEPTH", "400")];
    // Concurrent instances run on threads of their own, whose stacks are the smallest.
    let on_threads = |plan: String| {
        plan.replace("execution_step {", "execution_step { num_concurrent_instances: 2 substep {")
            + "}"
    };
    for plan in [nested_steps(127), nested_nets(127)] {
        folder.write("plan", on_threads(plan));
        let (code, errors) = capped(&folder, &ceilings, "plan plan");
        assert_eq!(code, Some(0), "{errors}");
    }
}

#[test]
fn an_endless_stream_stops_at_the_limit_on_files() {
    let limit = [("DOPPIO_MAX_FILE_BYTES", "1000000")];
    assert_refused(capped(&Folder::new(), &limit, "run /dev/zero"), "DOPPIO_MAX_FILE_BYTES");
}

#[test]
fn an_invalid_variable_is_an_error_even_where_its_limit_is_not_reached() {
    let folder = Folder::new();
    for variable in doppio::limits::all().map(doppio::limits::Limit::variable) {
        let outcome = capped(&folder, &[(variable, "4GB")], &format!("inspect {XOR}"));
        assert_refused(outcome, &format!("{variable}: expected a whole number"));
    }
    let outcome = capped(&folder, &[("DOPPIO_SIMD", "avx3")], &format!("inspect {XOR}"));
    assert_refused(outcome, "DOPPIO_SIMD: expected one of avx512, avx2");
}
