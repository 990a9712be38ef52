//! Convolutions, pools and resampling.

use heapwise_core::nn::GridPadding::{Border, Reflection, Zeros};
use heapwise_core::nn::Interpolation::*;
use heapwise_core::nn::{GridMode, GridPadding, GridSampling, Window};

use super::inputs::Input::*;
use super::inputs::{On, family, on};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{PACED, Row, brief, large, row};

/// Tells rows from columns in every setting.
fn uneven() -> Window<2> {
    let mut window = Window::default();
    (window.stride, window.padding, window.dilation) = ([2, 3], [0, 1], [3, 2]);
    window
}

/// Tells all three axes apart. Along the last, the stride and the dilation share a factor.
fn uneven_3d() -> Window<3> {
    let mut window = Window::default();
    (window.stride, window.padding, window.dilation) = ([2, 1, 4], [1, 2, 0], [1, 3, 2]);
    window
}

/// Each padding, with either alignment.
fn grids(mode: GridMode) -> [GridSampling; 6] {
    const PADDINGS: [GridPadding; 3] = [Zeros, Border, Reflection];
    std::array::from_fn(|index| {
        let mut sampling = GridSampling::new(mode, PADDINGS[index / 2]);
        sampling.align_corners = index % 2 == 1;
        sampling
    })
}

const ONE_INFINITY: [f64; 1009] = {
    let mut numbers = [0.5; 1009];
    numbers[40] = f64::INFINITY;
    numbers
};

