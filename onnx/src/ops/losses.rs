//! Losses.

use heapwise_core::{DType, Tensor, nn};

use super::call::cast;
use super::gather::checked;
use super::{Call, Outcome};

ops! { c:
    "NegativeLogLikelihoodLoss" => negative_log_likelihood(c, &c.wide(0)?),
    "SoftmaxCrossEntropyLoss" => {
        let logs = nn::log_softmax(&c.wide(0)?, 1)?;
        Outcome::Ok(vec![negative_log_likelihood(c, &logs)?, c.like_first(&logs)?])
    },
}

fn negative_log_likelihood(c: &Call<'_>, logs: &Tensor) -> Outcome {
    require!(logs.rank() >= 2, "it needs the shape [batch, classes, ..], not {:?}", logs.shape());
    let labels = cast(&c.tensor(1)?, DType::I64)?;
    let counts = match c.maybe_int("ignore_index")? {
        Some(ignored) => labels.not_equal(ignored)?,
        None => c.full(DType::Bool, labels.shape(), 1)?,
    };
    let labels = checked(c, &counts.r#where(&labels, 0)?, logs.shape()[1])?;
    let weights = match c.optional_wide(2)? {
        Some(by_class) => counts.r#where(by_class.take(&labels, 0)?, 0)?,
        None => counts.astype(DType::F32)?,
    };
    let picked = logs.take_along_axis(&labels.expand_dims(1)?, 1)?.squeeze(1)?;
    let losses = counts.r#where(picked.negative()?.multiply(&weights)?, 0)?;
    c.like_first(&match c.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => losses.sum(.., false)?.divide(weights.sum(.., false)?)?,
        "sum" => losses.sum(.., false)?,
        _ => losses,
    })
}
