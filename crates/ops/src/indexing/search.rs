//! Finding elements by their values.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use anyhow::{Result, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{ByteString, DType, with_dtype};

use crate::rows::collect;

register_operator! {
    /// `haystack, needles → indices`: the last position in `haystack` of each integer of `needles`.
    Find = find, inputs: 2, pure: true, gradient: none,
        args: [("missing_value", "The index of what is not found. Default: -1.")];
    /// `x → indices`: the `int64` positions in a vector of the elements that equal an earlier one.
    FindDuplicateElements = |_| Ok(find_duplicates), pure: true, gradient: none;
    /// `x → y`: whether each integer, flag or string is in a list.
    IsMemberOf = is_member, pure: true, gradient: none,
        args: [("value", "The list."), ("dtype", "Not read, as `x` has a type.")];
    /// `x → low, high`: the `int64` positions of the elements up to a threshold, and of the others.
    StumpFuncIndex = split_at_threshold, outputs: 2, pure: true, gradient: none,
        args: [("threshold", "The threshold. Default: 0.")];
}

fn find(cx: &OpContext) -> Result<impl Operator + use<>> {
    let missing = cx.arg_or("missing_value", -1i64)?;
    let mut places = HashMap::new();
    Ok(move |io: &mut Io| {
        let [haystack, needles] = io.inputs()?;
        places.clear();
        places.try_reserve(haystack.len())?;
        places.extend(haystack.indices()?.iter().zip(0i64..));
        let found =
            needles.indices()?.iter().map(|needle| *places.get(&needle).unwrap_or(&missing));
        with_dtype!(needles.dtype(), T in [i32, i64] => {
            let indices = io.output(0).resized::<T>(needles.shape())?;
            indices.iter_mut().zip(found).for_each(|(index, found)| *index = found as T);
            Ok(())
        })
    })
}

fn repeats<K: Eq + Hash>(keys: impl Iterator<Item = Option<K>>) -> Vec<i64> {
    let mut seen = HashSet::new();
    keys.zip(0..).filter_map(|(key, position)| (!seen.insert(key?)).then_some(position)).collect()
}

fn find_duplicates(io: &mut Io) -> Result<()> {
    let x = io.input(0)?;
    x.dims::<1>()?;
    // NaN equals nothing, and adding zero makes the two zeros one.
    let key = |x: f64| (!x.is_nan()).then(|| (x + 0.0).to_bits());
    let indices = match x.dtype() {
        DType::F32 => repeats(x.data::<f32>()?.iter().map(|&x| key(x.into()))),
        DType::F64 => repeats(x.data::<f64>()?.iter().map(|&x| key(x))),
        DType::String => repeats(x.data::<ByteString>()?.iter().map(Some)),
        _ => repeats(x.indices()?.iter().map(Some)),
    };
    io.output(0).assign(&[indices.len()], &indices)
}

fn is_member(cx: &OpContext) -> Result<impl Operator + use<>> {
    let list = cx.def().find_arg("value").cloned().unwrap_or_default();
    ensure!(list.floats.is_empty(), "argument `value`: expected integers or strings");
    let integers = HashSet::<i64>::from_iter(list.ints.into_iter().chain(list.i));
    let strings = HashSet::<ByteString>::from_iter(list.strings.into_iter().chain(list.s));
    Ok(move |io: &mut Io| {
        let x = io.input(0)?;
        let y = io.output(0);
        match x.dtype() {
            DType::String => collect(y, x.data()?.iter().map(|x: &ByteString| strings.contains(x))),
            DType::Bool => {
                collect(y, x.data::<bool>()?.iter().map(|&x| integers.contains(&x.into())))
            }
            _ => collect(y, x.indices()?.iter().map(|x| integers.contains(&x))),
        }?;
        y.reshape(x.shape())
    })
}

fn split_at_threshold(cx: &OpContext) -> Result<impl Operator + use<>> {
    let threshold: f32 = cx.arg_or("threshold", 0.0)?;
    Ok(move |io: &mut Io| {
        let x = io.input(0)?.data::<f32>()?;
        io.all_outputs().zip([true, false]).try_for_each(|(indices, is_low)| {
            let own = (0..x.len()).filter(|&at| (x[at] <= threshold) == is_low);
            collect(indices, own.map(|at| at as i64))
        })
    })
}
