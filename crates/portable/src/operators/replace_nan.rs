//! Replacing NaN.

use super::prelude::*;

register_signature! {
    /// `x → y`: `value` in place of each NaN.
    ReplaceNaN = replace_nan, in_place: [(0, 0)], keys: [("value", "The replacement. Default: 0.")];
}

declare_operator! {
    ReplaceNaN;
}

fn replace_nan(keys: &FuncConfig) -> Result<Pointwise> {
    let value: f32 = keys.get_or("value", 0.0)?;
    let single = Pointwise::new(move |x: f32| if x.is_nan() { value } else { x });
    Ok(single.or(move |x: f64| if x.is_nan() { value.into() } else { x }))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let case = |x| cases::pointwise("ReplaceNaN", x, |x| x.max(-2.0)).key("value", -2);
    [DType::F32, DType::F64].map(cases::some_nans).map(case).into()
});
