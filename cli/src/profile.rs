//! `--profile`: each kernel's time as a table on standard error, and as a trace for Perfetto.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use heapwise::KernelTime;
use serde_json::{Value, json};

use crate::error::Result;
use crate::terminal;

/// The kernels of one device or one benchmark, under its name.
pub type Track = (String, Vec<KernelTime>);

pub fn show(tracks: &[Track], path: &Path) -> Result<()> {
    tracks.iter().filter(|(_, kernels)| !kernels.is_empty()).for_each(print_table);
    let events = tracks.iter().enumerate().flat_map(|(at, track)| events(at + 1, track));
    let events = Vec::from_iter(events.map(|event| event.to_string())).join(",\n");
    terminal::save(path, &format!("[{events}]\n"))?;
    terminal::note(format_args!("\nopen {} in Perfetto to see the trace", path.display()));
    Ok(())
}

fn print_table((name, kernels): &Track) {
    let mut sums = BTreeMap::<_, (u32, Duration)>::new();
    for KernelTime { step, kernel, inputs, duration, .. } in kernels {
        let (calls, time) = sums.entry((step, kernel, inputs)).or_default();
        (*calls, *time) = (*calls + 1, *time + *duration);
    }
    let total: Duration = sums.values().map(|(_, time)| time).sum();
    let mut rows = Vec::from_iter(sums);
    rows.sort_by_key(|(_, (_, time))| Reverse(*time));
    terminal::note(format_args!("\n{name}: {total:.2?} in {} kernels", kernels.len()));
    terminal::note(" share   calls   µs each  step        kernel                inputs");
    for ((step, kernel, inputs), (calls, time)) in rows {
        let (share, each) = (100.0 * time.div_duration_f64(total), microseconds(time / calls));
        terminal::note(format_args!(
            "{share:>5.1}%{calls:>8}{each:>10.1}  {step:<11} {kernel:<21} {inputs}"
        ));
    }
}

/// In the Trace Event Format, with the track as a thread.
fn events(thread: usize, (name, kernels): &Track) -> impl Iterator<Item = Value> {
    let title =
        json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": thread, "args": {"name": name}});
    [title].into_iter().chain(kernels.iter().map(move |time| {
        json!({
            "ph": "X", "name": time.kernel, "cat": time.step, "pid": 1, "tid": thread,
            "ts": microseconds(time.start), "dur": microseconds(time.duration),
            "args": {"inputs": time.inputs},
        })
    }))
}

fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}
