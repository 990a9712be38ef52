//! Images read between their pixels.

use heapwise_core::nn::{GridMode, GridPadding, GridSampling, Interpolation};

use super::{Array, Estimate, Number, Result, noise};

/// The indices around a place, with their weights. `doubt` is the deviation of the place.
fn taps(place: f64, is_cubic: bool, doubt: f64) -> Vec<(f64, Estimate)> {
    const A: f64 = -0.75;
    let steps = if is_cubic { &[-1.0, 0.0, 1.0, 2.0][..] } else { &[0.0, 1.0] };
    Vec::from_iter(steps.iter().map(|step| place.floor() + step).map(|index| {
        let weight = match (place - index).abs() {
            d if !is_cubic => 1.0 - d,
            d if d <= 1.0 => (A + 2.0) * d.powi(3) - (A + 3.0) * d * d + 1.0,
            d => A * (d.powi(3) - 5.0 * d * d + 8.0 * d - 4.0),
        };
        (index, Estimate::exact(weight).blur_by(doubt))
    }))
}

pub fn resize(x: &Array, size: [usize; 2], interpolation: Interpolation) -> Result<Array> {
    // An earlier op's result is rounded, and what lies between the two passes is not.
    let x = Array::new(x.dtype(), x.shape(), x.elements.iter().map(|own| own.stored(x.dtype())));
    [(-1, size[1]), (-2, size[0])].into_iter().try_fold(x.clone(), |image, (axis, new)| {
        image.map_lines(axis, (x.dtype(), new), |line| {
            (0..new).map(|index| sample(line, index, new, interpolation)).collect()
        })
    })
}

fn sample(line: &[Number], index: usize, new: usize, interpolation: Interpolation) -> Number {
    let [i, old_length, new_length] = [index, line.len(), new].map(|number| number as f64);
    let by_edges = (i + 0.5) * old_length / new_length - 0.5;
    let by_corners = i * (old_length - 1.0) / (new_length - 1.0).max(1.0);
    let (place, is_cubic) = match interpolation {
        Interpolation::Nearest => return line[index * line.len() / new],
        Interpolation::Bilinear => (by_edges.max(0.0), false),
        Interpolation::BilinearAlignCorners => (by_corners, false),
        Interpolation::Bicubic => (by_edges, true),
        Interpolation::BicubicAlignCorners => (by_corners, true),
        other => panic!("the oracle does not know {other:?}"),
    };
    let terms = taps(place, is_cubic, noise::DIVISION)
        .into_iter()
        .map(|(index, weight)| line[(index as usize).min(line.len() - 1)].real() * weight);
    Number::Real(terms.fold(Estimate::exact(0.0), |sum, term| sum + term).blur(noise::ARITHMETIC))
}

/// The pixels along one axis that a coordinate of a grid reads, less those that are zeros.
fn grid_taps(coordinate: f64, pixels: usize, sampling: GridSampling) -> Vec<(usize, Estimate)> {
    let last = pixels as f64 - 1.0;
    let [low, high] = if sampling.align_corners { [0.0, last] } else { [-0.5, last + 0.5] };
    let place = low + (coordinate + 1.0) / 2.0 * (high - low);
    let padded = |mut place: f64| {
        while sampling.padding == GridPadding::Reflection
            && high > low
            && place.clamp(low, high) != place
        {
            place = 2.0 * place.clamp(low, high) - place;
        }
        if sampling.padding == GridPadding::Zeros { place } else { place.clamp(0.0, last) }
    };
    let doubt = noise::DIVISION * (1.0 + place.abs());
    let found = match sampling.mode {
        GridMode::Nearest => vec![(padded(place).round_ties_even(), Estimate::exact(1.0))],
        GridMode::Bilinear => taps(place, false, doubt),
        GridMode::Bicubic => taps(place, true, doubt),
        other => panic!("the oracle does not know {other:?}"),
    };
    let found = found.into_iter().map(|(index, weight)| (padded(index), weight));
    Vec::from_iter(
        found
            .filter(|&(index, _)| (0.0..=last).contains(&index))
            .map(|(index, weight)| (index as usize, weight)),
    )
}

pub fn grid_sample(x: &Array, grid: &Array, sampling: GridSampling) -> Result<Array> {
    let ([batch, channels, height, width], [_, rows, columns, _]) = (x.dims(), grid.dims());
    Ok(Array::from_fn(x.dtype(), &[batch, channels, rows, columns], |index| {
        let [across, down] = [(0, width), (1, height)].map(|(axis, pixels)| {
            let coordinate = grid.at(&[index[0], index[2], index[3], axis]).real().value;
            grid_taps(if coordinate.is_nan() { -1.0 } else { coordinate }, pixels, sampling)
        });
        let terms = down.iter().flat_map(|&(row, outer)| {
            across.iter().map(move |&(column, inner)| {
                x.at(&[index[0], index[1], row, column]).real() * outer * inner
            })
        });
        Number::Real(Estimate::sum(&Vec::from_iter(terms)))
    }))
}
