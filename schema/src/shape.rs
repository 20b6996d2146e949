//! How much a document multiplies its input and its data, found from the document alone.

use std::collections::HashMap;

use juniper::{Definition, InputValue, Selection};
use sentinel_actors::json::Object;

use crate::scalar::Scalar;

/// What a document selects under one field.
#[derive(Clone, Copy, Default)]
pub(crate) struct Selected {
    pub fields: usize,
    /// The most times that any one field is selected, through aliases or fragments.
    pub copies: usize,
}

#[derive(Default)]
pub(crate) struct Shape {
    /// By the field's own name. For a field that is selected in several places, the largest figures.
    selected: HashMap<String, Selected>,
    variable_uses: HashMap<String, usize>,
    list_variables: Vec<String>,
    literal_bytes: usize,
    pub longest_alias: usize,
    /// About how many values the document reads of the schema itself.
    pub introspected: usize,
}

type Selections<'a> = [Selection<'a, Scalar>];

struct Walk<'a> {
    fragments: HashMap<&'a str, &'a Selections<'a>>,
    shape: Shape,
}

impl Shape {
    /// The document must be valid, which bounds the work here: it has no cycles, and few fields even when expanded.
    pub fn of(definitions: &[Definition<Scalar>], operation: Option<&str>) -> Self {
        let mut walk = Walk { fragments: HashMap::new(), shape: Self::default() };
        let mut root = None;
        for definition in definitions {
            match definition {
                Definition::Fragment(it) => _ = walk.fragments.insert(it.item.name.item, &it.item.selection_set),
                Definition::Operation(it) if operation.is_none() || it.item.name.map(|it| it.item) == operation => {
                    root = Some(&it.item);
                }
                Definition::Operation(_) => {}
            }
        }
        let Some(root) = root else { return walk.shape };
        let paths = walk.paths(&root.selection_set);
        walk.shape.introspected = paths.iter().map(|path| introspected_values(path)).fold(0, usize::saturating_add);
        for (name, variable) in root.variables_definition.iter().flat_map(|all| &all.item.items) {
            walk.shape
                .list_variables
                .extend(variable.var_type.item.to_string().starts_with('[').then(|| name.item.into()));
            let uses = walk.shape.variable_uses.get(name.item).copied().unwrap_or(0);
            walk.shape.literal_bytes += uses * variable.default_value.as_ref().map_or(0, |it| text_bytes(&it.item));
        }
        walk.shape
    }

    pub fn under(&self, field: &str) -> Option<Selected> {
        self.selected.get(field).copied()
    }

    pub fn is_list(&self, variable: &str) -> bool {
        self.list_variables.iter().any(|name| name == variable)
    }

    pub fn most_copies(&self) -> usize {
        self.selected.values().map(|selected| selected.copies).max().unwrap_or(0)
    }

    /// The size of all arguments, with each counted as often as it is used.
    pub fn argument_bytes(&self, variables: &Object) -> usize {
        let used = variables.iter().map(|(name, value)| self.variable_uses.get(name).unwrap_or(&0) * value.get().len());
        self.literal_bytes + used.sum::<usize>()
    }
}

/// Multiplies the usual lengths of the lists on a path into the schema.
fn introspected_values(path: &str) -> usize {
    let Some(start) = ["/__schema/", "/__type/"].iter().find_map(|root| path.find(root)) else { return 0 };
    let length = |field| match field {
        "types" => 64,
        "fields" | "directives" => 8,
        "args" | "inputFields" | "enumValues" => 2,
        _ => 1,
    };
    path[start..].split('/').map(length).fold(1, usize::saturating_mul)
}

fn text_bytes(value: &InputValue<Scalar>) -> usize {
    if let InputValue::Scalar(Scalar::String(text)) = value { text.len() } else { 0 }
}

impl<'a> Walk<'a> {
    /// Returns the path of each field that is selected, with repeats, and notes the figures of each on the way.
    fn paths(&mut self, selections: &'a Selections<'a>) -> Vec<String> {
        let mut paths = Vec::new();
        for selection in selections {
            let field = match selection {
                Selection::Field(field) => &field.item,
                Selection::InlineFragment(inline) => {
                    paths.extend(self.paths(&inline.item.selection_set));
                    continue;
                }
                Selection::FragmentSpread(spread) => {
                    paths.extend(self.paths(self.fragments.get(spread.item.name.item).copied().unwrap_or_default()));
                    continue;
                }
            };
            self.shape.longest_alias = self.shape.longest_alias.max(field.alias.map_or(0, |alias| alias.item.len()));
            for (_, value) in field.arguments.iter().flat_map(|arguments| &arguments.item.items) {
                self.shape.literal_bytes += text_bytes(&value.item);
                if let InputValue::Variable(name) = &value.item {
                    *self.shape.variable_uses.entry(name.to_string()).or_default() += 1;
                }
            }
            let (name, below) = (field.name.item, self.paths(field.selection_set.as_deref().unwrap_or_default()));
            let mut counts = HashMap::<&str, usize>::new();
            // Every fragment tends to select these two, and they are short.
            for path in below.iter().filter(|path| !path.ends_with("/id") && !path.ends_with("/__typename")) {
                *counts.entry(path).or_default() += 1;
            }
            let selected = self.shape.selected.entry(name.to_owned()).or_default();
            selected.fields = selected.fields.max(below.len());
            selected.copies = selected.copies.max(counts.into_values().max().unwrap_or(1));
            paths.extend(below.iter().map(String::as_str).chain([""]).map(|path| format!("/{name}{path}")));
        }
        paths
    }
}

#[cfg(test)]
mod tests {
    use sentinel_actors::json::Object;

    use crate::document::Document;

    #[test]
    fn copies_are_counted_through_aliases_fragments_and_repeated_keys() {
        let text = "query($id: String!) { a: toolCall(id: $id) { id } a: toolCall(id: $id) { ...F ...F x: result } } \
                    fragment F on ToolCallType { id result ... { y: result } }";
        let variables = Object::new().with("id", "12345678");
        let document = Document::prepare(text, None, &variables).unwrap();
        let selected = document.shape.under("toolCall").unwrap();
        assert_eq!((selected.fields, selected.copies), (7, 5));
        assert_eq!(document.shape.argument_bytes(&variables), 20);
        assert!(document.shape.under("argsRedacted").is_none());
    }
}
