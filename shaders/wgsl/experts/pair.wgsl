    // The start of `run`, for a kernel whose workgroup takes one pair.
    let pair = group / params.blocks;
    let token = pair / params.choices;
    let choice = pair % params.choices;
    // An id below the base wraps to a number above any expert.
    let expert = bitcast<u32>(load_ids(token, choice)) - params.base;
    if expert >= params.experts && params.keep_missing != 0u {
        return;
    }
