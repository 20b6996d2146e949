//! What a condition refers to, read from its syntax tree.

use std::collections::{BTreeMap, BTreeSet};

use cel::IdedExpr;
use cel::common::ast::operators::{self, IN, INDEX, OPT_INDEX, OPT_SELECT};
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};

use crate::protocol::json::fold_case;

/// The functions whose names have a dot. CEL parses each as a method of a variable.
const NAMESPACED: [(&str, &str); 4] =
    [("optional", "of"), ("optional", "ofNonZeroValue"), ("optional", "none"), ("strings", "quote")];

#[rustfmt::skip]
const TEXT_METHODS: &[&str] =
    &["under", "glob", "startsWith", "endsWith", "contains", "matches", "lowerAscii", "upperAscii", "trim", "split", "replace"];

#[derive(Default)]
pub(super) struct Analysis {
    /// The variables that the condition does not bind itself.
    pub variables: BTreeSet<String>,
    pub functions: BTreeSet<String>,
    pub reads: Reads,
    /// The arguments whose use shows what type they must have, each by the keys that lead to it.
    pub types: Vec<(Vec<String>, ValueType)>,
    /// The members of `annotations` that it reads.
    pub hints: BTreeSet<String>,
    /// The members of `context` that it names, and the labels that it looks for there.
    pub context_fields: BTreeSet<String>,
    pub labels: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ValueType {
    Text,
    Number,
    Truth,
    Collection,
}

impl ValueType {
    /// Whether a value of this JSON Schema type will do.
    pub fn fits(self, declared: &str) -> bool {
        let fitting: [&[&str]; 4] = [&["string"], &["integer", "number"], &["boolean"], &["array", "object"]];
        fitting[self as usize].contains(&declared)
    }

    pub fn noun(self) -> &'static str {
        ["text", "a number", "true or false", "a list"][self as usize]
    }

    fn of_literal(expression: &Expr) -> Option<Self> {
        match expression {
            Expr::Literal(LiteralValue::String(_)) => Some(Self::Text),
            Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_)) => Some(Self::Number),
            Expr::Literal(LiteralValue::Boolean(_)) => Some(Self::Truth),
            _ => None,
        }
    }
}

/// The parts of `args` that conditions can look at.
#[derive(Clone, Default)]
pub(super) struct Reads {
    pub root: Part,
    /// Members that are looked up in a place that cannot be told, such as `path` in `args.files.all(f, f.path == '')`.
    pub unplaced: Part,
}

/// One value within `args`. If it is not whole and has no members, only its presence is tested.
#[derive(Clone, Default)]
pub(super) struct Part {
    /// The value itself is used, with all that it holds.
    pub is_whole: bool,
    pub members: BTreeMap<String, Part>,
    /// The members' names, by their case-folded spelling.
    folded: BTreeMap<String, String>,
}

impl Part {
    fn member(&mut self, name: &str) -> &mut Self {
        if !self.members.contains_key(name) {
            self.folded.insert(fold_case(name).collect(), name.to_owned());
        }
        self.members.entry(name.to_owned()).or_default()
    }

    fn merge(&mut self, other: &Self) {
        self.is_whole |= other.is_whole;
        other.members.iter().for_each(|(name, part)| self.member(name).merge(part));
    }

    /// The member that `key` differs from only in letter case.
    pub fn lookalike(&self, key: &str) -> Option<&str> {
        if self.members.is_empty() || self.members.contains_key(key) {
            return None;
        }
        self.folded.get(&fold_case(key).collect::<String>()).map(String::as_str)
    }
}

impl Reads {
    pub fn merge(&mut self, other: &Self) {
        self.root.merge(&other.root);
        self.unplaced.merge(&other.unplaced);
    }

    pub fn includes_argument(&self, name: &str) -> bool {
        self.root.is_whole || self.root.members.contains_key(name)
    }
}

impl Analysis {
    pub fn of(expression: &IdedExpr) -> Self {
        let mut walker = Walker::default();
        walker.expect(&expression.expr, Some(ValueType::Truth));
        walker.visit(&expression.expr);
        walker.found
    }
}

#[derive(Default)]
struct Walker<'a> {
    found: Analysis,
    /// The names that enclosing macros, such as `exists(x, …)`, have bound.
    bound: Vec<&'a str>,
}

/// Reads `a.b`, `a['b']`, `has(a.b)` and `'b' in a` as the operand, the member's name, and whether it is only a test.
fn member_access(expression: &Expr) -> Option<(&Expr, &str, bool)> {
    fn text(expression: &IdedExpr) -> Option<&str> {
        if let Expr::Literal(LiteralValue::String(text)) = &expression.expr { Some(text.inner()) } else { None }
    }
    match expression {
        Expr::Select(select) => Some((&select.operand.expr, &select.field, select.test)),
        Expr::Call(CallExpr { func_name, args, .. }) => match (func_name.as_str(), &args[..]) {
            (INDEX | OPT_INDEX | OPT_SELECT, [operand, name]) => Some((&operand.expr, text(name)?, false)),
            (IN, [name, operand]) => Some((&operand.expr, text(name)?, true)),
            _ => None,
        },
        _ => None,
    }
}

