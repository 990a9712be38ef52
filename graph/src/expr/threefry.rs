//! The counter-based generator behind every random number.

use super::ExprRef;

/// Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
/// It gives two random words for each key and counter.
pub fn threefry<'a>(key: [ExprRef<'a>; 2], counter: [ExprRef<'a>; 2]) -> [ExprRef<'a>; 2] {
    const ROTATIONS: [[i64; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1bd1_1bda];
    let [mut low, mut high] = [counter[0] + keys[0], counter[1] + keys[1]];
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            low = low + high;
            high = ((high << rotation) | (high >> (32 - rotation))) ^ low;
        }
        low = low + keys[group % 3];
        high = high + keys[(group + 1) % 3] + group as i64;
    }
    [low, high]
}
