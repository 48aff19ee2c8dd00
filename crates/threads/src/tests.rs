use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::*;

fn check_every_task_runs_once(tasks: usize) {
    let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    parallel_for(tasks, |outer| {
        parallel_for(3, |_| {
            runs[outer].fetch_add(1, Relaxed);
        });
    });
    assert!(runs.iter().all(|count| count.load(Relaxed) == 3));
}

/// Whether two tasks come to run at once. Other tests may hold the pool for a while.
fn tasks_overlap() -> bool {
    (0..600).any(|_| {
        let started = AtomicUsize::new(0);
        let met = AtomicUsize::new(0);
        parallel_for(2, |_| {
            started.fetch_add(1, Relaxed);
            let start = Instant::now();
            while started.load(Relaxed) < 2 && start.elapsed() < Duration::from_millis(100) {
                std::thread::yield_now();
            }
            met.fetch_add(started.load(Relaxed), Relaxed);
        });
        met.into_inner() == 4
    })
}

#[test]
fn nested_loops_from_many_callers_run_every_task_once() {
    set_num_threads(3);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|round| check_every_task_runs_once(round % 20)));
        }
    });
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
    set_num_threads(3);
    let panic = std::panic::catch_unwind(|| parallel_for(8, |index| assert!(index != 7, "seven")));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"seven"));
    assert!(tasks_overlap());
}

#[test]
fn sleeping_workers_wake() {
    set_num_threads(3);
    check_every_task_runs_once(8);
    std::thread::sleep(Duration::from_millis(20));
    assert!(tasks_overlap());
}

#[test]
fn chunks_are_whole_rows_and_cover_the_slices() {
    set_num_threads(3);
    for len in [0, 1, 7, 100, 1001] {
        let mut wide = vec![0; len];
        let mut narrow = vec![0; len.div_ceil(7)];
        parallel_chunks_of([&mut wide, &mut narrow], [7, 1], 2, |first, [wide, narrow]| {
            wide.iter_mut().zip(first * 7..).for_each(|(slot, index)| *slot += index);
            narrow.iter_mut().zip(first..).for_each(|(slot, index)| *slot += index);
        });
        assert!(wide.into_iter().eq(0..len) && narrow.into_iter().eq(0..len.div_ceil(7)));
    }
}

#[test]
fn an_installed_pool_has_threads_of_its_own_until_it_is_dropped() {
    let started = std::sync::Arc::new(AtomicUsize::new(0));
    let counter = std::sync::Arc::clone(&started);
    let pool = ThreadPool::with_start_handler(5, move || _ = counter.fetch_add(1, Relaxed));
    pool.install(|| {
        assert_eq!(free_threads(), 5);
        let all_running = std::sync::Barrier::new(5);
        parallel_for(5, |_| {
            all_running.wait();
            assert_eq!(free_threads(), 1, "a nested loop stays on its thread");
        });
        ThreadPool::new(2).install(|| assert_eq!(free_threads(), 2));
        assert_eq!(free_threads(), 5);
    });
    drop(pool);
    // Each worker holds the start handler for as long as it lives.
    assert_eq!(std::sync::Arc::into_inner(started).map(AtomicUsize::into_inner), Some(4));
}

#[test]
fn callers_side_by_side_each_get_their_share_of_the_threads_at_once() {
    let pool = ThreadPool::new(6);
    let both_inside = std::sync::Barrier::new(2);
    let all_running = std::sync::Barrier::new(6);
    let caller = || {
        both_inside.wait();
        assert_eq!(side_by_side(free_threads), 3, "a thread counts once");
        parallel_for(3, |_| {
            all_running.wait();
            assert_eq!(free_threads(), 1, "a nested loop stays on its thread");
        });
    };
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| pool.install(|| side_by_side(caller)));
        }
    });
    assert_eq!(pool.install(|| side_by_side(free_threads)), 6);
}

#[test]
fn a_check_stops_long_loops_and_long_tasks_on_any_number_of_threads() {
    let loops: [fn(&(dyn Fn() + Sync)); 2] = [
        |step| parallel_ranges(100_000, 1, |range| range.for_each(|_| step())),
        |step| {
            parallel_for(3, |_| {
                for _ in 0..100_000 {
                    cancellation_point(1 << 16);
                    step();
                }
            });
        },
    ];
    for (threads, work) in [1, 3].into_iter().flat_map(|threads| loops.map(|work| (threads, work)))
    {
        let steps = AtomicUsize::new(0);
        let step = || _ = steps.fetch_add(1, Relaxed);
        let check = || {
            if steps.load(Relaxed) > 1000 {
                std::panic::resume_unwind(Box::new("stop"));
            }
        };
        ThreadPool::new(threads).install(|| {
            let outcome = std::panic::catch_unwind(|| interruptible(&check, || work(&step)));
            assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"stop"));
            assert!(steps.swap(0, Relaxed) < 1500);
            work(&step);
            assert!(steps.load(Relaxed) >= 100_000, "the check is gone");
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_child_of_a_fork_gets_every_thread_while_others_are_inside_loops() {
    use std::sync::Barrier;
    set_num_threads(3);
    let inside = Barrier::new(3);
    let forked = Barrier::new(3);
    let stay_inside = |index| {
        if index == 0 {
            inside.wait();
            forked.wait();
        }
    };
    let mut status = -1;
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| side_by_side(|| parallel_for(2, stay_inside)));
        }
        inside.wait();
        // SAFETY: the child runs only the pool, and leaves without returning into the test harness.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::alarm(100);
                libc::_exit(i32::from(!(free_threads() == 3 && tasks_overlap())));
            }
            forked.wait();
            libc::waitpid(child, &mut status, 0);
        }
    });
    assert_eq!(status, 0);
}
