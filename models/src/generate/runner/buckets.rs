//! The lengths and numbers of rows that a GPU's passes are padded to.
//!
//! A GPU takes longer to meet a new length, by planning and by loading kernels, than to run a
//! small model on it. Padding hardly costs there, since matmuls work in whole tiles.

/// The rows of a matmul's tile. Longer buckets are multiples of it.
const TILE: usize = 64;

/// The shortest bucket that holds so many tokens. Past a tile, it adds less than a tile or a quarter.
pub fn holding(tokens: usize, longest: usize) -> usize {
    let bucket = match tokens {
        ..=4 => 4,
        5..=TILE => tokens.next_power_of_two().max(16),
        _ => tokens.next_multiple_of(TILE.max(1 << (tokens - 1).ilog2() >> 2)),
    };
    bucket.min(longest)
}

/// The same for the rows of a decode step, of which a lone one has its own.
pub fn of_rows(rows: usize, batch: usize) -> usize {
    match rows {
        ..=32 => rows.next_power_of_two().min(batch),
        _ => rows.next_multiple_of(16.max(1 << (rows - 1).ilog2() >> 2)).min(batch),
    }
}

/// The same for the rows of a mixed batch. They are coarser, since each goes with every length of a chunk.
pub fn of_mixed_rows(rows: usize, batch: usize) -> usize {
    rows.next_multiple_of(if rows <= 16 { 16 } else { TILE }).min(batch)
}

/// Every bucket, the shortest first.
#[cfg(not(target_family = "wasm"))]
pub fn all(longest: usize) -> impl Iterator<Item = usize> {
    let next = move |&bucket: &usize| (bucket < longest).then(|| holding(bucket + 1, longest));
    std::iter::successors(Some(holding(1, longest)), next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_few_and_pad_little() {
        assert_eq!(Vec::from_iter(all(512)), [4, 16, 32, 64, 128, 192, 256, 320, 384, 448, 512]);
        assert_eq!(Vec::from_iter(all(20)), [4, 16, 20]);
        assert_eq!(
            [1, 3, 17, 33, 65, 129, 250].map(|rows| of_rows(rows, 252)),
            [1, 4, 32, 48, 80, 160, 252]
        );
        for tokens in 1..=5000 {
            let padding = holding(tokens, 5000) - tokens;
            assert!(padding < TILE.max(tokens / 4 + 1), "{tokens}");
        }
    }
}
