//! A failure in one step must reach a sibling that is blocked in any queue operator.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use doppio_net::{Io, PlanOptions, RunContext, WorkspaceExt, register_operator};
use doppio_proto::{ExecutionStep, PlanDef};
use doppio_workspace::Workspace;

use crate::{message, net, vector};

register_operator! {
    /// Gives its siblings time to block, and then panics if it has an output, or else fails.
    FailSoon = |_| Ok(fail_soon), inputs: 0, outputs: 0..=1;
}

fn fail_soon(io: &mut Io) -> Result<()> {
    std::thread::sleep(Duration::from_millis(10));
    assert_eq!(io.output_count(), 0, "on purpose");
    bail!("on purpose")
}

const BLOCKING: [&str; 8] = [
    "DequeueBlobs empty -> y",
    "SafeDequeueBlobs empty -> y stop",
    "SafeDequeueBlobs full -> y stop num_records=2",
    "WeightedSampleDequeueBlobs empty -> y stop",
    "EnqueueBlobs full x -> x",
    "SafeEnqueueBlobs full x -> x stop",
    "EnqueueRebatchingQueue rows x",
    "DequeueRebatchingQueue rows -> y num_elements=2",
];

fn workspace() -> Workspace {
    let workspace = Workspace::new();
    workspace.feed("x", vector(&[1]));
    workspace.feed("record", vector(&[1]));
    let lines = [
        "CreateBlobsQueue -> empty",
        "CreateBlobsQueue -> full",
        "EnqueueBlobs full record -> record",
        "CreateRebatchingQueue -> rows",
        "EnqueueRebatchingQueue rows x",
    ];
    workspace.run_net_once(&net("", &lines)).unwrap();
    workspace
}

fn side_by_side(lines: &[&str], create_workspace: bool) -> PlanDef {
    let step = |line: &&str| {
        ExecutionStep::new(line.split(' ').next().unwrap())
            .with_nets([line])
            .with_own_workspace(create_workspace)
    };
    let all = ExecutionStep::new("all").with_substeps(lines.iter().map(step));
    lines.iter().fold(PlanDef::new("").with_step(all.concurrent()), |plan, line| {
        plan.with_net(net(line, &[line]))
    })
}

#[test]
fn the_first_error_is_returned_and_the_queues_still_work() {
    for (blocking, failing) in
        BLOCKING.iter().flat_map(|line| [(line, "FailSoon"), (line, "FailSoon -> z")])
    {
        for create_workspace in [false, true] {
            let workspace = workspace();
            let alive = Arc::new(());
            let held = Arc::clone(&alive);
            let options = PlanOptions::new().stall_timeout(Duration::from_secs(5)).should_continue(move |_| {
                thread_local!(static HELD: std::cell::OnceCell<Arc<()>> = const { std::cell::OnceCell::new() });
                if std::thread::current().name() == Some("doppio-step") {
                    HELD.with(|cell| _ = cell.set(Arc::clone(&held)));
                }
                true
            });
            let plan = side_by_side(&[blocking, failing], create_workspace);
            let error = message(RunContext::new(&workspace).run_plan(&plan, &options));
            assert!(error.contains("step `FailSoon`") && error.contains("on purpose"), "{error}");
            drop(options);
            assert_eq!(Arc::strong_count(&alive), 1, "a thread is left");

            let drain =
                ["DequeueBlobs full -> a timeout_secs=5.0", "DequeueRebatchingQueue rows -> b"];
            let options = PlanOptions::new().stall_timeout(Duration::from_secs(5));
            RunContext::new(&workspace).run_plan(&side_by_side(&drain, false), &options).unwrap();
            assert_eq!(workspace.fetch("a").unwrap(), vector(&[1]));
        }
    }
}

#[test]
fn a_stall_says_who_waits_on_which_queue() {
    let options = PlanOptions::new().stall_timeout(Duration::from_millis(400));
    let plan = side_by_side(&[BLOCKING[0], BLOCKING[4]], false);
    let error = message(RunContext::new(&workspace()).run_plan(&plan, &options));
    let expected = "step `DequeueBlobs` waits to dequeue from `empty`; step `EnqueueBlobs` waits to enqueue to `full`";
    assert!(error.ends_with(expected), "{error}");
}
