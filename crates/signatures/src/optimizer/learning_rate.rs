//! Learning rates as functions of the iteration.

use std::f64::consts::PI;

use anyhow::{Result, bail, ensure};
use doppio_function_registry::{
    BufferArg, FromConfig, FuncConfig, OutputSpecs, Signature, register_signature,
};
use doppio_tensor::DType;

register_signature! {
    /// `iteration → rate`: `base_lr` times what `policy` gives for the iteration.
    LearningRate = LearningRate::new, keys: LearningRate::KEYS;
}

/// The factor of the base rate at an iteration.
type Policy = Box<dyn Fn(f64) -> f64 + Send>;

pub struct LearningRate {
    base: f64,
    policy: Policy,
}

impl LearningRate {
    pub const KEYS: [(&str, &str); 2] = [
        ("base_lr", "The rate that the policy scales. Most optimizers expect it to be negative."),
        (
            "policy",
            "With its own keys: `fixed`; `step` (`stepsize`, `gamma`); `exp` (`gamma`); \
             `inv` (`gamma`, `power`); `poly` (`max_iter`, `power`); \
             `alter` (`active_period`, `inactive_period`, `active_first`); \
             `gate` (`num_iter`, `multiplier_1`, `multiplier_2`); \
             `slope` (`num_iter_1`, `num_iter_2`, `multiplier_1`, `multiplier_2`); \
             `hill` (`num_iter`, `start_multiplier`, `gamma`, `power`, `end_multiplier`); \
             `linearWarmup` (`num_iter`, `start_multiplier`); \
             `constantWarmup` (`num_iter`, `multiplier`); `pieceWarmup` (`n1`, `n2`, `m1`, `m2`, `m3`); \
             `cyclical` (`max_lr`, `stepsize`, `decay`); \
             `cosine` (`min_lr`, `max_lr`, `period`, `t_mult`, `lr_shrink`); \
             `constantThenLinearWarmup` (`start_warmup_multiplier`, `constant_warmup_num_iter`, \
             `linear_warmup_num_iter`); that warm-up followed by another policy, `compositeCosine` \
             (keys prefixed `cosine_`) or `compositeCyclical` (`cyclical_max_lr`, \
             `cyclical_step_size`, `cyclical_decay`); `composite` (`sub_policy_num_iters`, and for \
             each part `sub_policy_<i>_` before `policy`, `lr_scale` and that policy's keys).",
        ),
    ];

    fn new(config: &FuncConfig) -> Result<Self> {
        let base = config.get("base_lr")?;
        Ok(Self { base, policy: Keys { config, base, prefix: String::new() }.policy()? })
    }

    /// The rate after this many iterations.
    pub fn at(&self, iteration: i64) -> f32 {
        (self.base * (self.policy)(iteration as f64)) as f32
    }
}

impl Signature for LearningRate {
    fn infer(&self, inputs: &[BufferArg], outputs: &mut OutputSpecs) -> Result<()> {
        inputs[0].expect_dtype(&[DType::I64])?;
        outputs.set(0, DType::F32, &[]);
        inputs[0].expect_len(1)
    }

    fn reads_on_host(&self, _: usize) -> bool {
        true
    }
}

/// The keys of one policy.
struct Keys<'a> {
    config: &'a FuncConfig,
    base: f64,
    prefix: String,
}

