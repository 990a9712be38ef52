//! Division with a remainder, and shifts, for every pair of operands.

use heapwise_backend::{BinaryOp, Scalar, UnaryOp};

use super::ExprRef;

/// A quotient, and what is left over.
pub struct Division<'a> {
    pub quotient: ExprRef<'a>,
    pub remainder: ExprRef<'a>,
}

impl<'a> ExprRef<'a> {
    /// The quotient rounds towards zero. Integers give 0 and 0 for a divisor of 0.
    pub fn divide_truncating(self, divisor: Self) -> Division<'a> {
        if self.scalar == Scalar::F32 {
            let remainder = self.binary(BinaryOp::Rem, divisor);
            let whole = ((self - remainder) / divisor).unary(UnaryOp::RoundEven);
            let quotient =
                whole.unless(remainder.is_nan(), self / divisor).copy_sign(self / divisor);
            return Division { quotient, remainder };
        }
        // The least number over -1 would trap, so -1 is set aside with 0.
        let (is_zero, negates) = (divisor.equals(0), divisor.less(0) & divisor.equals(-1));
        let safe = divisor.unless(is_zero | negates, 1);
        let plain = self / safe;
        Division {
            quotient: plain.unless(negates, -self).unless(is_zero, 0),
            remainder: self - plain * safe,
        }
    }

    /// The quotient rounds down, and the remainder has the sign of the divisor.
    pub fn divide_flooring(self, divisor: Self) -> Division<'a> {
        let Division { quotient, remainder } = self.divide_truncating(divisor);
        let overshot =
            (remainder.less(0) & divisor.greater(0)) | (remainder.greater(0) & divisor.less(0));
        let remainder = remainder.unless(overshot, remainder + divisor);
        Division {
            quotient: quotient.unless(overshot, quotient - 1),
            remainder: if self.scalar == Scalar::F32 {
                remainder.copy_sign(divisor)
            } else {
                remainder
            },
        }
    }

    /// A count that is negative or past the width moves every bit out.
    pub fn shift(self, op: BinaryOp, count: Self) -> Self {
        let width = if self.scalar == Scalar::I64 { 64 } else { 32 };
        let moved = self.binary(op, count & (width - 1));
        let emptied = match op {
            BinaryOp::ShiftRight if self.scalar != Scalar::U32 => self >> (width - 1),
            _ => self.number(0),
        };
        moved.unless(count.less(0) | count.greater(width - 1), emptied)
    }
}
