//! The Helm chart's values: their names, types, choices and defaults.

use serde_json::Value;
use twinat_lab::recording::{ARROW, Facts, source_file};

#[test]
fn the_chart_keeps_its_values() {
    let read = |name: &str| -> Value {
        let text = std::fs::read_to_string(source_file(&format!("deploy/chart/{name}"))).unwrap();
        serde_saphyr::from_str(&text).unwrap()
    };
    let mut facts = Facts::default();
    add_schema(&mut facts, "schema ", &read("values.schema.json"));
    for name in ["values.yaml", "values-seed.yaml", "values-shoot.yaml"] {
        add_defaults(&mut facts, &format!("{name} "), &read(name));
    }
    facts.assert_as_released("chart.txt");
}

fn add_schema(facts: &mut Facts, path: &str, schema: &Value) {
    for keyword in ["type", "enum", "$ref", "pattern", "minimum", "maximum"] {
        let Some(allowed) = schema.get(keyword) else { continue };
        for choice in allowed.as_array().map_or(std::slice::from_ref(allowed), Vec::as_slice) {
            facts.add(format!("{path} {keyword} {choice}"));
        }
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        add_schema(facts, &format!("{path}.{name}"), property);
    }
    if let Some(items) = schema.get("items") {
        add_schema(facts, &format!("{path}[]"), items);
    }
}

fn add_defaults(facts: &mut Facts, path: &str, value: &Value) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| add_defaults(facts, &format!("{path}.{name}"), field));
        }
        _ => facts.add(format!("{path}{ARROW}{value}")),
    }
}
