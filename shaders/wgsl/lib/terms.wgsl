// Statements that evaluate the expression for group `rest` of neighbours along the last axis. They
// leave its coordinates in `c0`, `c1` and so on, its values in `term0` and so on, and those of
// its side outputs in `side1_0` and so on.
#for axis in range(1, rank) | reverse
    let c{{ axis }} = rest % params.length{{ axis }};
    rest /= params.length{{ axis }};
#endfor
    let c0 = rest;
#set at = range(rank) | map("string") | join(", c")
#for argument in arguments
#if argument.counter
    let {{ argument.name }} = params.{{ argument.name }}_offset
#for axis in range(rank)
        + c{{ axis }} * params.{{ argument.name }}_stride{{ axis }}{{ " * 4u" if loop.last and lanes == 4 }}
#endfor
#if lanes == 4
        + vec4u(0u, 1u, 2u, 3u) * params.{{ argument.name }}_stride{{ rank - 1 }}
#endif
    ;
#else
    let {{ argument.name }} = load_{{ argument.name }}(c{{ at }});
#endif
#endfor
#for lane in {1: [""], 4: [".x", ".y", ".z", ".w"], 8: ["[0].x", "[0].y", "[0].z", "[0].w", "[1].x", "[1].y", "[1].z", "[1].w"]}[lanes]
    let term{{ loop.index0 }} = evaluate({% for argument in arguments %}{{ argument.name }}{{ lane }}, {% endfor %});
#set place = loop.index0
#for side in sides
    let side{{ loop.index }}_{{ place }} = side{{ loop.index }};
#endfor
#endfor
