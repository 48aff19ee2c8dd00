//! The remainders of integers.

use super::prelude::*;

register_signature! {
    /// `x → y`: the remainders of integers.
    Mod = modulo, in_place: [(0, 0)], keys: [
        ("divisor", "The divisor, which must not be 0."),
        ("sign_follow_divisor", "Gives results the divisor's sign, not that of `x`. Default: false."),
    ];
}

declare_operator! {
    Mod;
}

fn modulo(keys: &FuncConfig) -> Result<Pointwise> {
    let divisor: i64 = keys.get("divisor")?;
    ensure!(divisor != 0, "`divisor` must not be 0");
    let follows_divisor = keys.get_or("sign_follow_divisor", false)?;
    let remainder = move |x: i64| match x.wrapping_rem(divisor) {
        rest if follows_divisor && rest.signum() == -divisor.signum() => rest + divisor,
        rest => rest,
    };
    Ok(Pointwise::new(move |x: i32| remainder(x.into()) as i32).or(remainder))
}

#[cfg(feature = "testing")]
cases::register_cases!(|| {
    let mut all = Vec::new();
    for (dtype, divisor) in [(DType::I32, 3), (DType::I64, -4)] {
        let by = f64::from(divisor);
        let x = cases::whole_numbers(dtype);
        let truncated = cases::pointwise("Mod", x.clone(), move |x| x % by);
        let floored = cases::pointwise("Mod", x, move |x| x - by * (x / by).floor());
        all.push(truncated.key("divisor", divisor));
        all.push(floored.key("divisor", divisor).key("sign_follow_divisor", true));
    }
    all
});
