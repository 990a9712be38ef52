//! The Vulkan backend of heapwise.
