use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use doppio_net::{CancelToken, Cancelled, PlanOptions, RunContext, Stalled, WorkspaceExt};
use doppio_proto::{ExecutionStep, PlanDef};
use doppio_tensor::Tensor;
use doppio_workspace::Workspace;

use crate::support::{assert_fails, feed, gated, net, promptly, value};

/// A step that runs one net for each line. The lines are the nets' names.
fn step(lines: &[&str]) -> ExecutionStep {
    ExecutionStep::new(lines.join(", ")).with_nets(lines)
}

fn group(substeps: impl Into<Vec<ExecutionStep>>) -> ExecutionStep {
    ExecutionStep::new("group").with_substeps(substeps.into())
}

fn plan(steps: impl Into<Vec<ExecutionStep>>) -> PlanDef {
    let execution_step = steps.into();
    let mut pending = Vec::from_iter(&execution_step);
    let mut lines = std::collections::BTreeSet::new();
    while let Some(step) = pending.pop() {
        lines.extend(step.network.iter().chain(&step.report_net));
        pending.extend(&step.substep);
    }
    let network: Vec<_> = lines.into_iter().map(|line| net(line, &[line])).collect();
    PlanDef::new("plan").with_nets(network).with_steps(execution_step)
}

fn run(workspace: &Workspace, step: ExecutionStep, options: PlanOptions) -> Result<()> {
    let cx = RunContext::new(workspace);
    promptly(move || cx.run_plan(&plan([step]), &options))
}

#[track_caller]
fn counts<const N: usize>(step: ExecutionStep, names: [&str; N]) -> [i64; N] {
    let (workspace, _) = gated();
    names.iter().for_each(|name| feed(&workspace, name, 0));
    run(&workspace, step, PlanOptions::new()).unwrap();
    names.map(|name| value(&workspace, name))
}

fn collector() -> (Arc<Mutex<Vec<String>>>, impl Fn(&str) + Send + Sync + 'static) {
    let lines = Arc::<Mutex<Vec<String>>>::default();
    (Arc::clone(&lines), move |line: &str| lines.lock().unwrap().push(line.to_owned()))
}

#[test]
fn iterations_multiply_and_may_be_none() {
    let inner =
        [step(&["Count -> a"]).with_iterations(3), step(&["Count -> b"]).with_iterations(-1)];
    assert_eq!(counts(group(inner).with_iterations(4), ["a", "b"]), [12, 0]);
    assert_eq!(counts(group([]).with_iterations(i64::MAX), []), [0; 0]);
}

#[test]
fn the_stop_blob_is_checked_after_each_net_or_substep_or_join() {
    let lines = ["Count -> a", "Reached a -> stop limit=3", "Count -> b"];
    assert_eq!(counts(step(&lines).with_stop_blob("stop"), ["a", "b"]), [3, 2]);
    assert_eq!(
        counts(group(lines.map(|line| step(&[line]))).with_stop_blob("stop"), ["a", "b"]),
        [3, 2]
    );
    let joined = group([step(&lines[..2]), step(&lines[2..])]).concurrent().with_stop_blob("stop");
    assert_eq!(counts(joined, ["a", "b"]), [3, 3]);
    let once = step(&lines).with_stop_blob("stop").with_only_once(true);
    assert_eq!(counts(group([once]).with_iterations(2), ["a", "b"]), [2, 2]);
}

#[test]
fn instances_run_at_once_in_shared_or_own_workspaces() {
    for own in [false, true] {
        let workspace = gated().0;
        feed(&workspace, "total", 0);
        let lines = ["Meet gate count=4", "Count -> total", "Count -> local"];
        let instance = step(&lines).with_own_workspace(own);
        let instances = group([instance]).with_instances(4);
        run(&workspace, instances.with_iterations(500), PlanOptions::new()).unwrap();
        assert_eq!((value(&workspace, "total"), workspace.has_blob("local")), (2000, !own));
    }
}

#[test]
fn child_workspaces_are_numbered_by_node() {
    let root = "numbered";
    let workspace = Workspace::with_root_folder(root);
    let (ids, add) = collector();
    workspace.feed("NODE_ID", Tensor::scalar(2));
    let options = PlanOptions::new().on_progress(move |_| {
        Workspace::for_each(|workspace| {
            if workspace.root_folder().ends_with(root)
                && let Ok(id) = workspace.fetch("GLOBAL_WORKSPACE_ID")
            {
                add(&id.item::<i32>().unwrap().to_string());
            }
        });
    });
    let child = step(&["Count -> a"]).with_own_workspace(true);
    run(&workspace, group([child]).with_iterations(2), options).unwrap();
    assert_eq!(*ids.lock().unwrap(), ["131072", "131073"]);
}

#[test]
fn a_plan_replaces_an_older_net_once_and_leaves_its_own() {
    let workspace = Workspace::new();
    workspace.create_net(&net("Count -> a", &["Fail"])).unwrap();
    workspace.run_plan(&plan([step(&["Count -> a"]), step(&["Count -> a"])])).unwrap();
    workspace.run_net("Count -> a").unwrap();
    assert_eq!(value(&workspace, "a"), 3);
}

