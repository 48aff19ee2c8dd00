//! Random small models of the operators that the predictor rewrites, with odd arguments.
//!
//! A model that runs as it is written must give the same results when optimised.

use std::fmt;

use anyhow::{Result, ensure};
use doppio::net::find_operator;
use doppio::prelude::*;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::call::Brief;
use super::isolation::Worker;
use super::mutation::{argument, nudge, pick};
use super::seeds::parse_arguments;
use super::{generator, scaled};

const MODELS: usize = 1200;

/// `operator | further inputs | arguments`. An input is `=` for an earlier result, or the shape of a
/// weight, in which `C` is the first input's channels, `W` its width and `M` any number.
const LAYERS: &str = "
    Conv | M,C,1,1 M | kernel=1
    Conv | C,C,1,1 | kernel=1
    Conv | C,C,3,3 C | kernel=3 pad=1
    Conv | M,C,3,3 M | kernels=[3,3] pads=[1,1,1,1] strides=[1,1] dilations=[1,1]
    Conv | M,C,2,1 M | kernel_h=2 kernel_w=1 stride=2
    Conv | C,1,3,3 C | kernel=3 legacy_pad=2 group=C
    Conv | M,1,1,W M | kernel=1 order=NHWC
    Conv2D | M,C,1,1 M |
    ConvRelu | C,C,1,1 C | kernel=1
    ConvTranspose | C,M,2,2 M | kernel=2 stride=1
    SpatialBN | C C C C | is_test=1 epsilon=0.01
    SpatialBN | W W W W | is_test=1 order=NHWC
    AffineChannel | C C |
    InstanceNorm | C C | epsilon=0.1
    GroupNorm | C C | group=1 epsilon=0.1
    PRelu | C |
    Mul | C | broadcast=1 axis=1
    Add | C | broadcast=1 axis=1
    Add | C,1,1 |
    Add | = |
    Add | = | broadcast=1
    Sub | = |
    Mul | = |
    Sum | = |
    Sum | = = |
    Max | = |
    Mean | = |
    Concat | = |
    Concat | = = | axis=1
    DepthConcat | = | order=NHWC
    Relu | |
    ReluN | | n=0.5
    Clip | | min=-0.5 max=0.5
    Tanh | |
    Scale | | scale=2.0
    MaxPool | | kernel=2
    AveragePool | | global_pooling=1
    AveragePool | | kernel=3 pad=1
    LRN | | size=3 alpha=0.1 beta=0.75
    ChannelShuffle | | group=C
    PadImage | | pad=1 mode=edge
    ResizeNearest | | width_scale=2.0 height_scale=1.0
    FC | M,W M | axis=-1
    Flatten | |
    Reshape | | shape=[0,0,-1,1]
    ExpandDims | | dims=[0]
    Transpose | | axes=[0,1,3,2]
    NCHW2NHWC | |
    Softmax | |
    Copy | |
    Alias | |
    StopGradient | |
    Dropout | | is_test=1
";

/// Runs of layers that the passes look for, by how their lines start. After `+`, a layer reads what
/// the one before it does.
const MOTIFS: [&str; 8] = [
    "Conv, SpatialBN, Relu",
    "Conv, Mul | C, Add | C",
    "SpatialBN, AffineChannel, Add | C",
    "Conv | C, Conv | C, Add | =, Clip",
    "Conv, Conv | C, Sum, Relu",
    "Conv | M, +Conv | M, Concat | = |",
    "Conv, +Conv, DepthConcat",
    "FC, Relu",
];

/// Arguments that the passes set or read, and that an operator of the model may carry unasked.
const STRAYS: [&str; 9] = [
    "order",
    "axis",
    "broadcast",
    "min",
    "max",
    "group",
    "channel_offset",
    "total_channels",
    "filter_shape",
];

