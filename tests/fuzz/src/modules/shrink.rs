//! Makes a failing case small, by trying edits until none keeps the failure.

use cranelift_bpf::codegen::ir::ArgumentExtension;

use super::case::{Case, Function, Role, Variant};
use super::check::check;
use super::oracle;
use super::tree::{NOTHING, Node, Op, constant, sequence};
use crate::{Failure, Verdict};

/// The smallest case found whose `variant` fails in the same way as `case`, and its failure.
pub fn shrink(case: Case, variant: Variant, mut failure: Failure) -> (Case, Failure) {
    let case = shrink_while(case, |case| match check(case, variant) {
        Some(Verdict::Failed(found)) if found.kind == failure.kind => {
            failure = found;
            true
        }
        _ => false,
    });
    (case, failure)
}

/// The smallest case found that does nothing undefined, and for which `holds` is still true.
pub fn shrink_while(case: Case, holds: impl FnMut(&Case) -> bool) -> Case {
    let mut shrinker = Shrinker { case, holds };
    loop {
        let before = shrinker.case.clone();
        shrinker.module();
        for function in (0..before.functions.len()).rev() {
            if shrinker.case.in_use().0.contains(&function) {
                shrinker.attributes(function);
                shrinker.operands(function, &mut Vec::new());
            }
        }
        if shrinker.case == before {
            return before;
        }
    }
}

struct Shrinker<F> {
    case: Case,
    holds: F,
}

impl<F: FnMut(&Case) -> bool> Shrinker<F> {
    /// Keeps the edit if it changes something and the failure stays.
    fn attempt(&mut self, edit: impl FnOnce(&mut Case)) -> bool {
        let mut candidate = self.case.clone();
        edit(&mut candidate);
        let is_kept = candidate != self.case
            && oracle::evaluate(&candidate).is_some()
            && (self.holds)(&candidate);
        if is_kept {
            self.case = candidate;
        }
        is_kept
    }

    fn module(&mut self) {
        for run in (0..self.case.runs.len()).rev() {
            if self.case.runs.len() > 1 {
                self.attempt(|case| drop(case.runs.remove(run)));
            }
        }
        self.attempt(|case| case.config = clif_bpf::Config::default());
        self.attempt(|case| case.config.endianness = cranelift_bpf::Endianness::Little);
        self.attempt(|case| case.has_tail_calls = false);
        self.attempt(|case| case.has_alias_regions = false);
    }

    fn attributes(&mut self, function: usize) {
        let edits: [fn(&mut Function); 6] = [
            |function| function.role = Role::STATIC,
            |function| function.inline = Some(false),
            |function| function.trap_value = None,
            |function| function.scratch = None,
            |function| function.extension = ArgumentExtension::None,
            |function| function.has_spare_entities = false,
        ];
        for edit in edits {
            self.attempt(|case| edit(&mut case.functions[function]));
        }
    }

    /// Shrinks each operand of the node at `path`, from the last, since it may use the others.
    fn operands(&mut self, function: usize, path: &mut Vec<usize>) {
        for index in (0..at(&mut self.case, function, path).args.len()).rev() {
            let parent = at(&mut self.case, function, path);
            let is_optional = parent.op == Op::Sequence && parent.args[index].ty == NOTHING;
            if is_optional && self.attempt(|case| drop(at(case, function, path).args.remove(index)))
            {
                continue;
            }
            path.push(index);
            while self.replace(function, path) {}
            self.operands(function, path);
            path.pop();
        }
    }

    fn replace(&mut self, function: usize, path: &[usize]) -> bool {
        let node = at(&mut self.case, function, path).clone();
        [simpler(&node), shortcuts(&self.case, &node)]
            .concat()
            .into_iter()
            .any(|node| self.attempt(|case| *at(case, function, path) = node))
    }
}

fn at<'a>(case: &'a mut Case, function: usize, path: &[usize]) -> &'a mut Node {
    let root = &mut case.functions[function].body;
    path.iter().fold(root, |node, &index| &mut node.args[index])
}

/// What might take a node's place: a leaf, or something of its type from within it.
fn simpler(node: &Node) -> Vec<Node> {
    let mut nodes = match (&node.op, node.ty) {
        (Op::Constant(0 | 1), _) => return Vec::new(),
        (_, NOTHING) => vec![sequence([])],
        (_, ty) => vec![constant(ty, 0), constant(ty, 1)],
    };
    for arg in &node.args {
        arg.each(&mut |inner| nodes.extend((inner.ty == node.ty).then(|| inner.clone())));
    }
    nodes
}

/// For a call, the calls that its callee makes, with zeros for arguments and no use for results.
fn shortcuts(case: &Case, call: &Node) -> Vec<Node> {
    let Op::Call { function, .. } = call.op else {
        return Vec::new();
    };
    let mut calls = Vec::new();
    case.functions[function].body.each(&mut |inner| {
        if let Op::Call { function, .. } = inner.op {
            let op = Op::Call {
                function,
                is_indirect: false,
                outputs: Vec::new(),
            };
            let zeros = inner.args.iter().map(|arg| constant(arg.ty, 0));
            calls.push(op.statement(Vec::from_iter(zeros)));
        }
    });
    calls
}
