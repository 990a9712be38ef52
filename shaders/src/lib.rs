//! The WGSL kernels that heapwise's wgpu and Vulkan backends share.
