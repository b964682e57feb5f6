//! Before 3.11 a code object knows only its plain name. This finds the rest in its source.

use ruff_python_ast::{
    Expr, Stmt,
    visitor::{Visitor, walk_expr, walk_stmt},
};
use std::collections::HashMap;

/// By plain name and first line. `None` where two different ones share both.
#[derive(Default)]
pub struct QualifiedNames(HashMap<(String, u32), Option<String>>);

impl QualifiedNames {
    pub fn parse(source: &str) -> Self {
        let Ok(module) = ruff_python_parser::parse_module(source) else { return Self::default() };
        let line_ends = source.match_indices('\n').map(|(at, _)| at).collect();
        let mut collector = Collector { line_ends, prefix: String::new(), names: Self::default() };
        collector.visit_body(module.suite());
        collector.names
    }

    /// Source that has changed since the code was compiled gives no match, rather than a wrong one.
    pub fn get(&self, name: &str, first_line: u32) -> Option<&str> {
        self.0.get(&(name.to_owned(), first_line))?.as_deref()
    }
}

struct Collector {
    line_ends: Vec<usize>,
    prefix: String,
    names: QualifiedNames,
}

const IN_FUNCTION: &str = ".<locals>.";
const IN_OTHER: &str = ".";

impl Collector {
    /// Notes a definition, and visits what is inside it.
    fn scope(&mut self, name: &str, start: usize, separator: &str, inside: impl FnOnce(&mut Self)) {
        let line = self.line_ends.partition_point(|&end| end < start) as u32 + 1;
        let qualified = format!("{}{name}", self.prefix);
        let entry = self.names.0.entry((name.to_owned(), line)).or_insert_with(|| Some(qualified.clone()));
        entry.take_if(|earlier| *earlier != qualified);
        let outer = std::mem::replace(&mut self.prefix, qualified + separator);
        inside(self);
        self.prefix = outer;
    }
}

impl<'a> Visitor<'a> for Collector {
    // A definition's range, like its code object's first line, starts at its first decorator.
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        match statement {
            Stmt::FunctionDef(function) => {
                function.decorator_list.iter().for_each(|decorator| self.visit_decorator(decorator));
                self.visit_parameters(&function.parameters);
                let start = function.range.start().into();
                self.scope(&function.name, start, IN_FUNCTION, |this| this.visit_body(&function.body));
            }
            Stmt::ClassDef(class) => {
                self.scope(&class.name, class.range.start().into(), IN_OTHER, |this| {
                    this.visit_body(&class.body)
                });
            }
            _ => walk_stmt(self, statement),
        }
    }

    fn visit_expr(&mut self, expression: &'a Expr) {
        let (name, range, separator) = match expression {
            Expr::Lambda(lambda) => ("<lambda>", lambda.range, IN_FUNCTION),
            Expr::ListComp(list) => ("<listcomp>", list.range, IN_OTHER),
            Expr::SetComp(set) => ("<setcomp>", set.range, IN_OTHER),
            Expr::DictComp(dict) => ("<dictcomp>", dict.range, IN_OTHER),
            Expr::Generator(generator) => ("<genexpr>", generator.range, IN_OTHER),
            _ => return walk_expr(self, expression),
        };
        self.scope(name, range.start().into(), separator, |this| walk_expr(this, expression));
    }
}
