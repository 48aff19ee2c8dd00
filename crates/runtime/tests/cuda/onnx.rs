use std::sync::Arc;

use doppio::function::testing::uniform;
use doppio::onnx::__private::proto::ModelProto;
use doppio::onnx::Model;
use doppio::prelude::*;
use doppio::profile::Profiler;
use prost::Message;

use crate::onnx_models::{NodeExt, graph, model, node, stored, strings, tensor, typed, vector};
use crate::{GPU, assert_agree, assert_fails, floats};

/// The model on the GPU and on the CPU, for inputs of these types and ranks.
pub(crate) fn on_both(model: &ModelProto, inputs: &[Tensor], optimize: bool) -> [Predictor; 2] {
    let bytes = typed(model, &Vec::from_iter(inputs), false).encode_to_vec();
    [GPU, Device::Cpu].map(|device| {
        let options = PredictorOptions::new().device(device).optimize(optimize);
        Model::from_bytes(&bytes).unwrap().into_predictor_with(&options).unwrap()
    })
}

/// Checks the model against the CPU, and returns the types of the steps in its optimised profile.
#[track_caller]
fn check(model: &ModelProto, inputs: &[Tensor]) -> Vec<String> {
    let [_, profiled] = [false, true].map(|optimize| {
        let [on_gpu, on_cpu] = on_both(model, inputs, optimize);
        let inputs = Vec::from_iter(inputs);
        for _ in 0..3 {
            assert_agree(&on_gpu.run(&inputs).unwrap(), &on_cpu.run(&inputs).unwrap());
        }
        on_gpu
    });
    let profiler = Arc::new(Profiler::new());
    let mut session = profiled.session().unwrap();
    profiled.inputs().iter().zip(inputs).for_each(|(name, x)| session.feed(name, x).unwrap());
    session.run_with(|cx| cx.with_observer(profiler.clone())).unwrap();
    profiler.report().types().into_iter().map(|row| row.op_type).collect()
}

fn fallbacks(steps: &[String]) -> Vec<&str> {
    let mut found =
        Vec::from_iter(steps.iter().filter_map(|step| step.strip_suffix(" (on the CPU)")));
    found.sort_unstable();
    found
}

/// One layer of a transformer, as an exporter writes it, with two heads of width 4.
pub(crate) fn encoder() -> ModelProto {
    let heads = |name: &str, order: [i64; 4]| {
        [
            node(&format!("{name}_flat = MatMul(normal, {name}_weights)")),
            node(&format!("{name}_split = Reshape({name}_flat, by_heads)")),
            node(&format!("{name} = Transpose({name}_split)")).with("perm", order.to_vec()),
        ]
    };
    let mut nodes = vec![
        node("words = Gather(table, ids)"),
        node("sizes = Shape(ids)"),
        node("length = Slice(sizes, one, two)"),
        node("places = Slice(positions, zero, length)"),
        node("x = Add(words, places)"),
        node("normal = LayerNormalization(x, scale, shift)"),
        node("by_heads = Concat(sizes, head_sizes)").with("axis", 0),
        node("flags = Cast(mask)").with("to", DType::Bool),
        node("seen = Unsqueeze(flags, middle)"),
        node("bias = Where(seen, nothing, lowest)"),
    ];
    nodes.extend(
        [heads("q", [0, 2, 1, 3]), heads("k", [0, 2, 3, 1]), heads("v", [0, 2, 1, 3])].concat(),
    );
    nodes.extend([
        node("scores = MatMul(q, k)"),
        node("scaled = Mul(scores, half)"),
        node("masked = Add(scaled, bias)"),
        node("weights = Softmax(masked)"),
        node("attended = MatMul(weights, v)"),
        node("by_token = Transpose(attended)").with("perm", vec![0, 2, 1, 3]),
        node("x_sizes = Shape(x)"),
        node("joined = Reshape(by_token, x_sizes)"),
        node("sum = Add(x, joined)"),
        node("steady = RMSNormalization(sum, scale)"),
        node("y = Gelu(steady)"),
    ]);
    let mut graph = graph("ids, mask", nodes, "y, sizes");
    let weights: [(_, &[usize]); 7] = [
        ("table", &[11, 8]),
        ("positions", &[9, 8]),
        ("scale", &[8]),
        ("shift", &[8]),
        ("q_weights", &[8, 8]),
        ("k_weights", &[8, 8]),
        ("v_weights", &[8, 8]),
    ];
    let lists: [(_, &[i64]); 5] = [
        ("zero", &[0]),
        ("one", &[1]),
        ("two", &[2]),
        ("middle", &[1, 2]),
        ("head_sizes", &[2, 4]),
    ];
    let numbers = [("nothing", 0.0), ("half", 0.5), ("lowest", f32::MIN)];
    graph.initializer.extend(weights.map(|(name, shape)| stored(name, &uniform(shape))));
    graph.initializer.extend(lists.map(|(name, list)| stored(name, &vector(list))));
    graph.initializer.extend(numbers.map(|(name, number)| stored(name, &Tensor::scalar(number))));
    model(23, graph)
}

