//! Ending a long computation early.
//!
//! The caller installs a check, which unwinds if the work should stop. Loops call it before each
//! task, on whichever thread has the task, and long kernels call it at [`cancellation_point`]s.
//! Unwinding, unlike skipping the remaining tasks, means that no code reads a partial result, and
//! that no cache keeps one.

use std::cell::Cell;
use std::ptr::NonNull;

/// The work between two checks, in multiply-adds or the like: at most a millisecond or so.
const WORK_PER_CHECK: usize = 1 << 20;

type Check<'a> = dyn Fn() + Sync + 'a;

thread_local! {
    static CHECK: Cell<Option<NonNull<Check<'static>>>> = const { Cell::new(None) };
    /// What this thread has done since it last checked.
    static WORK: Cell<usize> = const { Cell::new(0) };
}

/// Calls `work`, whose loops and cancellation points call `check`. To stop them, `check` unwinds.
pub fn interruptible<T>(check: &(dyn Fn() + Sync), work: impl FnOnce() -> T) -> T {
    with_check(Some(check), work)
}

/// Counts `work` steps, such as multiply-adds, and calls the check once enough have added up.
///
/// A kernel that may take over some milliseconds within one task calls this as it goes.
#[inline]
pub fn cancellation_point(work: usize) {
    let done = WORK.get().saturating_add(work);
    if done < WORK_PER_CHECK { WORK.set(done) } else { check_now() }
}

#[cold]
fn check_now() {
    WORK.set(0);
    // A check may run a signal handler, whose own computations it must not stop.
    with_current_check(|check| check.map(|check| with_check(None, check)));
}

pub(crate) fn is_interruptible() -> bool {
    CHECK.get().is_some()
}

/// Gives `run` a task that first calls this thread's check, and keeps it installed, on any thread.
pub(crate) fn checking(task: &(dyn Fn(usize) + Sync), run: impl FnOnce(&(dyn Fn(usize) + Sync))) {
    with_current_check(|check| match check {
        None => run(task),
        Some(check) => run(&|index| {
            with_check(None, check);
            with_check(Some(check), || task(index));
        }),
    });
}

fn with_current_check<T>(work: impl FnOnce(Option<&Check>) -> T) -> T {
    // SAFETY: the check is borrowed by a call of `with_check` further up this stack.
    work(CHECK.get().map(|check| unsafe { check.as_ref() }))
}

fn with_check<'a, T>(check: Option<&'a Check<'a>>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<NonNull<Check<'static>>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CHECK.set(self.0);
        }
    }
    // SAFETY: only the lifetime changes, and the pointer is taken out again before that ends.
    let erase = |check| unsafe {
        std::mem::transmute::<NonNull<Check<'a>>, NonNull<Check<'static>>>(NonNull::from_ref(check))
    };
    let _restore = Restore(CHECK.replace(check.map(erase)));
    work()
}
