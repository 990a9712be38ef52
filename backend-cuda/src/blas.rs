//! Matrix products on cuBLASLt.
//!
//! cuBLASLt's matrices are column-major, where a row-major matrix is its own transpose. So it is
//! asked for `outᵀ = bᵀ × aᵀ`.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::{mem, ptr};

use cudarc::cublaslt::sys;
use heapwise_backend::{BackendError, BackendResult, DType};
use parking_lot::Mutex;

use crate::driver::{Context, Stream};
use crate::libraries::lt;
use crate::memory::{Allocation, Pool};
use crate::schedule::{Gemm, Matrix};

/// `CUBLAS_OP_N` and `CUBLAS_OP_T`, which the bindings of cuBLASLt lack.
const AS_STORED: i32 = 0;
const TRANSPOSED: i32 = 1;

/// One of cuBLASLt's opaque objects, with the call that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> BackendResult<()>);

// SAFETY: cuBLASLt's objects belong to no thread, and these are only read once they are set up.
unsafe impl<T: Copy> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: Copy> Sync for Owned<T> {}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `self` owns the object, which cuBLASLt reads only during a call.
        let _ = unsafe { (self.1)(self.0) };
    }
}

/// cuBLASLt's state for one context, which every device in that context shares.
#[derive(Clone, Copy)]
struct Handle(sys::cublasLtHandle_t);

// SAFETY: any number of threads may use one handle.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// It is never destroyed: that waits for the whole context, and voids any capture in it.
    fn of(context: &Context) -> BackendResult<Self> {
        static BY_CONTEXT: Mutex<BTreeMap<u64, Handle>> = Mutex::new(BTreeMap::new());
        let (id, mut handles) = (context.id()?, BY_CONTEXT.lock());
        if let Some(&handle) = handles.get(&id) {
            return Ok(handle);
        }
        let (_entered, mut raw) = (context.enter()?, ptr::null_mut());
        // SAFETY: the context is current, and the call writes one handle.
        unsafe { lt::cublasLtCreate(&mut raw) }?;
        Ok(*handles.entry(id).or_insert(Self(raw)))
    }
}

/// cuBLASLt on one device. Its products share a workspace, so they must run one at a time.
pub struct Blas {
    handle: Handle,
    workspace: Allocation,
    workspace_bytes: u64,
    products: Mutex<HashMap<Gemm, Arc<Product>>>,
    context: Arc<Context>,
}

/// A [`Gemm`] with its descriptors and the algorithm that cuBLASLt chose for it.
pub struct Product {
    operation: Owned<sys::cublasLtMatmulDesc_t>,
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 4],
    algorithm: sys::cublasLtMatmulAlgo_t,
    /// The factor of the addend.
    beta: f32,
}

impl Blas {
    pub fn new(capability: u32, context: &Arc<Context>, pool: &Arc<Pool>) -> BackendResult<Self> {
        // The sizes that NVIDIA recommends.
        let workspace_bytes = if capability >= 90 { 32 << 20 } else { 4 << 20 };
        Ok(Self {
            handle: Handle::of(context)?,
            workspace: pool.allocate(workspace_bytes)?,
            workspace_bytes,
            products: Mutex::default(),
            context: context.clone(),
        })
    }

    pub fn product(&self, gemm: &Gemm) -> BackendResult<Arc<Product>> {
        let mut products = self.products.lock();
        if let Some(product) = products.get(gemm) {
            return Ok(product.clone());
        }
        let product = Arc::new(self.choose(gemm)?);
        products.insert(gemm.clone(), product.clone());
        Ok(product)
    }