#[rustfmt::skip]
const CONVOLUTIONS: &[Row<On>] = &[
    row("conv2d::three_by_three",             &[F32, F16], on!(Any(&[2, 8, 9, 11]), Weight(&[16, 8, 3, 3], 0.0, 0.1), Weight(&[16], 0.0, 1.0) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], Some(&x[2]), Window::new(1, 1), 1)?])),
    row("conv2d::one_by_one",                 &[BF16],     on!(Any(&[3, 24, 4, 8]), Weight(&[40, 24, 1, 1], 0.0, 0.2) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::default(), 1)?])),
    brief("conv2d::groups_and_uneven_window", &[F16_BF16], on!(Any(&[2, 6, 13, 17]), Weight(&[9, 2, 2, 3], 0.0, 0.3) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, uneven(), 3)?])),
    brief("conv2d::depthwise",                &[F32],      on!(Any(&[2, 5, 13, 17]), Weight(&[10, 1, 3, 2], 0.0, 0.3), Weight(&[10], 0.0, 1.0) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], Some(&x[2]), uneven(), 5)?])),
    brief("conv2d::several_blocks",           &[F16],      on!(Any(&[1, 30, 17, 18]), Weight(&[13, 30, 3, 3], 0.0, 0.1) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(1, 1), 1)?])),
    brief("conv2d::depthwise_in_tiles",       &[BF16],     on!(Any(&[1, 2, 70, 67]), Weight(&[2, 1, 7, 7], 0.0, 0.2) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(1, 3), 2)?, nn::conv2d(&x[0], &x[1], None, Window::new(2, 0), 2)?])),
    brief("conv2d::depthwise_of_few_rows",    &[F32],      on!(Any(&[2, 3, 7, 17]), Weight(&[3, 1, 5, 4], 0.0, 0.2), Weight(&[3, 1, 3, 3], 0.0, 0.2) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(1, 2), 3)?, nn::conv2d(&x[0], &x[2], None, Window::new(1, 2), 3)?])),
    brief("conv2d::patches_of_one_channel",   &[F32],      on!(Any(&[1, 1, 38, 57]), Weight(&[7, 1, 19, 19], 0.0, 0.1) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(19, 0), 1)?])),
    brief("conv2d::wide_rows_by_twos",        &[F16],      on!(Any(&[1, 2, 50, 99]), Weight(&[5, 2, 3, 3], 0.0, 0.2) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(2, 1), 1)?])),
    brief("conv2d::windows_of_padding",       &[F32],      on!(Any(&[1, 3, 2, 3]), Weight(&[5, 3, 1, 2], 0.0, 0.2) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(3, 7), 1)?])),
    brief("conv1d::several_tiles",            &[BF16],     on!(Any(&[1, 2, 2101]), Weight(&[6, 2, 3], 0.0, 0.2), Weight(&[2, 1, 5], 0.0, 0.2) =>
        |nn, x| [nn::conv1d(&x[0], &x[1], None, Window::new(1, 1), 1)?, nn::conv1d(&x[0], &x[2], None, Window::new(1, 2), 2)?])),
    brief("conv2d::groups_of_vectors",        &[F16],      on!(Any(&[2, 32, 9, 7]), Weight(&[48, 16, 2, 3], 0.0, 0.1), Weight(&[48], 0.0, 1.0) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], Some(&x[2]), uneven(), 2)?])),
    brief("conv2d::depthwise_in_vectors",     &[F16],      on!(Any(&[2, 16, 9, 13]), Weight(&[16, 1, 3, 3], 0.0, 0.3), Weight(&[16, 1, 1, 9], 0.0, 0.3), Weight(&[16], 0.0, 1.0) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], Some(&x[3]), uneven(), 16)?, nn::conv2d(&x[0], &x[2], None, Window::new(1, 2), 16)?])),
    brief("conv2d::long_sums_of_few_pixels",  &[F16],      on!(Any(&[1, 200, 3, 3]), Weight(&[11, 200, 3, 3], 0.0, 0.03) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(1, 1), 1)?])),
    brief("conv2d::winograd_of_small_images", &[F32],      on!(Any(&[3, 67, 7, 5]), Weight(&[29, 67, 3, 3], 0.0, 0.05), Weight(&[29], 0.0, 1.0) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], Some(&x[2]), Window::new(1, 1), 1)?])),
    brief("conv2d::winograd_of_84_tiles",     &[F32],      on!(Any(&[2, 24, 9, 11]), Weight(&[25, 24, 3, 3], 0.0, 0.1) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(1, 2), 1)?])),
    brief("conv2d::winograd_of_long_rows",    &[F32_BF16], on!(Any(&[1, 24, 5, 203]), Weight(&[25, 24, 3, 3], 0.0, 0.1) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(1, 0), 1)?])),
    brief("conv2d::an_infinity_stays_one",    &[F32],      on!(Listed(&[1, 24, 12, 12], &ONE_INFINITY), Weight(&[24, 24, 3, 3], 1.0, 0.1) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(1, 1), 1)?])),
    brief("conv2d::depthwise_by_twos",        &[F32],      on!(Any(&[2, 5, 9, 77]), Weight(&[5, 1, 3, 3], 0.0, 0.3) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(2, 0), 5)?, nn::conv2d(&x[0], &x[1], None, Window::new(2, 1), 5)?])),
    brief("conv2d::depthwise_of_each_size",   &[F32],      on!(Any(&[2, 2, 11, 67]), Weight(&[4, 1, 7, 7], 0.0, 0.3), Weight(&[4], 0.0, 1.0) => |nn, x| {
        let of_size = |size| x[1].narrow(2, 0, size)?.narrow(3, 0, size);
        let convolve = |(size, stride)| nn::conv2d(&x[0], &of_size(size)?, Some(&x[2]), Window::new(stride, size - 1), 2);
        [(2, 1), (4, 1), (5, 2), (6, 5), (7, 2)].into_iter().map(convolve).collect::<Result<Vec<_>, _>>()?
    })),
    brief("conv2d::depthwise_in_one_vector",  &[F32],      on!(Any(&[2, 3, 71, 16]), Weight(&[3, 1, 3, 3], 0.0, 0.3) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(1, 1), 3)?, nn::conv2d(&x[0], &x[1], None, Window::new(2, 2), 3)?])),
    brief("conv2d::depthwise_of_small_planes", &[F32],     on!(Any(&[2, 21, 7, 9]), Weight(&[21, 1, 3, 5], 0.0, 0.3), Weight(&[21], 0.0, 1.0) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], Some(&x[2]), Window::new(1, 2), 21)?, nn::conv2d(&x[0], &x[1], None, uneven(), 21)?])),
    brief("conv2d::images_of_one_pixel",      &[F32],      on!(Any(&[19, 13, 1, 1]), Weight(&[7, 13, 1, 1], 0.0, 0.3), Weight(&[7], 0.0, 1.0) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], Some(&x[2]), Window::default(), 1)?])),
    row("conv2d::many_small_images",          &[F32],      on!(Any(&[5, 6, 4, 3]), Weight(&[34, 3, 3, 2], 0.0, 0.3), Weight(&[34], 0.0, 1.0) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], Some(&x[2]), Window::new(2, 1), 2)?, nn::conv2d(&x[0], &x[1], None, Window::default(), 2)?])),
    brief("conv2d::winograd_of_one_tile",     &[F16],      on!(Any(&[33, 24, 2, 1]), Weight(&[24, 24, 3, 3], 0.0, 0.1) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(1, 1), 1)?])),
    brief("conv2d::residual_block_and_pools", &[F16],      on!(Any(&[2, 8, 7, 9]), Weight(&[8, 8, 3, 3], 0.0, 0.1), Weight(&[8], 0.0, 1.0) => |nn, x| {
        let first = nn::conv2d(&x[0], &x[1], Some(&x[2]), Window::new(1, 1), 1)?.add(&x[0])?.tanh()?;
        let second = nn::conv2d(&first, &x[1], None, Window::new(1, 1), 1)?.add(&first)?;
        [nn::avg_pool2d(&second, [3, 2], Window::new(2, 1))?, nn::max_pool2d(&second, [3, 3], Window::new(2, 1))?]
    })).also(&PACED),
    brief("conv2d::then_norm_and_resize",     &[F32],      on!(Any(&[2, 3, 5, 6]), Weight(&[8, 3, 1, 1], 0.0, 0.5) => |nn, x| {
        let sums = nn::conv2d(&x[0], &x[1], None, Window::default(), 1)?;
        [nn::group_norm(&sums, 2, None, None, 1e-5)?, nn::resize(&sums, [7, 4], Bilinear)?, nn::resize(&sums, [10, 12], Nearest)?]
    })),
    brief("conv_transpose2d::doubling",       &[F16],      on!(Any(&[2, 8, 4, 5]), Weight(&[8, 16, 3, 3], 0.0, 0.2), Weight(&[16], 0.0, 1.0) =>
        |nn, x| [nn::conv_transpose2d(&x[0], &x[1], Some(&x[2]), Window::new(2, 1), [1, 1], 1)?])),
    brief("conv2d::no_images",                &[F32],      on!(Any(&[0, 4, 5, 5]), Weight(&[3, 4, 3, 3], 0.0, 1.0) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(2, 1), 1)?])),
    brief("conv1d::stride_of_two",            &[F32_BF16], on!(Any(&[2, 8, 67]), Weight(&[12, 4, 5], 0.0, 0.2), Weight(&[12], 0.0, 1.0) =>
        |nn, x| [nn::conv1d(&x[0], &x[1], Some(&x[2]), Window::new(2, 2), 2)?])),
    brief("conv3d::uneven_volume",            &[F16],      on!(Any(&[2, 4, 6, 7, 13]), Weight(&[6, 2, 3, 2, 2], 0.0, 0.2), Weight(&[6], 0.0, 1.0) =>
        |nn, x| [nn::conv3d(&x[0], &x[1], Some(&x[2]), uneven_3d(), 2)?])),
    brief("conv_transpose1d::vocoder",        &[F32],      on!(Any(&[2, 6, 21]), Weight(&[6, 5, 8], 0.0, 0.3), Weight(&[5], 0.0, 1.0) =>
        |nn, x| [nn::conv_transpose1d(&x[0], &x[1], Some(&x[2]), Window::new(4, 2), 0, 1)?])),
    brief("conv_transpose2d::uneven_phases",  &[F16_BF16], on!(Any(&[2, 6, 5, 7]), Weight(&[6, 2, 3, 4], 0.0, 0.3) =>
        |nn, x| [nn::conv_transpose2d(&x[0], &x[1], None, uneven(), [2, 1], 3)?])),
    brief("conv_transpose2d::gaps_hold_bias", &[BF16],     on!(Any(&[1, 3, 4, 5]), Weight(&[3, 1, 2, 1], 0.0, 0.3), Weight(&[3], 0.0, 1.0) =>
        |nn, x| [nn::conv_transpose2d(&x[0], &x[1], Some(&x[2]), Window::new(3, 0), [0, 0], 3)?])),
    row("conv_transpose2d::depthwise",        &[F32],      on!(Any(&[2, 3, 7, 19]), Weight(&[3, 1, 4, 3], 0.0, 0.3), Weight(&[3], 0.0, 1.0) =>
        |nn, x| [nn::conv_transpose2d(&x[0], &x[1], Some(&x[2]), Window::new(2, 1), [1, 0], 3)?, nn::conv_transpose2d(&x[0], &x[1], None, uneven(), [2, 1], 3)?])),
    brief("conv_transpose1d::depthwise_in_tiles", &[F16],  on!(Any(&[1, 2, 2101]), Weight(&[2, 1, 5], 0.0, 0.3) =>
        |nn, x| [nn::conv_transpose1d(&x[0], &x[1], None, Window::new(2, 7), 1, 2)?])),
    brief("conv_transpose1d::stride_past_the_kernel", &[BF16], on!(Any(&[2, 2, 5]), Weight(&[2, 1, 19], 0.0, 0.3) =>
        |nn, x| [nn::conv_transpose1d(&x[0], &x[1], None, Window::new(17, 2), 3, 2)?])),
    brief("conv_transpose3d::shared_factor",  &[F32],      on!(Any(&[2, 4, 3, 4, 3]), Weight(&[4, 3, 2, 2, 3], 0.0, 0.3) =>
        |nn, x| [nn::conv_transpose3d(&x[0], &x[1], None, uneven_3d(), [1, 0, 3], 2)?])),

    large("conv2d::first_layer_of_a_resnet",  &[F32, F16], on!(Any(&[1, 3, 224, 224]), Weight(&[16, 3, 7, 7], 0.0, 0.1) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(2, 3), 1)?])),
    large("conv2d::tiles_that_fill_a_gpu",    &[F16, BF16], on!(Any(&[3, 16, 67, 70]), Weight(&[120, 16, 3, 3], 0.0, 0.1), Weight(&[120], 0.0, 1.0) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], Some(&x[2]), Window::new(1, 1), 1)?.tanh()?])),
    large("conv2d::winograd_in_blocks",       &[F32, F16], on!(Any(&[2, 70, 29, 27]), Weight(&[200, 70, 3, 3], 0.0, 0.05) =>
        |nn, x| [nn::conv2d(&x[0], &x[1], None, Window::new(1, 2), 1)?])),
    large("conv2d::depthwise_in_runs",        &[F16],      on!(Any(&[2, 64, 131, 133]), Weight(&[64, 1, 3, 3], 0.0, 0.3) =>
        |nn, x| [nn::avg_pool2d(&nn::conv2d(&x[0], &x[1], None, Window::new(1, 1), 64)?, [3, 3], Window::new(1, 1))?])),
    large("conv1d::long_and_depthwise",       &[F16],      on!(Any(&[1, 2, 70_000]), Weight(&[2, 1, 4], 0.0, 0.5) =>
        |nn, x| [nn::conv1d(&x[0], &x[1], None, Window::new(1, 3), 2)?])),
];

