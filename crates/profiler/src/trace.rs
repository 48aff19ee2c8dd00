//! The timeline, in the Trace Event format that Perfetto and Chrome open.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::json;

use super::{Kind, Profiler};

impl Profiler {
    /// Writes a timeline as JSON for <https://ui.perfetto.dev>, with one lane for each thread.
    ///
    /// `out` gets many small writes, so it should be buffered.
    pub fn write_trace(&self, mut out: impl Write) -> io::Result<()> {
        let log = self.log.lock();
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
        let process =
            json!({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "doppio"}});
        write!(out, "{{\"traceEvents\": [\n{process}")?;
        for (lane, name) in log.lane_names.iter().enumerate() {
            let args = json!({"name": name});
            let thread =
                json!({"ph": "M", "pid": 1, "tid": lane + 1, "name": "thread_name", "args": args});
            write!(out, ",\n{thread}")?;
        }
        for event in &log.events {
            let subject = &log.subjects[event.subject];
            let (category, name, args) = match subject.kind {
                Kind::Net => ("net", format!("net {}", subject.name), json!({})),
                Kind::Wait => ("wait", format!("waiting to {}", subject.name), json!({})),
                Kind::Operator { position } => {
                    let (name, flops, bytes) = (&subject.name, event.flops, event.bytes);
                    let args =
                        json!({"name": name, "position": position, "flops": flops, "bytes": bytes});
                    ("operator", subject.op_type.clone(), args)
                }
            };
            let slice = json!({
                "ph": "X", "pid": 1, "tid": event.lane + 1, "cat": category, "name": name, "args": args,
                "ts": microseconds(event.span.start),
                "dur": microseconds(event.span.end.saturating_sub(event.span.start)),
            });
            write!(out, ",\n{slice}")?;
        }
        writeln!(out, "\n]}}")
    }
}
