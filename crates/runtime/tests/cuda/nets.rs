use doppio::function::testing::uniform;
use doppio::prelude::*;

use crate::{GPU, device_of, feed, floats, net_on, values};

#[test]
#[ignore = "needs a GPU"]
fn operators_without_a_cuda_function_run_on_the_cpu() {
    // They lack a function, work in place, read their inputs directly, and write on the host.
    let net = "op { type: 'Cos' input: 'x' output: 'y' }
        op { type: 'Acos' input: 'y' output: 'y' }
        op { type: 'TopK' input: 'y' output: ['top', 'places'] arg { name: 'k' i: 2 } }
        op { type: 'Shape' input: 'top' output: 'shape' }
        op { type: 'Mul' input: ['shape', 'places'] output: 'product' }
        op { type: 'EnsureCPUOutput' input: 'top' output: 'result' }";
    let workspace = Workspace::new();
    workspace.create_blob("x");
    workspace.create_net(&net_on(GPU, net)).unwrap();
    for (x, product) in [([1.0, 2.0, 0.5], [2, 0]), ([1.0, 0.5, 2.0], [4, 0])] {
        feed(&workspace, "x", &floats(&x));
        workspace.run_net("net").unwrap();
        assert_eq!(workspace.fetch("product").unwrap().data::<i64>().unwrap(), product);
        assert!((values(&workspace.fetch("result").unwrap())[0] - 2.0).abs() < 1e-5);
        let places = ["y", "top", "shape", "result"].map(|name| device_of(&workspace, name));
        assert_eq!(places, [GPU, GPU, GPU, Device::Cpu]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_copy_operators_join_devices_in_one_net() {
    let net = "name: 'net'
        op { type: 'CopyCPUToGPU' input: 'x' output: 'there' device_option { device_type: 1 } }
        op { type: 'Sqr' input: 'there' output: 'there' device_option { device_type: 1 } }
        op { type: 'CopyGPUToCPU' input: 'there' output: 'back' device_option { device_type: 1 } }
        op { type: 'Negative' input: 'back' output: 'y' }";
    let workspace = Workspace::new();
    workspace.feed("x", floats(&[3.0]));
    workspace.run_net_once(&NetDef::from_text(net).unwrap()).unwrap();
    assert_eq!(values(&workspace.fetch("y").unwrap()), [-9.0]);
    assert_eq!(device_of(&workspace, "there"), GPU);
}

#[test]
#[ignore = "needs a GPU"]
fn a_predictor_gives_the_same_results_and_leaves_its_parent_alone() {
    let net = "op { type: 'Scale' input: 'w' output: 'scaled' arg { name: 'scale' f: 2 } }
        op { type: 'Conv' input: ['x', 'scaled'] output: 'c' arg { name: 'kernel' i: 3 } }
        op { type: 'SpatialBN' input: ['c', 'v', 'v', 'v', 'one'] output: 'n' arg { name: 'is_test' i: 1 } }
        op { type: 'Relu' input: 'n' output: 'n' }
        op { type: 'Reshape' input: 'n' output: ['flat', 'old'] arg { name: 'shape' ints: [0, -1] } }
        op { type: 'Softmax' input: 'flat' output: 'y' }
        external_output: 'y'";
    let (parent, x) = (Workspace::new(), uniform(&[2, 3, 5, 5]));
    for (name, weight) in
        [("w", uniform(&[2, 3, 3, 3])), ("v", uniform(&[2])), ("one", floats(&[1.0; 2]))]
    {
        parent.feed(name, weight);
    }
    let results = [(Device::Cpu, true), (GPU, true), (GPU, false)].map(|(device, optimize)| {
        let options = PredictorOptions::new().parent(&parent).device(device).optimize(optimize);
        let predictor = options.load(NetDef::new("init"), net_on(GPU, net)).unwrap();
        predictor.run(&[&x]).unwrap();
        values(&predictor.run(&[&x]).unwrap()[0])
    });
    for result in &results[1..] {
        assert_eq!(result.len(), 36);
        assert!(
            result.iter().zip(&results[0]).all(|(found, expected)| (found - expected).abs() < 1e-5)
        );
    }
    assert_eq!(device_of(&parent, "w"), Device::Cpu);
}
