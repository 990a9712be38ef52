//! Whole turns, with tool calls and the like, in a chat template.

use heapwise::formats::read_json;
use heapwise_models::{ChatTemplate, Message, Result};
use serde_json::{Value, json};

use crate::fixtures::{assert_error, path};

fn render(source: &str, messages: &[Message]) -> Result<String> {
    ChatTemplate::from_json("{}", Some(source))?.unwrap().render(messages)
}

#[test]
fn a_template_sees_whole_turns_as_it_does_in_transformers() {
    let expected: Value = read_json(path("template-cases.json")).unwrap();
    let turns = expected["messages"].as_array().unwrap().iter().cloned();
    let messages = turns.map(Message::try_from).collect::<Result<Vec<_>>>().unwrap();
    for (source, text) in expected["cases"].as_object().unwrap() {
        assert_eq!(render(source, &messages).unwrap(), *text, "{source}");
    }
}

#[test]
fn the_role_and_the_content_can_be_read_and_changed() {
    let plain = Message::try_from(json!({"role": "user", "content": "Hi"})).unwrap();
    assert_eq!(plain, Message::new("user", "Hi"));

    let mut message = Message::try_from(json!({"name": "ann", "role": "user"})).unwrap();
    assert_eq!((&*message.role, &*message.content), ("user", ""));
    message.role = "tool".into();
    message.content = "4".into();
    assert_eq!(json!(message), json!({"name": "ann", "role": "tool", "content": "4"}));
}

#[test]
fn what_is_no_turn_is_refused() {
    assert_error(Message::try_from(json!("Hi")), &["not an object"]);
    assert_error(Message::try_from(json!({"content": "Hi"})), &["no role"]);
    assert_error(Message::try_from(json!({"role": 1})), &["no role"]);
    let deep = (0..200).fold(json!(0), |inner, _| Value::Array(vec![inner]));
    assert_error(Message::try_from(json!({"role": "user", "content": deep})), &["128 deep"]);
}

#[test]
fn a_conversation_or_its_rendering_may_not_pass_the_limit_for_text() {
    let (limit, long) = (&["16 MiB", "shorten"], "a".repeat(6 << 20));
    let call = Message::try_from(json!({"role": "assistant", "tool_calls": [{"id": long}]}));
    let messages = [Message::new("user", &long), Message::new("user", &long), call.unwrap()];
    assert_eq!(render("{{ messages[1].content }}", &messages[..2]).unwrap().len(), long.len());
    assert_error(render("", &messages), limit);
    let repeats = "{% for _ in range(9999) %}{{ messages[0].content }}{% endfor %}";
    assert_error(render(repeats, &messages[..1]), limit);
}
