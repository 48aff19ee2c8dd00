//! Where a run spends its time.
//!
//! Programs reach these items as `doppio::profile`, and that is the path that stays.
#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

mod report;
mod trace;

use std::collections::HashMap;
use std::ops::Range;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use doppio_net::{Observer, OperatorEvent};
use doppio_process::sync::Mutex;
pub use report::{Report, Row};

/// An [`Observer`] that records every net, operator and wait, for a [`Report`] or a trace.
#[derive(Debug)]
pub struct Profiler {
    origin: Instant,
    max_events: usize,
    log: Mutex<Log>,
}

#[derive(Debug, Default)]
struct Log {
    /// On each thread, in the order in which they ended.
    events: Vec<Event>,
    dropped_events: u64,
    subjects: Vec<Subject>,
    /// Indices into `subjects`, so that finding one compares few strings and allocates nothing.
    subjects_at: HashMap<Kind, Vec<usize>>,
    lane_names: Vec<String>,
    lanes: HashMap<ThreadId, usize>,
}

#[derive(Debug)]
struct Event {
    subject: usize,
    lane: usize,
    span: Range<Duration>,
    flops: u64,
    bytes: u64,
}

#[derive(Debug)]
struct Subject {
    kind: Kind,
    op_type: String,
    name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    Net,
    Operator { position: usize },
    Wait,
}

impl Profiler {
    /// A profiler that keeps the first two million events, which take 130 MB.
    pub fn new() -> Self {
        Self::with_max_events(2_000_000)
    }

    /// A profiler that stops recording after this many events. Its report then says so.
    pub fn with_max_events(max_events: usize) -> Self {
        Self { origin: Instant::now(), max_events, log: Mutex::default() }
    }

    fn record(
        &self,
        kind: Kind,
        [op_type, name]: [&str; 2],
        span: Range<Instant>,
        [flops, bytes]: [u64; 2],
    ) {
        let mut log = self.log.lock();
        if log.events.len() == self.max_events {
            log.dropped_events += 1;
            return;
        }
        let (subject, lane) = (log.subject(kind, op_type, name), log.lane());
        let span = span.start - self.origin..span.end - self.origin;
        log.events.push(Event { subject, lane, span, flops, bytes });
    }
}

impl Log {
    fn subject(&mut self, kind: Kind, op_type: &str, name: &str) -> usize {
        let candidates = self.subjects_at.entry(kind).or_default();
        let known = candidates.iter().copied().find(|&index| {
            self.subjects[index].name == name && self.subjects[index].op_type == op_type
        });
        known.unwrap_or_else(|| {
            candidates.push(self.subjects.len());
            self.subjects.push(Subject { kind, op_type: op_type.into(), name: name.into() });
            self.subjects.len() - 1
        })
    }

    fn lane(&mut self) -> usize {
        let thread = thread::current();
        *self.lanes.entry(thread.id()).or_insert_with(|| {
            self.lane_names.push(thread.name().unwrap_or("thread").to_owned());
            self.lane_names.len() - 1
        })
    }
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl Observer for Profiler {
    fn net_finished(&self, name: &str, span: Range<Instant>) {
        self.record(Kind::Net, ["", name], span, [0, 0]);
    }

    fn operator_finished(&self, event: &OperatorEvent) {
        let kind = Kind::Operator { position: event.position() };
        let cost = [event.flops(), event.bytes()];
        self.record(kind, [event.op_type(), event.name()], event.span(), cost);
    }

    fn waited(&self, reason: &str, span: Range<Instant>) {
        self.record(Kind::Wait, ["", reason], span, [0, 0]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A loop of 10 ms that runs a net twice, and a dequeue on another thread that mostly waits.
    fn scripted(max_events: usize) -> Profiler {
        let profiler = Profiler::with_max_events(max_events);
        let at = |ms| profiler.origin + Duration::from_millis(ms);
        let operator = |op_type, name, start, end, flops| {
            let kind = Kind::Operator { position: 0 };
            profiler.record(kind, [op_type, name], at(start)..at(end), [flops, 100]);
        };
        for start in [1, 5] {
            operator("FC", "y\"", start, start + 3, 3_000_000);
            profiler.net_finished("body", at(start)..at(start + 4));
        }
        thread::scope(|scope| {
            scope.spawn(|| {
                profiler.waited("dequeue from `q`", at(2)..at(7));
                operator("Dequeue", "x", 2, 8, 0);
            });
        });
        operator("While", "loop", 0, 10, 0);
        profiler
    }

    #[test]
    fn each_moment_is_counted_once() {
        let report = scripted(100).report();
        let summary = |row: &Row| (row.name.clone(), row.calls, row.time.as_millis());
        let operators: Vec<_> = report.operators().iter().map(summary).collect();
        assert_eq!(operators, [("y\"".into(), 2, 6), ("x".into(), 1, 1), ("loop".into(), 1, 2)]);
        assert_eq!(summary(&report.waits()[0]), ("dequeue from `q`".into(), 1, 5));
        assert_eq!((report.total().flops, report.total().bytes), (6_000_000, 400));
        assert_eq!(report.types()[0].gflops_per_second(), 1.0);
    }

    #[test]
    fn a_full_profiler_says_what_it_missed() {
        assert!(scripted(2).report().to_string().contains("5 later events were not recorded"));
    }

    #[test]
    fn the_trace_has_a_lane_for_each_thread() {
        let mut trace = Vec::new();
        scripted(100).write_trace(&mut trace).unwrap();
        let trace: Value = serde_json::from_slice(&trace).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        assert_eq!(events.iter().filter(|event| event["name"] == "thread_name").count(), 2);
        let wait = events.iter().find(|event| event["cat"] == "wait").unwrap();
        assert_eq!(
            [&wait["tid"], &wait["ts"], &wait["dur"]],
            [&json!(2), &json!(2e3), &json!(5e3)]
        );
        assert!(events.iter().any(|event| event["args"]["name"] == "y\""));
    }
}
