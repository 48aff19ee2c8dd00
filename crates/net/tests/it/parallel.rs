use doppio_net::{Cancelled, WorkspaceExt};
use doppio_proto::{NetDef, OperatorDef};
use doppio_workspace::Workspace;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::support::{assert_fails, feed, gated, net, op, promptly, value};

/// The values of `blobs`, which start as zero, after some runs.
fn results(def: &NetDef, executor: &str, blobs: &[String], runs: usize) -> Vec<i64> {
    let workspace = Workspace::new();
    blobs.iter().for_each(|name| feed(&workspace, name, 0));
    workspace.create_net(&def.clone().with_type(executor)).unwrap();
    (0..runs).for_each(|_| workspace.run_net(def.name()).unwrap());
    blobs.iter().map(|name| value(&workspace, name)).collect()
}

#[test]
fn random_nets_give_the_same_results_on_both_executors() {
    for seed in 0..100 {
        let mut random = SmallRng::seed_from_u64(seed);
        let blobs: Vec<_> =
            (0..random.random_range(1..60)).map(|index| format!("b{index}")).collect();
        let mut def = NetDef::new("net");
        for salt in 0..random.random_range(0..200) {
            let [inputs, outputs] = [0..4, 1..3].map(|counts| {
                let count = random.random_range(counts);
                Vec::from_iter((0..count).map(|_| &blobs[random.random_range(0..blobs.len())]))
            });
            def.op.push(OperatorDef::new("Mix", inputs, outputs).with_arg("salt", salt));
        }
        assert_eq!(
            results(&def, "dag", &blobs, 3),
            results(&def, "simple", &blobs, 3),
            "seed {seed}"
        );
    }
}

/// Quadratic work anywhere would take far longer than `promptly` allows.
#[test]
fn a_hundred_thousand_operators_are_created_and_run() {
    // A long chain, and a fan of readers that one writer must wait for.
    let line = |index: usize| match index % 2 {
        0 => op("Mix chain shared -> chain salt=1"),
        _ => op(&format!("Mix shared -> leaf{index}")),
    };
    let def = (0..100_000)
        .map(line)
        .chain([op("Mix chain -> shared")])
        .fold(NetDef::new("net"), NetDef::with_op);
    let [sequential, parallel] = ["simple", "dag"].map(|executor| {
        let def = def.clone();
        promptly(move || results(&def, executor, &["chain".into(), "shared".into()], 1))
    });
    assert_eq!(sequential, parallel);
}

#[test]
fn waiting_operators_do_not_starve_the_one_that_they_wait_for() {
    promptly(|| {
        let (workspace, gate) = gated();
        let mut def = net("", &["Meet gate count=9"; 8]).with_type("dag");
        def.op.extend(["Count -> a", "Meet gate a count=9"].map(op));
        def.num_workers = Some(1);
        workspace.run_net_once(&def).unwrap();
        assert_eq!(gate.arrived(), 9);
    });
}

#[test]
fn control_inputs_and_ordered_operators_wait_their_turn() {
    let mut controlled = net("", &["Meet gate -> a", "Meet gate"]);
    controlled.op[1].control_input = vec!["a".into()];
    let ordered = net("", &["MeetInOrder gate", "MeetInOrder gate"]);
    for (def, arrivals) in
        [(net("", &["Meet gate -> a", "Meet gate"]), 2), (controlled, 1), (ordered, 1)]
    {
        let (workspace, gate) = gated();
        let seen = gate.clone();
        let polls = std::sync::atomic::AtomicUsize::new(0);
        let cancel = doppio_net::CancelToken::polling(move || {
            seen.arrived() >= arrivals
                && polls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 3
        });
        let cx = doppio_net::RunContext::new(&workspace).with_cancel_token(cancel);
        assert!(cx.run_net_once(&def.with_type("dag")).unwrap_err().is::<Cancelled>());
        assert_eq!(gate.arrived(), arrivals);
    }
}

#[test]
fn a_failure_cancels_blocked_chains_and_skips_later_ones() {
    for failure in ["Fail a -> b", "Fail a -> b panic=1"] {
        promptly(move || {
            let (workspace, _) = gated();
            feed(&workspace, "a", 0);
            let lines = ["Meet gate", "Meet gate -> a count=2", failure, "Count -> b"];
            workspace.create_net(&net("net", &lines).with_type("async_scheduling")).unwrap();
            for _ in 0..2 {
                assert_fails(workspace.run_net("net"), "on purpose");
                assert_eq!(workspace.last_failed_operator(), Some(2));
                assert!(workspace.fetch("b").is_err());
            }
        });
    }
}
