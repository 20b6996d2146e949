//! The GraphQL schema, commands, flags and config keys of release 0.1.0, which may only grow.
//! Never edit the files that these tests read.

use std::collections::{BTreeMap, BTreeSet};

use graphql_parser::schema::{Definition, InputValue, Type, TypeDefinition, parse_schema};

use crate::support::{Home, assert_mentions, stderr, stdout};

/// Each type, field, argument and enum value of a schema, with whether a client is obliged to send it.
fn schema_items(sdl: &str) -> BTreeMap<String, bool> {
    let input = |owner: &str, input: &InputValue<String>| {
        let is_required = matches!(input.value_type, Type::NonNullType(_)) && input.default_value.is_none();
        (format!("{owner}({}: {} = {:?})", input.name, input.value_type, input.default_value), is_required)
    };
    let mut items = BTreeMap::new();
    for definition in parse_schema::<String>(sdl).unwrap().definitions {
        match definition {
            Definition::TypeDefinition(TypeDefinition::Object(object)) => {
                for field in &object.fields {
                    let owner = format!("{}.{}", object.name, field.name);
                    items.extend(field.arguments.iter().map(|argument| input(&owner, argument)));
                    items.extend([(format!("{owner}: {}", field.field_type), false), (owner, false)]);
                }
            }
            Definition::TypeDefinition(TypeDefinition::InputObject(object)) => {
                items.extend(object.fields.iter().map(|field| input(&object.name, field)));
                items.insert(object.name, false);
            }
            Definition::TypeDefinition(TypeDefinition::Enum(choice)) => {
                items.extend(choice.values.iter().map(|value| (format!("{}.{}", choice.name, value.name), false)));
            }
            Definition::TypeDefinition(TypeDefinition::Scalar(scalar)) => _ = items.insert(scalar.name, false),
            _ => {}
        }
    }
    items
}

/// What a client of the `released` schema would trip over in `current`.
fn schema_breaks(released: &str, current: &str) -> Vec<String> {
    let (released, current) = (schema_items(released), schema_items(current));
    let removed = released.keys().filter(|item| !current.contains_key(*item));
    let is_new_argument = |item: &str| {
        !released.contains_key(item) && item.split_once('(').is_some_and(|(owner, _)| released.contains_key(owner))
    };
    let required = current.iter().filter(|(item, is_required)| **is_required && is_new_argument(item));
    removed.chain(required.map(|(item, _)| item)).cloned().collect()
}

#[test]
fn the_graphql_schema_has_only_grown() {
    let current = Home::new().serve().get("/assets/schema.graphql", &[]).body;
    assert_eq!(schema_breaks(include_str!("schema-0.1.0.graphql"), &current), [""; 0]);
}

#[test]
fn a_removed_field_a_changed_type_and_a_new_required_argument_are_breaks() {
    let breaks = |current| schema_breaks("type Q { a(x: Int): Int! }", current).len();
    assert_eq!(breaks("type Q { a(x: Int, y: Int, z: Int! = 1): Int!, b(y: Int!): Int }"), 0);
    for broken in ["type Q { b: Int }", "type Q { a(x: Int): Int }", "type Q { a(x: Int, y: Int!): Int! }"] {
        assert_ne!(breaks(broken), 0, "{broken}");
    }
}

/// The flags and positional arguments that a command's help lists.
fn arguments_in(help: &str) -> BTreeSet<&str> {
    let lines = help.lines().map(str::trim).filter(|line| line.starts_with(['-', '<', '[']));
    let spellings = lines.filter_map(|line| line.split("  ").next()).flat_map(|spelling| spelling.split([' ', ',']));
    // An argument that may be given several times also works once.
    spellings.filter(|word| !word.is_empty()).flat_map(|word| [word, word.trim_end_matches("...")]).collect()
}

#[test]
fn the_commands_and_flags_have_only_grown() {
    let home = Home::new();
    for line in include_str!("commands-0.1.0.txt").lines() {
        let (command, released) = line.split_once(':').unwrap();
        let output = home.run(&command.split(' ').skip(1).chain(["-h"]).collect::<Vec<_>>());
        let help = stdout(&output);
        assert_mentions(&help, &[&format!("Usage: {command}")]);
        let current = arguments_in(&help);
        let removed: Vec<_> = released.split_whitespace().filter(|argument| !current.contains(argument)).collect();
        assert_eq!(removed, [""; 0], "{command}");
    }
}

#[test]
fn the_config_keys_have_only_grown() {
    let home = Home::new().config(include_str!("config-0.1.0.toml"));
    home.write("clients.json", r#"{"mcpServers": {"imported": {"command": "true"}}}"#);
    home.write("child.env", "B=c\n");
    let output = home.run(&["policy", "list"]);
    assert!(output.status.success(), "{}", stderr(&output));
    assert_mentions(stdout(&output), &["all-keys", "APPROVAL_REQUIRED"]);
}
