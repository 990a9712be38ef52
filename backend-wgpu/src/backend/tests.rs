//! What only Metal and Direct3D 12 turn on, on whatever adapter there is.

use heapwise_backend::{DeviceOptions, KernelSet, Region};
use heapwise_conformance::Selection;

use super::*;

fn open(options: &DeviceOptions) -> BackendResult<WgpuBackend> {
    let adapter = pollster::block_on(adapter::adapters())?.remove(0);
    pollster::block_on(WgpuBackend::open(&adapter, adapter::offer(&adapter, None, 0, options)))
}

fn open_with_tally(options: &DeviceOptions) -> BackendResult<WgpuBackend> {
    let mut backend = open(options)?;
    if backend.tally_reader.is_none() {
        backend.keep_tally()?;
    }
    Ok(backend)
}

/// Tensors are then wgpu's own buffers, which are written through the queue.
fn portable() -> DeviceOptions {
    let mut options = DeviceOptions::default();
    options.kernels = KernelSet::Portable;
    options
}

/// A device with a buffer of ones, which has been read once.
struct Rig {
    backend: WgpuBackend,
    buffer: Buffer,
    download: Box<dyn Download>,
}

impl Rig {
    fn new() -> Self {
        let backend = open_with_tally(&portable()).unwrap();
        let (buffer, download) = (backend.allocate(256).unwrap(), backend.download(4).unwrap());
        let mut rig = Self { backend, buffer, download };
        rig.write(1);
        assert_eq!(rig.read().unwrap(), [1; 4]);
        rig
    }

    fn write(&self, byte: u8) {
        self.backend.write(&self.buffer, 0, &[byte; 4]).unwrap();
    }

    fn read(&mut self) -> BackendResult<Vec<u8>> {
        let mut bytes = Vec::new();
        self.download.start(&[Region { buffer: self.buffer.clone(), offset: 0, bytes: 4 }])?;
        self.download.finish(&mut |part| bytes.extend(part))?;
        Ok(bytes)
    }

    fn add_pass(&self) {
        self.backend.queue.batch().unwrap().pass(Arc::new(()), 0, 0);
    }

    fn submit(&self) {
        self.backend.queue.batch().unwrap().submit().unwrap();
    }

    fn drop_commands(&self) {
        self.backend.queue.batch().unwrap().drop_commands();
    }
}

#[test]
#[ignore = "needs a Vulkan driver"]
fn a_dropped_command_buffer_loses_the_device_whatever_is_around_it() {
    let steps: [fn(&Rig); 3] = [|_| (), |rig| rig.write(2), Rig::add_pass];
    for (before, dropped, after) in (0..27).map(|at| (at / 9, at / 3 % 3, at % 3)) {
        let mut rig = Rig::new();
        steps[before](&rig);
        rig.submit();
        steps[dropped](&rig);
        rig.drop_commands();
        steps[after](&rig);
        match rig.read() {
            Ok(bytes) if dropped == 0 => {
                assert_eq!(bytes, [if before == 1 || after == 1 { 2 } else { 1 }; 4]);
            }
            Err(BackendError::Lost(_)) if dropped != 0 => {
                assert!(matches!(rig.backend.wait(), Err(BackendError::Lost(_))));
            }
            other => panic!("{before}, {dropped}, {after}: {other:?}"),
        }
    }
}

#[test]
#[ignore = "needs a Vulkan driver"]
fn a_wait_reports_dropped_work() {
    let rig = Rig::new();
    rig.add_pass();
    rig.backend.wait().unwrap();
    rig.add_pass();
    rig.drop_commands();
    assert!(matches!(rig.backend.wait(), Err(BackendError::Lost(_))));
}

#[test]
#[ignore = "needs a Vulkan driver"]
fn only_metal_pays_for_a_tally() {
    let backend = open(&DeviceOptions::default()).unwrap();
    let has_tally = backend.queue.batch().unwrap().tally.is_some();
    assert_eq!(has_tally, backend.info.driver.contains("Metal"));
}

#[test]
#[ignore = "needs a Vulkan driver"]
fn a_tally_changes_no_result() {
    for filter in
        ["promise::transfers", "promise::profile", "promise::threads", "promise::watchdog"]
    {
        let mut selection = Selection::default();
        selection.filter = Some(filter.into());
        let open = |options: &_| Ok(Box::new(open_with_tally(options)?) as Box<dyn Backend>);
        let summary = heapwise_conformance::run(open, &selection, |report| {
            assert_eq!(report.failure, None, "{}", report.name);
        });
        assert!(summary.unwrap().passed > 0, "{filter}");
    }
}

#[test]
#[ignore = "needs a Vulkan driver"]
fn a_heap_tells_what_is_free_and_refuses_what_is_not() {
    let mut backend = open(&portable()).unwrap();
    backend.heap_use = Box::new(|| HeapUse::of_metal(4096, 1024));
    assert_eq!([0, 1].map(|heap| backend.free_bytes(heap)), [Some(3072), None]);
    assert!(backend.allocate(3072).is_ok());
    assert!(matches!(backend.allocate(3328), Err(BackendError::OutOfMemory)));
}
