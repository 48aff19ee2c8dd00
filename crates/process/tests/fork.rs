//! Each primitive under contention, and across a real fork.
#![cfg(unix)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use doppio_process::signals::StopListener;
use doppio_process::sync::{Mutex, MutexGuard, RwLock};
use doppio_process::{Forked, Origin, PerProcess, ProcessBound, allow_fork};

/// Whether `check` returns in a forked child, without panicking or hanging.
#[must_use]
fn passes_in_child(check: impl FnOnce()) -> bool {
    let mut status = 0;
    // SAFETY: the child leaves through `_exit`, and `status` outlives the call that writes it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(check)).is_err().into());
        }
        libc::waitpid(child, &raw mut status, 0) == child && status == 0
    }
}

/// Forks while another thread is inside `hold`, at the point where that calls its argument.
#[must_use]
fn passes_in_child_during(hold: impl FnOnce(&dyn Fn()) + Send, check: impl FnOnce()) -> bool {
    let barrier = Barrier::new(2);
    thread::scope(|scope| {
        scope.spawn(|| {
            hold(&|| {
                barrier.wait();
                barrier.wait();
            });
        });
        barrier.wait();
        let passed = passes_in_child(check);
        barrier.wait();
        passed
    })
}

#[test]
fn an_origin_is_current_only_in_its_own_process() {
    let origin = Origin::current();
    assert!(passes_in_child(|| {
        assert!(origin.check("it").unwrap_err().to_string().contains("fork"));
        assert!(Origin::current().is_current());
    }));
    assert_eq!(origin.check("it"), Ok(()));
}

#[test]
fn a_child_neither_uses_nor_drops_a_bound_value() {
    let witness = Arc::new(());
    let mut bound = Some(ProcessBound::new("it", Arc::clone(&witness)));
    assert!(passes_in_child(|| {
        assert_eq!(bound.take().unwrap().into_inner(), Err(Forked::Inherited("it")));
        assert_eq!(Arc::strong_count(&witness), 2);
    }));
    assert!(bound.take().unwrap().get().is_ok());
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[test]
fn each_process_fills_its_own_cell() {
    let cell = PerProcess::new();
    assert_eq!(*cell.get_or_init(|| "parent"), "parent");
    assert!(passes_in_child(|| assert_eq!(*cell.get_or_init(|| "child"), "child")));
    assert_eq!(*cell.get_or_init(|| "again"), "parent");
}

#[test]
fn writers_exclude_readers_and_each_other() {
    const THREADS: usize = 6;
    const ROUNDS: usize = 3000;
    let pair = RwLock::new([0, 0]);
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                for round in 0..ROUNDS {
                    let mut written = pair.write();
                    written[0] += 1;
                    if round % 500 == 0 {
                        // Long enough for the others to sleep and then starve.
                        thread::sleep(Duration::from_millis(3));
                    }
                    written[1] += 1;
                    drop(written);
                    let read = pair.read();
                    assert_eq!(read[0], read[1]);
                }
            });
        }
    });
    assert_eq!(pair.into_inner(), [THREADS * ROUNDS; 2]);
}

#[test]
fn a_wait_that_times_out_leaves_the_lock_usable() {
    let mutex = Mutex::new(1);
    let held = mutex.lock();
    assert!(mutex.try_lock().is_none());
    assert!(mutex.checked_lock_for("it", Duration::from_millis(5)).unwrap().is_none());
    drop(held);
    assert_eq!(mutex.try_lock().as_deref(), Some(&1));
}

#[test]
fn a_fork_waits_for_writers() {
    let pair = Mutex::new([0_u64, 0]);
    let stop = AtomicBool::new(false);
    let started = AtomicUsize::new(0);
    let passed = thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                started.fetch_add(1, SeqCst);
                while !stop.load(SeqCst) {
                    let mut pair = pair.lock();
                    pair[0] += 1;
                    thread::yield_now();
                    pair[1] += 1;
                }
            });
        }
        while started.load(SeqCst) < 3 {
            thread::yield_now();
        }
        let is_whole = || {
            let pair = pair.lock();
            assert_eq!(pair[0], pair[1]);
        };
        let passed = (0..30).all(|_| passes_in_child(is_whole));
        stop.store(true, SeqCst);
        passed
    });
    assert!(passed);
}

#[test]
fn a_child_forgets_the_readers_of_its_parent() {
    let lock = RwLock::new(7);
    let read = |fork: &dyn Fn()| {
        let _read = lock.read();
        fork();
    };
    assert!(passes_in_child_during(read, || assert_eq!(*lock.write(), 7)));
}

#[test]
fn abandoned_data_is_refused_or_replaced() {
    let mutex = Mutex::new(7);
    let block = |fork: &dyn Fn()| {
        let _held = mutex.lock();
        allow_fork(fork);
    };
    assert!(passes_in_child_during(block, || {
        assert_eq!(mutex.checked_lock("it").err(), Some(Forked::Abandoned("it")));
        assert!(mutex.try_lock().is_none());
        assert_eq!(*mutex.lock_or(|| 0), 0);
        assert!(mutex.checked_lock("it").is_ok());
    }));
    assert_eq!(*mutex.lock(), 7);
}

#[test]
fn a_paused_writer_excludes_other_threads_but_not_a_child() {
    let mutex = Mutex::new(7);
    let pause = |fork: &dyn Fn()| {
        MutexGuard::pause(&mut mutex.lock(), || {
            fork();
            assert!(mutex.try_lock().is_none());
        });
    };
    assert!(passes_in_child_during(pause, || assert_eq!(*mutex.lock(), 7)));
}

#[test]
fn a_child_does_not_listen_for_signals_because_its_parent_does() {
    assert!(passes_in_child(|| {
        // SAFETY: resetting a disposition has no preconditions.
        unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
        let hang_up = || signal_hook::low_level::raise(libc::SIGHUP).unwrap();
        let listener = StopListener::new().unwrap();
        assert!(!passes_in_child(hang_up));
        hang_up();
        assert!(listener.has_heard());
    }));
}

#[test]
fn the_forking_thread_may_read_again_what_it_is_reading() {
    let lock = RwLock::new(7);
    let mut held = Some(lock.read());
    assert!(passes_in_child(|| {
        assert_eq!(*lock.read(), 7);
        drop(held.take());
        assert_eq!(*lock.write(), 7);
    }));
}

#[test]
fn the_forking_thread_keeps_its_own_lock() {
    let mutex = Mutex::new(7);
    let mut held = Some(mutex.lock());
    assert!(passes_in_child(|| {
        drop(held.take());
        assert_eq!(*mutex.lock(), 7);
    }));
}
