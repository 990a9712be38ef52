//! One turn of a conversation, with every field that a chat template may read.

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use crate::{Error, Result};

/// As deep as a JSON file may be.
const MAX_DEPTH: usize = 128;

/// One turn of a conversation. A turn with more than a role and a text comes from JSON:
///
/// ```
/// # use heapwise_models::Message;
/// let call = serde_json::json!({"function": {"name": "add", "arguments": {"a": 1, "b": 2}}});
/// let turn = Message::try_from(serde_json::json!({"role": "assistant", "tool_calls": [call]}))?;
/// assert_eq!(turn.role, "assistant");
/// # Ok::<(), heapwise_models::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks, such as `system`, `user`, `assistant` or `tool`.
    pub role: String,
    /// What they say. It is empty if the turn's content is a list, null or absent.
    pub content: String,
    /// Every field in its order. The strings above are moved out of it, and leave empty ones.
    fields: Map<String, Value>,
}

impl Message {
    /// Makes a message.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        let fields = Map::from_iter(["role", "content"].map(|key| (key.into(), "".into())));
        Self { role: role.into(), content: content.into(), fields }
    }

    fn all_fields(&self) -> Map<String, Value> {
        let mut fields = self.fields.clone();
        fields.insert("role".into(), self.role.as_str().into());
        if !self.content.is_empty() {
            fields.insert("content".into(), self.content.as_str().into());
        }
        fields
    }

    /// The turn as transformers hands it to a template: with no null fields, which templates do not
    /// expect, and with its reasoning under the names that they look for.
    pub(super) fn for_template(&self) -> Value {
        let mut fields = self.all_fields();
        fields.retain(|_, value| !value.is_null());
        let names = ["reasoning_content", "thinking", "reasoning"];
        let Some(reasoning) = names.into_iter().find_map(|name| fields.get(name)).cloned() else {
            return fields.into();
        };
        let first = ("thinking".into(), reasoning.clone());
        let last = ("reasoning_content".into(), reasoning);
        Map::from_iter([first].into_iter().chain(fields).chain([last])).into()
    }

    /// The bytes of its text, and one for each value in it.
    pub(super) fn size(&self) -> usize {
        self.role.len() + self.content.len() + size_of_fields(&self.fields)
    }
}

impl TryFrom<Value> for Message {
    type Error = Error;

    /// Takes an object with a `role`. The template sees all its fields that are not null.
    fn try_from(turn: Value) -> Result<Self> {
        let refuse = |problem: &str| Error::Message { problem: problem.into() };
        if nests_past(&turn, MAX_DEPTH) {
            return Err(refuse(&format!("is nested more than {MAX_DEPTH} deep")));
        }
        let Value::Object(mut fields) = turn else { return Err(refuse("is not an object")) };
        let mut take = |key: &str| match fields.get_mut(key) {
            Some(Value::String(text)) => Some(std::mem::take(text)),
            _ => None,
        };
        let role = take("role").ok_or_else(|| refuse("has no role that is a string"))?;
        let content = take("content").unwrap_or_default();
        Ok(Self { role, content, fields })
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.all_fields().serialize(serializer)
    }
}

/// As [`Message::size`], of a template's other variables, unless they are nested too deeply.
pub(super) fn size_of_variables(variables: &Map<String, Value>) -> Result<usize> {
    match variables.iter().find(|(_, value)| nests_past(value, MAX_DEPTH)) {
        Some((name, _)) => Err(Error::Request {
            problem: format!("`{name}` is nested more than {MAX_DEPTH} deep"),
        }),
        None => Ok(size_of_fields(variables)),
    }
}

fn nests_past(value: &Value, depth: usize) -> bool {
    let is_too_deep = |inner| depth == 0 || nests_past(inner, depth - 1);
    match value {
        Value::Array(items) => items.iter().any(is_too_deep),
        Value::Object(fields) => fields.values().any(is_too_deep),
        _ => false,
    }
}

fn size_of_fields(fields: &Map<String, Value>) -> usize {
    fields.iter().map(|(key, value)| key.len() + size_of_value(value)).sum()
}

fn size_of_value(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size_of_value).sum(),
        Value::Object(fields) => size_of_fields(fields),
        _ => 0,
    }
}