impl<'a> Walker<'a> {
    /// The names that lead from `args` to this expression, if it is a plain path into the arguments.
    fn path_in_args(&self, expression: &'a Expr) -> Option<Vec<&'a str>> {
        if let Expr::Ident(name) = expression {
            return (self.free_name(name) == Some("args")).then(Vec::new);
        }
        let (operand, name, _) = member_access(expression).filter(|(_, _, is_test)| !is_test)?;
        let mut path = self.path_in_args(operand)?;
        path.push(name);
        Some(path)
    }

    /// A leading dot names the outer variable even where a macro has bound the same name.
    fn free_name(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix('.').or((!self.bound.contains(&name)).then_some(name))
    }

    fn part(&mut self, path: &[&str]) -> &mut Part {
        self.found.variables.insert("args".into());
        path.iter().fold(&mut self.found.reads.root, |part, name| part.member(name))
    }

    fn expect(&mut self, expression: &'a Expr, wanted: Option<ValueType>) {
        let keys = self.path_in_args(expression).map(|keys| keys.into_iter().map(str::to_owned).collect());
        self.found.types.extend(keys.zip(wanted).filter(|typed| !self.found.types.contains(typed)));
    }

    fn note_types(&mut self, CallExpr { func_name, target, args }: &'a CallExpr) {
        use operators::{
            EQUALS, GREATER, GREATER_EQUALS, LESS, LESS_EQUALS, LOGICAL_AND, LOGICAL_NOT, LOGICAL_OR, NOT_EQUALS,
        };
        let operands: Vec<_> = target.as_deref().into_iter().chain(args).map(|operand| &operand.expr).collect();
        match (func_name.as_str(), &operands[..]) {
            (EQUALS | NOT_EQUALS | LESS | LESS_EQUALS | GREATER | GREATER_EQUALS, [left, right]) => {
                self.expect(left, ValueType::of_literal(right));
                self.expect(right, ValueType::of_literal(left));
            }
            (IN, [item, Expr::List(list)]) => {
                self.expect(item, list.elements.first().and_then(|first| ValueType::of_literal(&first.expr)));
            }
            (IN, [_, list]) => self.expect(list, Some(ValueType::Collection)),
            (LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT, all) => {
                all.iter().for_each(|one| self.expect(one, Some(ValueType::Truth)))
            }
            (method, [text, ..]) if TEXT_METHODS.contains(&method) => self.expect(text, Some(ValueType::Text)),
            _ => {}
        }
    }

    fn visit(&mut self, expression: &'a Expr) {
        if let Some(path) = self.path_in_args(expression) {
            self.part(&path).is_whole = true;
            return;
        }
        if let Some((operand, name, _)) = member_access(expression) {
            match self.path_in_args(operand) {
                Some(path) => {
                    let part = self.part(&path);
                    part.member(name);
                    // `in` also searches lists, and only `args` itself is sure not to be one.
                    part.is_whole |= matches!(expression, Expr::Call(_)) && !path.is_empty();
                }
                None => {
                    if matches!(operand, Expr::Ident(variable) if self.free_name(variable) == Some("annotations")) {
                        self.found.hints.insert(name.into());
                    }
                    let is_context =
                        |it: &Expr| matches!(it, Expr::Ident(variable) if self.free_name(variable) == Some("context"));
                    let is_labels =
                        matches!(member_access(operand), Some((inner, "labels", false)) if is_context(inner));
                    match (is_context(operand), is_labels) {
                        (true, _) => _ = self.found.context_fields.insert(name.into()),
                        (_, true) => _ = self.found.labels.insert(name.into()),
                        _ => _ = self.found.reads.unplaced.member(name),
                    }
                    self.visit(operand);
                }
            }
            return;
        }
        match expression {
            Expr::Ident(name) => self.found.variables.extend(self.free_name(name).map(str::to_owned)),
            Expr::Call(call) => {
                self.note_types(call);
                self.visit_call(call);
            }
            Expr::Comprehension(each) => {
                self.expect(&each.iter_range.expr, Some(ValueType::Collection));
                self.visit(&each.iter_range.expr);
                self.visit(&each.accu_init.expr);
                let outer = self.bound.len();
                self.bound
                    .extend([&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).map(String::as_str));
                [&each.loop_cond, &each.loop_step, &each.result].into_iter().for_each(|part| self.visit(&part.expr));
                self.bound.truncate(outer);
            }
            Expr::List(list) => list.elements.iter().for_each(|element| self.visit(&element.expr)),
            Expr::Map(map) => map.entries.iter().for_each(|entry| self.visit_entry(&entry.expr)),
            Expr::Struct(value) => value.entries.iter().for_each(|entry| self.visit_entry(&entry.expr)),
            Expr::Literal(_) | Expr::Select(_) | Expr::Unspecified => {}
        }
    }

    fn visit_call(&mut self, CallExpr { func_name, target, args }: &'a CallExpr) {
        let target = target.as_ref().map(|target| &target.expr);
        if !matches!(target, Some(Expr::Ident(namespace)) if NAMESPACED.contains(&(namespace, func_name))) {
            self.found.functions.insert(func_name.clone());
            target.into_iter().for_each(|target| self.visit(target));
        }
        args.iter().for_each(|argument| self.visit(&argument.expr));
    }

    fn visit_entry(&mut self, entry: &'a EntryExpr) {
        match entry {
            EntryExpr::MapEntry(entry) => {
                [&entry.key, &entry.value].into_iter().for_each(|part| self.visit(&part.expr))
            }
            EntryExpr::StructField(field) => self.visit(&field.value.expr),
        }
    }
}
