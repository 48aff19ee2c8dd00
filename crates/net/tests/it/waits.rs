use std::time::Duration;

use doppio_net::{CancelToken, Cancelled, Signal, TimedOut, Wait};

use crate::support::promptly;

fn wait_in_vain(wait: Wait) -> anyhow::Error {
    Signal::default().wait_for(wait, "see nothing", || None::<()>).unwrap_err()
}

#[test]
fn cancellation_reaches_descendants_but_not_parents() {
    let parent = CancelToken::new();
    let child = parent.child();
    let sibling = parent.child();
    let grandchild = sibling.child();
    child.cancel();
    assert!(child.check().is_err() && parent.check().is_ok() && sibling.check().is_ok());
    let waiter = std::thread::spawn(move || wait_in_vain(Wait::until_cancelled(&grandchild)));
    std::thread::sleep(Duration::from_millis(10));
    parent.cancel();
    assert!(promptly(|| waiter.join().unwrap()).is::<Cancelled>());
}

#[test]
fn only_a_never_token_ignores_cancellation() {
    let tokens = [CancelToken::default(), CancelToken::never(), CancelToken::never().child()];
    tokens.iter().for_each(CancelToken::cancel);
    assert_eq!(tokens.map(|token| token.is_cancelled()), [true, false, true]);
}

#[test]
fn a_timeout_says_what_was_waited_for() {
    for (millis, text) in [(0, "0ns"), (5, "5ms")] {
        let error = wait_in_vain(Wait::at_most(Duration::from_millis(millis)));
        assert!(error.is::<TimedOut>());
        assert_eq!(format!("{error:#}"), format!("see nothing: timed out after {text}"));
    }
}

#[test]
fn a_token_is_polled_only_by_its_own_thread() {
    let token = CancelToken::polling(|| true);
    let elsewhere = token.child();
    let error = promptly(move || {
        wait_in_vain(
            Wait::until_cancelled(&elsewhere).with_timeout(Some(Duration::from_millis(60))),
        )
    });
    assert!(error.is::<TimedOut>());
    assert!(wait_in_vain(Wait::until_cancelled(&token.child())).is::<Cancelled>());
    assert!(token.is_cancelled());
}
