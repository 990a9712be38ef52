// What the kernels that slide a window over channels-last images share. x is [batch, rows, columns,
// channels], and out is [pixels, channels]. An operand of the epilogue is like either, or is [channels].

// The image, the row and the column of a result.
fn locate(pixel: u32) -> vec3u {
    let line = pixel / params.columns;
    return vec3u(line / params.rows, line % params.rows, pixel % params.columns);
}

// The row and the column of x under a tap. Those in the padding before it wrap around.
fn tap_at(place: vec2u, tap: vec2u) -> vec2u {
    let stride = vec2u(params.down_stride, params.across_stride);
    let dilation = vec2u(params.down_dilation, params.across_dilation);
    return place * stride + tap * dilation - vec2u(params.down_padding, params.across_padding);
}

fn is_inside(at: vec2u) -> bool {
    return at.x < params.down_length && at.y < params.across_length;
}

// What the epilogue reads for four channels of a pixel.
struct Terms {
#for _ in ranks
    operand{{ loop.index0 }}: operand{{ loop.index0 }}_raw,
#else
    nothing: u32,
#endfor
}

fn fetch_operands(pixel: u32, quad: u32) -> Terms {
    let at = locate(pixel);
    return Terms(
#for rank in ranks
        fetch_operand{{ loop.index0 }}({{ {1: "", 2: "pixel, ", 4: "at.x, at.y, at.z, "}[rank] }}quad),
#endfor
    );
}

fn finish_pixel(pixel: u32, quad: u32, sums: vec4f, terms: Terms) {
#if has_epilogue
#for _ in ranks
    let operand{{ loop.index0 }} = decode_operand{{ loop.index0 }}(terms.operand{{ loop.index0 }});
#endfor
    store_out(pixel, quad, vec4f(
#for lane in "xyzw"
        evaluate({% for _ in ranks %}operand{{ loop.index0 }}.{{ lane }}, {% endfor %}sums.{{ lane }}),
#endfor
    ));
#else
    store_out(pixel, quad, sums);
#endif
}
