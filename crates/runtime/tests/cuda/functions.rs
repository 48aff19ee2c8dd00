use doppio::function::testing::{Case, check_all, uniform};
use doppio::function::{DeviceKind, FuncConfig, functions};

use crate::GPU;

#[test]
fn every_function_matches_its_reference_in_both_modes() {
    let count =
        functions().filter(|function| function.devices().contains(&DeviceKind::Cuda)).count();
    assert!(count > 150, "only {count} functions are registered for CUDA");
    check_all(GPU).unwrap();
    println!("{count} functions agree on {}", doppio::cuda::device_name(0).unwrap());
}

fn against_the_cpu(name: &str, keys: &[(&str, i64)], shapes: &[&[usize]]) -> Case {
    let config =
        keys.iter().try_fold(FuncConfig::new(), |config, &(key, value)| config.with(key, value));
    Case::against(
        name,
        name,
        config.unwrap(),
        Vec::from_iter(shapes.iter().map(|shape| uniform(shape))),
    )
}

#[test]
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
fn a_batch_too_large_to_unfold_at_once_is_convolved_in_parts() {
    let (x, filter, y): (&[usize], &[usize], &[usize]) =
        (&[3, 1, 80, 80], &[1, 1, 41, 41], &[3, 1, 60, 60]);
    let keys = [("kernel", 41), ("pad", 10)];
    against_the_cpu("Conv", &keys, &[x, filter]).check(GPU).unwrap();
    against_the_cpu("ConvGradient", &keys, &[x, filter, y]).outputs(2).check(GPU).unwrap();
}