impl Keys<'_> {
    fn under(&self, prefix: &str) -> Self {
        Self { prefix: format!("{}{prefix}", self.prefix), ..*self }
    }

    fn get<T: FromConfig>(&self, key: &str) -> Result<T> {
        self.config.get(&format!("{}{key}", self.prefix))
    }

    fn get_or<T: FromConfig>(&self, key: &str, default: T) -> Result<T> {
        self.config.get_or(&format!("{}{key}", self.prefix), default)
    }

    fn number(&self, key: &str, default: f64) -> Result<f64> {
        self.get_or(key, default)
    }

    /// A number of iterations that the policy divides by.
    fn period(&self, key: &str, default: Option<f64>) -> Result<f64> {
        let period = default.map_or_else(|| self.get(key), |default| self.number(key, default))?;
        ensure!(period > 0.0, "`{}{key}`: expected a positive number, found {period}", self.prefix);
        Ok(period)
    }

    fn policy(&self) -> Result<Policy> {
        let gamma = self.number("gamma", 0.0)?;
        let power = self.number("power", 0.0)?;
        let until = self.number("num_iter", 0.0)?;
        let inverse = move |i: f64| (1.0 + gamma * i).powf(-power);
        Ok(match self.get::<String>("policy")?.as_str() {
            "fixed" => constant(1.0),
            "step" => {
                let period = self.period("stepsize", None)?;
                Box::new(move |i| gamma.powf((i / period).trunc()))
            }
            "exp" => Box::new(move |i| gamma.powf(i)),
            "inv" => Box::new(inverse),
            "poly" => {
                let end = self.period("max_iter", None)?;
                Box::new(move |i| (1.0 - i / end).powf(power))
            }
            "alter" => self.alternating()?,
            "gate" => {
                let before = self.number("multiplier_1", 1.0)?;
                let after = self.number("multiplier_2", 1.0)?;
                switch(constant(before), until, constant(after))
            }
            "slope" => {
                let start = self.number("num_iter_1", 0.0)?;
                let high = self.number("multiplier_1", 0.0)?;
                let end = self.number("num_iter_2", 0.0)?;
                let low = self.number("multiplier_2", 0.0)?;
                switch(
                    constant(high),
                    start,
                    Box::new(move |i| low.max(high + i * (low - high) / (end - start))),
                )
            }
            "hill" => {
                let start = self.number("start_multiplier", 0.0)?;
                let floor = self.number("end_multiplier", 0.0)?;
                switch(ramp(start, until), until, Box::new(move |i| floor.max(inverse(i))))
            }
            "linearWarmup" => {
                switch(ramp(self.number("start_multiplier", 0.0)?, until), until, constant(1.0))
            }
            "constantWarmup" => {
                switch(constant(self.number("multiplier", 0.5)?), until, constant(1.0))
            }
            "pieceWarmup" => {
                let [first, second, third] =
                    ["m1", "m2", "m3"].map(|key| self.number(key, 0.5).map(constant));
                let n1 = self.number("n1", 0.0)?;
                let n2 = self.number("n2", 0.0)?;
                switch(first?, n1, switch(second?, n2 - n1, third?))
            }
            "cyclical" => self.cyclical(0.005, self.period("stepsize", None)?)?,
            "cosine" => self.cosine()?,
            "constantThenLinearWarmup" => self.after_warm_up(constant(1.0))?,
            "compositeCosine" => self.after_warm_up(self.under("cosine_").cosine()?)?,
            "compositeCyclical" => {
                let keys = self.under("cyclical_");
                self.after_warm_up(keys.cyclical(0.05, keys.period("step_size", Some(1e6))?)?)?
            }
            "composite" if self.prefix.is_empty() => self.composite()?,
            "composite" => bail!("`{}policy`: a composite policy cannot hold another", self.prefix),
            other => bail!("`{}policy`: there is no policy {other:?}", self.prefix),
        })
    }

    fn alternating(&self) -> Result<Policy> {
        let active: usize = self.get("active_period")?;
        let inactive: usize = self.get("inactive_period")?;
        let active_first = self.get_or("active_first", true)?;
        let period = active as f64 + inactive as f64;
        ensure!(period > 0.0, "`active_period` and `inactive_period` cannot both be 0");
        let first = if active_first { active } else { inactive } as f64;
        Ok(Box::new(move |i| f64::from((i % period < first) == active_first)))
    }

    /// Triangles from the base rate up to `max_lr` and back, each lower than the last by `decay`.
    fn cyclical(&self, default_max: f64, half_period: f64) -> Result<Policy> {
        let height = (self.number("max_lr", default_max)? / self.base).abs() - 1.0;
        let decay = self.number("decay", 1.0)?;
        Ok(Box::new(move |i| {
            let cycles = (i / (2.0 * half_period)).trunc();
            let from_peak = (i / half_period - 2.0 * cycles - 1.0).abs();
            1.0 + height * (1.0 - from_peak).max(0.0) * decay.powf(cycles)
        }))
    }

    /// Half waves from `max_lr` down to `min_lr`, each longer by `t_mult` and lower by `lr_shrink`.
    fn cosine(&self) -> Result<Policy> {
        let low = self.number("min_lr", 0.1)?;
        let high = self.number("max_lr", 0.5)?;
        let period = self.period("period", Some(50.0))?;
        let growth = self.number("t_mult", 1.0)?;
        let shrink = self.number("lr_shrink", 0.99)?;
        Ok(Box::new(move |i| {
            let (waves, phase) = if growth == 1.0 {
                ((i / period).floor(), (i / period).fract())
            } else {
                let reached = 1.0 + i / period * (growth - 1.0);
                let waves = reached.log(growth).floor();
                (waves, (reached / growth.powf(waves) - 1.0) / (growth - 1.0))
            };
            shrink.powf(waves) * (low + 0.5 * (high - low) * (1.0 + (PI * phase).cos()))
        }))
    }

    fn after_warm_up(&self, policy: Policy) -> Result<Policy> {
        let start = self.number("start_warmup_multiplier", 0.1)?;
        let flat = self.number("constant_warmup_num_iter", 1e7)?;
        let rising = self.number("linear_warmup_num_iter", 1e7)?;
        Ok(switch(constant(start), flat, switch(ramp(start, rising), rising, policy)))
    }

    /// The first part is in force up to and including its last iteration, and the last for good.
    /// Unlike in a [`switch`], each part sees the whole count.
    fn composite(&self) -> Result<Policy> {
        let mut parts = Vec::new();
        let mut end = 0.0;
        for (index, length) in
            self.get::<Vec<usize>>("sub_policy_num_iters")?.into_iter().enumerate()
        {
            ensure!(length > 0, "`sub_policy_num_iters`: expected positive numbers, found 0");
            let keys = self.under(&format!("sub_policy_{index}_"));
            end += length as f64;
            parts.push((end, keys.number("lr_scale", 1.0)?, keys.policy()?));
        }
        ensure!(!parts.is_empty(), "`sub_policy_num_iters`: expected at least one number");
        Ok(Box::new(move |i| {
            let (_, scale, policy) =
                &parts[parts.partition_point(|part| part.0 < i).min(parts.len() - 1)];
            scale * policy(i)
        }))
    }
}

fn constant(factor: f64) -> Policy {
    Box::new(move |_| factor)
}

/// A line from `start` that reaches one after `length` iterations.
fn ramp(start: f64, length: f64) -> Policy {
    Box::new(move |i| start + (1.0 - start) * i / length)
}

/// `first` for `length` iterations, and then `second`, which counts from there.
fn switch(first: Policy, length: f64, second: Policy) -> Policy {
    Box::new(move |i| if i < length { first(i) } else { second(i - length) })
}
