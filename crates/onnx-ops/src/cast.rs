//! Converting elements to another type.

use doppio_onnx_import::bit_width;

use crate::prelude::*;
use crate::support::buffers::{bytes, bytes_mut, resized};
use crate::support::minifloat::PowerRounding;
use crate::support::numbers::{
    Narrowing, floats, integers, is_integer, store_integers, store_narrowed,
};

register_operator! {
    Cast = |node| cast(node, node.attr("to")?), since: 6;
    CastLike = |node| cast(node, node.dtype(node.input(1)?)?), inputs: 2;
    BitCast = |node| node.apply(BitCast { to: node.attr("to")? });
}

fn cast(node: &mut Node, to: DType) -> Result<Value> {
    let x = node.input(0)?;
    let from = node.dtype(x)?;
    let is_tuned = |dtype: DType| {
        dtype.has_element() && !matches!(dtype, DType::U32 | DType::U64 | DType::String)
    };
    if from == to {
        return Ok(x);
    } else if is_tuned(from) && is_tuned(to) {
        return node.call("Cast", FuncConfig::new().with("to", to.name())?, &[x]);
    }
    let powers = match node.attr_or("round_mode", String::from("up"))?.as_str() {
        "up" => PowerRounding::Up,
        "down" => PowerRounding::Down,
        "nearest" => PowerRounding::Nearest,
        other => bail!("attribute `round_mode`: expected up, down or nearest, found {other:?}"),
    };
    let rules = Narrowing { saturate: node.attr_or("saturate", true)?, powers };
    Ok(node.run(Convert { to, rules }, &[x]))
}

/// The conversions that the function `Cast` lacks.
#[derive(Debug)]
struct Convert {
    to: DType,
    rules: Narrowing,
}

impl Routine for Convert {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].retyped(self.to)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let y = resized(&mut outputs[0], self.to, x.shape())?;
        match (x.dtype(), self.to) {
            (_, DType::String) => y.assign(x.shape(), &print(x)?),
            // An integer of 64 bits would not survive a float, but `100.5` is a valid integer too.
            (DType::String, to) => match parse(x) {
                Ok(values) if is_integer(to) => store_integers(&values, y),
                _ => store_narrowed(&parse(x)?, self.rules, y),
            },
            (from, to) if is_integer(from) && is_integer(to) => store_integers(&integers(x)?, y),
            _ => store_narrowed(&floats(x)?, self.rules, y),
        }
    }
}

/// `x → y`: the same bits, as another type of the same width.
#[derive(Debug)]
struct BitCast {
    to: DType,
}

impl Routine for BitCast {
    fn facts(&self, inputs: &[&Fact]) -> Vec<Fact> {
        vec![inputs[0].retyped(self.to)]
    }

    fn run(&self, inputs: Inputs, outputs: &mut [Blob]) -> Result<()> {
        let x = inputs.tensor(0)?;
        let source = bytes(x)?;
        let from = x.dtype();
        ensure!(bit_width(from) == bit_width(self.to), "{from} and {} differ in width", self.to);
        let target = bytes_mut(resized(&mut outputs[0], self.to, x.shape())?)?;
        target.copy_from_slice(source);
        if self.to == DType::Bool {
            target.iter_mut().for_each(|flag| *flag = (*flag).min(1));
        }
        Ok(())
    }
}

fn parse<T: std::str::FromStr>(x: &Tensor) -> Result<Vec<T>> {
    let number = |bytes: &ByteString| {
        let text = String::from_utf8_lossy(bytes);
        text.trim().parse().ok().with_context(|| format!("{text:?} is no number"))
    };
    x.data()?.iter().map(number).collect()
}

/// A float gets the fewest digits that tell it from its neighbours.
fn print(x: &Tensor) -> Result<Vec<ByteString>> {
    if is_integer(x.dtype()) {
        return Ok(integers(x)?.iter().map(|value| value.to_string().into()).collect());
    }
    let text = |value: f64| match value {
        f64::INFINITY => "INF".into(),
        f64::NEG_INFINITY => "-INF".into(),
        _ if x.dtype() == DType::F64 => value.to_string().into(),
        _ => (value as f32).to_string().into(),
    };
    Ok(floats(x)?.into_iter().map(text).collect())
}
