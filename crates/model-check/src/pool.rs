//! The compute pool. Each scenario ends by dropping it, so it also checks that every worker stops.
//!
//! Shuttle makes all atomics sequentially consistent: it checks the protocol, not the orderings.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use shuttle::sync::Barrier;
use shuttle::thread;

use crate::explore;
use crate::sync::AtomicUsize;
use crate::workers::Workers;

fn three_threads() -> Workers {
    Workers::new(3, Arc::new(|| ()))
}

/// Runs a job, and asserts that every task has run once by the time it returns, or none at all.
fn run_counted(workers: &Workers, tasks: usize, width: usize) -> bool {
    let runs = Vec::from_iter((0..tasks).map(|_| AtomicUsize::new(0)));
    let has_run = workers.try_run(tasks, width, &|index| _ = runs[index].fetch_add(1, SeqCst));
    assert!(runs.iter().all(|count| count.load(SeqCst) == usize::from(has_run)));
    has_run
}

#[test]
fn jobs_of_changing_width_run_each_task_once_before_they_return() {
    explore(|| {
        let workers = three_threads();
        for [tasks, width] in [[4, 3], [2, 2], [3, 3]] {
            assert!(run_counted(&workers, tasks, width));
        }
    });
}

/// The tasks wait for each other, so a worker that slept through a job would be a deadlock.
#[test]
fn no_wake_up_of_a_worker_is_lost() {
    explore(|| {
        let workers = three_threads();
        for width in [2, 3, 2, 3] {
            let all_running = Barrier::new(width);
            assert!(workers.try_run(width, width, &|_| _ = all_running.wait()));
        }
    });
}

#[test]
fn of_two_callers_at_least_one_gets_the_pool_and_their_jobs_do_not_mix() {
    explore(|| {
        let workers = Arc::new(three_threads());
        let shared = Arc::clone(&workers);
        let other = thread::spawn(move || run_counted(&shared, 3, 3));
        let has_run = run_counted(&workers, 2, 2);
        assert!(other.join().unwrap() || has_run);
        assert!(!workers.is_busy());
    });
}

#[test]
fn a_nested_job_is_refused_instead_of_waiting_for_its_own_thread() {
    explore(|| {
        let workers = three_threads();
        assert!(workers.try_run(3, 2, &|_| assert!(!run_counted(&workers, 2, 2))));
    });
}
