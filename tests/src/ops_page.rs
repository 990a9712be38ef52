//! Makes `docs/ops.md` from the plans that each backend is given. That needs no device.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Arc;
use std::{env, fs};

use heapwise_backend::{Plan, Step};
use heapwise_core::{DType, DeviceInfo, DeviceKind};

use crate::Tier;
use crate::case::{Case, Check};
use crate::wrappers::Recorder;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/ops.md");
const COLUMNS: [&str; 3] = ["cuda", "vulkan, wgpu", "cpu"];

/// The dtypes that the page calls by one word.
const GROUPS: [(&str, &[&str]); 4] = [
    ("floats", &["f32", "f16", "bf16"]),
    ("integers", &["i64", "i32", "u32", "i16", "u16", "i8", "u8"]),
    ("bool", &["bool"]),
    ("quantised", &["quantised"]),
];

/// Holds one backend's column of the page to its `supports`. With `HEAPWISE_BLESS` set, it writes it.
///
/// # Panics
///
/// If the page is out of date.
pub fn check_ops_page(column: &str, supports: impl Fn(&Step) -> bool + Send + Sync + 'static) {
    let kind = if column == "cpu" { DeviceKind::Cpu } else { DeviceKind::Discrete };
    let column = COLUMNS.iter().position(|own| *own == column).expect("it is one of the columns");
    let page = fs::read_to_string(PAGE).expect("the page can be read");
    let (prose, table) = page.split_once("| Op |").expect("the page has its table");
    let rows = table.lines().skip(2).map(|row| Vec::from_iter(row.split('|').map(str::trim)));
    let rows = BTreeMap::from_iter(rows.map(|cells| (cells[1].trim_matches('`'), cells)));

    let mut fresh =
        format!("{prose}| Op | Dtypes | {} |\n|---|---|---|---|---|\n", COLUMNS.join(" | "));
    let usual = usual_plans(kind, supports);
    for (op, dtypes) in dtypes() {
        let mut cells = [3, 4, 5].map(|at| rows.get(op).map_or("", |cells| cells[at]));
        cells[column] = &usual[op];
        _ = writeln!(fresh, "| `{op}` | {dtypes} | {} |", cells.join(" | "));
    }
    if env::var_os("HEAPWISE_BLESS").is_some() {
        return fs::write(PAGE, fresh).expect("the page can be written");
    }
    assert!(
        page.lines().eq(fresh.lines()),
        "docs/ops.md is out of date; run `HEAPWISE_BLESS=1 cargo test --workspace the_ops_page`"
    );
}

/// Those of the first operand, for each op.
fn dtypes() -> BTreeMap<&'static str, String> {
    let mut found: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
    for case in Case::list(Tier::Full) {
        let dtype = case.name.rsplit("::").nth(1).and_then(|types| types.split('_').next());
        if let Some((op, dtype)) = case.op.zip(dtype) {
            let is_packed = DType::QUANTIZED.iter().any(|own| own.name().starts_with(dtype));
            found.entry(op).or_default().insert(if is_packed { "quantised" } else { dtype }.into());
        }
    }
    let words = |found: &BTreeSet<String>| {
        let of_groups = GROUPS.iter().flat_map(|&(word, group)| {
            let present = Vec::from_iter(group.iter().copied().filter(|own| found.contains(*own)));
            if present == group { vec![word] } else { present }
        });
        Vec::from_iter(of_groups).join(", ")
    };
    found.iter().map(|(op, found)| (*op, words(found))).collect()
}

/// What the first small row of each op runs as, in f32 if it takes that. Its longest plan is the op's own.
fn usual_plans(
    kind: DeviceKind,
    supports: impl Fn(&Step) -> bool + Send + Sync + 'static,
) -> BTreeMap<&'static str, String> {
    let info = DeviceInfo::new("none", 0, "no device".into(), kind);
    let recorder = Arc::new(Recorder::new(info, supports));
    // Only small rows have this mode.
    let mut cases = Case::list(Tier::Exhaustive);
    cases.retain(|case| case.name.ends_with("::offset"));
    let dtypes = |case: &Case| if case.op == Some("astype") { "::f32_f16::" } else { "::f32::" };
    cases.sort_by_key(|case| !case.name.contains(dtypes(case)));
    let mut usual = BTreeMap::new();
    for case in cases {
        if let (Some(op), Check::Experiment(experiment)) = (case.op, case.check) {
            usual.entry(op).or_insert_with(|| {
                experiment
                    .eager()
                    .rehearse(recorder.clone())
                    .unwrap_or_else(|error| panic!("{}: {error}", case.name));
                describe(recorder.take_plans().into_iter().max_by_key(|plan| plan.steps.len()))
            });
        }
    }
    usual
}

fn describe(plan: Option<Plan>) -> String {
    match plan.as_ref().map_or(&[][..], |plan| &plan.steps) {
        [] => "View".into(),
        [_] => "Kernel".into(),
        steps => {
            let names = BTreeSet::from_iter(steps.iter().map(Step::name));
            format!("Decomposed: {}", Vec::from_iter(names).join(", "))
        }
    }
}
