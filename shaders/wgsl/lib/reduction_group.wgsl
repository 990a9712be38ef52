// Defines `name(value, thread)`, which combines the values of a reduction group of neighbouring threads and
// gives the result to each of them. The whole workgroup must call it. Near neighbours exchange by
// shuffles that stay inside the smallest subgroup, and the others through workgroup memory.
#macro group_reduce(name, type, combine, reduction_group)
#if reduction_group.rounds
var<workgroup> {{ name }}_parts: array<{{ type }}, THREADS>;
#endif

fn {{ name }}(value: {{ type }}, thread: u32) -> {{ type }} {
    var result = value;
#for distance in reduction_group.shuffles
    result = {{ combine }}(result, subgroupShuffleXor(result, {{ distance }}u));
#endfor
#for distance, count in reduction_group.rounds
    {
        {{ name }}_parts[thread] = result;
        workgroupBarrier();
        let first = thread & ~{{ (count - 1) * distance }}u;
        result = {{ name }}_parts[first];
#for i in range(1, count)
        result = {{ combine }}(result, {{ name }}_parts[first + {{ i * distance }}u]);
#endfor
        workgroupBarrier();
    }
#endfor
    return result;
}
#endmacro

#macro group_sum(type, reduction_group)
fn add(a: {{ type }}, b: {{ type }}) -> {{ type }} {
    return a + b;
}
{{ group_reduce("group_sum", type, "add", reduction_group) }}
#endmacro

// The statements that add up several variables over a reduction group, for its first thread alone, and their
// memory. That takes one barrier a round for them all. A kernel may run them once.
#macro lead_sums(variables, reduction_group)
#for distance in reduction_group.shuffles
#for name, _ in variables
    {{ name }} += subgroupShuffleXor({{ name }}, {{ distance }}u);
#endfor
#endfor
#for distance, count in reduction_group.rounds
    if thread % {{ distance }}u == 0u {
#for name, _ in variables
        {{ name }}_by{{ distance }}[thread / {{ distance }}u] = {{ name }};
#endfor
    }
    workgroupBarrier();
    if thread % {{ count * distance }}u == 0u {
#for name, _ in variables
#for i in range(1, count)
        {{ name }} += {{ name }}_by{{ distance }}[thread / {{ distance }}u + {{ i }}u];
#endfor
#endfor
    }
#endfor
#endmacro

#macro lead_memory(variables, reduction_group)
#for distance, _ in reduction_group.rounds
#for name, type in variables
var<workgroup> {{ name }}_by{{ distance }}: array<{{ type }}, THREADS / {{ distance }}u>;
#endfor
#endfor
#endmacro
