//! The documentation of keys, which are also the operators' arguments.

type Keys = &'static [(&'static str, &'static str)];

pub const NONE: Keys = &[];
pub const AXIS: Keys = &[
    ("axis", "The axis of `a` at which the shape of `b` starts. Default: their ends align."),
    ("axis_str", "That axis as a letter of `order`."),
    ("order", "The letters of the axes. Default: `NCHW`."),
];
pub const BROADCAST: Keys = &[
    ("broadcast", "Repeats only `b`, placed by `axis`, in place of NumPy's rules. Default: false."),
    AXIS[0],
    AXIS[1],
    AXIS[2],
];
pub const CLIP: Keys =
    &[("min", "The lower limit. Default: none."), ("max", "The upper limit. Default: none.")];
pub const CLIP_BY_SCALING: Keys =
    &[("threshold", "The largest norm that is left alone; positive.")];
pub const DROPOUT: Keys = &[("ratio", "The probability of dropping, in [0, 1). Default: 0.5.")];
pub const ELU: Keys = &[("alpha", "The magnitude of the lower limit. Default: 1.")];
pub const GELU: Keys = &[("fast_gelu", "Uses the approximation by `tanh`. Default: false.")];
pub const HALF: Keys =
    &[("clip", "Limits values to the finite range of `float16`. Default: false.")];
pub const HARD_SIGMOID: Keys =
    &[("alpha", "The slope. Default: 0.2."), ("beta", "The value at 0. Default: 0.5.")];
pub const LEAKY_RELU: Keys = &[("alpha", "The slope below 0. Default: 0.01.")];
pub const LOGIT: Keys = &[("eps", "Limits `x` to `[eps, 1 - eps]`; in (0, 0.5). Default: 1e-6.")];
pub const POW: Keys = &[("exponent", "The exponent, when there is one input.")];
pub const PRELU: Keys = &[("order", "`NCHW`, the default, or `NHWC`.")];
pub const RELU_N: Keys = &[("n", "The upper limit; positive. Default: 6.")];
pub const SCALE: Keys = &[("scale", "The factor. Default: 1.")];
pub const SELU: Keys = &[
    ("alpha", "The factor below 0. Default: 1.6732632."),
    ("scale", "The overall factor; above 1. Default: 1.050701."),
];
pub const THRESHOLDED_RELU: Keys = &[("alpha", "The threshold. Default: 1.")];
pub const WEIGHTED_SUM: Keys = &[("grad_on_w", "Gives the weights gradients too. Default: false.")];
