use doppio_function_registry::register_cases;
use doppio_function_registry::testing::{Case, uniform, uniform_in};
use doppio_tensor::Tensor;

use crate::reference::{fill, sum, values, vector};

const ROWS: usize = 4;
const WIDTH: usize = 11;
/// Row 2 is updated twice, and row 1 never.
const INDICES: [i64; ROWS] = [2, 0, 2, 3];
const RATE: f64 = -0.25;
const EPSILON: f64 = 0.125;
const DECAY: f64 = 0.75;

/// Updates `[w, m, v]` from a gradient, and gives the step and the effective rate.
type Update = fn([&mut f64; 3], f64) -> [f64; 2];

register_cases!(|| {
    let momentum: Update = |[w, m, _], g| {
        *m = DECAY * *m + RATE * g;
        *w -= *m;
        [*m, 0.0]
    };
    let nesterov: Update = |[w, m, _], g| {
        let old = std::mem::replace(m, DECAY * *m + RATE * g);
        let step = (1.0 + DECAY) * *m - DECAY * old;
        *w -= step;
        [step, 0.0]
    };
    let adagrad: Update = |[w, m, _], g| {
        let g = g + 0.5 * *w;
        *m = DECAY * *m + g * g;
        let rate = RATE / (m.sqrt() + EPSILON);
        *w += rate * g;
        [rate * g, rate]
    };
    let adadelta: Update = |[w, m, v], g| {
        *m = DECAY * *m + (1.0 - DECAY) * g * g;
        let step = g * (*v + EPSILON).sqrt() / (*m + EPSILON).sqrt();
        (*w, *v) = (*w + RATE * step, DECAY * *v + (1.0 - DECAY) * step * step);
        [step, 0.0]
    };
    let rms_prop: Update = |[_, m, v], g| {
        *m += (1.0 - DECAY) * (g * g - *m);
        *v = DECAY * *v + RATE * g / (*m + EPSILON).sqrt();
        [*v, 0.0]
    };
    vec![
        case("MomentumSGD", "gmr", "sm", momentum).in_place(0, 0),
        case("MomentumSGDUpdate", "gmrw", "smw", momentum).in_place(0, 0),
        case("MomentumSGDUpdate", "gmrw", "smw", nesterov).key("nesterov", true),
        case("SparseMomentumSGDUpdate", "gmrwi", "smw", momentum).in_place(0, 0),
        case("Adagrad", "wmgr", "wmes", adagrad),
        case("SparseAdagrad", "wmigr", "wm", adagrad),
        case("Adadelta", "wmvgr", "wmv", adadelta),
        case("SparseAdadelta", "wmvigr", "wmv", adadelta),
        case("RmsProp", "gmvr", "smv", rms_prop).in_place(0, 0),
        case("Adam", "wmvgrt", "wmvs", |state, g| adam(state, g, None)),
        case("SparseAdam", "wmvigrt", "wmv", |state, g| adam(state, g, None)),
        case("SparseAdam", "wmvigrt", "wmvs", |state, g| adam(state, g, Some(0.9)))
            .key("enableRAdam", true)
            .key("beta2", 0.9),
        case("SparseAdam", "wmvigrt", "wmvs", |state, g| adam(state, g, Some(0.6)))
            .key("enableRAdam", true)
            .key("beta2", 0.6),
        row_wise_adagrad(),
        Case::new("LearningRate", [Tensor::scalar(25i64)], |_, outputs| {
            fill(&mut outputs[0], |_| -0.5)
        })
        .key("base_lr", -2.0)
        .key("policy", "step")
        .key("stepsize", 10)
        .key("gamma", 0.5),
    ]
});

