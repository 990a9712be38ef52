// sort: brings the pairs of each expert together, and deals them out in tiles
//
// `order` gets the pairs. Each row of `tiles` gets an expert, its first place in `order`, and how many
// it has there: at most TILE, and 0 if the row is spare. Ids that name no expert count as one past the
// last, unless they are to be left alone.
//
// Tiling: one workgroup, which sorts by counting. The order within an expert may vary, and no result
// depends on it.
const TILE = {{ tile }}u;

var<workgroup> counts: array<atomic<u32>, {{ capacity }}>;
var<workgroup> cursors: array<atomic<u32>, {{ capacity }}>;
var<workgroup> used_tiles: u32;

fn expert_of(pair: u32) -> u32 {
    let id = load_ids(pair / params.choices, pair % params.choices);
    return min(bitcast<u32>(id) - params.base, params.experts);
}

fn run(group: u32, thread: u32) {
    let groups = params.experts + 1u - params.keep_missing;
    for (var expert = thread; expert <= params.experts; expert += THREADS) {
        atomicStore(&counts[expert], 0u);
    }
    workgroupBarrier();
    for (var pair = thread; pair < params.pairs; pair += THREADS) {
        atomicAdd(&counts[expert_of(pair)], 1u);
    }
    workgroupBarrier();
    for (var expert = thread; expert < groups; expert += THREADS) {
        var place = 0u;
        var tile = 0u;
        for (var earlier = 0u; earlier < expert; earlier++) {
            let count = atomicLoad(&counts[earlier]);
            place += count;
            tile += (count + TILE - 1u) / TILE;
        }
        atomicStore(&cursors[expert], place);
        let count = atomicLoad(&counts[expert]);
        for (var first = 0u; first < count; first += TILE) {
            store_tiles(tile, 0u, vec4u(expert, place + first, min(TILE, count - first), 0u));
            tile++;
        }
        if expert + 1u == groups {
            used_tiles = tile;
        }
    }
    workgroupBarrier();
    for (var tile = used_tiles + thread; tile < params.most_tiles; tile += THREADS) {
        store_tiles(tile, 0u, vec4u());
    }
    for (var pair = thread; pair < params.pairs; pair += THREADS) {
        let expert = expert_of(pair);
        if expert < groups {
            store_order(atomicAdd(&cursors[expert], 1u), pair);
        }
    }
}
