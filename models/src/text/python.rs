//! What a template written for transformers expects of Jinja and Python.

use std::fmt::Write as _;

use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, Value, filters};

use super::{dumps, repr};

pub(super) fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |message: String| Err::<(), _>(refusal(message)));
    environment.add_function("strftime_now", strftime_now);
    environment.set_formatter(|out, _, value| Ok(out.write_str(&repr::string(value))?));
    environment.add_filter("string", repr::string);
    environment.add_filter("tojson", dumps::to_json);
    // To Jinja, a field that a turn lacks is empty.
    for name in ["length", "count"] {
        let length =
            |value: &Value| if value.is_undefined() { Ok(0) } else { filters::length(value) };
        environment.add_filter(name, length);
    }
    environment.add_filter("items", |value: &Value| {
        if value.is_undefined() {
            Ok(Value::from(Vec::<Value>::new()))
        } else {
            filters::items(value)
        }
    });
    environment.add_test("sequence", |value: &Value| {
        use ValueKind::{Map, Seq, String, Undefined};
        matches!(value.kind(), Seq | String | Map | Undefined)
    });
    // minijinja can iterate over none; Python cannot, and templates test `tools` by that.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment
}

/// Turns every line ending into `\n`, as Jinja does, and the `generation` block, which only marks
/// text for training, into one that minijinja knows.
pub(super) fn portable_source(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let rewrite = |piece: &str| {
        let tag = piece.split_once("%}").map(|(tag, _)| tag.trim_matches([' ', '-', '+']));
        match tag {
            Some("generation") => piece.replacen("generation", "if true", 1),
            Some("endgeneration") => piece.replacen("endgeneration", "endif", 1),
            _ => piece.into(),
        }
    };
    source.split_inclusive("{%").map(rewrite).collect()
}

pub(super) fn refusal(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format))
        .map_err(|_| refusal(format!("{format:?} is not a date format")))?;
    Ok(text)
}
