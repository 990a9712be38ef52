//! Language models and text generation on heapwise.
