//! These run with cuDNN where it is installed, and again with `DOPPIO_CUDNN=0`.

use doppio::cuda::__private::{activity, uses_cudnn};
use doppio::function::testing::check_matching;

use crate::{GPU, against_the_cpu, is_set};

#[test]
#[ignore = "needs a GPU"]
fn they_match_their_references_with_whichever_library_there_is() {
    if is_set("DOPPIO_CUDNN", "0") {
        assert!(!uses_cudnn());
    } else if is_set("NEEDS_CUDNN", "1") {
        assert!(uses_cudnn(), "cuDNN was not found");
    }
    check_matching(GPU, |name| name.contains("Conv")).unwrap();
    assert_eq!(activity().convolutions > 0, uses_cudnn());
}

#[test]
#[ignore = "needs a GPU"]
fn a_filter_gradient_takes_no_more_launches_for_more_samples() {
    let [few, many] = [2, 9].map(|samples| {
        let shapes: [&[usize]; 3] = [&[samples, 2, 5, 5], &[4, 2, 3, 3], &[samples, 4, 3, 3]];
        let before = activity();
        against_the_cpu("ConvGradient", &[("kernel", 3)], &shapes).outputs(2).check(GPU).unwrap();
        let after = activity();
        after.kernels + after.products - before.kernels - before.products
    });
    assert_eq!(few, many);
}

#[test]
#[ignore = "needs a GPU"]
fn a_batch_too_large_to_unfold_at_once_is_convolved_in_parts() {
    let (x, filter, y): (&[usize], &[usize], &[usize]) =
        (&[3, 1, 80, 80], &[1, 1, 41, 41], &[3, 1, 60, 60]);
    let keys = [("kernel", 41), ("pad", 10)];
    against_the_cpu("Conv", &keys, &[x, filter]).check(GPU).unwrap();
    against_the_cpu("ConvGradient", &keys, &[x, filter, y]).outputs(2).check(GPU).unwrap();
}
