//! Clocks, in nanoseconds.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_process::sync::Mutex;

use super::statistics::{Statistic, Summary};

register_operator! {
    /// A timer that starts now.
    TimerBegin = begin, inputs: 0, outputs: 1, gradient: none,
        args: [("counter_name", "The NAME under which `TimerEnd` counts it. Default: the output's name.")];
    /// The nanoseconds since a timer started, as an `int64` scalar.
    TimerGet = |_| Ok(get), inputs: 1, outputs: 1, gradient: none;
    /// Stops a timer, and counts it in the process's totals `NAME/time_ns/count` and `sum`.
    TimerEnd = |_| Ok(end), inputs: 1, outputs: 0, gradient: none;
    /// Like `TimerEnd`, and gives the nanoseconds as `int64[1]`.
    TimerGetAndEnd = |_| Ok(end), inputs: 1, outputs: 1, gradient: none;
    /// The nanoseconds since 1970, as an `int64` scalar.
    WallClockTime = |_| Ok(|io: &mut Io| io.output(0).assign(&[], &[wall_clock()?])), inputs: 0,
        outputs: 1, gradient: none;
}

struct Timer {
    /// `None` once it is stopped.
    start: Mutex<Option<Instant>>,
    statistic: Arc<Statistic>,
}

pub(super) fn wall_clock() -> Result<i64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos().try_into()?)
}

fn begin(cx: &OpContext) -> Result<impl Operator + use<>> {
    let name = cx.arg_or("counter_name", cx.def().output[0].clone())?;
    let statistic = Arc::new(Statistic::new(&format!("{name}/time_ns"), Summary::Mean));
    Ok(move |io: &mut Io| {
        let start = Mutex::new(Some(Instant::now()));
        io.output_blob(0).set(Timer { start, statistic: Arc::clone(&statistic) });
        Ok(())
    })
}

fn since(io: &Io, start: Option<Instant>) -> Result<i64> {
    let start = start.with_context(|| format!("timer `{}` is stopped", io.input_name(0)))?;
    Ok(start.elapsed().as_nanos().try_into()?)
}

fn get(io: &mut Io) -> Result<()> {
    let start = *io.input_value::<Timer>(0)?.start.lock();
    let elapsed = since(io, start)?;
    io.output(0).assign(&[], &[elapsed])
}

fn end(io: &mut Io) -> Result<()> {
    let timer = io.input_value::<Timer>(0)?;
    let elapsed = since(io, timer.start.lock().take())?;
    timer.statistic.record(elapsed, 0);
    io.all_outputs().try_for_each(|output| output.assign(&[1], &[elapsed]))
}
