//! Rewrites a shader to do the worst arithmetic that WGSL and Vulkan allow, on any device.
//!
//! - A conversion to f16 truncates, and one in either direction flushes an f16 subnormal.
//! - Products, quotients, comparisons and built-in functions flush their subnormal operands. A sum
//!   does not, since that could move it by no more than the least normal number.
//! - A comparison, `min`, `max` or `clamp` with an infinite or NaN operand gives the wrong answer.
//!   A compiler that assumes finite values may fold it to either.
//!
//! Each such expression becomes a call to a generated function.

use std::collections::HashMap;
use std::iter;

use naga::common::wgsl::TryToWgsl;
use naga::front::wgsl::parse_str;
use naga::valid::{Capabilities, FunctionInfo, ValidationFlags, Validator};
use naga::{
    Arena, BinaryOperator, Block, Expression, Function, Handle, MathFunction, Module, Range,
    Scalar, Statement, TypeInner,
};

/// The name of each operand of a generated function.
const OPERANDS: [&str; 4] = ["a", "b", "c", "d"];

/// For each rewritten expression of a function, the number of the function to call, and its operands.
type Calls = HashMap<Handle<Expression>, (usize, Vec<Handle<Expression>>)>;

/// The rewritten module, or the reason why the source is wrong.
pub(crate) fn parse(source: &str) -> Result<Module, String> {
    let plain = parse_str(source).map_err(|error| error.emit_to_string(source))?;
    let info = Validator::new(ValidationFlags::empty(), Capabilities::all())
        .validate(&plain)
        .map_err(|error| error.emit_to_string(source))?;
    let functions = plain.functions.iter().map(|(handle, function)| (function, &info[handle]));
    let entries = plain.entry_points.iter().enumerate();
    let entries = entries.map(|(at, entry)| (&entry.function, info.get_entry_point(at)));
    let mut definitions = Vec::new();
    let calls: Vec<_> = functions
        .chain(entries)
        .map(|(function, info)| find_calls(&plain, function, info, &mut definitions))
        .collect();

    // naga wants a function before its callers. The others keep their order and their handles.
    let (directives, declarations) = source.split_at(directives_end(source));
    let numbered = definitions.iter().enumerate();
    let generated: String = numbered.map(|(i, text)| format!("fn worst_{i}_{text}\n")).collect();
    let source = format!("{directives}{generated}{declarations}");
    let mut module = parse_str(&source).map_err(|error| error.emit_to_string(&source))?;
    let callees = Vec::from_iter(module.functions.iter().map(|(handle, _)| handle));
    let functions = module.functions.iter_mut().skip(definitions.len()).map(|(_, own)| own);
    let entries = module.entry_points.iter_mut().map(|entry| &mut entry.function);
    for (function, calls) in functions.chain(entries).zip(&calls) {
        insert_calls(&mut function.body, &mut function.expressions, calls, &callees);
    }
    Ok(module)
}

/// Where the `enable`, `requires` and `diagnostic` directives end.
fn directives_end(source: &str) -> usize {
    let ends =
        [("//", "\n"), ("/*", "*/"), ("enable", ";"), ("requires", ";"), ("diagnostic", ";")];
    let mut rest = source.trim_start();
    while let Some((_, after)) = ends
        .iter()
        .find(|(start, _)| rest.starts_with(start))
        .and_then(|end| rest.split_once(end.1))
    {
        rest = after.trim_start();
    }
    source.len() - rest.len()
}

/// Adds to `definitions` the functions that this one needs, each from its parameters on.
fn find_calls(
    module: &Module,
    function: &Function,
    info: &FunctionInfo,
    definitions: &mut Vec<String>,
) -> Calls {
    let type_of =
        |handle: Handle<Expression>| Numeric::of(info[handle].ty.inner_with(&module.types));
    let call = |(handle, expression): (Handle<Expression>, &Expression)| {
        let operands = match *expression {
            Expression::Binary { left, right, .. } => vec![left, right],
            Expression::As { expr, .. } => vec![expr],
            Expression::Math { arg, arg1, arg2, arg3, .. } => {
                iter::once(arg).chain(arg1).chain(arg2).chain(arg3).collect()
            }
            _ => return None,
        };
        let types: Vec<_> = operands.iter().map(|&own| type_of(own)).collect::<Option<_>>()?;
        let result = type_of(handle)?;
        let body = worst_form(expression, &types, result)?;
        let parameters = iter::zip(OPERANDS, &types).map(|(name, own)| format!("{name}: {own},"));
        let text = format!("({}) -> {result} {{ return {body}; }}", parameters.collect::<String>());
        let number = definitions.iter().position(|known| *known == text).unwrap_or_else(|| {
            definitions.push(text);
            definitions.len() - 1
        });
        Some((handle, (number, operands)))
    };
    function.expressions.iter().filter_map(call).collect()
}

