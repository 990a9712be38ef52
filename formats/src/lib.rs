//! Model file formats for heapwise.
