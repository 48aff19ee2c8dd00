//! These run as they are, and again with `DOPPIO_CUDA_GRAPHS=0`.

use doppio::cuda::__private::activity;
use doppio::function::testing::uniform;
use doppio::prelude::*;

use crate::onnx::{encoder, on_both, tokens};
use crate::onnx_models::{graph, model, node, vector};
use crate::{GPU, assert_agree, assert_fails, floats, is_set, net_on};

/// Checks each run against the CPU, and returns which of them were replays.
fn replays([on_gpu, on_cpu]: &[Predictor; 2], runs: &[Vec<Tensor>]) -> Vec<bool> {
    let run = |inputs: &Vec<Tensor>| {
        let inputs = Vec::from_iter(inputs);
        let before = activity();
        assert_agree(&on_gpu.run(&inputs).unwrap(), &on_cpu.run(&inputs).unwrap());
        let is_replay = activity().replays > before.replays;
        assert!(!is_replay || activity().kernels == before.kernels);
        is_replay
    };
    runs.iter().map(run).collect()
}

fn if_enabled<const N: usize>(expected: [bool; N]) -> [bool; N] {
    expected.map(|is_replay| is_replay && !is_set("DOPPIO_CUDA_GRAPHS", "0"))
}

fn nets_on_both(init: &str, net: &str) -> [Predictor; 2] {
    let init = net_on(Device::Cpu, init);
    let load = |device| PredictorOptions::new().device(device).load(init.clone(), net_on(GPU, net));
    [GPU, Device::Cpu].map(|device| load(device).unwrap())
}

#[test]
#[ignore = "needs a GPU"]
fn a_net_is_replayed_from_the_third_run_with_the_same_shapes() {
    let init = "op { type: 'ConstantFill' output: 'w' arg { name: 'shape' ints: [2, 3, 3, 3] } arg { name: 'value' f: 0.1 } }";
    let net = "op { type: 'Conv' input: ['x', 'w'] output: 'c' arg { name: 'kernel' i: 3 } }
        op { type: 'Relu' input: 'c' output: 'c' }
        op { type: 'Reshape' input: 'c' output: ['flat', 'old'] arg { name: 'shape' ints: [0, -1] } }
        op { type: 'MatMul' input: ['flat', 'flat'] output: 'gram' arg { name: 'trans_b' i: 1 } }
        op { type: 'Softmax' input: 'gram' output: 'y' }
        external_output: 'y'";
    let runs = [2, 2, 2, 2, 3, 2, 2, 2].map(|batch| vec![uniform(&[batch, 3, 5, 5])]);
    let expected = [false, false, true, true, false, false, false, true];
    assert_eq!(replays(&nets_on_both(init, net), &runs), if_enabled(expected));
}

#[test]
#[ignore = "needs a GPU"]
fn a_replay_still_checks_its_indices() {
    let net = "op { type: 'SparseLengthsSum' input: ['table', 'rows', 'lengths'] output: 'y' }";
    let predictors = nets_on_both("", net);
    let request =
        |rows: [i32; 3], lengths: [i32; 2]| vec![uniform(&[4, 2]), vector(&rows), vector(&lengths)];
    let good = [request([0, 1, 2], [1, 2]), request([3, 3, 0], [3, 0]), request([2, 1, 1], [2, 1])];
    for (bad, message) in
        [(request([0, 4, 0], [1, 2]), "element 1 is 4"), (request([0; 3], [2, 2]), "add up to 3")]
    {
        assert_eq!(replays(&predictors, &good), if_enabled([false, false, true]));
        assert_fails(predictors[0].run(&Vec::from_iter(&bad)), &[message]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn an_onnx_model_is_replayed_with_its_arithmetic_on_shapes() {
    let runs = [(5, 0), (5, 1), (5, 2), (5, 3), (3, 4)].map(|(length, seed)| tokens(length, seed));
    let predictors = on_both(&encoder(), &runs[0], true);
    assert_eq!(replays(&predictors, &runs), if_enabled([false, false, true, true, false]));
}

#[test]
#[ignore = "needs a GPU"]
fn what_the_host_takes_part_in_is_never_replayed() {
    let runs = [1.0, 2.0, 3.0, 4.0].map(|x| vec![floats(&[x; 2])]);
    let net = "op { type: 'Sqr' input: 'x' output: 'a' } op { type: 'Cos' input: 'a' output: 'b' }
        op { type: 'Sqr' input: 'b' output: 'y' }";
    assert_eq!(replays(&nets_on_both("", net), &runs), [false; 4]);
    let nodes = [node("a = Neg(x)"), node("b = Cos(a)"), node("y = Neg(b)")];
    let fallback = on_both(&model(18, graph("x", nodes, "y")), &runs[0], true);
    assert_eq!(replays(&fallback, &runs), [false; 4]);

    let runs = [[1i64, 6], [2, 3], [3, 2], [6, 1]].map(|sizes| vec![uniform(&[6]), vector(&sizes)]);
    let nodes = [node("a = Reshape(x, sizes)"), node("y = Softmax(a)")];
    let sized_by_data = on_both(&model(18, graph("x, sizes", nodes, "y")), &runs[0], true);
    assert_eq!(replays(&sized_by_data, &runs), [false; 4]);
}

#[test]
#[ignore = "needs a GPU"]
fn random_numbers_differ_in_every_run() {
    let nodes = [node("noise = RandomUniformLike(x)"), node("y = Add(x, noise)")];
    let inputs = [floats(&[0.0; 4])];
    let [on_gpu, _] = on_both(&model(18, graph("x", nodes, "y")), &inputs, true);
    let results = [(); 5].map(|()| on_gpu.run(&[&inputs[0]]).unwrap());
    assert!(results.is_sorted_by(|earlier, later| earlier != later), "{results:?}");
}