/// The WGSL that takes an expression's place, if it has a worse form.
fn worst_form(expression: &Expression, types: &[Numeric], result: Numeric) -> Option<String> {
    use {BinaryOperator as Binary, MathFunction as Math};
    let first = types[0];
    let flushed = Vec::from_iter(iter::zip(OPERANDS, types).map(|(name, own)| own.flushed(name)));
    let meets_infinity = || {
        let tests = iter::zip(OPERANDS, types).map(|(name, own)| own.is_not_finite(name));
        Vec::from_iter(tests).join(" | ")
    };
    Some(match *expression {
        Expression::Math { fun: Math::Unpack2x16float, .. } => result.chopped("unpack2x16float(a)"),
        Expression::As { .. } if (first.scalar, result.scalar) == (Scalar::F16, Scalar::F32) => {
            result.chopped(&format!("{result}(a)"))
        }
        _ if first.scalar != Scalar::F32 => return None,
        Expression::As { .. } if result.scalar == Scalar::F16 => {
            format!("{result}({})", first.chopped("a"))
        }
        Expression::Binary { op, .. } => {
            let plain = flushed.join(&format!(" {} ", naga::back::binary_operation_str(op)));
            match op {
                Binary::Add | Binary::Subtract => return None,
                Binary::Multiply | Binary::Divide | Binary::Modulo => plain,
                _ => format!("({plain}) != ({})", meets_infinity()),
            }
        }
        Expression::Math { fun, .. } => {
            let (name, operands) = (fun.try_to_wgsl()?, flushed.join(", "));
            let unless_finite =
                |wrong: &str| format!("select({name}({operands}), {wrong}, {})", meets_infinity());
            match fun {
                Math::Transpose => return None,
                Math::Pack2x16float | Math::QuantizeToF16 => {
                    format!("{name}({})", first.chopped("a"))
                }
                Math::Max => unless_finite("min(a, b)"),
                Math::Min => unless_finite("max(a, b)"),
                Math::Clamp => unless_finite("a"),
                _ => format!("{name}({operands})"),
            }
        }
        _ => return None,
    })
}

/// Turns each expression of `calls` into the result of a call, at the place where it is evaluated.
fn insert_calls(
    block: &mut Block,
    expressions: &mut Arena<Expression>,
    calls: &Calls,
    callees: &[Handle<Function>],
) {
    for (mut statement, span) in std::mem::take(block).span_into_iter() {
        let inner = match &mut statement {
            Statement::Emit(range) => {
                for handle in range.clone() {
                    let Some((number, operands)) = calls.get(&handle) else {
                        block.push(Statement::Emit(Range::new_from_bounds(handle, handle)), span);
                        continue;
                    };
                    let (function, arguments) = (callees[*number], operands.clone());
                    *expressions.get_mut(handle) = Expression::CallResult(function);
                    block.push(Statement::Call { function, arguments, result: Some(handle) }, span);
                }
                continue;
            }
            Statement::Block(body) => vec![body],
            Statement::If { accept, reject, .. } => vec![accept, reject],
            Statement::Loop { body, continuing, .. } => vec![body, continuing],
            Statement::Switch { cases, .. } => cases.iter_mut().map(|own| &mut own.body).collect(),
            _ => Vec::new(),
        };
        inner.into_iter().for_each(|body| insert_calls(body, expressions, calls, callees));
        block.push(statement, span);
    }
}

/// A scalar, vector or matrix type. It displays as WGSL.
#[derive(Clone, Copy)]
struct Numeric {
    scalar: Scalar,
    rows: u8,
    columns: u8,
}

impl Numeric {
    fn of(inner: &TypeInner) -> Option<Self> {
        let (scalar, rows, columns) = match *inner {
            TypeInner::Scalar(scalar) => (scalar, 1, 1),
            TypeInner::Vector { size, scalar } => (scalar, size as u8, 1),
            TypeInner::Matrix { columns, rows, scalar } => (scalar, rows as u8, columns as u8),
            _ => return None,
        };
        scalar.try_to_wgsl().map(|_| Self { scalar, rows, columns })
    }

    /// The type of its bits.
    fn words(self) -> Self {
        Self { scalar: Scalar::U32, ..self }
    }

    /// A value of this type with a zero in place of each f32 subnormal.
    fn flushed(self, value: &str) -> String {
        match self {
            _ if self.scalar != Scalar::F32 => value.into(),
            Self { columns: 1, .. } => self.masked(value, f32::MIN_POSITIVE, u32::MAX),
            Self { columns, .. } => {
                let column = |i| Self { columns: 1, ..self }.flushed(&format!("{value}[{i}]"));
                format!("{self}({})", Vec::from_iter((0..columns).map(column)).join(", "))
            }
        }
    }

    /// Floats that are truncated to the precision of f16, and flushed below its least normal.
    fn chopped(self, value: &str) -> String {
        self.masked(value, 1.0 / 16384.0, u32::MAX << 13)
    }

    /// Keeps the bits of `mask`, or only the sign of a float whose size is below `least`.
    fn masked(self, value: &str, least: f32, mask: u32) -> String {
        let (words, least) = (self.words(), least.to_bits());
        let is_small = format!("{} < {words}({least}u)", self.exponent(value));
        let mask = format!("select({words}({mask}u), {words}(0x80000000u), {is_small})");
        format!("bitcast<{self}>(bitcast<{words}>({value}) & {mask})")
    }

    fn is_not_finite(self, value: &str) -> String {
        format!("({} == {}(0x7f800000u))", self.exponent(value), self.words())
    }

    fn exponent(self, value: &str) -> String {
        format!("(bitcast<{0}>({value}) & {0}(0x7f800000u))", self.words())
    }
}

impl std::fmt::Display for Numeric {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let scalar = self.scalar.try_to_wgsl().unwrap_or_default();
        match (self.columns, self.rows) {
            (1, 1) => f.write_str(scalar),
            (1, rows) => write!(f, "vec{rows}<{scalar}>"),
            (columns, rows) => write!(f, "mat{columns}x{rows}<{scalar}>"),
        }
    }
}