/// A rewrite, and how an operator shows it.
type Rewrite = (&'static str, fn(&OperatorDef) -> bool);

/// Some model must have each, or the comparison would prove little.
const REWRITES: [Rewrite; 6] = [
    ("packed filter", |op| op.r#type() == "PackedConv"),
    ("fused residual", |op| op.r#type() == "PackedConv" && op.input.len() == 4),
    ("concatenation in place", |op| {
        op.r#type() == "PackedConv" && op.find_arg("total_channels").is_some()
    }),
    ("folded scale", |op| op.r#type() == "PackedConv" && op.input[1].contains('#')),
    ("merged scales", |op| op.r#type() == "AffineChannel" && op.input[1].contains("/scale")),
    ("fused clamp", |op| op.r#type() == "FusedFC"),
];

#[derive(Default)]
struct Model {
    init: NetDef,
    predict: NetDef,
    input: Tensor,
    /// The input and what the operators have written, oldest first.
    results: Vec<String>,
}

pub(super) fn compare_many(worker: &mut Worker) {
    let rng = &mut generator("Predictor");
    let layers = Vec::from_iter(LAYERS.trim().lines().map(str::trim));
    let mut unseen = REWRITES.to_vec();
    // Under some seeds a rare rewrite takes more models to turn up.
    for tried in 0..10 * scaled(MODELS) {
        if tried >= scaled(MODELS) && unseen.is_empty() {
            break;
        }
        let mut model = Model::new(rng);
        let workspace = worker.workspace();
        workspace.feed("x", model.input.clone());
        for _ in 0..rng.random_range(1..7) {
            let motif = if rng.random_bool(0.3) { pick(rng, &MOTIFS) } else { "" };
            // An empty name starts every layer.
            for start in motif.split(", ") {
                let shared = model.predict.op.last().filter(|_| start.starts_with('+'));
                let first = shared.map_or_else(|| model.some_result(rng), |op| op.input[0].clone());
                let start = start.trim_start_matches('+');
                let choices =
                    Vec::from_iter(layers.iter().filter(|layer| layer.starts_with(start)));
                let layer = pick(rng, &choices);
                model.try_layer(rng, layer, first, &workspace, worker);
            }
        }
        let outputs = [model.results[model.results.len() - 1].clone(), model.some_result(rng)];
        model.predict.external_output = outputs[..rng.random_range(1..=2)].to_vec();
        let expected = worker.attempt(&model, || model.run(false));
        match (expected, worker.attempt(&model, || model.run(true))) {
            (Ok(_), Err(error)) => {
                worker.fault(&format!("only optimised: {}", error.root_cause()), &model)
            }
            (Ok((_, expected)), Ok((predictor, found))) => {
                unseen.retain(|(_, shows)| !predictor.net().op.iter().any(shows));
                if let Err(difference) =
                    found.iter().zip(&expected).try_for_each(|(a, b)| compare(a, b))
                {
                    worker.fault(&difference.to_string(), &model);
                }
            }
            (Err(_), _) => {}
        }
    }
    unseen.iter().for_each(|(rewrite, _)| worker.fault(rewrite, "no model had this rewrite"));
}

fn compare(found: &Tensor, expected: &Tensor) -> Result<()> {
    ensure!(found.shape() == expected.shape(), "expected {expected}, found {found}");
    let (found, expected) = (found.data::<f32>()?, expected.data::<f32>()?);
    let scale = expected.iter().fold(1.0, |max, value| value.abs().max(max));
    for (found, expected) in found.iter().zip(expected) {
        ensure!((found - expected).abs() <= 1e-3 * scale, "expected {expected}, found {found}");
    }
    Ok(())
}

/// Vectors are positive, so that they can be variances.
fn random(rng: &mut SmallRng, shape: &[usize]) -> Vec<f32> {
    let low = if shape.len() == 1 { 0.1 } else { -1.0 };
    (0..shape.iter().product()).map(|_| rng.random_range(low..1.0)).collect()
}

impl Model {
    fn new(rng: &mut SmallRng) -> Self {
        let size =
            |rng: &mut SmallRng| if rng.random_bool(0.02) { 0 } else { rng.random_range(1..5) };
        let shape =
            Vec::from_iter((0..pick(rng, &[2, 3, 4, 4, 4, 4, 4, 4, 4, 5])).map(|_| size(rng)));
        let input = Tensor::from_slice(&shape, &random(rng, &shape)).unwrap();
        let predict = NetDef::new("predict");
        Self { input, predict, results: vec!["x".into()], ..Self::default() }
    }

    /// Recent ones are likelier.
    fn some_result(&self, rng: &mut SmallRng) -> String {
        let back = pick(rng, &[0, 0, 0, 0, 1, 1, 2, 3, 99]).min(self.results.len() - 1);
        self.results[self.results.len() - 1 - back].clone()
    }

    /// Runs a layer after those so far, and keeps it if its results are tame, or rarely if it fails.
    fn try_layer(
        &mut self,
        rng: &mut SmallRng,
        layer: &str,
        first: String,
        workspace: &Workspace,
        worker: &mut Worker,
    ) {
        let Ok(image) = workspace.fetch(&first) else { return };
        let sizes = [
            ('C', image.shape().get(1)),
            ('W', image.shape().last()),
            ('M', Some(&pick(rng, &[1, 2, 3, 5]))),
        ]
        .map(|(letter, size)| (letter.to_string(), size.unwrap_or(&1).min(&64).to_string()));
        let [op_type, further, arguments] = Vec::from_iter(layer.split('|').map(str::trim))[..]
        else {
            panic!("expected three columns: {layer}")
        };
        let mut op = OperatorDef::new(op_type, [&first], ["candidate"]);
        op.arg = parse_arguments(&arguments.replace("=C", &format!("={}", sizes[0].1)));
        let mut fills = Vec::new();
        for input in further.split_whitespace() {
            if input == "=" {
                let other =
                    self.results.iter().rfind(|&name| *name != first).filter(|_| rng.random());
                let other = other.cloned().unwrap_or_else(|| self.some_result(rng));
                op.input.insert(rng.random_range(0..=op.input.len()), other);
                continue;
            }
            let input = sizes
                .iter()
                .fold(input.to_owned(), |text, (letter, size)| text.replace(letter, size));
            let shape = Vec::<usize>::from_iter(input.split(',').flat_map(str::parse));
            let name = format!("w{}", self.init.op.len() + fills.len());
            let fill = OperatorDef::new("GivenTensorFill", OperatorDef::NO_BLOBS, [&name]);
            fills.push(fill.with_arg("shape", &shape).with_arg("values", random(rng, &shape)));
            op.input.push(name);
        }
        make_odd(rng, &mut op);

        let tame = worker.attempt(&format_args!("{} on {image}", Brief(&op)), || {
            fills.iter().chain([&op]).try_for_each(|op| workspace.run_operator_once(op))?;
            let result = workspace.fetch("candidate")?;
            // Overflow and cancellation depend on the order of the arithmetic.
            Ok(result.len() < 2000 && result.data::<f32>()?.iter().all(|value| value.abs() < 100.0))
        });
        if tame.unwrap_or_else(|_| rng.random_bool(0.02)) {
            op.output[0] =
                if rng.random_bool(0.3) { first } else { format!("y{}", self.results.len()) };
            if let Ok(result) = workspace.fetch("candidate") {
                workspace.feed(&op.output[0], result);
            }
            self.results.push(op.output[0].clone());
            self.init.op.extend(fills);
            self.predict.op.push(op);
        }
    }

    /// Runs twice, since the second run finds the buffers dirty.
    fn run(&self, optimize: bool) -> Result<(Predictor, Vec<Tensor>)> {
        let predictor = PredictorOptions::new()
            .optimize(optimize)
            .load(self.init.clone(), self.predict.clone())?;
        predictor.run(&[&self.input])?;
        let outputs = predictor.run(&[&self.input])?;
        Ok((predictor, outputs))
    }
}

fn make_odd(rng: &mut SmallRng, op: &mut OperatorDef) {
    let schema = find_operator(op.r#type()).unwrap();
    while op.output.len() < *schema.outputs().range().start() {
        op.output.push("extra".into());
    }
    while rng.random_bool(0.35) {
        let (name, meaning) = match schema.args().choose(rng).filter(|_| rng.random_bool(0.7)) {
            Some(&(names, meaning)) => (pick(rng, &Vec::from_iter(names.split(", "))), meaning),
            None => (pick(rng, &STRAYS), ""),
        };
        match op.arg.iter_mut().find(|argument| argument.name() == name) {
            Some(argument) if rng.random() => nudge(rng, argument),
            _ => op.arg.push(argument(rng, name, meaning)),
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {:?}", self.input, self.predict.external_output)?;
        self.predict.op.iter().try_for_each(|op| write!(f, "; {}", Brief(op)))
    }
}
