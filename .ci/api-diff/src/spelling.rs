//! Rewrites rustdoc's JSON so that two spellings of one thing compare equal.

use serde_json::{Value, json};

pub fn normalise(docs: &mut Value) {
    let Some(index) = docs["index"].as_object_mut() else {
        return;
    };
    let mut members: Vec<(String, Value)> = Vec::new();
    for item in index.values_mut() {
        if let Some(kind) = item.pointer_mut("/inner/struct/kind") {
            hide_private_tuple(kind);
        }
        if let Some(block) = item.pointer_mut("/inner/impl") {
            elide_lifetimes(block);
            members
                .extend(elements(&block["items"]).map(|id| (id.to_string(), block["for"].clone())));
        }
    }
    // A derived method names its type where a written one says `Self`.
    for (id, owner) in members {
        if let Some(member) = index.get_mut(&id) {
            replace(member, &owner, &json!({"generic": "Self"}));
        }
    }
}

/// A user cannot tell `struct S(Private);` from `struct S { private: Private }`.
fn hide_private_tuple(kind: &mut Value) {
    let fields = kind["tuple"].as_array();
    if fields.is_some_and(|fields| !fields.is_empty() && fields.iter().all(Value::is_null)) {
        *kind = json!({"plain": {"fields": [], "has_stripped_fields": true}});
    }
}

/// Turns `impl<'a> S<'a>` into `impl S<'_>`, if the header names `'a` nowhere else.
fn elide_lifetimes(block: &mut Value) {
    let header = block.to_string();
    let is_free = |param: &Value| {
        param["kind"]["lifetime"]["outlives"] == json!([])
            && header.matches(&param["name"].to_string()).count() == 2
    };
    let (free, kept): (Vec<_>, Vec<_>) = elements(&block["generics"]["params"])
        .cloned()
        .partition(is_free);
    block["generics"]["params"] = kept.into();
    for param in free {
        replace(block, &param["name"], &json!("'_"));
    }
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn replace(value: &mut Value, old: &Value, new: &Value) {
    match value {
        _ if value == old => *value = new.clone(),
        Value::Array(items) => items.iter_mut().for_each(|item| replace(item, old, new)),
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| replace(field, old, new)),
        _ => {}
    }
}
