//! Memory layouts and limits on which tensor engines fail, at their real sizes.

use std::sync::LazyLock;

use heapwise::nn;
use heapwise::prelude::*;
use heapwise_conformance::Trial;
use serde_json::json;

use crate::simulator::{Test, gpu, peak, simulated};

const MIB: u64 = 1 << 20;
const VIDEO: &[&str] = &["L"];
const WINDOW: &[&str] = &["LVC"];
const SYSTEM: &[&str] = &["VC", "VCH"];

pub fn trials() -> Vec<Trial> {
    simulated![
        tensors_stay_out_of_a_small_window_on_video_memory,
        an_integrated_gpu_looks_past_its_carve_out,
        video_memory_in_two_heaps_is_all_used,
        a_hidden_cap_on_one_allocation_is_found,
        ten_thousand_small_tensors_fit_in_4096_allocations,
        a_tensor_that_keeps_growing_does_not_fill_a_small_device,
        loading_and_dropping_leaves_the_driver_where_it_began,
        queued_products_are_submitted_by_their_cost,
        readback_goes_through_cached_memory_that_is_not_coherent,
        what_cannot_fit_is_an_error_with_the_bytes_and_the_device_goes_on
    ]
}

/// Element `i` of a pattern is `PERIOD[(i + shift) % len]`. The length is a prime.
static PERIOD: LazyLock<Vec<f32>> = LazyLock::new(|| (0..100_003).map(|i| i as f32).collect());

fn fill(first: usize, mut piece: &mut [f32]) {
    let mut run = &PERIOD[first % PERIOD.len()..];
    while let Some(part) =
        piece.split_off_mut(..piece.len().min(run.len())).filter(|p| !p.is_empty())
    {
        part.copy_from_slice(&run[..part.len()]);
        run = &PERIOD;
    }
}

fn pattern(device: &Device, shape: &[usize], shift: usize) -> Tensor {
    Tensor::from_pieces(device, shape, |first, piece| fill(first + shift, piece)).unwrap()
}

#[track_caller]
fn assert_pattern(tensor: &Tensor, shift: usize) {
    let mut expected = vec![0.0; tensor.len()];
    fill(shift, &mut expected);
    let found = tensor.to_vec::<f32>().unwrap();
    assert!(
        bytemuck::cast_slice::<_, u8>(&found) == bytemuck::cast_slice::<_, u8>(&expected),
        "tensor {shift}"
    );
}

fn ones(device: &Device, shape: &[usize]) -> Tensor {
    Tensor::full(device, DType::F32, shape, 1).unwrap()
}

fn row_sums(matrix: &Tensor) -> Vec<f32> {
    matrix.matmul(&ones(matrix.device(), &[matrix.shape()[1], 1])).unwrap().to_vec().unwrap()
}

fn tensors_stay_out_of_a_small_window_on_video_memory(test: &Test) {
    let work = |device: &Device| {
        let shapes = [[4096, 4096]; 16].into_iter().chain([[16_384, 8192]]);
        let tensors = Vec::from_iter(shapes.zip(0..).map(|(shape, i)| pattern(device, &shape, i)));
        tensors.iter().zip(0..).for_each(|(tensor, i)| assert_pattern(tensor, i));
        assert_eq!(device.memory().heaps[0].in_use, 1536 * MIB);
    };
    test.simulate(&gpu(&[(8192, VIDEO), (256, WINDOW), (16_384, SYSTEM)]), work, |report| {
        assert!(peak(report, 0) >= 1536 && peak(report, 1) <= 64, "{report:?}");
    });
}

fn an_integrated_gpu_looks_past_its_carve_out(test: &Test) {
    let mut profile = gpu(&[(256, &["L", "LVC"]), (8192, SYSTEM)]);
    profile["deviceType"] = json!("INTEGRATED_GPU");
    let work = |device: &Device| {
        let elements = vec![1f32; 4096 * 4096];
        let upload = |_| Tensor::from_slice(device, &elements, &[4096, 4096]).unwrap();
        for tensor in Vec::from_iter((0..16).map(upload)) {
            assert_eq!(row_sums(&tensor), [4096.0; 4096]);
        }
    };
    test.simulate(&profile, work, |report| assert!(peak(report, 1) >= 1024, "{report:?}"));
}

fn video_memory_in_two_heaps_is_all_used(test: &Test) {
    let work = |device: &Device| {
        let tensors = Vec::from_iter((0..20).map(|i| pattern(device, &[4096, 4096], i)));
        tensors.iter().zip(0..).for_each(|(tensor, i)| assert_pattern(tensor, i));
        let memory = device.memory();
        assert_eq!(memory.device.capacity, Some(1536 * MIB));
        assert_eq!(memory.heaps[0].in_use + memory.heaps[1].in_use, 1280 * MIB);
        assert!(memory.heaps[0].in_use >= 256 * MIB);
    };
    test.simulate(&gpu(&[(512, VIDEO), (1024, VIDEO), (8192, SYSTEM)]), work, |report| {
        assert!(peak(report, 0) + peak(report, 1) >= 1280 && peak(report, 2) <= 64, "{report:?}");
    });
}

/// lavapipe's bindings keep every shard under a cap of 1 GiB, so a lower one is tried too.
fn a_hidden_cap_on_one_allocation_is_found(test: &Test) {
    for cap in [1024, 48] {
        let mut profile = gpu(&[(16_384, VIDEO), (8192, SYSTEM)]);
        profile["hiddenAllocationCap"] = json!(cap * MIB);
        let work = |device: &Device| {
            assert_eq!(row_sums(&ones(device, &[24_576, 16_384])), [16_384.0; 24_576])
        };
        test.simulate(&profile, work, |report| {
            let refused = report.refused_by.hidden_cap > 0;
            assert!(peak(report, 0) >= 1536 && (refused || cap > 128), "{report:?}");
        });
    }
}

