//! The counter-based random numbers of sampling, which are the same on every backend.

/// The multipliers of [`mix`], each followed by a shift.
pub const MIX_ROUNDS: [(u32, u32); 2] = [(0x85eb_ca6b, 13), (0xc2b2_ae35, 16)];

/// Scrambles a word: the finaliser of MurmurHash3.
#[inline(always)]
pub fn mix(word: u32) -> u32 {
    MIX_ROUNDS.iter().fold(word ^ (word >> 16), |word, &(factor, shift)| {
        let product = word.wrapping_mul(factor);
        product ^ (product >> shift)
    })
}

/// A number strictly between 0 and 1 for one column, exact in `f32`.
#[inline(always)]
pub fn uniform(key: u32, column: u32) -> f32 {
    ((mix(key ^ mix(column)) >> 9) as f32 + 0.5) / (1 << 23) as f32
}
