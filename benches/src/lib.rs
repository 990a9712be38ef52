//! Benchmarks of heapwise.