/// The inputs of the [`encoder`], for two samples.
pub(crate) fn tokens(length: usize, seed: i64) -> Vec<Tensor> {
    let ids = Vec::from_iter((seed..).take(2 * length).map(|at| at * 7 % 11));
    let mask = Vec::from_iter(ids.iter().map(|id| i64::from(id % 4 != 1)));
    vec![tensor(&[2, length], &ids), tensor(&[2, length], &mask)]
}

#[test]
#[ignore = "needs a GPU"]
fn a_transformer_stays_on_the_gpu_with_its_attention_fused() {
    let steps = check(&encoder(), &tokens(5, 0));
    assert_eq!(fallbacks(&steps), [""; 0]);
    assert!(steps.iter().any(|step| step == "Attention"), "{steps:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn elements_are_moved_on_the_gpu() {
    let nodes = [
        node("sizes = Shape(x)"),
        node("left, right = Split(x)").with("axis", 1).with("num_outputs", 2),
        node("wide = Tile(left, sizes)"),
        node("column = Slice(right, one, two, one)"),
        node("same = Expand(column, sizes)"),
        node("is_less = Less(x, same)"),
        node("least = Where(is_less, x, column)"),
    ];
    let mut graph = graph("x", nodes, "wide, least, x");
    graph.initializer.extend([stored("one", &vector(&[1i64])), stored("two", &vector(&[2i64]))]);
    assert_eq!(fallbacks(&check(&model(18, graph), &[uniform(&[3, 4])])), [""; 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn what_the_gpu_lacks_falls_back_and_the_profile_says_so() {
    let nodes = [
        node("a = Neg(x)"),
        node("b = Cos(a)"),
        node("c = Neg(b)"),
        node("backwards = Slice(c, last, before, zero, last)"),
        node("twice = StringConcat(text, text)"),
    ];
    let mut graph = graph("x, text", nodes, "backwards, twice");
    let bounds = [("last", -1i64), ("before", -9), ("zero", 0)];
    graph.initializer.extend(bounds.map(|(name, bound)| stored(name, &vector(&[bound]))));
    let steps = check(&model(20, graph), &[uniform(&[3]), strings(&[1], &["ab"])]);
    assert_eq!(fallbacks(&steps), ["Cos", "Slice", "StringConcat"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_loop_follows_a_condition_that_the_gpu_computes() {
    let body = [node("next = Add(sum, sum)"), node("goes_on = Less(next, limit)")];
    let repeat =
        node("y = Loop(_, starts, x)").with("body", graph("round, go, sum", body, "goes_on, next"));
    let model = model(18, graph("x, limit", [node("starts = Less(x, limit)"), repeat], "y"));
    for limit in [0.5, 100.0] {
        check(&model, &[Tensor::scalar(1.0f32), Tensor::scalar::<f32>(limit)]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_bad_index_or_device_is_named() {
    let model = model(18, graph("x, rows", [node("y = Gather(x, rows)")], "y"));
    let inputs = [floats(&[1.0, 2.0]), vector(&[0i64, 5])];
    let [on_gpu, _] = on_both(&model, &inputs, true);
    assert_fails(on_gpu.run(&[&inputs[0], &inputs[1]]), &["Gather", "element 1 is 5"]);
    assert_eq!(on_gpu.run(&[&inputs[0], &vector(&[-1i64])]).unwrap(), [floats(&[2.0])]);

    let absent = PredictorOptions::new().device(Device::Cuda(99));
    let read = Model::from_bytes(&typed(&model, &inputs.each_ref(), true).encode_to_vec()).unwrap();
    assert_fails(read.into_predictor_with(&absent), &["there is no cuda:99"]);
}
