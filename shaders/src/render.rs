//! Writes a shader's WGSL from the templates in `wgsl/`.
//!
//! WGSL has no generics, includes or unrolling, so the kernels are Jinja templates in which a line
//! that starts with `#` is a statement.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, Value, context};

use crate::launch::{Operand, Shader};
use crate::{Arithmetic, Capabilities, Code, MatrixShape, Module, ModuleKey, ParamsPath};

macro_rules! templates {
    ($($name:literal,)*) => {
        &[$((concat!($name, ".wgsl"), include_str!(concat!("../wgsl/", $name, ".wgsl"))),)*]
    };
}

const TEMPLATES: &[(&str, &str)] = templates![
    "attention/common",
    "attention/cooperative",
    "attention/gradient",
    "attention/merge",
    "attention/rope_split",
    "attention/split",
    "attention/tiled",
    "delta_rule/chunks",
    "delta_rule/common",
    "delta_rule/recurrent",
    "experts/common",
    "experts/cooperative",
    "experts/integers",
    "experts/matvec",
    "experts/pair",
    "experts/route",
    "experts/sort",
    "experts/tiled",
    "fused/causal_convolution",
    "fused/depthwise",
    "fused/normalize",
    "fused/prefix_scan",
    "fused/resample",
    "fused/copy_rows",
    "fused/rope",
    "fused/sample",
    "fused/segment_sum",
    "fused/sort",
    "lib/blocks",
    "lib/finite",
    "lib/formats",
    "lib/grid",
    "lib/expr",
    "lib/halves",
    "lib/i64",
    "lib/integers",
    "lib/intrinsics",
    "lib/math",
    "lib/module",
    "lib/operand",
    "lib/padding",
    "lib/planes",
    "lib/rotary",
    "lib/reduction_group",
    "lib/skinny",
    "lib/spans",
    "lib/terms",
    "lib/thread",
    "lib/windows",
    "primitives/gather",
    "primitives/grid_points",
    "primitives/map",
    "primitives/reduce",
    "primitives/scatter",
    "primitives/write_rows",
    "matmul/common",
    "matmul/cooperative",
    "matmul/implicit",
    "matmul/integers",
    "matmul/matvec",
    "matmul/skinny",
    "matmul/tiled",
];

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    let syntax = SyntaxConfig::builder().line_statement_prefix("#").build();
    environment.set_syntax(syntax.expect("the prefix is no other delimiter"));
    environment.set_keep_trailing_newline(true);
    for (name, source) in TEMPLATES {
        environment.add_template(name, source).expect("the templates are well formed");
    }
    environment
});

pub(crate) fn render(capabilities: &Capabilities, shader: &Shader) -> Module {
    let params_bytes = (4 * shader.params.len() as u32).next_multiple_of(16);
    let immediate = params_bytes <= capabilities.immediate_bytes;
    let params = shader.params.iter().map(|(name, wgsl_type)| Value::from_iter([name, *wgsl_type]));
    let operands = shader.operands.iter().enumerate().map(|(i, operand)| operand.describe(i));
    let arithmetic = match capabilities.arithmetic {
        Arithmetic::ExactF16 if !shader.operands.iter().any(Operand::has_f16) => {
            Arithmetic::Unspecified
        }
        arithmetic => arithmetic,
    };
    // Every API with cooperative matrices numbers its subgroups.
    let subgroup_ids = capabilities.subgroup_ids || shader.matrices.is_some();
    let fixed_size = capabilities.subgroups.filter(|sizes| sizes.min == sizes.max);
    let frame = [
        ("kernel", format!("{}.wgsl", shader.kernel).into()),
        ("threads", shader.threads.into()),
        ("subgroups", shader.subgroups.into()),
        ("subgroup_ids", subgroup_ids.into()),
        ("subgroup", fixed_size.map(|sizes| sizes.min).into()),
        ("exact_f16", (arithmetic == Arithmetic::ExactF16).into()),
        (
            "matrices",
            shader.matrices.map(|MatrixShape { m, n, k, .. }| context! { m, n, k }).into(),
        ),
        ("browser", capabilities.browser.into()),
        ("immediate", immediate.into()),
        ("params", params.collect()),
        ("operands", operands.collect()),
    ];
    let variables: Value = frame.into_iter().chain(shader.settings.iter().cloned()).collect();
    let source = ENVIRONMENT
        .get_template("lib/module.wgsl")
        .and_then(|template| template.render(variables))
        .expect("a launcher sets the variables of its template");
    Module {
        key: Some(key(&source)),
        name: shader.kernel,
        code: Code::Trusted(source),
        entry: "main".into(),
        writes: shader.operands.iter().map(|operand| operand.writes).collect(),
        params: if immediate { ParamsPath::Immediate } else { ParamsPath::Uniform },
        params_bytes,
        uses_subgroups: shader.subgroups,
        matrices: shader.matrices,
        arithmetic,
    }
}

fn key(source: &str) -> ModuleKey {
    let half = |salt: u8| {
        let mut hasher = DefaultHasher::new();
        (salt, source).hash(&mut hasher);
        u128::from(hasher.finish())
    };
    ModuleKey(half(0) << 64 | half(1))
}
