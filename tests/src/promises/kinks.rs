//! Gradients at kinks, ties and masked rows are PyTorch's, as `scripts/kinks.py` recorded them.

use heapwise_core::nn::{self, GridSampling, Mask, Positions, RopeLayout, Window};
use heapwise_core::{Device, Error, Tensor, vjp};

use super::{assert_close, vector};
use crate::case::Outcome;
use crate::lab::Lab;

promises![the_gradients_are_pytorchs];

const FIXTURE: &str = include_str!("../../data/kinks.txt");

fn formula(name: &str, x: &[Tensor]) -> Result<Tensor, Error> {
    let device = x[0].device();
    match name {
        "leaky_relu" => x[0].leaky_relu(0.25),
        "elu" => x[0].elu(1.5),
        "far_activations" => {
            x[0].silu()?.add(x[0].gelu()?)?.add(x[0].softplus()?)?.add(x[0].tanh()?)
        }
        "max" => x[0].max(1, false),
        "min" => x[0].min(0, false),
        "prod" => x[0].prod(1, false),
        "cumulative_prod" => x[0].cumulative_prod(1),
        "std" => x[0].std(1, 1.0, false),
        "vector_norm" => {
            let norms =
                [1.0, 2.0, 3.0, f32::INFINITY].map(|order| x[0].vector_norm(1, order, false));
            Tensor::stack(&norms.into_iter().collect::<Result<Vec<_>, _>>()?, 0)
        }
        "sort" => x[0].sort(1, false),
        "layer_norm" => nn::layer_norm(&x[0], None, None, 0.01),
        "max_pool" => nn::max_pool2d(&x[0], [3; 2], Window::new(2, 1)),
        "adaptive_max_pool" => nn::adaptive_max_pool(&x[0], &[3, 4]),
        "grid_sample" => {
            let mut sampling = GridSampling::default();
            sampling.align_corners = true;
            nn::grid_sample(&x[0], &x[1], sampling)
        }
        "softmax" => nn::softmax(&x[0], 1),
        "cross_entropy" => nn::cross_entropy(&x[0], &vector(device, &[2, -100])?),
        "attention" => nn::attention(&x[0], &x[1], &x[2], Mask::Tensor(&x[3]), 0.5),
        "rope" => {
            let past = vector(device, &[2])?;
            Ok(nn::rope(&x[0], &x[0], &x[1], Positions::After(&past), RopeLayout::HalfSplit)?.0)
        }
        _ => Tensor::elementwise(name, &Vec::from_iter(x.iter().map(heapwise_core::Side::Tensor))),
    }
}

/// From `shape: elements`.
fn parse(device: &Device, text: &str) -> Outcome<Tensor> {
    let (shape, elements) = text.split_once(':').ok_or("a tensor has a shape")?;
    let shape = shape.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>()?;
    let elements = elements.split_whitespace().map(str::parse).collect::<Result<Vec<f32>, _>>()?;
    Ok(Tensor::from_slice(device, &elements, &shape)?)
}

fn the_gradients_are_pytorchs(lab: &Lab) -> Outcome {
    let device = lab.device()?;
    for (name, tensors) in
        FIXTURE.lines().skip(1).map(|line| line.split_once(" | ").unwrap_or_default())
    {
        let mut inputs =
            tensors.split('|').map(|own| parse(&device, own)).collect::<Outcome<Vec<_>>>()?;
        let expected = inputs.split_off(inputs.len() / 2);
        let (result, pullback) = vjp(&inputs, |inputs| formula(name, inputs))?;
        let counts = Vec::from_iter((0..result.len()).map(|index| (index % 7 + 1) as f32));
        let gradients = pullback.apply(&Tensor::from_slice(&device, &counts, result.shape())?)?;
        for (gradient, expected) in gradients.iter().zip(expected) {
            assert_close(name, gradient, &expected.to_vec()?)?;
        }
    }
    Ok(())
}