    fn choose(&self, gemm: &Gemm) -> BackendResult<Product> {
        use sys::cublasLtMatmulPreferenceAttributes_t::*;
        let _entered = self.context.enter()?;
        let matrices = [&gemm.b, &gemm.a, gemm.addend.as_ref().unwrap_or(&gemm.out), &gemm.out];
        let operation = describe_operation(gemm)?;
        let [b, a, addend, out] = matrices.map(|matrix| describe_matrix(matrix, gemm.batch));
        let layouts = [b?, a?, addend?, out?];

        let mut raw = ptr::null_mut();
        // SAFETY: the call writes one handle.
        unsafe { lt::cublasLtMatmulPreferenceCreate(&mut raw) }?;
        let preference = Owned(raw, lt::cublasLtMatmulPreferenceDestroy);
        let prefer = |name, value: &[u8]| {
            let (bytes, length) = (value.as_ptr().cast(), value.len());
            // SAFETY: the object is alive, and the call reads `length` bytes.
            unsafe { lt::cublasLtMatmulPreferenceSetAttribute(preference.0, name, bytes, length) }
        };
        prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &self.workspace_bytes.to_ne_bytes())?;
        // The other ways to split along k add up the pieces in the type of the result.
        let in_f32 = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE as u32;
        prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &in_f32.to_ne_bytes())?;
        let alignments = [
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
        ];
        for (name, matrix) in alignments.into_iter().zip(matrices) {
            prefer(name, &matrix.alignment.to_ne_bytes())?;
        }

        let [b, a, addend, out] = layouts.each_ref().map(|layout| layout.0);
        let (handle, wishes) = (self.handle.0, preference.0);
        // SAFETY: a result is plain data, and zero is the status of success.
        let (mut best, mut found) = (unsafe { mem::zeroed() }, 0);
        // SAFETY: all the objects are alive, and the call writes at most one result.
        unsafe {
            lt::cublasLtMatmulAlgoGetHeuristic(
                handle,
                operation.0,
                b,
                a,
                addend,
                out,
                wishes,
                1,
                &mut best,
                &mut found,
            )
        }?;
        if found == 0 || best.state != sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS {
            return Err(BackendError::Failed("cuBLASLt has no algorithm for this matmul".into()));
        }
        let beta = if gemm.addend.is_some() { 1.0 } else { 0.0 };
        Ok(Product { operation, layouts, algorithm: best.algo, beta })
    }

    /// Queues `out = a × b + addend`. Without an addend, its address is that of `out`.
    ///
    /// # Safety
    /// The context must be current. Each address must start a matrix as the product describes it,
    /// which lives until the product has finished.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        product: &Product,
        [a, b, addend, out]: [u64; 4],
    ) -> BackendResult<()> {
        // SAFETY: the objects are alive, the factors are read before the call returns, and the
        // workspace is freed in the stream's order. The caller vouches for the matrices.
        unsafe {
            lt::cublasLtMatmul(
                self.handle.0,
                product.operation.0,
                ptr::from_ref(&1f32).cast(),
                b,
                product.layouts[0].0,
                a,
                product.layouts[1].0,
                ptr::from_ref(&product.beta).cast(),
                addend,
                product.layouts[2].0,
                out,
                product.layouts[3].0,
                &product.algorithm,
                self.workspace.address,
                self.workspace_bytes as usize,
                stream.raw().cast(),
            )
        }
    }
}

fn describe_operation(gemm: &Gemm) -> BackendResult<Owned<sys::cublasLtMatmulDesc_t>> {
    use sys::cublasLtMatmulDescAttributes_t::*;
    // Unlike the `FAST` types, this one never rounds f32 operands to TF32.
    let compute = sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
    let mut raw = ptr::null_mut();
    // SAFETY: the call writes one handle.
    unsafe { lt::cublasLtMatmulDescCreate(&mut raw, compute, sys::cudaDataType::CUDA_R_32F) }?;
    let operation = Owned(raw, lt::cublasLtMatmulDescDestroy);
    let operands = [(CUBLASLT_MATMUL_DESC_TRANSA, &gemm.b), (CUBLASLT_MATMUL_DESC_TRANSB, &gemm.a)];
    for (name, matrix) in operands {
        let value = if matrix.transposed { TRANSPOSED } else { AS_STORED };
        let bytes = ptr::from_ref(&value).cast();
        // SAFETY: the object is alive, and the call reads `value`.
        unsafe {
            lt::cublasLtMatmulDescSetAttribute(operation.0, name, bytes, size_of_val(&value))
        }?;
    }
    Ok(operation)
}

fn describe_matrix(
    matrix: &Matrix,
    batch: usize,
) -> BackendResult<Owned<sys::cublasLtMatrixLayout_t>> {
    use sys::cublasLtMatrixLayoutAttribute_t::*;
    let dtype = match matrix.dtype {
        DType::F16 => sys::cudaDataType::CUDA_R_16F,
        DType::BF16 => sys::cudaDataType::CUDA_R_16BF,
        _ => sys::cudaDataType::CUDA_R_32F,
    };
    let (length, lines) = (matrix.line_length as u64, matrix.lines as u64);
    let (mut raw, stride) = (ptr::null_mut(), matrix.line_stride as i64);
    // SAFETY: the call writes one handle.
    unsafe { lt::cublasLtMatrixLayoutCreate(&mut raw, dtype, length, lines, stride) }?;
    let layout = Owned(raw, lt::cublasLtMatrixLayoutDestroy);
    let set = |name, value: &[u8]| {
        let (bytes, length) = (value.as_ptr().cast(), value.len());
        // SAFETY: the object is alive, and the call reads `length` bytes.
        unsafe { lt::cublasLtMatrixLayoutSetAttribute(layout.0, name, bytes, length) }
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &(batch as i32).to_ne_bytes())?;
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &(matrix.batch_stride as i64).to_ne_bytes())?;
    Ok(layout)
}
