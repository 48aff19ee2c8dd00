//! Progress bars for the steps of a plan.

use std::io::{self, IsTerminal};
use std::sync::Mutex;

use doppio::net::Progress;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::ranks;
use crate::terminal::printable;

const MAX_BARS: usize = 12;
const WITH_TOTAL: &str = "{prefix:24!} {wide_bar} {human_pos:>11}/{human_len:11} {elapsed:>4}";
const WITHOUT_TOTAL: &str = "{prefix:24!} {human_pos:>11} iterations {elapsed:>4}";

/// One bar for each step that repeats. In a log, one line for each top-level step that ends.
pub(crate) struct StepBars {
    is_terminal: bool,
    display: MultiProgress,
    /// With each step's depth and name.
    bars: Mutex<Vec<(usize, String, ProgressBar)>>,
}

impl StepBars {
    pub(crate) fn new() -> Self {
        Self {
            is_terminal: io::stderr().is_terminal(),
            display: MultiProgress::new(),
            bars: Mutex::default(),
        }
    }

    pub(crate) fn update(&self, progress: &Progress) {
        if !ranks::is_first() {
            return;
        }
        let depth = progress.depth();
        let step = progress.step();
        let done = progress.done();
        let has_ended = progress.total() == Some(done);
        if !self.is_terminal {
            if depth == 0 && has_ended {
                eprintln!("step `{}`: {done}/{done}", printable(step));
            }
            return;
        }
        // Steps can take nanoseconds, and must not queue up to report them.
        let bars = if has_ended { self.bars.lock().ok() } else { self.bars.try_lock().ok() };
        let Some(mut bars) = bars.filter(|_| progress.total() != Some(1)) else { return };
        if let Some((.., bar)) = bars.iter().find(|bar| bar.0 == depth && bar.1 == step) {
            return bar.set_position(done);
        }
        bars.retain(|(.., bar)| bar.length() != Some(bar.position()));
        if bars.len() < MAX_BARS {
            bars.push((depth, step.to_owned(), self.add_bar(progress)));
        }
    }

    fn add_bar(&self, progress: &Progress) -> ProgressBar {
        let (bar, template) = match progress.total() {
            Some(total) => (ProgressBar::new(total), WITH_TOTAL),
            None => (ProgressBar::no_length(), WITHOUT_TOTAL),
        };
        let bar = bar
            .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
            .with_prefix("  ".repeat(progress.depth()) + &printable(progress.step()))
            .with_position(progress.done());
        self.display.add(bar)
    }

    pub(crate) fn warn(&self, text: &str) {
        self.display.suspend(|| eprintln!("warning: {}", printable(text)));
    }

    pub(crate) fn clear(&self) {
        _ = self.display.clear();
    }
}
