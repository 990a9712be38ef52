//! A GPU's heaps, limits and features, under Vulkan's names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fs, io};

use ash::vk;
use serde::{Deserialize, Serialize};

use crate::Error;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/profiles");

/// A GPU to simulate. It parses from JSON, of the form of the files in `profiles/`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    /// What sets this GPU apart.
    #[serde(default)]
    pub description: String,
    pub(crate) device_name: String,
    pub(crate) device_type: DeviceType,
    pub(crate) heaps: Vec<Heap>,
    pub(crate) types: Vec<MemoryType>,
    pub(crate) limits: Limits,
    /// One that is left out stays as the driver has it.
    pub(crate) features: BTreeMap<Feature, bool>,
    /// A larger allocation is refused, though no query says so.
    pub(crate) hidden_allocation_cap: Option<u64>,
}

impl Profile {
    /// Reads one of [`names`](Self::names), or the file at a path that ends in `.json`.
    pub fn load(name: &str) -> Result<Self, Error> {
        let path = match name.ends_with(".json") {
            true => PathBuf::from(name),
            false => Path::new(FOLDER).join(format!("{name}.json")),
        };
        match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(Error::NoProfile(name.into()))
            }
            text => text?.parse(),
        }
    }

    /// The profiles that come with the simulator, in order.
    pub fn names() -> Result<Vec<String>, Error> {
        let mut names = Vec::new();
        for entry in fs::read_dir(FOLDER)? {
            let file = entry?.file_name();
            names.extend(file.to_string_lossy().strip_suffix(".json").map(String::from));
        }
        names.sort();
        Ok(names)
    }

    pub(crate) fn lacks(&self, feature: Feature) -> bool {
        self.features.get(&feature) == Some(&false)
    }

    fn flaw(&self) -> Option<&'static str> {
        let name = &self.device_name;
        if name.len() >= vk::MAX_PHYSICAL_DEVICE_NAME_SIZE || name.contains('\0') {
            Some("its deviceName is too long, or holds a NUL")
        } else if self.heaps.len() > vk::MAX_MEMORY_HEAPS || self.types.len() > vk::MAX_MEMORY_TYPES
        {
            Some("it has more than 16 heaps or 32 memory types")
        } else if self.types.iter().any(|kind| kind.heap >= self.heaps.len()) {
            Some("a memory type names a heap that it lacks")
        } else if !self.heaps.iter().any(Heap::is_device_local) {
            Some("no heap is DEVICE_LOCAL")
        } else {
            None
        }
    }
}

impl FromStr for Profile {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self, Error> {
        let profile: Self =
            serde_json::from_str(json).map_err(|error| Error::InvalidProfile(error.to_string()))?;
        match profile.flaw() {
            Some(flaw) => Err(Error::InvalidProfile(flaw.into())),
            None => Ok(profile),
        }
    }
}

/// In the order of `VkPhysicalDeviceType`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum DeviceType {
    Other,
    IntegratedGpu,
    DiscreteGpu,
    VirtualGpu,
    Cpu,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heap {
    pub size: u64,
    flags: Vec<HeapFlag>,
}

impl Heap {
    pub fn flags(&self) -> vk::MemoryHeapFlags {
        vk::MemoryHeapFlags::from_raw(self.flags.iter().fold(0, |all, &bit| all | 1 << bit as u32))
    }

    pub fn is_device_local(&self) -> bool {
        self.flags().contains(vk::MemoryHeapFlags::DEVICE_LOCAL)
    }
}

/// In the order of the bits of `VkMemoryHeapFlags`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum HeapFlag {
    DeviceLocal,
    MultiInstance,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemoryType {
    pub heap: usize,
    flags: Vec<TypeFlag>,
}

impl MemoryType {
    pub fn flags(&self) -> vk::MemoryPropertyFlags {
        let bits = self.flags.iter().fold(0, |all, &bit| all | 1 << bit as u32);
        vk::MemoryPropertyFlags::from_raw(bits)
    }

    pub fn is_host_visible(&self) -> bool {
        self.flags().contains(vk::MemoryPropertyFlags::HOST_VISIBLE)
    }
}

/// In the order of the bits of `VkMemoryPropertyFlags`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum TypeFlag {
    DeviceLocal,
    HostVisible,
    HostCoherent,
    HostCached,
    LazilyAllocated,
    Protected,
    DeviceCoherentAmd,
    DeviceUncachedAmd,
}

/// A device shows the stricter of each of these and the driver's own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Limits {
    pub max_memory_allocation_size: Option<u64>,
    pub max_buffer_size: Option<u64>,
    pub max_memory_allocation_count: Option<u32>,
    pub max_storage_buffer_range: Option<u32>,
    pub min_storage_buffer_offset_alignment: Option<u64>,
    pub non_coherent_atom_size: Option<u64>,
    pub max_per_stage_descriptor_storage_buffers: Option<u32>,
    pub max_push_constants_size: Option<u32>,
    pub max_compute_shared_memory_size: Option<u32>,
    pub max_compute_work_group_invocations: Option<u32>,
    pub max_compute_work_group_size: Option<[u32; 3]>,
    pub max_compute_work_group_count: Option<[u32; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Feature {
    ShaderFloat16,
    StorageBuffer16BitAccess,
    BufferDeviceAddress,
    ShaderInt64,
    CooperativeMatrix,
    MemoryBudget,
    ExternalMemoryHost,
}
