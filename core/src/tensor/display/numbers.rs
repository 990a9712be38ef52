//! Elements as words of one width, with their points in line.

use half::{bf16, f16};

use crate::{DType, Result, Tensor};

pub(super) fn words(tensor: &Tensor, precision: usize) -> Result<Vec<String>> {
    let is_scalar = tensor.rank() == 0;
    let (words, least_width) = match tensor.dtype() {
        DType::Bool => {
            let word = |truth| String::from(if truth { "True" } else { "False" });
            (
                tensor.to_vec::<bool>()?.into_iter().map(word).collect(),
                if is_scalar { 0 } else { 5 },
            )
        }
        dtype if dtype.is_float() => {
            let values = tensor.astype(DType::F32)?.to_vec::<f32>()?;
            let mut words = floats(&values, dtype, precision);
            if is_scalar {
                words[0] = words[0].replace(".e", "e");
                words[0].extend(
                    values[0].fract().eq(&0.0).then_some('0').filter(|_| is_plain(&values, dtype)),
                );
            }
            (words, 0)
        }
        _ => (tensor.astype(DType::I64)?.to_vec::<i64>()?.iter().map(i64::to_string).collect(), 0),
    };
    let width = words.iter().map(String::len).fold(least_width, usize::max);
    Ok(words.iter().map(|word| format!("{word:>width$}")).collect())
}

/// Whether the numbers are near enough to 1, and to each other, to need no exponent.
fn is_plain(values: &[f32], dtype: DType) -> bool {
    let sizes = || values.iter().map(|x| x.abs()).filter(|x| x.is_finite() && *x != 0.0);
    let (least, greatest) = (sizes().fold(f32::INFINITY, f32::min), sizes().fold(0.0, f32::max));
    let limit = if dtype == DType::F32 { 1e6 } else { 1e3 };
    greatest < limit && least >= 1e-4 && greatest / least <= 1e3
}

/// The fewest digits after the first that tell a value from its neighbours in `dtype`.
fn digits_needed(value: f32, dtype: DType) -> usize {
    let stored = |x: f32| match dtype {
        DType::F16 => f16::from_f32(x).to_f32(),
        DType::BF16 => bf16::from_f32(x).to_f32(),
        _ => x,
    };
    let suffice = |&digits: &usize| format!("{value:.digits$e}").parse().map(stored) == Ok(value);
    (0..8).find(suffice).unwrap_or(8)
}

/// The mantissa and the exponent, with so many digits after the point.
fn scientific(value: f32, digits: usize) -> (String, i32) {
    let text = format!("{value:.digits$e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (with_point(mantissa), exponent.parse().unwrap_or(0))
}

fn with_point(number: &str) -> String {
    if number.contains('.') { number.into() } else { format!("{number}.") }
}

fn decimals(number: &str) -> usize {
    number.split_once('.').map_or(0, |(_, decimals)| decimals.len())
}

fn floats(values: &[f32], dtype: DType, precision: usize) -> Vec<String> {
    let is_plain = is_plain(values, dtype);
    let shortest = |value: f32| {
        let digits = digits_needed(value, dtype);
        let number = if is_plain {
            let decimals = (digits as i32 - scientific(value, digits).1).max(0) as usize;
            with_point(&format!("{value:.*}", decimals.min(precision)))
        } else {
            scientific(value, digits.min(precision)).0
        };
        String::from(number.trim_end_matches('0'))
    };
    let finite = values.iter().copied().filter(|value| value.is_finite());
    let most = finite.map(|value| decimals(&shortest(value))).max().unwrap_or(0);
    let word = |&value: &f32| {
        if !value.is_finite() {
            value.to_string().to_lowercase()
        } else if is_plain {
            let number = shortest(value);
            number.clone() + &" ".repeat(most - decimals(&number))
        } else {
            let (mantissa, exponent) = scientific(value, most);
            format!("{mantissa}e{exponent:+03}")
        }
    };
    values.iter().map(word).collect()
}
