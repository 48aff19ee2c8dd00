//! Cases whose reference sorts the elements into groups by their coordinates.

use doppio_function_registry::register_cases;
use doppio_function_registry::testing::Role::{Input, Output, OutputGrad};
use doppio_function_registry::testing::{Case, distinct, integers, uniform};
use doppio_tensor::Tensor;

register_cases!(over_axes);
register_cases!(over_ends);
register_cases!(others);

type Summary = fn(&[f32]) -> f32;

const SUM: Summary = |group| group.iter().sum();
const MEAN: Summary = |group| SUM(group) / group.len().max(1) as f32;
const MAX: Summary = |group| group.iter().copied().reduce(f32::max).unwrap_or(0.0);
const SQUARES: Summary = |group| group.iter().map(|x| x * x).sum();
const MAGNITUDES: Summary = |group| group.iter().map(|x| x.abs()).sum();

/// Reduces the first input, seen as `dims`, over `axes`. An `int32` second input holds lengths.
fn case(
    function: &str,
    inputs: Vec<Tensor>,
    dims: &[usize],
    axes: &[usize],
    summary: Summary,
) -> Case {
    let dims = dims.to_vec();
    let axes = axes.to_vec();
    Case::new(function, inputs, move |inputs, outputs| {
        let mut groups = vec![Vec::new(); outputs[0].len()];
        for (mut position, &value) in inputs[0].data::<f32>()?.iter().enumerate() {
            let mut result = 0;
            let mut stride = 1;
            for (axis, len) in dims.iter().enumerate().rev() {
                if !axes.contains(&axis) {
                    (result, stride) = (result + position % len * stride, stride * len);
                }
                position /= len;
            }
            groups[result].push(value);
        }
        let lengths = inputs.get(1).and_then(|lengths| lengths.data::<i32>().ok());
        for (group, &len) in groups.iter_mut().zip(lengths.unwrap_or_default()) {
            group.truncate(len as usize);
        }
        outputs[0].data_mut()?.iter_mut().zip(&groups).for_each(|(y, group)| *y = summary(group));
        Ok(())
    })
}

fn over_axes() -> Vec<Case> {
    let functions: [(&str, Summary); 6] = [
        ("ReduceSum", SUM),
        ("ReduceMean", MEAN),
        ("ReduceMax", MAX),
        ("ReduceMin", |group| group.iter().copied().fold(f32::MAX, f32::min)),
        ("ReduceL1", MAGNITUDES),
        ("ReduceL2", |group| SQUARES(group).sqrt()),
    ];
    let small = [2, 3, 2, 3];
    let mut cases = Vec::new();
    for (function, summary) in functions {
        for axes in [&[3][..], &[0], &[0, 2], &[1, 3], &[0, 1, 2, 3]] {
            let backward = format!("{function}Gradient");
            cases.push(
                case(function, vec![distinct(&small)], &small, axes, summary)
                    .key("axes", axes)
                    .backward(&backward, &[OutputGrad(0), Input(0), Output(0)], &[0]),
            );
        }
        let long = [3, 70];
        cases.push(case(function, vec![uniform(&long)], &long, &[1], summary).key("axes", [-1]));
    }
    // Several threads, several batches of results, and chunks that start within a row.
    for (shape, axis) in [([3, 40, 700], 1), ([700, 3, 40], 2)] {
        let sum = case("ReduceSum", vec![uniform(&shape)], &shape, &[axis], SUM);
        cases.push(sum.key("axes", [axis]).key("keepdims", false));
    }
    cases
}

fn over_ends() -> Vec<Case> {
    let shape = [4, 2, 4];
    let mut cases = Vec::new();
    for (end, one, two) in [("Front", [0], [0, 1]), ("Back", [2], [1, 2])] {
        for (kind, summary) in [("Sum", SUM), ("Mean", MEAN), ("Max", MAX)] {
            let function = format!("Reduce{end}{kind}");
            let backward = format!("Reduce{end}{kind}Gradient");
            let mut operands = vec![OutputGrad(0), Input(0)];
            operands.extend((kind == "Max").then_some(Output(0)));
            let whole = case(&function, vec![distinct(&shape)], &shape, &two, summary);
            cases.push(whole.key("num_reduce_dim", 2).backward(&backward, &operands, &[0]));
            operands.push(Input(1));
            let inputs = vec![distinct(&shape), integers::<i32>(&[8], 5)];
            cases.push(case(&function, inputs, &shape, &one, summary).backward(
                &backward,
                &operands,
                &[0],
            ));
        }
    }
    cases
}

fn others() -> Vec<Case> {
    let all = |function, summary| case(function, vec![distinct(&[3, 4])], &[12], &[0], summary);
    let operands = [Input(0), OutputGrad(0)];
    vec![
        all("SumElements", SUM).backward("SumElementsGradient", &operands, &[0]),
        all("SumElements", MEAN).key("average", true).backward(
            "SumElementsGradient",
            &operands,
            &[0],
        ),
        case("SumElements", vec![uniform(&[0])], &[0], &[0], MEAN).key("average", true),
        all("SumSqrElements", SQUARES),
        all("LpNorm", MAGNITUDES).key("p", 1).backward("LpNormGradient", &operands, &[0]),
        all("LpNorm", |group| SQUARES(group) / 12.0).key("average", true).backward(
            "LpNormGradient",
            &operands,
            &[0],
        ),
        case("ReduceTailSum", vec![uniform(&[2, 3, 4])], &[2, 12], &[1], SUM),
        case("TileGradient", vec![uniform(&[2, 6])], &[2, 3, 2], &[1], SUM)
            .key("tiles", 3)
            .key("axis", 1),
        case(
            "ExpandGradient",
            vec![uniform(&[2, 3, 4]), uniform(&[3, 1])],
            &[2, 3, 4],
            &[0, 2],
            SUM,
        ),
    ]
}
