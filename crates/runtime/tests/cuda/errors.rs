use doppio::prelude::*;

use crate::{GPU, assert_fails, feed, floats, net_on, values};

#[test]
#[ignore = "needs a GPU"]
fn a_bad_device_number_lists_the_good_ones() {
    let advice = ["there is no cuda:99", "from cuda:0 to"];
    assert_fails(floats(&[1.0]).to_device(Device::Cuda(99)), &advice);
    let net = net_on(Device::Cuda(99), "op { type: 'ConstantFill' output: 'x' }");
    assert_fails(Workspace::new().create_net(&net), &advice);
}

#[test]
#[ignore = "needs a GPU"]
fn a_failed_allocation_says_what_to_do_and_loses_nothing() {
    doppio::limits::MAX_TENSOR_BYTES.set(usize::MAX).unwrap();
    let mut tensor = floats(&[1.0, 2.0]).to_device(GPU).unwrap();
    assert_fails(
        tensor.resize(DType::U8, &[1 << 44]),
        &["OUT_OF_MEMORY", "on cuda:0", "smaller batch"],
    );
    assert_eq!(values(&tensor), [1.0, 2.0]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_tensor_on_the_wrong_device_is_named() {
    for (place, net_place) in [(Device::Cpu, GPU), (GPU, Device::Cpu)] {
        let workspace = Workspace::new();
        workspace.feed("x", floats(&[1.0]).to_device(place).unwrap());
        let net = net_on(net_place, "op { type: 'Relu' input: 'x' output: 'y' }");
        let expected = format!("`x`: expected a tensor on {net_place}, found one on {place}");
        assert_fails(workspace.run_net_once(&net), &[&expected]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn bad_values_are_named_and_leave_the_device_usable() {
    let workspace = Workspace::new();
    feed(&workspace, "table", &Tensor::from_slice(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]).unwrap());
    let integers = [("good", [1, 1]), ("high", [0, 2]), ("low", [0, -3]), ("long", [2, 1])];
    for (name, values) in integers {
        feed(&workspace, name, &Tensor::from_slice(&[2], &values).unwrap());
    }
    let run = |op: &str, inputs: &str, outputs: &str| {
        let net =
            net_on(GPU, &format!("op {{ type: '{op}' input: [{inputs}] output: [{outputs}] }}"));
        workspace.run_net_once(&net)
    };
    let cases = [
        ("SparseLengthsSum", "'table', 'high', 'good'", "`high`: element 1 is 2"),
        ("SparseLengthsSum", "'table', 'good', 'low'", "`low`: a length is negative"),
        ("SparseLengthsSum", "'table', 'good', 'long'", "add up to 2, found 3"),
        ("Gather", "'table', 'low'", "`low`: element 1 is -3"),
        ("LabelCrossEntropy", "'table', 'high'", "out of range for 2 classes"),
        ("Div", "'good', 'high'", "`high`: integer division by zero"),
    ];
    for (op, inputs, message) in cases {
        assert_fails(run(op, inputs, "'y'"), &[op, message]);
    }
    assert_fails(run("SoftmaxWithLoss", "'table', 'low'", "'p', 'loss'"), &["element 1 is -3"]);
    run("SparseLengthsSum", "'table', 'good', 'good'", "'y'").unwrap();
    assert_eq!(values(&workspace.fetch("y").unwrap()), [3.0, 4.0, 3.0, 4.0]);
}
