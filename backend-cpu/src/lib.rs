//! The CPU backend of heapwise.
