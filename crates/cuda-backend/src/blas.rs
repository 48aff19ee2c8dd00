//! Matrix products through cuBLAS, which is loaded when the first one is needed.

use std::ffi::{c_int, c_longlong, c_void};
use std::ptr;

use anyhow::Result;
use cust::sys::CUstream;
use doppio_process::sync::LazyLock;
use doppio_signatures::linear::Product;
use doppio_tensor::__private::NeedsHost;

use crate::array::Array;
use crate::buffer::Buffer;
use crate::driver::driver_release;
use crate::library::{Handle, Library, checked, status_name_from};
use crate::settings::ALLOWS_TF32;
use crate::stream::Work;
use crate::{activity, recording, search};

const TF32_TENSOR_OP_MATH: c_int = 3;
/// What NVIDIA recommends for the H100. Older devices need less.
const WORKSPACE_BYTES: usize = 32 << 20;

// As in `cublas_api.h`. An operation is 1 to transpose, and otherwise 0.
unsafe extern "C" {
    fn cublasCreate_v2(context: *mut *mut c_void) -> c_int;
    fn cublasSetMathMode(context: *mut c_void, mode: c_int) -> c_int;
    fn cublasSetStream_v2(context: *mut c_void, stream: CUstream) -> c_int;
    fn cublasSetWorkspace_v2(context: *mut c_void, workspace: *mut c_void, bytes: usize) -> c_int;
    fn cublasSgemmStridedBatched(
        context: *mut c_void,
        operation_a: c_int,
        operation_b: c_int,
        m: c_int,
        n: c_int,
        k: c_int,
        alpha: *const f32,
        a: *const f32,
        lda: c_int,
        stride_a: c_longlong,
        b: *const f32,
        ldb: c_int,
        stride_b: c_longlong,
        beta: *const f32,
        c: *mut f32,
        ldc: c_int,
        stride_c: c_longlong,
        count: c_int,
    ) -> c_int;
}

pub(crate) static CUBLAS: Library = Library {
    loaded: LazyLock::new(|| {
        let newest = driver_release().map_err(|error| error.to_string())?;
        let releases = [12, 13].into_iter().filter(|&release| release <= newest);
        let files = Vec::from_iter(releases.map(|release| format!("libcublas.so.{release}")));
        search::find("cublas", &files, |_| true).ok_or_else(|| {
            "cannot load cuBLAS; run `pip install nvidia-cublas-cu12`, \
             or put the folder of libcublas.so.12 in LD_LIBRARY_PATH"
                .into()
        })
    }),
    // SAFETY: that is the function's type.
    status_name: |cublas, status| unsafe {
        status_name_from(cublas, "cublasGetStatusName", status)
    },
};

/// The context of this thread's stream, ready for a call that is part of `work`.
fn context_for(work: &Work) -> Result<*mut c_void> {
    let mut kept = work.stream.cublas.lock();
    let mut context = kept.as_ref().map_or(ptr::null_mut(), |context| context.0);
    // SAFETY: `context` is writable and then valid, as is the stream. Their device is current.
    unsafe {
        if context.is_null() {
            checked!(CUBLAS, cublasCreate_v2(&mut context))?;
            if *ALLOWS_TF32 {
                checked!(CUBLAS, cublasSetMathMode(context, TF32_TENSOR_OP_MATH))?;
            }
            *kept = Some(Handle(context));
        }
        // This also returns it to its own workspace.
        checked!(CUBLAS, cublasSetStream_v2(context, work.handle()))?;
    }
    if recording::capturing_stream().is_some() {
        // Before 12.2, cuBLAS would allocate a workspace for each graph, and never free it.
        let workspace = Buffer::on_device(work.stream.gpu, WORKSPACE_BYTES)?;
        let start = workspace.written_by(work)?.pointer().cast();
        // SAFETY: the recording keeps the block, and its steps run one at a time.
        unsafe { checked!(CUBLAS, cublasSetWorkspace_v2(context, start, WORKSPACE_BYTES)) }?;
    }
    Ok(context)
}

/// Products of dense, row-major matrices, whose results follow one another.
#[derive(Clone, Copy)]
pub(crate) struct Gemm {
    product: Product,
    count: usize,
    /// Whether each operand has a matrix for each product, rather than one for all.
    stacked: [bool; 2],
    accumulate: bool,
}

impl From<Product> for Gemm {
    fn from(product: Product) -> Self {
        Self { product, count: 1, stacked: [false; 2], accumulate: false }
    }
}

impl Gemm {
    pub(crate) fn new([rows, depth, columns]: [usize; 3], transposed: [bool; 2]) -> Self {
        Product { rows, depth, columns, transposed }.into()
    }

    pub(crate) fn stacked(self, count: usize, stacked: [bool; 2]) -> Self {
        Self { count, stacked, ..self }
    }

    pub(crate) fn accumulating(self, accumulate: bool) -> Self {
        Self { accumulate, ..self }
    }

    pub(crate) fn run(self, work: &Work, a: Array, b: Array, c: Array) -> Result<()> {
        let Product { rows, depth, columns, transposed } = self.product;
        let c = c.floats(0, self.count * rows * columns);
        if c.len() == 0 || depth == 0 {
            return if self.accumulate { Ok(()) } else { work.zero(c) };
        }
        let operand = |array: Array, size: usize, is_stacked: bool| {
            let stride = if is_stacked { size } else { 0 };
            (array.floats(0, (self.count - 1) * stride + size).pointer(), stride as i64)
        };
        let (a, stride_a) = operand(a, rows * depth, self.stacked[0]);
        let (b, stride_b) = operand(b, depth * columns, self.stacked[1]);
        let (c, stride_c) = operand(c, rows * columns, true);
        let [Ok(m), Ok(k), Ok(n), Ok(count)] =
            [rows, depth, columns, self.count].map(c_int::try_from)
        else {
            return Err(NeedsHost::because("the matrices are too large for cuBLAS"));
        };
        let lda = if transposed[0] { m } else { k };
        let ldb = if transposed[1] { k } else { n };
        let [op_a, op_b] = transposed.map(c_int::from);
        let beta = f32::from(self.accumulate);
        let context = context_for(work)?;
        activity::count(|activity| &mut activity.products);
        // cuBLAS is column-major, so it is asked for cᵀ = bᵀ aᵀ.
        // SAFETY: the arrays have just been cut to what these sizes reach, and `work` may use them.
        // Only this thread uses the stream's context.
        Ok(unsafe {
            checked!(
                CUBLAS,
                cublasSgemmStridedBatched(
                    context, op_b, op_a, n, m, k, &1.0, b, ldb, stride_b, a, lda, stride_a, &beta,
                    c, n, stride_c, count,
                )
            )
        }?)
    }
}
