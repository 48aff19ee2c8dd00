//! The optimizers and their keys.

use anyhow::{Result, ensure};
use doppio_function_registry::FuncConfig;

pub const EPSILON: (&str, &str) = ("epsilon", "Keeps the divisor from zero. Default: 1e-5.");
const MOMENTUM: (&str, &str) = ("momentum", "The share of the last step that is kept. Default: 0.");
const WEIGHT_DECAY: (&str, &str) =
    ("weight_decay", "Adds this multiple of the parameter to the gradient. Default: 0.");

#[derive(Clone, Copy, Debug)]
pub enum Method {
    Momentum {
        momentum: f32,
        nesterov: bool,
    },
    Adagrad {
        epsilon: f32,
        decay: f32,
        weight_decay: f32,
    },
    /// Adagrad with one moment for each row.
    RowWiseAdagrad {
        epsilon: f32,
        weight_decay: f32,
        half_life: Option<f64>,
    },
    Adam {
        betas: [f32; 2],
        epsilon: f32,
        rectified: bool,
    },
    Adadelta {
        epsilon: f32,
        decay: f32,
    },
    RmsProp {
        epsilon: f32,
        decay: f32,
        momentum: f32,
    },
}

impl Method {
    pub const MOMENTUM_KEYS: [(&str, &str); 2] =
        [MOMENTUM, ("nesterov", "Whether to look one step ahead. Default: no.")];
    pub const ADAGRAD_KEYS: [(&str, &str); 3] =
        [EPSILON, ("decay", "The share of the moment that is kept. Default: 1."), WEIGHT_DECAY];
    pub const ROW_WISE_ADAGRAD_KEYS: [(&str, &str); 3] = [
        EPSILON,
        WEIGHT_DECAY,
        ("counter_halflife", "If positive, a row's weight decay is scaled by this over its count."),
    ];
    pub const ADAM_KEYS: [(&str, &str); 4] = [
        ("beta1", "The share of the first moment that is kept. Default: 0.9."),
        ("beta2", "The share of the second moment that is kept. Default: 0.999."),
        EPSILON,
        ("enableRAdam", "Whether to rectify the variance of early steps. Default: no."),
    ];
    pub const ADADELTA_KEYS: [(&str, &str); 2] =
        [EPSILON, ("decay", "The share of both moments that is kept. Default: 0.95.")];
    pub const RMS_PROP_KEYS: [(&str, &str); 3] =
        [EPSILON, ("decay", "The share of the mean square that is kept. Default: 0.9."), MOMENTUM];

    pub(super) fn momentum(config: &FuncConfig) -> Result<Self> {
        let nesterov = config.get_or("nesterov", false)?;
        Ok(Self::Momentum { momentum: config.get_or(MOMENTUM.0, 0.0)?, nesterov })
    }

    pub(super) fn adagrad(config: &FuncConfig) -> Result<Self> {
        let decay = config.get_or("decay", 1.0)?;
        let weight_decay = config.get_or(WEIGHT_DECAY.0, 0.0)?;
        Ok(Self::Adagrad { epsilon: epsilon(config)?, decay, weight_decay })
    }

    pub(super) fn row_wise_adagrad(config: &FuncConfig) -> Result<Self> {
        let half_life = config.find("counter_halflife")?.filter(|&steps: &f64| steps > 0.0);
        let weight_decay = config.get_or(WEIGHT_DECAY.0, 0.0)?;
        Ok(Self::RowWiseAdagrad { epsilon: epsilon(config)?, weight_decay, half_life })
    }

    pub(super) fn adam(config: &FuncConfig) -> Result<Self> {
        Ok(Self::Adam {
            betas: betas(config)?,
            epsilon: epsilon(config)?,
            rectified: config.get_or("enableRAdam", false)?,
        })
    }

    pub(super) fn adadelta(config: &FuncConfig) -> Result<Self> {
        let decay = config.get_or("decay", 0.95)?;
        ensure!(
            0.0 < decay && decay < 1.0,
            "`decay`: expected a number between 0 and 1, found {decay}"
        );
        Ok(Self::Adadelta { epsilon: epsilon(config)?, decay })
    }

    pub(super) fn rms_prop(config: &FuncConfig) -> Result<Self> {
        let decay = config.get_or("decay", 0.9)?;
        let momentum = config.get_or(MOMENTUM.0, 0.0)?;
        Ok(Self::RmsProp { epsilon: epsilon(config)?, decay, momentum })
    }

    /// The factor of Adam's first moment after `finished` iterations, and whether the step is also
    /// divided by the root of the second.
    pub fn adam_correction(betas: [f32; 2], rectified: bool, finished: i64) -> (f32, bool) {
        let step = finished as f64 + 1.0;
        let [beta1, beta2] = betas.map(f64::from);
        let [filled1, filled2] = [beta1, beta2].map(|beta| 1.0 - beta.powf(step));
        let correction = filled2.sqrt() / filled1;
        if !rectified {
            return (correction as f32, true);
        }
        // The length of the simple average that the second moment amounts to, now and in the end.
        let limit = 2.0 / (1.0 - beta2) - 1.0;
        let length = limit - 2.0 * step * (1.0 - filled2) / filled2;
        let steadiness = |length: f64| (length - 4.0) * (length - 2.0) / length;
        if length >= 5.0 {
            ((correction * (steadiness(length) / steadiness(limit)).sqrt()) as f32, true)
        } else {
            (filled1.recip() as f32, false)
        }
    }
}

/// Reads the key [`EPSILON`].
pub fn epsilon(config: &FuncConfig) -> Result<f32> {
    config.get_or(EPSILON.0, 1e-5)
}

/// Reads the first two of [`Method::ADAM_KEYS`].
pub fn betas(config: &FuncConfig) -> Result<[f32; 2]> {
    Ok([config.get_or("beta1", 0.9)?, config.get_or("beta2", 0.999)?])
}
