//! Logical negation.

use super::prelude::*;

register_signature! {
    /// `x → y`: the opposite of each flag.
    Not = |_| Ok(Pointwise::new(|flag: bool| !flag)), in_place: [(0, 0)];
}

declare_operator! {
    Not;
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    // The longer one is shared among threads.
    let long = cases::converted(&cases::distinct(&[9001]), DType::Bool, |x| x.max(0.0));
    [cases::whole_numbers(DType::Bool), long]
        .map(|x| cases::pointwise("Not", x, |x| 1.0 - x))
        .into()
});
