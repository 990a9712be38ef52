//! The CUDA backend of heapwise.
