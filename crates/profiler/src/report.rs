//! Totals by operator and by type.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use super::{Kind, Profiler};

/// The sum of some events.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// An operator's name or first output, or what was waited for. Empty for a type.
    pub name: String,
    /// The operator type. Empty for a wait.
    pub op_type: String,
    /// An operator's position in its net.
    pub position: Option<usize>,
    /// How often it ran.
    pub calls: u64,
    /// The time of all calls, less that of the nets and waits inside them.
    pub time: Duration,
    /// The floating-point operations of all calls.
    pub flops: u64,
    /// The size of the inputs and outputs of all calls.
    pub bytes: u64,
}

impl Row {
    /// The speed of the arithmetic.
    pub fn gflops_per_second(&self) -> f64 {
        self.flops as f64 / self.time.as_nanos().max(1) as f64
    }

    fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.time += other.time;
        self.flops = self.flops.saturating_add(other.flops);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// What a [`Profiler`] saw. It prints as tables.
#[derive(Clone, Debug)]
pub struct Report {
    operators: Vec<Row>,
    waits: Vec<Row>,
    dropped_events: u64,
}

impl Profiler {
    /// The totals so far.
    pub fn report(&self) -> Report {
        let log = self.log.lock();
        let mut rows = vec![Row::default(); log.subjects.len()];
        // An event ends after those inside it, which are then the last ones of its thread.
        let mut finished: Vec<Vec<Range<Duration>>> = vec![Vec::new(); log.lane_names.len()];
        for event in &log.events {
            let finished = &mut finished[event.lane];
            let mut time = event.span.end.saturating_sub(event.span.start);
            while let Some(inner) = finished.pop_if(|inner| inner.start >= event.span.start) {
                time = time.saturating_sub(inner.end.saturating_sub(inner.start));
            }
            finished.push(event.span.clone());
            let (flops, bytes) = (event.flops, event.bytes);
            rows[event.subject].add(&Row { calls: 1, time, flops, bytes, ..Row::default() });
        }

        let (mut operators, mut waits) = (Vec::new(), Vec::new());
        for (subject, row) in log.subjects.iter().zip(rows) {
            let row = Row { name: subject.name.clone(), op_type: subject.op_type.clone(), ..row };
            match subject.kind {
                Kind::Operator { position } => {
                    operators.push(Row { position: Some(position), ..row })
                }
                Kind::Wait => waits.push(row),
                Kind::Net => {}
            }
        }
        Report { operators, waits, dropped_events: log.dropped_events }
    }

    /// The time of each operator of the outermost net, by position, with all that ran inside it.
    #[doc(hidden)]
    pub fn outermost_times(&self) -> Vec<Duration> {
        let log = self.log.lock();
        let mut lanes: Vec<Vec<(usize, &Range<Duration>)>> = vec![Vec::new(); log.lane_names.len()];
        for event in &log.events {
            if let Kind::Operator { position } = log.subjects[event.subject].kind {
                let finished = &mut lanes[event.lane];
                while finished.pop_if(|(_, inner)| inner.start >= event.span.start).is_some() {}
                finished.push((position, &event.span));
            }
        }
        let mut times = Vec::new();
        for (position, span) in lanes.into_iter().flatten() {
            times.resize(times.len().max(position + 1), Duration::ZERO);
            times[position] += span.end.saturating_sub(span.start);
        }
        times
    }
}

impl Report {
    /// One row for each operator, in the order in which they first finished.
    pub fn operators(&self) -> &[Row] {
        &self.operators
    }

    /// One row for each operator type, slowest first.
    pub fn types(&self) -> Vec<Row> {
        let mut types = BTreeMap::new();
        for row in &self.operators {
            let new = || Row { op_type: row.op_type.clone(), ..Row::default() };
            types.entry(&row.op_type).or_insert_with(new).add(row);
        }
        let mut types: Vec<_> = types.into_values().collect();
        types.sort_by_key(|row| Reverse(row.time));
        types
    }

    /// One row for each thing that operators waited for.
    pub fn waits(&self) -> &[Row] {
        &self.waits
    }

    /// The sum of all operators.
    pub fn total(&self) -> Row {
        let mut total = Row::default();
        self.operators.iter().for_each(|row| total.add(row));
        total
    }

    /// How many events came after the profiler was full, and so are in no row.
    pub fn dropped_events(&self) -> u64 {
        self.dropped_events
    }

    /// The tables, with every figure divided by `runs`, and only the `slowest` operators.
    pub fn tables(&self, runs: u64, slowest: usize) -> impl fmt::Display {
        fmt::from_fn(move |f| self.write_tables(f, runs.max(1) as f64, slowest))
    }

    fn write_tables(&self, f: &mut fmt::Formatter, runs: f64, slowest: usize) -> fmt::Result {
        let total = self.total();
        let milliseconds = |row: &Row| row.time.as_secs_f64() * 1e3 / runs;
        let line = |f: &mut fmt::Formatter, row: &Row, label: &str| {
            let share = 100.0 * row.time.div_duration_f64(total.time.max(Duration::from_nanos(1)));
            write!(
                f,
                "{share:6.1}% {:10.3} {:9}",
                milliseconds(row),
                (row.calls as f64 / runs).round()
            )?;
            match row.flops {
                0 => write!(f, " {:>9} {:>8}", "-", "-"),
                flops => {
                    write!(f, " {:9.3} {:8.1}", flops as f64 / 1e9 / runs, row.gflops_per_second())
                }
            }?;
            writeln!(f, " {:9.2}  {}", row.bytes as f64 / 1e6 / runs, printable(label))
        };
        let heading = "  share         ms     calls     GFLOP  GFLOP/s        MB ";

        let mut operators: Vec<_> = self.operators.iter().collect();
        operators.sort_by_key(|row| Reverse(row.time));
        writeln!(f, "{heading} operator")?;
        for row in operators.iter().take(slowest) {
            line(f, row, &format!("{} {}", row.op_type, row.name))?;
        }
        if let Some(rest) = operators.get(slowest..).filter(|rest| !rest.is_empty()) {
            let mut others = Row::default();
            rest.iter().for_each(|row| others.add(row));
            line(f, &others, &format!("({} more)", rest.len()))?;
        }

        writeln!(f, "\n{heading} type")?;
        self.types().iter().try_for_each(|row| line(f, row, &row.op_type))?;
        line(f, &total, "(all)")?;

        if !self.waits.is_empty() {
            writeln!(f, "\n{:>18} {:>9}  waiting to", "ms", "times")?;
        }
        for row in &self.waits {
            let times = (row.calls as f64 / runs).round();
            writeln!(f, "{:18.3} {times:9}  {}", milliseconds(row), printable(&row.name))?;
        }
        if self.dropped_events > 0 {
            writeln!(
                f,
                "\nThe profiler filled up: {} later events were not recorded.",
                self.dropped_events
            )?;
        }
        Ok(())
    }
}

/// Names come from the model, and must not steer the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tables(1, 20).fmt(f)
    }
}