#[rustfmt::skip]
const ON_FLOATS: &[Row<On>] = &[
    brief("max_pool2d::padding_never_wins", &[F32],  on!(Around(&[2, 3, 13, 17], -5.0, 1.0) =>
        |nn, x| [nn::max_pool2d(&x[0], [3, 3], Window::new(2, 1))?])),
    brief("max_pool2d::wide_rows_by_twos",  &[F32],  on!(Ties(&[1, 2, 9, 75]) =>
        |nn, x| [nn::max_pool2d(&x[0], [3, 3], Window::new(2, 1))?])),
    brief("max_pool2d::several_tiles",      &[F32],  on!(Any(&[1, 2, 37, 39]) =>
        |nn, x| [nn::max_pool2d(&x[0], [2, 3], Window::new(1, 1))?])),
    brief("max_pool2d::nan_wins",           &[F16],  on!(Ties(&[2, 3, 13, 17]) =>
        |nn, x| [nn::max_pool2d(&x[0], [2, 3], uneven())?])),
    brief("max_pool1d::overlapping",        &[BF16], on!(Any(&[2, 3, 67]) =>
        |nn, x| [nn::max_pool1d(&x[0], 4, Window::new(3, 0))?])),
    brief("max_pool1d::several_tiles",      &[F32],  on!(Any(&[1, 2, 2101]) =>
        |nn, x| [nn::max_pool1d(&x[0], 3, Window::new(2, 1))?])),
    brief("avg_pool2d::padding_counts",     &[F32],  on!(Any(&[2, 3, 13, 17]) =>
        |nn, x| [nn::avg_pool2d(&x[0], [3, 2], Window::new(2, 1))?])),
    brief("avg_pool1d::sum_past_f16",       &[F16],  on!(Around(&[2, 3, 67], 30_000.0, 10.0) =>
        |nn, x| [nn::avg_pool1d(&x[0], 5, Window::new(2, 0))?])),
    brief("resize::bilinear",               &[F32],  on!(Any(&[2, 3, 7, 19]) =>
        |nn, x| [nn::resize(&x[0], [16, 11], Bilinear)?])),
    brief("avg_pool2d::halving",            &[F32],  on!(Any(&[2, 3, 10, 43]) =>
        |nn, x| [nn::avg_pool2d(&x[0], [2, 2], Window::new(2, 0))?, nn::max_pool2d(&x[0], [2, 2], Window::new(2, 0))?])),
    brief("avg_pool2d::pieces_of_long_rows", &[F32], on!(Around(&[1, 2, 5, 2203], -5.0, 1.0) =>
        |nn, x| [nn::avg_pool2d(&x[0], [3, 3], Window::new(2, 1))?, nn::max_pool2d(&x[0], [4, 4], Window::new(1, 2))?])),
    brief("resize::several_groups_of_planes", &[F32], on!(Any(&[67, 9, 11]) =>
        |nn, x| [nn::resize(&x[0], [19, 21], Bilinear)?, nn::resize(&x[0], [4, 5], Nearest)?])),
    brief("resize::nearest_of_many_planes", &[F32],  on!(Ties(&[3, 3, 21, 45]) =>
        |nn, x| [nn::resize(&x[0], [42, 90], Nearest)?, nn::resize(&x[0], [5, 11], Nearest)?])),
    brief("resize::small_planes",           &[F32],  on!(Any(&[17, 7, 5]) =>
        |nn, x| [nn::resize(&x[0], [14, 10], Bilinear)?, nn::resize(&x[0], [3, 9], BicubicAlignCorners)?])),
    brief("resize::many_readers",           &[F32],  on!(Any(&[2, 1, 3]) =>
        |nn, x| [nn::resize(&x[0], [2, 301], Bicubic)?, nn::resize(&x[0], [131, 2], BilinearAlignCorners)?, nn::resize(&x[0], [1, 400], Nearest)?])),
    brief("resize::rows_of_many_vectors",   &[F32],  on!(Any(&[2, 9, 61]) =>
        |nn, x| [nn::resize(&x[0], [11, 133], Bilinear)?, nn::resize(&x[0], [4, 47], Bicubic)?])),
    brief("avg_pool2d::many_small_planes",  &[F16],  on!(Ties(&[2, 19, 9, 20]) =>
        |nn, x| [nn::avg_pool2d(&x[0], [4, 4], Window::new(4, 1))?, nn::max_pool2d(&x[0], [3, 3], Window::new(2, 1))?])),
    row("avg_pool2d::down_and_then_across", &[F32],  on!(Ties(&[1, 2, 67, 70]) =>
        |nn, x| [nn::avg_pool2d(&x[0], [4, 5], Window::new(4, 1))?, nn::max_pool2d(&x[0], [7, 7], Window::new(7, 0))?, nn::max_pool2d(&x[0], [5, 5], Window::new(1, 2))?])),
    brief("resize::corners",                &[F16],  on!(Any(&[3, 7, 19]) =>
        |nn, x| [nn::resize(&x[0], [1, 40], BilinearAlignCorners)?])),
    row("resize::bicubic",                  &[BF16], on!(Any(&[2, 3, 7, 19]) =>
        |nn, x| [nn::resize(&x[0], [16, 44], Bicubic)?, nn::resize(&x[0], [3, 11], BicubicAlignCorners)?])),
    brief("max_pool3d::uneven",             &[F16],  on!(Around(&[2, 3, 6, 7, 13], -5.0, 1.0) =>
        |nn, x| [nn::max_pool3d(&x[0], [3, 2, 2], Window::new(2, 1))?])),
    brief("avg_pool3d::uneven",             &[F32],  on!(Any(&[2, 3, 6, 7, 13]) =>
        |nn, x| [nn::avg_pool3d(&x[0], [3, 2, 2], Window::new(2, 1))?])),
    brief("adaptive_avg_pool::overlapping", &[F16],  on!(Any(&[2, 3, 12, 19]) =>
        |nn, x| [nn::adaptive_avg_pool(&x[0], &[1, 1])?, nn::adaptive_avg_pool(&x[0], &[5, 4, 7])?])),
    brief("adaptive_avg_pool::long_windows", &[F32], on!(Around(&[2, 30_001], 100.0, 0.01) =>
        |nn, x| [nn::adaptive_avg_pool(&x[0], &[2])?, nn::adaptive_max_pool(&x[0], &[7])?])),
    brief("adaptive_max_pool::nan_wins",    &[F32],  on!(Ties(&[2, 3, 12, 19]) =>
        |nn, x| [nn::adaptive_max_pool(&x[0], &[3, 7])?, nn::adaptive_max_pool(&x[0], &[5, 30])?])),

    large("resize::rows_past_a_block",      &[F32],  on!(Any(&[3, 1500]) => |nn, x| [nn::resize(&x[0], [5, 2100], Bicubic)?])),
];

