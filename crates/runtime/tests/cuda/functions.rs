use doppio::cuda::__private::activity;
use doppio::function::testing::{check_all, uniform};
use doppio::function::{DeviceKind, functions};
use doppio::prelude::*;

use crate::{GPU, against_the_cpu, assert_agree, feed, floats, net_on, values};

#[test]
#[ignore = "needs a GPU"]
fn every_function_matches_its_reference_in_both_modes() {
    let count =
        functions().filter(|function| function.devices().contains(&DeviceKind::Cuda)).count();
    assert!(count > 150, "only {count} functions are registered for CUDA");
    check_all(GPU).unwrap();
    println!("{count} functions agree on {}", doppio::cuda::device_name(0).unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn long_rows_and_empty_tensors_match_the_cpu() {
    let cases = [
        against_the_cpu("Softmax", &[], &[&[70, 333]]),
        against_the_cpu("ReduceMean", &[], &[&[5, 1001]]),
        against_the_cpu("Add", &[], &[&[33, 1, 65], &[7, 65]]),
        against_the_cpu("AddGradient", &[], &[&[0, 3], &[0, 3], &[3]]).outputs(2),
        against_the_cpu("FC", &[], &[&[4, 0], &[3, 0], &[3]]),
        against_the_cpu("FCGradient", &[], &[&[0, 2], &[3, 2], &[0, 3]]).outputs(3),
        against_the_cpu("Conv", &[("kernel", 3)], &[&[0, 2, 5, 5], &[4, 2, 3, 3]]),
        against_the_cpu(
            "ConvGradient",
            &[("kernel", 3)],
            &[&[0, 2, 5, 5], &[4, 2, 3, 3], &[0, 4, 3, 3]],
        )
        .outputs(3),
        against_the_cpu("Concat", &[], &[&[2, 0], &[2, 3]]),
        against_the_cpu("Softmax", &[], &[&[0, 3]]),
    ];
    cases.iter().for_each(|case| case.check(GPU).unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn reductions_that_are_shared_out_match_the_cpu() {
    let cases = [
        against_the_cpu("ReduceMean", &[], &[&[70_001]]),
        against_the_cpu("ReduceMax", &[], &[&[3, 9001]]),
        against_the_cpu("ReduceFrontMean", &[], &[&[300, 40]]),
        against_the_cpu("ReduceFrontMax", &[], &[&[300, 40]]),
        against_the_cpu("ReduceBackMean", &[], &[&[3, 5000]]),
        against_the_cpu("ReduceBackSum", &[], &[&[500, 3]]),
        against_the_cpu("InstanceNorm", &[], &[&[1, 2, 70, 70], &[2], &[2]]),
    ];
    cases.iter().for_each(|case| case.check(GPU).unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn a_sparse_step_updates_repeated_rows_in_order() {
    let rows = Vec::from_iter((0..600).map(|update| update * update % 37));
    let inputs = [
        ("w", uniform(&[37, 5])),
        ("m", Tensor::zeros(DType::F32, &[37, 5]).unwrap()),
        ("rows", Tensor::from_slice::<i32>(&[600], &rows).unwrap()),
        ("g", uniform(&[600, 5])),
        ("rate", floats(&[-0.1])),
    ];
    let step =
        "op { type: 'SparseAdagrad' input: ['w', 'm', 'rows', 'g', 'rate'] output: ['w', 'm'] }";
    let [found, expected] = [GPU, Device::Cpu].map(|device| {
        let workspace = Workspace::new();
        inputs.iter().for_each(|(name, x)| workspace.feed(name, x.to_device(device).unwrap()));
        workspace.run_net_once(&net_on(device, step)).unwrap();
        ["w", "m"].map(|name| workspace.fetch(name).unwrap().to_device(Device::Cpu).unwrap())
    });
    assert_agree(&found, &expected);
}

#[test]
#[ignore = "needs a GPU"]
fn a_lookup_waits_only_for_indices_that_the_device_made() {
    let workspace = Workspace::new();
    feed(&workspace, "table", &Tensor::from_slice(&[2, 1], &[1.0f32, 2.0]).unwrap());
    feed(&workspace, "fed", &Tensor::from_slice(&[3], &[1, 0, 1]).unwrap());
    feed(&workspace, "lengths", &Tensor::from_slice(&[1], &[3]).unwrap());
    let square = "op { type: 'Mul' input: ['fed', 'fed'] output: 'made' }";
    workspace.run_net_once(&net_on(GPU, square)).unwrap();
    for (indices, waits) in [("fed", false), ("made", true)] {
        let lookup = format!(
            "op {{ type: 'SparseLengthsSum' input: ['table', '{indices}', 'lengths'] output: 'y' }}"
        );
        let before = activity().waits;
        workspace.run_net_once(&net_on(GPU, &lookup)).unwrap();
        assert_eq!(activity().waits > before, waits, "{indices}");
        assert_eq!(values(&workspace.fetch("y").unwrap()), [5.0]);
    }
}