#[test]
fn reporters_run_periodically_and_once_at_the_end() {
    let reporter = |line, millis| step(&[line]).with_run_every_ms(millis);
    // The main step can pass only after three reports.
    let periodic =
        group([reporter("Meet gate count=0", 1), step(&["Meet gate count=4", "Count -> a"])]);
    assert_eq!(counts(periodic, ["a"]), [1]);

    let last = step(&["Count -> a"]).with_report_net("Mix a -> seen", 3600);
    assert_eq!(counts(last.with_iterations(7), ["a", "seen"]), [7, 7]);

    let (warnings, add) = collector();
    let failing = group([reporter("Fail", 3_600_000), step(&["Count -> a"])]);
    run(&Workspace::new(), failing, PlanOptions::new().on_warning(add)).unwrap();
    assert!(matches!(&warnings.lock().unwrap()[..], [only] if only.contains("on purpose")));
}

#[test]
fn callbacks_steer_and_follow_every_depth() {
    let workspace = Workspace::new();
    let (seen, add) = collector();
    let options =
        PlanOptions::new().should_continue(|iteration| iteration < 2).on_progress(move |at| {
            add(&format!("{} {} {}/{}", at.depth(), at.step(), at.done(), at.total().unwrap()));
        });
    run(&workspace, group([step(&["Count -> a"]).with_iterations(9)]), options).unwrap();
    assert_eq!(*seen.lock().unwrap(), ["1 Count -> a 1/9", "1 Count -> a 2/9", "0 group 1/1"]);
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let count = || step(&["Count -> a"]);
    let mut without_interval = count();
    without_interval.report_net = Some("Fail".into());
    let deep = (0..70).fold(count(), |inner, _| group([inner]));
    for (step, expected) in [
        (count().with_substep(count()), "both substeps and nets"),
        (count().with_stop_blob("a").with_iterations(1), "both `num_iter` and `should_stop_blob`"),
        (count().with_stop_blob("missing"), "blob `missing` does not exist"),
        (count().with_stop_blob("a"), "stop blob `a`: expected bool, found int64"),
        (group([]).with_stop_blob("gate"), "nothing to run"),
        (count().with_only_once(true), "`only_once` needs"),
        (without_interval, "`report_interval`"),
        (group([count()]).with_instances(i32::MAX), "DOPPIO_MAX_THREADS"),
        (deep, "DOPPIO_MAX_NESTING"),
    ] {
        assert_fails(run(&gated().0, step, PlanOptions::new()), expected);
    }
    let workspace = Workspace::new();
    assert_fails(workspace.run_plan(&PlanDef::new("").with_step(count())), "does not define net");
    assert_fails(
        workspace.run_plan(&plan([count()]).with_net(net("Count -> a", &[]))),
        "defined twice",
    );
    workspace.run_plan(&PlanDef::default()).unwrap();
}

#[test]
fn cancellation_ends_endless_loops_and_waits_on_any_thread() {
    let endless = || step(&["Count -> a"]).with_iterations(i64::MAX);
    for step in [endless(), group([endless(), step(&["Meet gate"])]).concurrent()] {
        let error = promptly(|| {
            let cx = RunContext::new(&gated().0).with_cancel_token(CancelToken::polling(|| true));
            cx.run_plan(&plan([step]), &PlanOptions::new()).unwrap_err()
        });
        assert!(error.is::<Cancelled>(), "{error:#}");
    }
}

#[test]
fn a_stall_gives_one_warning_and_then_an_error() {
    let (warnings, add) = collector();
    let [soon, later] = [1, 500].map(Duration::from_millis);
    let options = PlanOptions::new().on_warning(add).stall_warning(soon).stall_timeout(later);
    let stuck = group([step(&["Meet gate"]), step(&["Count -> a"])]).with_instances(2);
    let error = run(&gated().0, stuck, options).unwrap_err();
    let expected = "step `Meet gate` waits to pass the gate (2 threads)";
    assert!(error.is::<Stalled>() && format!("{error:#}").ends_with(expected), "{error:#}");
    assert!(
        matches!(&warnings.lock().unwrap()[..], [only] if only.contains("waits to pass the gate"))
    );
}

#[test]
fn a_plan_with_one_busy_thread_is_not_stalled() {
    let slow = |_| {
        std::thread::sleep(Duration::from_millis(20));
        true
    };
    let options =
        PlanOptions::new().should_continue(slow).stall_timeout(Duration::from_millis(400));
    let busy = group([step(&["Count -> a"]).with_iterations(30), step(&["Meet gate count=2"])]);
    run(&gated().0, group([step(&["Meet gate count=2"]), busy]).concurrent(), options).unwrap();
}

#[test]
#[cfg(unix)]
fn a_signal_stops_the_plan_but_not_the_next() {
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGHUP] {
        // A background job starts with the signal ignored, and a plan would leave it so.
        static HEARD: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
        signal_hook::flag::register(signal, &HEARD).unwrap();
        let options = PlanOptions::new().stop_on_signals(true);
        let raise =
            options.clone().on_progress(move |_| signal_hook::low_level::raise(signal).unwrap());
        let blocked = group([step(&["Count -> a"]), step(&["Meet gate"])]);
        let error = run(&gated().0, blocked, raise).unwrap_err();
        assert!(error.is::<Cancelled>() && format!("{error:#}").contains("signal"), "{error:#}");
        run(&Workspace::new(), step(&["Count -> a"]), options).unwrap();
    }
}