#[rustfmt::skip]
const GRIDS: &[Row<On>] = &[
    row("grid_sample::bilinear", &[F32], on!(Any(&[2, 3, 7, 19]), Weight(&[2, 5, 9, 2], 0.0, 1.5) =>
        |nn, x| grids(GridMode::Bilinear).into_iter().map(|own| nn::grid_sample(&x[0], &x[1], own)).collect::<Result<Vec<_>, _>>()?)),
    brief("grid_sample::infinities_out_of_reach", &[F32], on!(Listed(&[1, 2, 3, 3], &[f64::INFINITY, 1.0, f64::NAN]), Weight(&[1, 7, 41, 2], 0.0, 1.5) =>
        |nn, x| [nn::grid_sample(&x[0], &x[1], GridSampling::default())?])),
    brief("grid_sample::bicubic", &[F16_BF16], on!(Any(&[2, 3, 7, 19]), Weight(&[2, 4, 9, 2], 0.0, 1.5) =>
        |nn, x| grids(GridMode::Bicubic).into_iter().map(|own| nn::grid_sample(&x[0], &x[1], own)).collect::<Result<Vec<_>, _>>()?)),
    brief("grid_sample::nearest_at_ties", &[BF16], on!(Any(&[1, 2, 1, 8]), Listed(&[1, 1, 9, 2], &[-1.25, 0.0, 0.25, -1.0, 1.0, 1.5, -3.5, 0.5, f64::NAN]) =>
        |nn, x| grids(GridMode::Nearest).into_iter().map(|own| nn::grid_sample(&x[0], &x[1], own)).collect::<Result<Vec<_>, _>>()?)),
];

#[rustfmt::skip]
const ON_ALL: &[Row<On>] = &[
    brief("resize::nearest", &[U8], on!(Any(&[2, 3, 7, 19]) => |nn, x| [nn::resize(&x[0], [16, 11], Nearest)?])),
];

pub fn cases() -> Vec<Case> {
    family(
        "images",
        &[
            (WITH_WEIGHTS, CONVOLUTIONS),
            (WITH_WEIGHTS, GRIDS),
            (FLOATS, ON_FLOATS),
            (EVERY, ON_ALL),
        ],
    )
}