/// The tenth step of Adam, or of rectified Adam with this second beta.
fn adam([w, m, v]: [&mut f64; 3], g: f64, rectified: Option<f64>) -> [f64; 2] {
    let beta = rectified.unwrap_or(0.999);
    (*m, *v) = (0.9 * *m + 0.1 * g, beta * *v + (1.0 - beta) * g * g);
    let mean = *m / (1.0 - 0.9f64.powi(10));
    let filled = 1.0 - beta.powi(10);
    let mut step = mean * filled.sqrt() / (v.sqrt() + EPSILON);
    if rectified.is_some() {
        let end = 2.0 / (1.0 - beta) - 1.0;
        let now = end - 20.0 * beta.powi(10) / filled;
        let ratio = (now - 4.0) * (now - 2.0) * end / ((end - 4.0) * (end - 2.0) * now);
        step = if now >= 5.0 { step * ratio.sqrt() } else { mean };
    }
    *w += RATE * step;
    [step, 0.0]
}

/// Letters spell the operands: the state `w`, `m` and `v`, the `g`radient, the `r`ate, the
/// `i`ndices, the iteration `t`, the `s`tep and the `e`ffective rate.
fn case(name: &str, inputs: &'static str, outputs: &'static str, update: Update) -> Case {
    let tensors = inputs.chars().map(|letter| match letter {
        'r' => vector(&[RATE as f32]),
        'i' => vector(&INDICES),
        't' => vector(&[9i64]),
        'm' | 'v' => uniform_in(&[ROWS, WIDTH], 0.1, 1.0),
        _ => uniform(&[ROWS, WIDTH]),
    });
    let reference = move |tensors: &[Tensor], results: &mut [Tensor]| {
        let given = values::<7>(tensors);
        let [mut w, mut m, mut v, g] = ['w', 'm', 'v', 'g'].map(|letter| {
            inputs.find(letter).map_or(vec![0.0; ROWS * WIDTH], |at| given[at].clone())
        });
        let reports = Vec::from_iter(g.iter().enumerate().map(|(at, &g)| {
            let row = if inputs.contains('i') { INDICES[at / WIDTH] as usize } else { at / WIDTH };
            update([&mut w, &mut m, &mut v].map(|state| &mut state[row * WIDTH + at % WIDTH]), g)
        }));
        outputs.chars().zip(results).try_for_each(|(letter, result)| {
            fill(result, |at| match letter {
                'w' => w[at],
                'm' => m[at],
                'v' => v[at],
                _ => reports[at][usize::from(letter == 'e')],
            })
        })
    };
    let case = Case::new(name, Vec::from_iter(tensors), reference)
        .outputs(outputs.len())
        .key("epsilon", EPSILON)
        .key("decay", DECAY)
        .key("momentum", DECAY)
        .key("weight_decay", 0.5);
    let pairs =
        outputs.char_indices().filter_map(|(output, letter)| Some((inputs.find(letter)?, output)));
    pairs.fold(case, |case, (input, output)| case.in_place(input, output))
}

fn row_wise_adagrad() -> Case {
    let w = uniform(&[ROWS, WIDTH]);
    let m = uniform_in(&[ROWS], 0.1, 1.0);
    let g = uniform(&[ROWS, WIDTH]);
    let inputs = [w, m, vector(&INDICES), g, vector(&[RATE as f32]), vector(&[0.0, 1.0, 2.0, 8.0])];
    Case::new("RowWiseSparseAdagrad", inputs, |inputs, outputs| {
        let [mut w, mut m, _, g] = values(inputs);
        for (row, g) in INDICES.map(|row| row as usize).into_iter().zip(g.chunks(WIDTH)) {
            let w = &mut w[row * WIDTH..][..WIDTH];
            let decay = [0.5, 2.0, 1.0, 0.25][row];
            let g: Vec<_> = g.iter().zip(&*w).map(|(g, w)| g + decay * w).collect();
            m[row] += sum(WIDTH, |column| g[column].powi(2)) / WIDTH as f64;
            w.iter_mut().zip(g).for_each(|(w, g)| *w += RATE * g / (m[row].sqrt() + EPSILON));
        }
        fill(&mut outputs[0], |at| w[at])?;
        fill(&mut outputs[1], |row| m[row])
    })
    .outputs(2)
    .key("epsilon", EPSILON)
    .key("weight_decay", 0.5)
    .key("counter_halflife", 4)
    .in_place(0, 0)
}