fn ten_thousand_small_tensors_fit_in_4096_allocations(test: &Test) {
    let work = |device: &Device| {
        let small = |i| Tensor::from_slice(device, &[i as f32; 16], &[16]).unwrap();
        for (i, tensor) in Vec::from_iter((0..10_000).map(small)).iter().enumerate() {
            assert_eq!(tensor.to_vec::<f32>().unwrap(), [i as f32; 16]);
        }
    };
    test.simulate(&gpu(&[(8192, VIDEO), (8192, SYSTEM)]), work, |report| {
        assert!(report.allocations < 64, "{report:?}");
    });
}

/// No size comes twice, and together they are eight times the device.
fn a_tensor_that_keeps_growing_does_not_fill_a_small_device(test: &Test) {
    const STEP: usize = 16;
    let work = |device: &Device| {
        let numbered =
            |rows: std::ops::Range<usize>| Vec::from_iter(rows.map(|row| [row as f32; 1024]));
        let upload = |first| {
            Tensor::from_slice(
                device,
                numbered(first..first + STEP).as_flattened(),
                &[1, STEP, 1, 1024],
            )
        };
        let mut grown = upload(0).unwrap();
        for rows in (STEP..4096).step_by(STEP) {
            let mut next = Tensor::zeros(device, DType::F32, &[1, rows + STEP, 1, 1024]).unwrap();
            for (at, part) in [(0, grown), (rows, upload(rows).unwrap())] {
                let at = Tensor::from_slice(device, &[at as i32], &[1]).unwrap();
                nn::write_cache(&mut next, &part, &at).unwrap();
            }
            grown = next;
        }
        assert!(grown.to_vec::<f32>().unwrap() == numbered(0..4096).as_flattened());
    };
    test.simulate(&gpu(&[(256, VIDEO), (8192, SYSTEM)]), work, |_| ());
}

fn loading_and_dropping_leaves_the_driver_where_it_began(test: &Test) {
    let work = |device: &Device| {
        let free_after_trim =
            || device.trim().map(|()| device.memory().heaps[0].driver_free).unwrap();
        assert_pattern(&pattern(device, &[16], 0), 0);
        let at_first = free_after_trim();
        for _ in 0..10 {
            for (count, rows) in [(12, 4096), (3, 16_384)] {
                let tensors = Vec::from_iter((0..count).map(|i| pattern(device, &[rows, 4096], i)));
                assert_pattern(&tensors[count - 1].narrow(0, 0, 1).unwrap(), count - 1);
            }
        }
        assert_eq!((free_after_trim(), device.memory().device.held()), (at_first, 0));
    };
    test.simulate(&gpu(&[(1024, VIDEO), (8192, SYSTEM)]), work, |report| {
        assert_eq!(report.heaps[0].held_at_exit_bytes, 0);
    });
}

/// With a limit of 8 products to a submission, 400 need 50. Their count alone would need far fewer.
fn queued_products_are_submitted_by_their_cost(test: &Test) {
    let work = |device: &Device| {
        let mut options = DeviceOptions::default();
        options.submission_flops = Some(8 * 2 * 256u64.pow(3));
        let device = Device::open(&device.info().id(), &options).unwrap();
        let identity = Tensor::eye(&device, DType::F32, [256; 2], 0).unwrap();
        let last = (0..400).try_fold(ones(&device, &[256; 2]), |x, _| x.matmul(&identity));
        assert!(last.unwrap().to_vec::<f32>().unwrap() == [1.0; 256 * 256]);
    };
    test.simulate(&gpu(&[(1024, VIDEO), (8192, SYSTEM)]), work, |report| {
        assert!(report.submits >= 50, "{report:?}");
    });
}

/// Each of the two host-visible types has a heap to itself, so the report tells which was used.
fn readback_goes_through_cached_memory_that_is_not_coherent(test: &Test) {
    let work = |device: &Device| assert_pattern(&pattern(device, &[4096, 4096], 7), 7);
    let profile = gpu(&[(8192, VIDEO), (8192, &["VC"]), (4096, &["VH"])]);
    test.simulate(&profile, work, |report| {
        // wgpu maps its readback buffers itself, and takes only coherent memory for them.
        assert!(test.backend == "wgpu" || peak(report, 2) >= 16, "{report:?}");
    });
}

fn what_cannot_fit_is_an_error_with_the_bytes_and_the_device_goes_on(test: &Test) {
    let work = |device: &Device| {
        let error = Tensor::zeros(device, DType::F32, &[16_384, 8192]).unwrap_err().to_string();
        let free = heapwise::Bytes(device.memory().device.available().unwrap());
        for words in [&device.to_string(), "536,870,912 bytes", &format!("{free:#} free")] {
            assert!(error.contains(words), "{error}");
        }
        let [a, b] =
            [[1f32, 2.0], [3.0, 4.0]].map(|x| Tensor::from_slice(device, &x, &[2]).unwrap());
        assert_eq!(a.add(&b).unwrap().to_vec::<f32>().unwrap(), [4.0, 6.0]);
    };
    test.simulate(&gpu(&[(192, VIDEO), (64, SYSTEM)]), work, |_| ());
}
