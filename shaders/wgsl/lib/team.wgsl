// Defines `name(value, thread)`, which combines the values of a team of neighbouring threads and
// gives the result to each of them. The whole workgroup must call it. Near neighbours exchange by
// shuffles that stay inside the smallest subgroup, and the others through workgroup memory.
#macro team_reduce(name, type, combine, team)
#if team.rounds
var<workgroup> {{ name }}_parts: array<{{ type }}, THREADS>;
#endif

fn {{ name }}(value: {{ type }}, thread: u32) -> {{ type }} {
    var result = value;
#for distance in team.shuffles
    result = {{ combine }}(result, subgroupShuffleXor(result, {{ distance }}u));
#endfor
#for distance, count in team.rounds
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

#macro team_sum(type, team)
fn add(a: {{ type }}, b: {{ type }}) -> {{ type }} {
    return a + b;
}
{{ team_reduce("team_sum", type, "add", team) }}
#endmacro

// The statements that add up several variables over a team, for its first thread alone, and their
// memory. That takes one barrier a round for them all. A kernel may run them once.
#macro lead_sums(variables, team)
#for distance in team.shuffles
#for name, _ in variables
    {{ name }} += subgroupShuffleXor({{ name }}, {{ distance }}u);
#endfor
#endfor
#for distance, count in team.rounds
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

#macro lead_memory(variables, team)
#for distance, _ in team.rounds
#for name, type in variables
var<workgroup> {{ name }}_by{{ distance }}: array<{{ type }}, THREADS / {{ distance }}u>;
#endfor
#endfor
#endmacro
