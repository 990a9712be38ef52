// worst: y[i] = something that the specs leave to the device, for the numbers in x.

struct Constants { scale: f32, count: u32 }

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
var<immediate> constants: Constants;

@compute @workgroup_size(64)
fn worst(@builtin(global_invocation_id) id: vec3u) {
    if id.x == 0u && constants.count == 6u {
        y[0] = f32(x[0] == x[0]);
        y[1] = max(x[1], constants.scale);
        y[2] = unpack2x16float(bitcast<u32>(x[2])).x;
        y[3] = f32(pack2x16float(vec2f(x[3], 0.0)));
        y[4] = x[4] * 0x1p100f;
        y[5] = f32(x[5] < constants.scale) + x[5] * x[5];
    }
}
