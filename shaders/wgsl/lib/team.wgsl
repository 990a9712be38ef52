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
