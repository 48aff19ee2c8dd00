//! Matrix products through cuBLAS, which is loaded when the first one is needed.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr;

use anyhow::{Context, Result, ensure};
use cudarc::cublas::result as cublas;
use cudarc::cublas::sys::{cublasContext, cublasHandle_t, cublasOperation_t, is_culib_present};
use doppio_process::sync::{LazyLock, Mutex};
use doppio_signatures::linear::Product;
use doppio_tensor::__private::NeedsHost;

use crate::array::Array;
use crate::driver::Handle;
use crate::stream::{Stream, Work};

// SAFETY: loading NVIDIA's library has no preconditions.
static IS_INSTALLED: LazyLock<bool> = LazyLock::new(|| unsafe { is_culib_present() });
/// The cuBLAS context of each stream that has needed one, by the stream's id.
static CONTEXTS: Mutex<BTreeMap<usize, Handle<cublasContext>>> = Mutex::new(BTreeMap::new());

/// The context of this thread's `stream`. It also makes the stream's device current.
fn context_of(stream: &Stream) -> Result<cublasHandle_t> {
    let stream_handle = stream.bound()?;
    if let Some(context) = CONTEXTS.lock().get(&stream.id) {
        return Ok(context.0);
    }
    // Without the library, the bindings would panic.
    ensure!(
        *IS_INSTALLED,
        "cannot load cuBLAS; install it, and put the folder of libcublas.so.13 in LD_LIBRARY_PATH"
    );
    let context = cublas::create_handle().context("cublasCreate failed")?;
    // SAFETY: both handles are valid, and neither is ever destroyed.
    unsafe { cublas::set_stream(context, stream_handle.cast()) }
        .context("cublasSetStream failed")?;
    CONTEXTS.lock().insert(stream.id, Handle(context));
    Ok(context)
}

/// The host never reads through this pointer.
fn device_pointer(array: Array) -> *mut f32 {
    ptr::with_exposed_provenance_mut(array.address() as usize)
}

fn operation(transposed: bool) -> cublasOperation_t {
    if transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N }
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
            (device_pointer(array.floats(0, (self.count - 1) * stride + size)), stride as i64)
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
        let [op_a, op_b] = transposed.map(operation);
        let beta = f32::from(self.accumulate);
        let context = context_of(work.stream)?;
        // cuBLAS is column-major, so it is asked for cᵀ = bᵀ aᵀ.
        // SAFETY: the arrays have just been cut to what these sizes reach, and `work` may use them.
        // Only this thread uses the stream's context.
        unsafe {
            cublas::sgemm_strided_batched(
                context, op_b, op_a, n, m, k, &1.0, b, ldb, stride_b, a, lda, stride_a, &beta, c,
                n, stride_c, count,
            )
        }
        .context("cublasSgemmStridedBatched failed")
    }
}
