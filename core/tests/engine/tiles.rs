//! The choice of tiles, on a backend whose tilings only report a time and leave a mark.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use heapwise_backend::*;
use heapwise_core::{DType, Device, DeviceInfo, DeviceKind, DeviceOptions, Tensor, Tiles, compile};

use crate::dry::Dry;

/// Each tiling's microseconds, or `None` for no timestamps, and the byte that its results hold.
type Tilings = &'static [(Option<u64>, u8)];

#[derive(Clone)]
struct Timed {
    dry: Dry,
    tilings: Tilings,
    /// What the last run that was timed wrote.
    mark: Arc<AtomicU8>,
    timed_runs: Arc<AtomicU64>,
}

impl Timed {
    fn new(tilings: Tilings) -> Self {
        Self { dry: Dry::default(), tilings, mark: Arc::default(), timed_runs: Arc::default() }
    }

    fn open(&self, cache: &Path, configure: impl FnOnce(&mut DeviceOptions)) -> Device {
        let mut options = DeviceOptions::default();
        options.cache_folder = Some(cache.into());
        configure(&mut options);
        Device::from_backend(Box::new(self.clone()), &options).unwrap()
    }

    /// The tiling that a compiled matmul of so many rows is given, and whether it had a trial.
    fn multiply(&self, device: &Device, rows: usize) -> (Option<u32>, bool) {
        let operands = [matrix(device, rows), matrix(device, 1024)];
        let mut program = compile(&operands, &[], |x, _| Ok(vec![x[0].matmul(&x[1])?])).unwrap();
        program.run(&operands, &mut []).unwrap();
        self.last_choice()
    }

    /// The same for the last of so many eager matmuls.
    fn multiply_eagerly(&self, device: &Device, rows: usize, times: usize) -> (Option<u32>, bool) {
        let [a, b] = [matrix(device, rows), matrix(device, 1024)];
        (0..times).for_each(|_| drop(a.matmul(&b).unwrap()));
        self.last_choice()
    }

    fn last_choice(&self) -> (Option<u32>, bool) {
        let tiling = self.dry.tally.last_plan.lock().unwrap().tilings.get(&0).copied();
        (tiling, self.timed_runs.swap(0, Relaxed) > 0)
    }

    fn first_choice(&self, configure: impl FnOnce(&mut DeviceOptions)) -> (Option<u32>, bool) {
        let cache = tempfile::tempdir().unwrap();
        self.multiply(&self.open(cache.path(), configure), 512)
    }
}

fn matrix(device: &Device, rows: usize) -> Tensor {
    Tensor::zeros(device, DType::F16, &[rows, 1024]).unwrap()
}

impl Backend for Timed {
    fn describe(&self) -> &DeviceInfo {
        self.dry.describe()
    }

    fn supports(&self, kernel: &Step) -> bool {
        self.dry.supports(kernel)
    }

    fn tilings(&self, _: &Step) -> Vec<u32> {
        (0..self.tilings.len() as u32).collect()
    }

    fn allocate(&self, bytes: u64) -> BackendResult<Buffer> {
        self.dry.allocate(bytes)
    }

    fn write(&self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> BackendResult<()> {
        self.dry.write(buffer, offset, bytes)
    }

    fn download(&self, _: u64) -> BackendResult<Box<dyn Download>> {
        Ok(Box::new(self.clone()))
    }

    fn prepare(&self, plan: &Plan) -> BackendResult<Box<dyn Executable>> {
        let tiling = self.tilings[plan.tilings.get(&0).map_or(0, |&tiling| tiling as usize)];
        Ok(Box::new(Tiled(self.dry.prepare(plan)?, tiling, self.clone())))
    }

    fn wait(&self) -> BackendResult<()> {
        Ok(())
    }

    fn trim(&self) -> BackendResult<()> {
        Ok(())
    }
}

impl Download for Timed {
    fn start(&mut self, _: &[Region]) -> BackendResult<()> {
        Ok(())
    }

    fn finish(&mut self, receive: &mut dyn FnMut(&[u8])) -> BackendResult<()> {
        receive(&[self.mark.load(Relaxed)]);
        Ok(())
    }
}

struct Tiled(Box<dyn Executable>, (Option<u64>, u8), Timed);

impl Executable for Tiled {
    fn scratch(&self) -> &[u64] {
        &[]
    }

