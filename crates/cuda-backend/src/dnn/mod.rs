//! Convolution through cuDNN 9, where it is installed.
//!
//! Its heuristics choose an algorithm once for each pass and geometry. Only deterministic ones are
//! taken. Where it has none, the caller uses doppio's own kernels.

mod descriptors;
mod sys;

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::ptr;

use anyhow::Result;
use doppio_process::sync::LazyLock;
use doppio_signatures::convolution::Geometry;

use self::descriptors::Descriptors;
use self::sys::*;
use crate::activity::count;
use crate::array::Array;
use crate::blas::CUBLAS;
use crate::call::Call;
use crate::driver::driver_release;
use crate::library::{Handle, Library, checked, status_name_from};
use crate::search;
use crate::settings::USES_CUDNN;

const MAX_WORKSPACE_BYTES: usize = 1 << 30;
/// Past this many, as when every request has another size, a stream forgets its plans.
const MAX_PLANS: usize = 4096;

static CUDNN: Library = Library {
    loaded: LazyLock::new(|| {
        // cuDNN loads cuBLAS by name, and so finds the one that is loaded.
        CUBLAS.load()?;
        let found = search::find("cudnn", &["libcudnn.so.9".into()], suits_driver);
        found.ok_or_else(|| "cannot load cuDNN 9".into())
    }),
    // SAFETY: that is the function's type.
    status_name: |cudnn, status| unsafe { status_name_from(cudnn, "cudnnGetErrorString", status) },
};

/// Its builds for CUDA 12 and 13 have one name.
fn suits_driver(cudnn: &libloading::Library) -> bool {
    // SAFETY: that is the function's type, and it has no preconditions.
    let built_for = unsafe {
        cudnn.get::<unsafe extern "C" fn() -> usize>("cudnnGetCudartVersion").map(|get| get())
    };
    matches!((built_for, driver_release()), (Ok(version), Ok(release)) if version / 1000 <= release as usize)
}

/// Whether convolutions go to cuDNN.
pub fn uses_cudnn() -> bool {
    *USES_CUDNN && CUDNN.load().is_ok()
}

/// What is computed, from the two operands in the order that is named.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Pass {
    /// `x, filter → y`
    Forward,
    /// `filter, dy → dx`
    InputGradient,
    /// `x, dy → dfilter`
    FilterGradient,
}

/// Calls whichever of three functions is that of the pass.
macro_rules! of_pass {
    ($pass:expr, [$forward:ident, $input:ident, $filter:ident]($($argument:expr),*)) => {
        match $pass {
            Pass::Forward => checked!(CUDNN, $forward($($argument),*)),
            Pass::InputGradient => checked!(CUDNN, $input($($argument),*)),
            Pass::FilterGradient => checked!(CUDNN, $filter($($argument),*)),
        }
    };
}

impl Pass {
    /// The operands and then the result, out of what belongs to `x`, the filter and `y`.
    fn arrange<T>(self, [x, filter, y]: [T; 3]) -> [T; 3] {
        match self {
            Self::Forward => [x, filter, y],
            Self::InputGradient => [filter, y, x],
            Self::FilterGradient => [x, y, filter],
        }
    }
}

/// What one stream keeps of cuDNN.
pub(crate) struct Context {
    /// Null if cuDNN did not start, as on a device that is too old for it.
    handle: Handle<c_void>,
    plans: HashMap<(Pass, Geometry), Option<Plan>>,
}

struct Plan {
    descriptors: Descriptors,
    algorithm: c_int,
    workspace_bytes: usize,
}

