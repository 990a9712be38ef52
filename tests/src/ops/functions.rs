//! Functions of floats, at their special values and at numbers of every size.

use super::inputs::Input::*;
use super::inputs::{On, family, on};
use crate::case::Case;
use crate::table::types::*;
use crate::table::{Row, SHARDED, brief, row};

#[rustfmt::skip]
const ROWS: &[Row<On>] = &[
    brief("reciprocal::edges", &[F32],  on!(Edges(0) => |x| [x[0].reciprocal()?])),
    brief("sqrt::edges",       &[F32],  on!(Edges(0) => |x| [x[0].sqrt()?])),
    brief("rsqrt::edges",      &[F32],  on!(Edges(0) => |x| [x[0].rsqrt()?])),
    brief("exp::edges",        &[F32],  on!(Edges(0) => |x| [x[0].exp()?])),
    brief("expm1::edges",      &[F32],  on!(Edges(0) => |x| [x[0].expm1()?])),
    brief("log::edges",        &[F32],  on!(Edges(0) => |x| [x[0].log()?])),
    brief("log1p::edges",      &[F32],  on!(Edges(0) => |x| [x[0].log1p()?])),
    brief("log2::edges",       &[F32],  on!(Edges(0) => |x| [x[0].log2()?])),
    brief("log10::edges",      &[F32],  on!(Edges(0) => |x| [x[0].log10()?])),
    brief("asin::edges",       &[F32],  on!(Edges(0) => |x| [x[0].asin()?])),
    brief("acos::edges",       &[F32],  on!(Edges(0) => |x| [x[0].acos()?])),
    brief("atan::edges",       &[F32],  on!(Edges(0) => |x| [x[0].atan()?])),
    brief("sinh::edges",       &[F32],  on!(Edges(0) => |x| [x[0].sinh()?])),
    brief("cosh::edges",       &[F32],  on!(Edges(0) => |x| [x[0].cosh()?])),
    brief("tanh::edges",       &[F32],  on!(Edges(0) => |x| [x[0].tanh()?])),
    brief("asinh::edges",      &[F32],  on!(Edges(0) => |x| [x[0].asinh()?])),
    brief("acosh::edges",      &[F32],  on!(Edges(0) => |x| [x[0].acosh()?])),
    brief("atanh::edges",      &[F32],  on!(Edges(0) => |x| [x[0].atanh()?])),
    brief("erf::edges",        &[F32],  on!(Edges(0) => |x| [x[0].erf()?])),
    brief("erfc::edges",       &[F32],  on!(Edges(0) => |x| [x[0].erfc()?])),
    brief("erfinv::edges",     &[F32],  on!(Edges(0) => |x| [x[0].erfinv()?])),
    brief("lgamma::edges",     &[F32],  on!(Edges(0) => |x| [x[0].lgamma()?])),
    brief("digamma::edges",    &[F32],  on!(Edges(0) => |x| [x[0].digamma()?])),
    brief("polygamma::edges",  &[F32],  on!(Edges(0) => |x| [x[0].polygamma(1i64)?, x[0].polygamma(4i64)?])),
    brief("erfcx::edges",      &[F32],  on!(Edges(0) => |x| [x[0].erfcx()?])),
    brief("i0e::edges",        &[F32],  on!(Edges(0) => |x| [x[0].i0e()?])),
    brief("i1e::edges",        &[F32],  on!(Edges(0) => |x| [x[0].i1e()?])),
    brief("k0e::edges",        &[F32],  on!(Edges(0) => |x| [x[0].k0e()?])),
    brief("k1e::edges",        &[F32],  on!(Edges(0) => |x| [x[0].k1e()?])),
    brief("j0::edges",         &[F32],  on!(Angles => |x| [x[0].j0()?])),
    brief("j1::edges",         &[F32],  on!(Angles => |x| [x[0].j1()?])),
    brief("y0::edges",         &[F32],  on!(Angles => |x| [x[0].y0()?])),
    brief("y1::edges",         &[F32],  on!(Angles => |x| [x[0].y1()?])),
    brief("sigmoid::edges",    &[F32],  on!(Edges(0) => |x| [x[0].sigmoid()?])),
    brief("softplus::edges",   &[F32],  on!(Edges(0) => |x| [x[0].softplus()?])),
    brief("silu::edges",       &[F32],  on!(Edges(0) => |x| [x[0].silu()?])),
    brief("gelu::edges",       &[F32],  on!(Edges(0) => |x| [x[0].gelu()?])),
    brief("gelu_tanh::edges",  &[F32],  on!(Edges(0) => |x| [x[0].gelu_tanh()?])),
    brief("sin::edges",        &[F32],  on!(Angles => |x| [x[0].sin()?])),
    brief("cos::edges",        &[F32],  on!(Angles => |x| [x[0].cos()?])),
    brief("tan::edges",        &[F32],  on!(Angles => |x| [x[0].tan()?])),
    brief("divide::edges",     &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].divide(&x[1])?])),
    brief("hypot::edges",      &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].hypot(&x[1])?])),
    brief("logaddexp::edges",  &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].logaddexp(&x[1])?])),
    brief("atan2::edges",      &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].atan2(&x[1])?])),
    brief("zeta::edges",       &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].zeta(&x[1])?])),
    brief("igamma::edges",     &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].igamma(&x[1])?])),
    brief("igammac::edges",    &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].igammac(&x[1])?])),
    brief("igamma::near_the_median", &[F32], on!(Listed(&[7, 1], &[6.5, 9.99, 10.0, 14.0, 31.0, 45.5, 70.0]), Around(&[150], 28.0, 16.0) =>
        |x| [x[0].igamma(&x[1])?, x[0].igammac(&x[1])?])),
    brief("nextafter::edges",  &[F32],  on!(Edges(0), Edges(1) => |x| [x[0].nextafter(&x[1])?])),
    brief("nextafter::subnormals_of_f16", &[F16], on!(Edges(0), Edges(1) => |x| [x[0].nextafter(&x[1])?])),
    brief("copysign::edges",   &[BF16], on!(Edges(0), Edges(1) => |x| [x[0].copysign(&x[1])?])),
    brief("leaky_relu::edges", &[F16],  on!(Edges(0) => |x| [x[0].leaky_relu(0.125)?])),
    brief("elu::edges",        &[F32],  on!(Edges(0) => |x| [x[0].elu(1.5)?])),
    brief("signbit::edges",    &[F16],  on!(Edges(0) => |x| [x[0].signbit()?])),

    row("dft::one_matmul",     &[F16],  on!(Any(&[7, 5, 2]) => |x| [x[0].dft(0, false)?, x[0].dft(-2, true)?])),
    brief("dft::two_factors",  &[F32],  on!(Any(&[2, 210, 2]) => |x| [x[0].dft(1, false)?])),
    brief("dft::a_large_prime", &[F32], on!(Any(&[3, 2 * 37, 2]) => |x| [x[0].dft(1, true)?])),

    row("einsum::batch_in_the_middle", &[F16], on!(Any(&[5, 3, 17]), Any(&[17, 3, 9]) => |x| [Values::einsum("ibk,kbj->jbi", x)?])),
    brief("einsum::diagonal_and_broadcast", &[F32], on!(Any(&[6, 4, 6]), Any(&[1, 4, 5]) => |x| [Values::einsum("iki,ikj->ij", x)?])),

    // A compiler that assumes finite numbers folds these to 1 and 0.
    row("divide::by_itself", &[F32], on!(Edges(0) =>
        |x| [x[0].divide(&x[0])?, x[0].subtract(&x[0])?])).also(&SHARDED),
];

pub fn cases() -> Vec<Case> {
    family("functions", &[(FLOATS, ROWS)])
}
