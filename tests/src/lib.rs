//! The conformance suite that every heapwise backend passes.
