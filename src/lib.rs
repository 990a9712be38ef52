//! heapwise
