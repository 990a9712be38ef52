//! The WebGPU backend of heapwise.
