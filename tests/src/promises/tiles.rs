//! No choice of tiles changes a bit of a product, so the op tables' checks of one hold for all.

use heapwise_core::DType::{self, BF16, F16, F32, Q8_0};
use heapwise_core::nn::{self, Activation};
use heapwise_core::{Device, DeviceOptions, Error, Tensor, Tiles, compile};

use super::assert_same;
use crate::case::Outcome;
use crate::lab::Lab;

promises![first_and_last_agree];

pub const LARGE: &[super::Promise] = &[
    ("all_agree", all_agree),
    ("all_agree_on_fused_products", all_agree_on_fused_products),
    ("all_agree_on_convolutions", all_agree_on_convolutions),
    ("measured", measured),
];

/// More than any backend offers.
const PLACES: usize = 16;

type Work = fn(&Device) -> Result<Vec<Tensor>, Error>;

fn normal(device: &Device, dtype: DType, shape: &[usize], seed: u64) -> Result<Tensor, Error> {
    if !dtype.is_quantized() {
        return Tensor::random_normal(device, dtype, shape, seed);
    }
    let floats = Tensor::random_normal(device, F32, shape, seed)?.to_bytes()?;
    Tensor::quantize(device, dtype, shape, (F32, &floats))
}

fn bits(device: &Device, work: Work) -> Result<Vec<Vec<u8>>, Error> {
    work(device)?.iter().map(Tensor::to_bytes).collect()
}

fn agree(lab: &Lab, choices: impl IntoIterator<Item = Tiles>, work: Work) -> Outcome {
    let bits_with = |tiles| {
        let mut options = DeviceOptions::default();
        options.tiles = tiles;
        let device =
            if tiles == Tiles::Measured { lab.device() } else { lab.guarded_device(&options) };
        Outcome::Ok(bits(&device?, work)?)
    };
    let expected = bits_with(Tiles::Nth(0))?;
    for tiles in choices {
        let actual = bits_with(tiles)?;
        actual.iter().zip(&expected).for_each(|(actual, expected)| assert_same(actual, expected));
    }
    Ok(())
}

fn ragged_products(device: &Device) -> Result<Vec<Tensor>, Error> {
    let product = |dtype| {
        nn::linear(&normal(device, dtype, &[131, 168], 1)?, &normal(device, dtype, &[136, 168], 2)?)
    };
    [F16, F32].into_iter().map(product).collect()
}

/// A software device takes minutes to compile them all.
fn first_and_last_agree(lab: &Lab) -> Outcome {
    agree(lab, [Tiles::Nth(PLACES)], ragged_products)
}

fn all_agree(lab: &Lab) -> Outcome {
    agree(lab, (1..PLACES).map(Tiles::Nth), ragged_products)
}

fn all_agree_on_fused_products(lab: &Lab) -> Outcome {
    agree(lab, (1..PLACES).map(Tiles::Nth), |device| {
        let mut results = Vec::new();
        for (dtype, weights) in [(F16, Q8_0), (F32, BF16)] {
            let inputs = [
                normal(device, dtype, &[259, 160], 1)?,
                normal(device, weights, &[132, 160], 2)?,
                normal(device, weights, &[132, 160], 3)?,
                normal(device, dtype, &[132, 200], 4)?,
            ];
            let mut program = compile(&inputs, &[], |inputs, _| {
                let [x, gate, up, down] = std::array::from_fn(|at| &inputs[at]);
                let (gate, up) = (nn::linear(x, gate)?, nn::linear(x, up)?);
                let hidden = nn::gated(&gate, &up, Activation::Silu)?;
                Ok(vec![hidden.matmul(down)?, hidden])
            })?;
            results.extend(program.run(&inputs, &mut [])?.iter().cloned());
        }
        Ok(results)
    })
}

/// No tile's depth is a multiple of these channels, so each steps through the taps in its own way.
fn all_agree_on_convolutions(lab: &Lab) -> Outcome {
    agree(lab, (1..PLACES).map(Tiles::Nth), |device| {
        let convolve = |dtype| {
            let x = normal(device, dtype, &[2, 24, 9, 17], 1)?;
            let weight = normal(device, dtype, &[136, 24, 3, 2], 2)?;
            let bias = normal(device, dtype, &[136], 3)?;
            nn::conv2d(&x, &weight, Some(&bias), nn::Window::new(1, 1), 1)
        };
        [F16, F32].into_iter().map(convolve).collect()
    })
}

/// Large enough for a trial.
fn measured(lab: &Lab) -> Outcome {
    agree(lab, [Tiles::Measured], |device| {
        let product = |(dtype, weights)| {
            let x = [normal(device, dtype, &[300, 1024], 1)?];
            let weight = normal(device, weights, &[1000, 1024], 2)?;
            let mut program = compile(&x, &[], |x, _| Ok(vec![nn::linear(&x[0], &weight)?]))?;
            Ok(program.call(&x, &mut [])?.remove(0))
        };
        [(F16, F16), (F16, Q8_0), (F32, BF16)].into_iter().map(product).collect()
    })
}
