// Where a row of a batch stands in its sequence, from `past` and the step's offset, in a form that cannot wrap.

// Whether no token came before these, so that the state is zeros.
fn starts_afresh(batch: u32) -> bool {
    return load_past(batch) <= -params.offset;
}

// The tokens before position 0.
fn padding_of(batch: u32) -> u32 {
    let before = bitcast<u32>(-params.offset) - bitcast<u32>(load_past(batch));
    return select(0u, min(before, params.tokens), starts_afresh(batch));
}
