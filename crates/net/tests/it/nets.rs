use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use doppio_net::{CancelToken, Cancelled, Observer, OperatorEvent, RunContext, WorkspaceExt};
use doppio_workspace::Workspace;

use crate::support::{assert_fails, feed, gated, net, promptly, value};

const EXECUTORS: [&str; 2] = ["simple", "dag"];

#[test]
fn nets_are_created_overwritten_and_deleted_by_name() {
    let workspace = Workspace::new();
    workspace.create_net(&net("net", &["Count -> a"])).unwrap();
    assert_fails(workspace.create_net(&net("net", &["Count -> b"])), "already exists");
    assert!(!workspace.has_blob("b"));
    workspace.run_net("net").unwrap();
    workspace.overwrite_net(&net("net", &["Count -> b"])).unwrap();
    workspace.run_net("net").unwrap();
    assert_eq!([value(&workspace, "a"), value(&workspace, "b")], [1, 1]);
    assert!(workspace.remove_net("net"));
    assert_fails(workspace.run_net("net"), "does not exist");
    assert_fails(
        workspace.create_net(&net("net", &[]).with_type("quick")),
        "unknown net type `quick`",
    );
}

#[test]
fn declared_inputs_and_outputs_must_be_complete() {
    let workspace = Workspace::new();
    feed(&workspace, "a", 1);
    feed(&workspace, "b", 1);
    let run = |inputs: &[&str], outputs: &[&str]| {
        workspace.run_net_once(
            &net("", &["Mix a b -> c", "Mix c -> d"]).with_inputs(inputs).with_outputs(outputs),
        )
    };
    run(&[], &["d"]).unwrap();
    run(&["a", "b"], &["a", "d"]).unwrap();
    assert_fails(run(&["a"], &[]), "reads `b`");
    assert_fails(run(&[], &["e"]), "external output `e`");
}

#[derive(Default)]
struct Log(Mutex<Vec<String>>);

impl Observer for Log {
    fn net_finished(&self, name: &str, _: Range<Instant>) {
        self.0.lock().unwrap().push(name.to_owned());
    }

    fn operator_finished(&self, event: &OperatorEvent) {
        let line =
            format!("{} {} {} {}", event.position(), event.op_type(), event.name(), event.bytes());
        self.0.lock().unwrap().push(line);
    }

    fn waited(&self, reason: &str, _: Range<Instant>) {
        self.0.lock().unwrap().push(reason.to_owned());
    }
}

#[test]
fn observers_see_operators_and_nets_until_detached() {
    for executor in EXECUTORS {
        let workspace = Workspace::new();
        let log = Arc::<Log>::default();
        let net = workspace
            .create_net(&net("net", &["Count -> a", "Mix a -> b"]).with_type(executor))
            .unwrap();
        let observer: Arc<dyn Observer> = log.clone();
        net.attach_observer(observer.clone());
        workspace.run_net("net").unwrap();
        net.detach_observer(&observer);
        workspace.run_net("net").unwrap();
        assert_eq!(*log.0.lock().unwrap(), ["0 Count a 8", "1 Mix b 16", "net"]);
    }
}

#[test]
fn a_cancelled_wait_is_observed_and_blames_no_operator() {
    for executor in EXECUTORS {
        promptly(move || {
            let (workspace, gate) = gated();
            let log = Arc::<Log>::default();
            let cancel = CancelToken::polling(move || gate.arrived() == 1);
            let cx =
                RunContext::new(&workspace).with_cancel_token(cancel).with_observer(log.clone());
            let error =
                cx.run_net_once(&net("", &["Meet gate -> a", "Count -> a"]).with_type(executor));
            assert!(error.unwrap_err().is::<Cancelled>());
            assert_eq!(*log.0.lock().unwrap(), ["pass the gate"]);
            assert_eq!(workspace.last_failed_operator(), None);
        });
    }
}

#[test]
fn runs_of_one_net_do_not_queue_behind_a_blocked_one() {
    for executor in EXECUTORS {
        promptly(move || {
            let (workspace, _) = gated();
            let def = net("net", &["Count -> a", "Meet gate -> a count=3", "Count -> a"]);
            workspace.create_net(&def.with_type(executor)).unwrap();
            std::thread::scope(|scope| {
                (0..3).for_each(|_| drop(scope.spawn(|| workspace.run_net("net").unwrap())));
            });
            assert_eq!(value(&workspace, "a"), 6);
        });
    }
}

#[test]
fn a_net_that_runs_itself_fails() {
    for executor in EXECUTORS {
        promptly(move || {
            let (workspace, _) = gated();
            // In a parallel net the caller blocks, so a helper thread is the one to recurse.
            let first = if executor == "dag" { "Meet gate" } else { "Count -> a" };
            workspace.create_net(&net("net", &[first, "RunAgain"]).with_type(executor)).unwrap();
            assert_fails(workspace.run_net("net"), "cannot run inside itself");
        });
    }
}

#[test]
fn the_refcounting_executor_frees_only_spent_intermediates() {
    let workspace = Workspace::new();
    feed(&workspace, "state", 1);
    let lines = [
        "Mix state -> state",
        "Mix state -> spent",
        "Mix spent -> output",
        "Mix spent output -> last",
        "Mix last -> last",
    ];
    workspace
        .create_net(&net("net", &lines).with_type("simple_refcount").with_outputs(["output"]))
        .unwrap();
    (0..2).for_each(|_| workspace.run_net("net").unwrap());
    let is_freed = |name: &String| workspace.blob(name).unwrap().read().is_empty();
    assert_eq!(Vec::from_iter(workspace.blob_names().into_iter().filter(is_freed)), ["spent"]);
    assert_eq!(value(&workspace, "last"), 32);
}