impl Plan {
    fn new(handle: Object, pass: Pass, geometry: &Geometry) -> Option<Self> {
        let descriptors = Descriptors::new(geometry)?;
        let Descriptors { x, filter, y, convolution } = descriptors;
        let [a, b, c] = pass.arrange([x, filter, y]);
        let mut suggestions = [Suggestion::default(); 16];
        let room = suggestions.len() as c_int;
        let mut count = 0;
        // SAFETY: the handle and the descriptors are valid, and there is as much room as it is told.
        unsafe {
            of_pass!(
                pass,
                [
                    cudnnGetConvolutionForwardAlgorithm_v7,
                    cudnnGetConvolutionBackwardDataAlgorithm_v7,
                    cudnnGetConvolutionBackwardFilterAlgorithm_v7
                ](
                    handle, a, b, convolution, c, room, &mut count, suggestions.as_mut_ptr()
                )
            )
        }
        .ok()?;

        let with_workspace = |&Suggestion { algorithm, .. }: &Suggestion| {
            let mut bytes = 0;
            // SAFETY: as above, and `bytes` is writable.
            unsafe {
                of_pass!(
                    pass,
                    [
                        cudnnGetConvolutionForwardWorkspaceSize,
                        cudnnGetConvolutionBackwardDataWorkspaceSize,
                        cudnnGetConvolutionBackwardFilterWorkspaceSize
                    ](handle, a, b, convolution, c, algorithm, &mut bytes)
                )
            }
            .ok()?;
            (bytes <= MAX_WORKSPACE_BYTES).then_some((algorithm, bytes))
        };
        let is_usable =
            |found: &&Suggestion| found.status == 0 && found.determinism == DETERMINISTIC;
        let (algorithm, workspace_bytes) =
            suggestions.iter().take(count as usize).filter(is_usable).find_map(with_workspace)?;
        Some(Self { descriptors, algorithm, workspace_bytes })
    }
}

/// Queues a pass over the arrays of `x`, the filter and `y`, and says whether cuDNN could.
pub(crate) fn convolve(
    gpu: &Call,
    pass: Pass,
    geometry: &Geometry,
    arrays: [Array; 3],
) -> Result<bool> {
    if arrays.iter().any(|array| array.len() == 0) || !uses_cudnn() {
        return Ok(false);
    }
    let shapes = [geometry.input_shape(), geometry.filter_shape(), geometry.output_shape()];
    let sized = std::array::from_fn(|at| arrays[at].floats(0, shapes[at].iter().product()));
    let [a_data, b_data, c_data] = pass.arrange(sized).map(Array::pointer);

    let mut context = gpu.stream.cudnn.lock();
    let Context { handle: Handle(handle), plans } = match &mut *context {
        Some(context) => context,
        absent => {
            let mut handle = ptr::null_mut();
            // SAFETY: `handle` is writable, and the stream's device is current.
            let outcome = unsafe { checked!(CUDNN, cudnnCreate(&mut handle)) };
            if let Err(error) = outcome {
                eprintln!("warning: convolving without cuDNN, as {error}");
                handle = ptr::null_mut();
            }
            absent.insert(Context { handle: Handle(handle), plans: HashMap::new() })
        }
    };
    let handle = *handle;
    if handle.is_null() {
        return Ok(false);
    }
    if plans.len() > MAX_PLANS {
        plans.clear();
    }
    let plan = plans.entry((pass, *geometry)).or_insert_with(|| Plan::new(handle, pass, geometry));
    let Some(plan) = plan else { return Ok(false) };
    let Descriptors { x, filter, y, convolution } = plan.descriptors;
    let [a, b, c] = pass.arrange([x, filter, y]);
    let algorithm = plan.algorithm;
    let bytes = plan.workspace_bytes;
    let workspace = gpu.scratch(&[bytes])?.pointer().cast();
    count(|activity| &mut activity.convolutions);
    // SAFETY: the arrays have been cut to what the descriptors reach, and `gpu` may use them and
    // the workspace. Only this thread uses the stream's handle.
    unsafe {
        checked!(CUDNN, cudnnSetStream(handle, gpu.handle()))?;
        of_pass!(
            pass,
            [cudnnConvolutionForward, cudnnConvolutionBackwardData, cudnnConvolutionBackwardFilter](
                handle,
                &1.0,
                a,
                a_data,
                b,
                b_data,
                convolution,
                algorithm,
                workspace,
                bytes,
                &0.0,
                c,
                c_data
            )
        )?;
    }
    Ok(true)
}
