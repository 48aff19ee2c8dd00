//! Named totals that nets add to and export. The process has one registry, and a blob may hold another.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Input, Io, OpContext, Operator, register_operator};
use doppio_process::sync::Mutex;
use doppio_tensor::{ByteString, DType, f16, with_dtype};

use super::positive_arg;
use super::timer::wall_clock;

const PUT: [(&str, &str); 4] = [
    ("stat_name", "What the totals' names start with. Default: the input's name."),
    ("magnitude_expand", "What to multiply by, before rounding towards zero. Default: 1."),
    ("bound", "Saturate a product beyond `int64`, and count NaN as 0. Otherwise both are errors."),
    ("default_value", "What an empty input counts as."),
];

register_operator! {
    /// An empty registry of totals.
    StatRegistryCreate = |_| Ok(create), inputs: 0, outputs: 1, gradient: none;
    /// `names, amounts[, registry] →`: adds `int64` amounts to totals, by default the process's.
    StatRegistryUpdate = |_| Ok(update), inputs: 2..=3, outputs: 0, gradient: none;
    /// `[registry] → names, totals, times`, by ascending name. The times are those of `WallClockTime`.
    StatRegistryExport = export, inputs: 0..=1, outputs: 3, gradient: none,
        args: [("reset", "Set the totals to zero. Default: true.")];
    /// Adds a number to the process's total `NAME/stat_value`.
    IncrementPut = |cx| put(cx, Summary::Total), inputs: 1, outputs: 0, gradient: none, args: PUT;
    /// Counts a number in the process's totals `NAME/stat_value/count` and `sum`.
    AveragePut = |cx| put(cx, Summary::Mean), inputs: 1, outputs: 0, gradient: none, args: PUT;
    /// Like `AveragePut`. `sumoffset` and `sumsqoffset` get its difference from the first number,
    /// and the square of that.
    StdDevPut = |cx| put(cx, Summary::Spread), inputs: 1, outputs: 0, gradient: none, args: PUT;
}

static PROCESS: Registry = Registry::new();

struct Registry(Mutex<BTreeMap<ByteString, i64>>);

impl Registry {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// The one in an input that the definition may leave out.
    fn of<'a>(io: &Io<'a>, input: usize) -> Result<&'a Self> {
        if input < io.input_count() { io.input_value(input) } else { Ok(&PROCESS) }
    }

    fn add<'a>(&self, amounts: impl IntoIterator<Item = (&'a ByteString, i64)>) {
        let mut totals = self.0.lock();
        for (name, amount) in amounts {
            match totals.get_mut(name) {
                Some(total) => *total = total.wrapping_add(amount),
                None => _ = totals.insert(name.clone(), amount),
            }
        }
    }
}

/// Which totals are kept about a stream of numbers.
#[derive(Clone, Copy)]
pub(super) enum Summary {
    Total,
    Mean,
    Spread,
}

/// A stream of numbers that is summarised in the process's registry.
pub(super) struct Statistic {
    /// A prefix of the sum, the count, the sum of offsets and the sum of their squares.
    names: Vec<ByteString>,
}

impl Statistic {
    pub(super) fn new(name: &str, summary: Summary) -> Self {
        let suffixes: &[&str] = match summary {
            Summary::Total => &[""],
            Summary::Mean => &["/sum", "/count"],
            Summary::Spread => &["/sum", "/count", "/sumoffset", "/sumsqoffset"],
        };
        Self { names: suffixes.iter().map(|suffix| format!("{name}{suffix}").into()).collect() }
    }

    /// Counts a number, which differs by `offset` from the first.
    pub(super) fn record(&self, number: i64, offset: i64) {
        PROCESS.add(self.names.iter().zip([number, 1, offset, offset.wrapping_mul(offset)]));
    }
}

fn create(io: &mut Io) -> Result<()> {
    io.output_blob(0).set(Registry::new());
    Ok(())
}

fn update(io: &mut Io) -> Result<()> {
    let [names, amounts] = io.inputs()?;
    amounts.expect_len(names.len())?;
    let amounts = amounts.data::<i64>()?.iter().copied();
    Registry::of(io, 2)?.add(names.data::<ByteString>()?.iter().zip(amounts));
    Ok(())
}

fn export(cx: &OpContext) -> Result<impl Operator + use<>> {
    let resets = cx.arg_or("reset", true)?;
    Ok(move |io: &mut Io| {
        let mut totals = Registry::of(io, 0)?.0.lock();
        let shape = [totals.len()];
        let [names, values, times] = io.outputs();
        names.assign(&shape, &Vec::from_iter(totals.keys().cloned()))?;
        values.assign(&shape, &Vec::from_iter(totals.values().copied()))?;
        times.resized(&shape)?.fill(wall_clock()?);
        if resets {
            totals.values_mut().for_each(|total| *total = 0);
        }
        Ok(())
    })
}

fn put(cx: &OpContext, summary: Summary) -> Result<impl Operator + use<>> {
    let name = cx.arg_or("stat_name", cx.def().input[0].clone())?;
    let statistic = Statistic::new(&format!("{name}/stat_value"), summary);
    let factor = positive_arg(cx, "magnitude_expand", Some(1))?;
    let saturates = cx.arg_or("bound", false)?;
    let default = cx.arg::<f32>("default_value")?;
    let mut first = None;
    Ok(move |io: &mut Io| {
        let input = io.input(0)?;
        let product = if input.is_empty() {
            let default = default.context("an empty input needs a `default_value`")?;
            scaled_float(default.into(), factor)
        } else {
            scaled(input, factor)?
        };
        let number = product.unwrap_or(0).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        ensure!(
            saturates || product == Some(number.into()),
            "`{}` times {factor} is no int64",
            input.name()
        );
        statistic.record(number, number.wrapping_sub(*first.get_or_insert(number)));
        Ok(())
    })
}

/// The first element times `factor`, or `None` for NaN.
fn scaled(input: Input, factor: usize) -> Result<Option<i128>> {
    match input.dtype() {
        DType::F16 => Ok(scaled_float(input.data::<f16>()?[0].into(), factor)),
        // Single precision rounds 0.7 × 10 to 7, where double precision would truncate it to 6.
        DType::F32 => Ok(scaled_float((input.data::<f32>()?[0] * factor as f32).into(), 1)),
        DType::F64 => Ok(scaled_float(input.data::<f64>()?[0], factor)),
        other => with_dtype!(other, T in [i8, i16, i32, i64, u8, u16] => {
            Ok(Some(i128::from(input.data::<T>()?[0]) * factor as i128))
        }),
    }
}

fn scaled_float(number: f64, factor: usize) -> Option<i128> {
    (!number.is_nan()).then_some((number * factor as f64) as i128)
}
