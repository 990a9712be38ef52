//! Values as Python prints them, since some templates print a tool call with no `tojson`.

use std::fmt::{self, Write as _};
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};

/// A template's view of JSON, whose lists and objects print as Python's lists and dicts.
pub(super) fn from_json(json: serde_json::Value) -> Value {
    let container = match json {
        serde_json::Value::Array(items) => Value::from_iter(items.into_iter().map(from_json)),
        serde_json::Value::Object(fields) => {
            Value::from_iter(fields.into_iter().map(|(key, value)| (key, from_json(value))))
        }
        scalar => return Value::from_serialize(scalar),
    };
    Value::from_object(Container(container))
}

/// Python's `str`.
pub(super) fn string(value: &Value) -> String {
    if value.kind() == ValueKind::Number && !value.is_integer() {
        return f64::try_from(value.clone()).map_or_else(|_| value.to_string(), float);
    }
    value.to_string()
}

/// Python turns to an exponent where Rust does, but gives it a sign and two digits.
pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}");
    let Some((digits, exponent)) = text.split_once('e') else { return text };
    match exponent.strip_prefix('-') {
        Some(exponent) => format!("{digits}e-{exponent:0>2}"),
        None => format!("{digits}e+{exponent:0>2}"),
    }
}

#[derive(Debug)]
struct Container(Value);

impl Container {
    fn is_dict(&self) -> bool {
        self.0.kind() == ValueKind::Map
    }
}

impl Object for Container {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.is_dict() { ObjectRepr::Map } else { ObjectRepr::Seq }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.as_object()?.get_value(key)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.0.as_object().map_or(Enumerator::Empty, |inner| inner.enumerate())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char(if self.is_dict() { '{' } else { '[' })?;
        for (index, item) in self.0.try_iter().into_iter().flatten().enumerate() {
            f.write_str(if index == 0 { "" } else { ", " })?;
            write_item(f, &item)?;
            if self.is_dict() {
                f.write_str(": ")?;
                write_item(f, &self.get_value(&item).unwrap_or_default())?;
            }
        }
        f.write_char(if self.is_dict() { '}' } else { ']' })
    }
}

/// Python's `repr`.
fn write_item(f: &mut fmt::Formatter<'_>, item: &Value) -> fmt::Result {
    let Some(text) = item.as_str() else { return f.write_str(&string(item)) };
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    f.write_char(quote)?;
    for character in text.chars() {
        match (character, u32::from(character)) {
            ('\\' | '\n' | '\r' | '\t', _) => write!(f, "{}", character.escape_default()),
            _ if character == quote => write!(f, "\\{quote}"),
            (' '..='~', _) => f.write_char(character),
            _ if is_printable(character) => f.write_char(character),
            (_, code @ ..0x100) => write!(f, "\\x{code:02x}"),
            (_, code @ ..0x1_0000) => write!(f, "\\u{code:04x}"),
            (_, code) => write!(f, "\\U{code:08x}"),
        }?;
    }
    f.write_char(quote)
}

/// Rust escapes the characters that Python does, and a combining mark too if it comes first.
fn is_printable(character: char) -> bool {
    format!(" {character}").escape_debug().count() == 2
}