    fn run(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<()> {
        self.0.run(buffers, arguments)
    }

    fn record(&self, buffers: &[Buffer]) -> BackendResult<Box<dyn Recording>> {
        self.0.record(buffers)
    }

    fn time(&self, buffers: &[Buffer], arguments: &[Constant]) -> BackendResult<Vec<Timing>> {
        let Self(checked, (microseconds, mark), backend) = self;
        checked.run(buffers, arguments)?;
        backend.mark.store(*mark, Relaxed);
        backend.timed_runs.fetch_add(1, Relaxed);
        let end = Duration::from_micros(microseconds.ok_or_else(BackendError::no_timestamps)?);
        Ok(vec![Timing { step: 0, kernel: "tiled", span: Duration::ZERO..end }])
    }
}

const SECOND_WINS: Tilings = &[(Some(100), 0), (Some(70), 0), (Some(90), 0)];

#[test]
fn the_fastest_wins_unless_it_is_within_noise_or_changes_the_result() {
    let winner = |tilings| Timed::new(tilings).first_choice(|_| ()).0;
    assert_eq!(winner(SECOND_WINS), Some(1));
    assert_eq!(winner(&[(Some(100), 0), (Some(99), 0)]), Some(0));
    assert_eq!(winner(&[(Some(100), 0), (Some(70), 1), (Some(90), 0)]), Some(2));
    assert_eq!(winner(&[(Some(900_000), 0), (Some(70), 0)]), Some(0), "too slow for a trial");
}

#[test]
fn a_winner_is_kept_for_like_shapes_and_for_the_next_process() {
    let (mut backend, cache) = (Timed::new(SECOND_WINS), tempfile::tempdir().unwrap());
    let fresh = |backend: &Timed, rows| backend.multiply(&backend.open(cache.path(), |_| ()), rows);
    assert_eq!(fresh(&backend, 512), (Some(1), true));
    assert_eq!(fresh(&backend, 500), (Some(1), false));
    assert_eq!(fresh(&backend, 700), (Some(1), true));
    for entry in cache.path().join("tiles").read_dir().unwrap() {
        std::fs::write(entry.unwrap().path(), [7; 20]).unwrap();
    }
    assert_eq!(fresh(&backend, 512), (Some(1), true), "a damaged entry");
    backend.dry.info.driver = "newer".into();
    assert_eq!(fresh(&backend, 512), (Some(1), true));
}

#[test]
fn an_eager_matmul_gets_a_trial_only_once_it_has_been_repeated_for_long() {
    let (backend, cache) = (Timed::new(SECOND_WINS), tempfile::tempdir().unwrap());
    let device = backend.open(cache.path(), |_| ());
    // 64 of them make the 2^40 multiplications that earn a trial.
    let rows = 1 << 14;
    assert_eq!(backend.multiply_eagerly(&device, rows, 64), (None, false));
    assert_eq!(backend.multiply_eagerly(&device, rows, 1), (Some(1), true));
    assert_eq!(backend.multiply_eagerly(&device, rows, 200), (Some(1), false));
    assert_eq!(backend.multiply_eagerly(&device, rows / 2, 2), (None, false), "it is spent");
    let next = backend.open(cache.path(), |_| ());
    assert_eq!(backend.multiply_eagerly(&next, rows - 1, 1), (Some(1), false));
}

#[test]
fn a_trial_that_cannot_be_held_costs_nothing_and_is_not_stored() {
    let (backend, cache) = (Timed::new(SECOND_WINS), tempfile::tempdir().unwrap());
    let tight = backend.open(cache.path(), |options| options.budget = Some(4 << 20));
    assert_eq!(backend.multiply(&tight, 512), (None, false));

    let untimed = Timed::new(&[(None, 0); 3]);
    let device = untimed.open(cache.path(), |_| ());
    assert_eq!(untimed.multiply(&device, 512), (None, true));
    assert_eq!(untimed.multiply(&device, 500), (None, false), "it is not tried again");
    assert_eq!(backend.multiply(&backend.open(cache.path(), |_| ()), 512), (Some(1), true));
}

#[test]
fn a_trial_gives_its_memory_back() {
    let held = |tiles| {
        let (backend, cache) = (Timed::new(SECOND_WINS), tempfile::tempdir().unwrap());
        let device = backend.open(cache.path(), |options| options.tiles = tiles);
        backend.multiply(&device, 512);
        backend.dry.tally.held.load(Relaxed)
    };
    assert_eq!(held(Tiles::Measured), held(Tiles::Nth(0)));
}

#[test]
fn nothing_is_measured_for_a_small_product_a_software_driver_or_a_given_choice() {
    let (mut backend, cache) = (Timed::new(SECOND_WINS), tempfile::tempdir().unwrap());
    assert_eq!(backend.multiply(&backend.open(cache.path(), |_| ()), 100), (None, false));
    for (place, tiling) in [(0, None), (1, Some(1)), (9, Some(2))] {
        assert_eq!(
            backend.first_choice(|options| options.tiles = Tiles::Nth(place)),
            (tiling, false)
        );
    }
    backend.dry.info.kind = DeviceKind::Software;
    assert_eq!(backend.first_choice(|_| ()), (None, false));
}
