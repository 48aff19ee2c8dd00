//! Matrix products through cuBLAS, which is loaded when the first one is needed.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, ensure};
use cust::sys::CUstream;
use doppio_signatures::linear::Product;
use doppio_tensor::__private::NeedsHost;
use libloading::Library;

use crate::driver::Handle;
use crate::launch::Array;
use crate::stream::{Stream, Work};

const LIBRARIES: [&str; 3] = ["libcublas.so.13", "libcublas.so.12", "cublas64_13.dll"];

type Context = *mut c_void;
/// Matrices are device addresses, each followed by its leading dimension and its stride.
#[rustfmt::skip]
type GemmBatched = unsafe extern "C" fn(
    Context, c_int, c_int, c_int, c_int, c_int, &f32,
    u64, c_int, i64, u64, c_int, i64, &f32, u64, c_int, i64, c_int,
) -> c_int;

struct Api {
    create: unsafe extern "C" fn(&mut Context) -> c_int,
    set_stream: unsafe extern "C" fn(Context, CUstream) -> c_int,
    gemm_batched: GemmBatched,
}

static API: LazyLock<Option<Api>> = LazyLock::new(|| {
    // SAFETY: these are the functions' types in cublas_api.h, and the library is never unloaded.
    unsafe {
        let library = LIBRARIES.iter().find_map(|&name| Library::new(name).ok())?;
        let library = Box::leak(Box::new(library));
        Some(Api {
            create: *library.get(b"cublasCreate_v2").ok()?,
            set_stream: *library.get(b"cublasSetStream_v2").ok()?,
            gemm_batched: *library.get(b"cublasSgemmStridedBatched").ok()?,
        })
    }
});

fn check(call: &str, status: c_int) -> Result<()> {
    ensure!(status == 0, "{call} failed with cuBLAS status {status}");
    Ok(())
}

/// The cuBLAS context of one stream.
pub(crate) struct Blas {
    api: &'static Api,
    context: Handle<c_void>,
}

impl Blas {
    /// It also makes the stream's device current.
    fn of(stream: &Stream) -> Result<&Self> {
        let handle = stream.bound()?;
        if let Some(blas) = stream.blas.get() {
            return Ok(blas);
        }
        let api = API.as_ref().ok_or_else(|| {
            anyhow!(
                "cannot load cuBLAS; install it, and put the folder of {} in LD_LIBRARY_PATH",
                LIBRARIES[0]
            )
        })?;
        let mut context = ptr::null_mut();
        // SAFETY: the context is used only once it is created, and the stream is valid.
        unsafe {
            check("cublasCreate", (api.create)(&mut context))?;
            check("cublasSetStream", (api.set_stream)(context, handle))?;
        }
        Ok(stream.blas.get_or_init(|| Self { api, context: Handle(context) }))
    }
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
        let [(a, step_a), (b, step_b)] =
            [(0, a, rows), (1, b, columns)].map(|(side, array, lines)| {
                let step = if self.stacked[side] { lines * depth } else { 0 };
                (array.floats(0, (self.count - 1) * step + lines * depth).address(), step as i64)
            });
        let [Ok(m), Ok(k), Ok(n), Ok(count)] =
            [rows, depth, columns, self.count].map(c_int::try_from)
        else {
            return Err(NeedsHost::because("the matrices are too large for cuBLAS"));
        };
        let (lead_a, lead_b) =
            (if transposed[0] { m } else { k }, if transposed[1] { k } else { n });
        let ([trans_a, trans_b], beta) = (transposed.map(c_int::from), f32::from(self.accumulate));
        let (Blas { api, context }, step_c) = (Blas::of(work.stream)?, (rows * columns) as i64);
        // cuBLAS is column-major, so it is asked for cᵀ = bᵀ aᵀ.
        // SAFETY: the arrays have just been cut to what these sizes reach, and `work` may use them.
        // Only this thread uses the stream's context.
        #[rustfmt::skip]
        let status = unsafe {
            (api.gemm_batched)(
                context.0, trans_b, trans_a, n, m, k, &1.0,
                b, lead_b, step_b, a, lead_a, step_a, &beta, c.address(), n, step_c, count,
            )
        };
        check("cublasSgemmStridedBatched", status)
    }
}
