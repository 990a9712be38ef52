//! Choices that give right results on small cases even when they are wrong.

use heapwise_backend::{CopyRows, Linear, LinearPart};

use super::*;

const HOPPER: Target = Target { capability: 90, multiprocessors: 132, tensor_cores: true };

fn matrix(slot: usize, dtype: DType, shape: [usize; 2]) -> View {
    View { slot, dtype, layout: Layout::dense(&shape) }
}

fn linear(x: &View, weight: &View, out_slot: usize) -> Step {
    let out = matrix(out_slot, x.dtype, [x.shape[0], weight.shape[0]]);
    let parts = vec![LinearPart { weight: weight.clone(), addend: None, out }];
    Step::Linear(Linear::new(x.clone(), parts))
}

fn schedule(target: Target, steps: Vec<Step>) -> BackendResult<Schedule> {
    Schedule::new(target, &Plan { slots: vec![MAX_BUFFER_BYTES; 4], steps, ..Plan::default() })
}

fn gemms(schedule: &Schedule) -> Vec<&Gemm> {
    let gemms = schedule.launches.iter().filter_map(|launch| match launch {
        Launch::Gemm { gemm, .. } => Some(gemm),
        _ => None,
    });
    gemms.collect()
}

#[test]
fn a_weight_that_any_step_writes_is_not_fetched_early() {
    let [x, constant, overwritten] = [0, 1, 2].map(|slot| matrix(slot, DType::F32, [8, 8]));
    let steps = vec![linear(&x, &overwritten, 3), linear(&x, &constant, 2)];
    let mut schedule = schedule(HOPPER, steps).unwrap();
    let scratch = schedule.temporary(DType::F32, &[8]);
    assert!(schedule.never_written([&x, &constant]));
    assert!(!schedule.never_written([&constant, &overwritten]));
    assert!(!schedule.never_written([&scratch]));
}

#[test]
fn a_copy_of_rows_overtakes_only_steps_that_share_nothing_with_it() {
    let [table, first, second] = [0, 1, 2].map(|slot| matrix(slot, DType::F32, [8, 8]));
    let ids = View { slot: 3, dtype: DType::I32, layout: Layout::dense(&[2]) };
    let copy = |table: &View, out: &View| {
        let (table, targets, out) = (table.clone(), ids.clone(), out.clone());
        Step::CopyRows(CopyRows { table, ids: ids.clone(), targets, out })
    };
    let is_early = |between: Option<Step>, last: Step| {
        let steps = [copy(&table, &first)].into_iter().chain(between).chain([last]);
        schedule(HOPPER, steps.collect()).unwrap().fence == Some(0)
    };
    assert!(is_early(None, copy(&table, &second)));
    assert!(is_early(Some(linear(&table, &table, 1)), copy(&table, &second)));
    assert!(!is_early(None, copy(&table, &first)));
    assert!(!is_early(None, copy(&first, &second)));
    assert!(!is_early(Some(linear(&table, &second, 1)), copy(&table, &second)));
    assert!(!is_early(Some(linear(&table, &table, 3)), copy(&table, &second)));
}

#[test]
fn a_large_weight_of_another_dtype_is_converted_in_tiles_that_cover_it() {
    let (x, weight) = (matrix(0, DType::F32, [512, 1024]), matrix(1, DType::BF16, [151_936, 1024]));
    let schedule = schedule(HOPPER, vec![linear(&x, &weight, 2)]).unwrap();
    assert_eq!(schedule.scratch, [32 << 20]);
    assert_eq!(gemms(&schedule).iter().map(|gemm| gemm.out.line_length).sum::<usize>(), 151_936);
}

#[test]
fn a_last_tile_of_one_quantised_row_is_decoded_along_it() {
    let (x, weight) = (matrix(0, DType::F32, [512, 1024]), matrix(1, DType::Q8_0, [8193, 1024]));
    let schedule = schedule(HOPPER, vec![linear(&x, &weight, 2)]).unwrap();
    assert_eq!(Vec::from_iter(gemms(&schedule).iter().map(|gemm| gemm.out.line_length)), [8192, 1]);
}

#[test]
fn our_gemm_takes_short_layers_in_tiles_that_fill_the_device() {
    let tile = |m, k, n| {
        let step = linear(&matrix(0, DType::F16, [m, k]), &matrix(1, DType::F16, [n, k]), 2);
        let Step::Linear(layer) = &step else { unreachable!() };
        let gemm::Tile { height, width, .. } = gemm::Tile::fastest(HOPPER, layer);
        gemms(&schedule(HOPPER, vec![step]).unwrap()).is_empty().then_some([height, width])
    };
    assert_eq!([tile(64, 1024, 4096), tile(512, 1024, 4096)], [Some([1, 1]), Some([2, 2])]);
    assert_eq!([tile(4096, 4096, 4096), tile(64, 16_384, 64), tile(64, 64, 63)], [None; 3]);
}

#[test]
fn bf16_is_widened_only_on_a_gpu_that_lacks_it() {
    let (x, weight) = (matrix(0, DType::BF16, [96, 128]), matrix(1, DType::BF16, [256, 128]));
    for (capability, dtype, launches) in [(80, DType::BF16, 1), (75, DType::F32, 4)] {
        let target = Target { capability, ..HOPPER };
        let schedule = schedule(target, vec![linear(&x, &weight, 2)]).unwrap();
        let gemm = gemms(&schedule)[0];
        assert_eq!([gemm.a.dtype, gemm.b.dtype, gemm.out.dtype], [dtype; 3]);
        assert_eq!(schedule.launches.len(), launches);
    }
}

#[test]
fn a_row_too_long_to_stage_is_refused() {
    let repeated = |slot| {
        let layout = Layout::dense(&[1]).insert_axis(1, 1 << 29);
        View { slot, dtype: DType::F32, layout }
    };
    let error = schedule(HOPPER, vec![linear(&repeated(0), &repeated(1), 2)]).unwrap_err();
    assert_eq!(error.to_string(), "this linear needs 2 GiB in one piece; split its longest axis");
}

#[test]
fn the_ops_page_has_these_kernels() {
    heapwise_conformance::check_ops_page("cuda", |step| supports(HOPPER, step));
}
