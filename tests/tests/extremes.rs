//! No op panics, whatever it is given: seeded calls on odd shapes, with arguments of every size.

use fastrand::Rng;
use heapwise_core::DType::*;
use heapwise_core::nn::{self, GridMode, GridPadding, GridSampling, Interpolation, Mask, Window};
use heapwise_core::{Device, DeviceOptions, Error, Result, Slice, Tensor};

const OPS: u8 = 47;

struct Draw {
    rng: Rng,
    device: Device,
}

impl Draw {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn size(&mut self) -> usize {
        self.pick(&[0, 1, 1, 1, 1, 2, 2, 2, 3, 1 << 31, 1 << 50, usize::MAX])
    }

    fn index(&mut self) -> isize {
        self.pick(&[0, 0, 1, 1, -1, -1, 2, -3, isize::MIN, isize::MAX])
    }

    fn window<const N: usize>(&mut self) -> Window<N> {
        let mut window = Window::new(self.size(), self.size());
        window.dilation[0] = self.size();
        window
    }

    fn tensor(&mut self, rank: usize, dtype: heapwise_core::DType) -> Result<Tensor> {
        let shape = Vec::from_iter((0..rank).map(|_| self.pick(&[0, 1, 1, 1, 2, 2, 2, 2])));
        Tensor::ones(&self.device, dtype, &shape)
    }

    fn call(&mut self, op: u8) -> Result<Tensor> {
        let (rank, dtype) =
            (self.pick(&[0, 1, 2, 3, 4, 4, 8]), self.pick(&[F32, F32, F16, I64, U8, Bool]));
        let (mut x, y) = (self.tensor(rank, dtype)?, self.tensor(rank, dtype)?);
        let (ids, vector, line) =
            (self.tensor(rank, I32)?, self.tensor(1, I64)?, self.tensor(1, F32)?);
        let (axis, index, size, keep) = (self.index(), self.index(), self.size(), self.rng.bool());
        let slices =
            [Slice::new(Some(self.index()), keep.then_some(index), self.index()), axis.into()];
        let (slices, margins) = (&slices[..self.rng.usize(..=2)], [[size, self.size()]]);
        match op {
            0 => x.pow(&y),
            1 => ids.astype(Bool)?.r#where(&x, &y),
            2 => x.sum([axis, index], keep),
            3 => x.var(axis, self.pick(&[0.0, 9.0, f32::NAN]), keep),
            4 => x.argmin(.., keep),
            5 => x.vector_norm(axis, self.pick(&[0.5, 2.0, f32::INFINITY]), keep),
            6 => x.cumulative_prod(axis),
            7 => x.slice(slices),
            8 => x.assign(slices, &y).map(|()| x),
            9 => Tensor::concat(&[x, y], axis),
            10 => Tensor::stack(&[x, y], axis),
            11 => x.repeat(size, axis),
            12 => x.tile(&[size, self.size()]),
            13 => x.flip(..),
            14 => x.roll(index, axis),
            15 => x.pad(&margins, 1),
            16 => x.pad_edge(&margins),
            17 => x.pad_reflect(&margins),
            18 => x.triu(index),
            19 => x.take(&ids, axis),
            20 => x.take_along_axis(&ids, axis),
            21 => x.scatter(&ids, &y, axis),
            22 => x.scatter_add(&ids, &y, axis),
            23 => x.index_add(&vector, &y, axis),
            24 => x.sort(axis, keep),
            25 => x.top_k(size, axis).map(|(values, _)| values),
            26 => x.matmul(&y),
            27 => nn::log_softmax(&x, axis),
            28 => nn::layer_norm(&x, Some(&line), None, 0.0),
            29 => nn::group_norm(&x, size, None, Some(&line), 1.0),
            30 => nn::batch_norm(&x, &line, &line, None, None, 1.0),
            31 => nn::linear_with_bias(&x, &y, &line),
            32 => nn::conv1d(&x, &y, None, self.window(), size),
            33 => nn::conv2d(&x, &y, keep.then_some(&line), self.window(), size),
            34 => nn::max_pool2d(&x, [size, self.size()], self.window()),
            35 => nn::avg_pool1d(&x, size, self.window()),
            36 => nn::resize(&x, [size, self.size()], Interpolation::Bilinear),
            37 => nn::attention(&x, &x, &y, Mask::Tensor(&line), 1.0),
            38 => Tensor::arange(&self.device, dtype, axis as i64, index as i64, size as i64),
            39 => {
                let [x, weight] = [self.tensor(5, F32)?, self.tensor(5, F32)?];
                nn::conv3d(&x, &weight, None, self.window(), size.min(1))
            }
            40 => {
                let [x, weight] = [self.tensor(3, F32)?, self.tensor(3, F32)?];
                nn::conv_transpose1d(
                    &x,
                    &weight,
                    keep.then_some(&line),
                    self.window(),
                    self.size(),
                    size,
                )
            }
            41 => nn::conv_transpose2d(&x, &y, None, Window::new(size, 0), [0, self.size()], 1),
            42 => nn::resize(&x, [size, self.size()], Interpolation::Bicubic),
            43 => nn::adaptive_avg_pool(&x, &[size, self.size()]),
            44 => nn::adaptive_max_pool(&x, &[size]),
            45 => {
                let far = self.pick(&[0.5, -1e30, f32::INFINITY, f32::NAN]);
                let sampling = GridSampling::new(GridMode::Bicubic, GridPadding::Reflection);
                nn::grid_sample(&x, &y.multiply(far)?, sampling)
            }
            _ => Tensor::eye(&self.device, dtype, margins[0], index),
        }
    }
}

#[test]
fn every_op_gives_a_tensor_or_an_error() {
    let mut options = DeviceOptions::default();
    options.budget = Some(1 << 20);
    let device = Device::from_backend(heapwise_backend_cpu::open(0, &options).unwrap(), &options);
    let mut draw = Draw { rng: Rng::with_seed(1), device: device.unwrap() };
    for op in 0..OPS {
        let mut made = 0;
        for _ in 0..1500 {
            match draw.call(op).and_then(|tensor| Ok((tensor.to_bytes()?, tensor))) {
                Ok((bytes, tensor)) => {
                    assert_eq!(bytes.len(), tensor.len() * tensor.dtype().size());
                    assert!(!tensor.to_string().contains("Tensor"), "{tensor}");
                    made += 1;
                }
                Err(
                    Error::InvalidArgument { .. }
                    | Error::BadIndex { .. }
                    | Error::NeverFits { .. }
                    | Error::OutOfMemory { .. },
                ) => {}
                Err(other) => panic!("op {op}: {other}"),
            }
        }
        assert!(made > 0, "op {op} was always refused");
    }
}
