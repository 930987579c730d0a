//! Functions, and the calls and callbacks that ask for them.

use cranelift_bpf::codegen::ir::types::{I32, I64};
use cranelift_bpf::codegen::ir::{ArgumentExtension, Opcode};
use cranelift_bpf::{Helper, MapType};

use super::symbols::address;
use super::{Frame, Generator, Kind, Sort};
use crate::modules::case::{Function, Role};
use crate::modules::tree::{Node, Op, binary, masked, resized, sequence, word};

/// A function heavier than this gets no second caller.
const MOST_SHARED_WEIGHT: u32 = 24;
const PROGRAMS: [(&str, i64); 4] = [("xdp", 0), ("tc", 2), ("syscall", -1), ("raw_tp/x", 0)];
const WORD: Kind = Kind::Number(I64);

#[derive(Clone, Default, PartialEq)]
pub struct Shape {
    params: Vec<Kind>,
    results: Vec<Kind>,
    purpose: Purpose,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Purpose {
    #[default]
    Any,
    /// Its first result is its first parameter.
    Echo,
    /// Its result says whether to stop.
    Callback,
}

pub struct Callable {
    function: usize,
    shape: Shape,
    weight: u32,
}

impl Generator {
    /// A function for the runs to start in.
    pub(super) fn entry(&mut self) -> usize {
        let (role, params) = if self.rng.bool() {
            let (section, failure) = self.pick(&PROGRAMS);
            (Role::Program { section, failure }, 1)
        } else {
            (Role::Subprogram(self.linkage()), self.rng.usize(1..4))
        };
        let shape = Shape {
            params: vec![WORD; params],
            results: vec![Kind::Number(self.pick(&[I32, I64, I64]))],
            purpose: Purpose::Any,
        };
        self.function(shape, role).function
    }

    fn function(&mut self, shape: Shape, role: Role) -> Callable {
        let scratch = self.one_in(8).then(|| self.pick(&[1, 8, 16]));
        let frame = Frame {
            shape: shape.clone(),
            has_scratch: scratch.is_some(),
            fuel: self.fuel,
            weight: self.fuel,
            ..Frame::default()
        };
        let caller = std::mem::replace(&mut self.frame, frame);
        let body = self.body(&shape);
        let frame = std::mem::replace(&mut self.frame, caller);
        let extensions = [
            ArgumentExtension::None,
            ArgumentExtension::Uext,
            ArgumentExtension::Sext,
        ];
        let function = Function {
            role,
            inline: match self.one_in(self.inline_odds) {
                true => Some(true),
                false => (!self.one_in(self.inline_odds)).then_some(false),
            },
            trap_value: self.rng.bool().then(|| self.rng.i64(-3..100)),
            scratch,
            extension: self.pick(&extensions),
            has_spare_entities: self.one_in(4),
            params: shape.params.len(),
            results: shape.results.iter().map(|kind| kind.ty()).collect(),
            variables: frame.variables,
            slots: frame.slots,
            body,
        };
        self.case.functions.push(function);
        Callable {
            function: self.case.functions.len() - 1,
            shape,
            weight: frame.weight,
        }
    }

    fn body(&mut self, shape: &Shape) -> Node {
        for (index, kind) in shape.params.iter().enumerate() {
            let (_, param) = self.variable(kind.ty());
            let is_echoed = index == 0 && shape.purpose == Purpose::Echo;
            self.bind(param, kind.lasting(), !is_echoed);
        }
        (self.frame.digest, _) = self.variable(I64);
        let mut steps = vec![Op::Set(self.frame.digest).statement([word(self.rng.u64(..100))])];
        let mut link = self.next_link();
        while self.frame.fuel > 0 || link.is_some() {
            let due = link.take_if(|_| self.frame.fuel == 0 || self.one_in(3));
            steps.push(match due {
                Some(callee) => self.call_and_bind(callee),
                None => self.statement(),
            });
        }
        steps.extend(self.look_at_scope(0, 4));
        if shape.purpose == Purpose::Callback || !shape.results.iter().any(|it| it.is_number()) {
            steps.push(self.publish_digest());
        }
        Op::Body.statement([vec![sequence(steps)], self.results()].concat())
    }

    /// The function that this one must call, if the module's chain is not yet long enough.
    fn next_link(&mut self) -> Option<usize> {
        self.chain = self.chain.checked_sub(1)?;
        self.spare_functions = self.spare_functions.max(1);
        let shape = self.any_shape();
        Some(self.new_callee(shape))
    }

    pub(super) fn digest(&self) -> Node {
        Op::Get(self.frame.digest).of(I64, [])
    }

    pub(super) fn results(&mut self) -> Vec<Node> {
        let shape = self.frame.shape.clone();
        let result = |(index, &kind): (usize, &Kind)| match (shape.purpose, kind) {
            (Purpose::Echo, _) if index == 0 => self.route(Op::Get(0).of(I64, []), kind.lasting()),
            (Purpose::Callback, _) => resized(I64, self.comparison()),
            (_, Kind::Number(ty)) => {
                let turned = binary(Opcode::Ushr, self.digest(), word(index as u64));
                resized(ty, turned)
            }
            _ => self.pointer(kind.lasting()),
        };
        shape.results.iter().enumerate().map(result).collect()
    }

    fn any_shape(&mut self) -> Shape {
        // Six words do not fit in registers, which forces inlining on most targets.
        let params = self.pick(&[0, 1, 1, 1, 2, 2, 2, 3, 3, 5, 6, 7]);
        let results = self.pick(&[0, 1, 1, 1, 1, 2, 3]);
        Shape {
            params: (0..params).map(|_| self.kind()).collect(),
            results: (0..results).map(|_| self.kind()).collect(),
            purpose: Purpose::Any,
        }
    }

    /// Makes a function, and gives its place among the callables.
    fn new_callee(&mut self, shape: Shape) -> usize {
        self.spare_functions -= 1;
        let fits_registers = shape.params.len() <= 5 && shape.results.len() <= 1;
        let role = match fits_registers && shape.purpose != Purpose::Callback && self.one_in(3) {
            true => Role::Subprogram(self.linkage()),
            false => Role::STATIC,
        };
        let callable = self.function(shape, role);
        self.callables.push(callable);
        self.callables.len() - 1
    }

    /// A function that `fits`, or else a new one of the shape `wanted`.
    fn callee(&mut self, wanted: Shape, fits: impl Fn(&Shape) -> bool) -> Option<usize> {
        let is_usable = |it: &Callable| it.weight <= MOST_SHARED_WEIGHT && fits(&it.shape);
        let found = (0..self.callables.len()).filter(|&index| is_usable(&self.callables[index]));
        let found: Vec<_> = found.collect();
        if self.spare_functions > 0 && (found.is_empty() || self.rng.bool()) {
            return Some(self.new_callee(wanted));
        }
        self.rng.choice(found)
    }

    /// The function, and `given` with the rest of its arguments after it.
    fn arguments(
        &mut self,
        callee: usize,
        given: Vec<Node>,
        is_lasting: bool,
    ) -> (usize, Vec<Node>) {
        let callable = &self.callables[callee];
        let (function, params) = (callable.function, callable.shape.params.clone());
        self.frame.weight += callable.weight;
        let mut args = given;
        for &kind in &params[args.len()..] {
            args.push(self.value(Sort { kind, is_lasting }));
        }
        (function, args)
    }

    /// The call, and the nodes that read its results.
    fn call(&mut self, callee: usize, given: Vec<Node>, is_lasting: bool) -> (Node, Vec<Node>) {
        let (function, args) = self.arguments(callee, given, is_lasting);
        let types = self.case.functions[function].results.clone();
        let (outputs, results) = types.into_iter().map(|ty| self.variable(ty)).unzip();
        let op = Op::Call {
            function,
            is_indirect: self.one_in(6),
            outputs,
        };
        (op.statement(args), results)
    }

    fn call_and_bind(&mut self, callee: usize) -> Node {
        let (call, results) = self.call(callee, Vec::new(), false);
        for (result, kind) in
            (results.into_iter()).zip(self.callables[callee].shape.results.clone())
        {
            self.bind(result, kind.brief(), true);
        }
        call
    }

    pub(super) fn call_statement(&mut self) -> Option<Node> {
        let shape = self.any_shape();
        let callee = self.callee(shape, |_| true)?;
        Some(self.call_and_bind(callee))
    }

    pub(super) fn call_for(&mut self, sort: Sort) -> Option<Node> {
        let shape = Shape {
            results: vec![sort.kind],
            ..self.any_shape()
        };
        let callee = self.callee(shape, |shape| shape.results.first() == Some(&sort.kind))?;
        let (call, mut results) = self.call(callee, Vec::new(), sort.is_lasting);
        Some(sequence([call, results.swap_remove(0)]))
    }

    /// Passes `pointer` into a function that returns it.
    pub(super) fn through_callee(&mut self, pointer: &Node, sort: Sort) -> Option<Node> {
        let mut shape = self.any_shape();
        shape.params.insert(0, sort.kind);
        shape.results.insert(0, sort.kind);
        shape.results.truncate(self.pick(&[1, 1, 2]));
        shape.purpose = Purpose::Echo;
        let fits = |shape: &Shape| shape.purpose == Purpose::Echo && shape.params[0] == sort.kind;
        let callee = self.callee(shape, fits)?;
        let (call, mut results) = self.call(callee, vec![pointer.clone()], false);
        Some(sequence([call, results.swap_remove(0)]))
    }

    pub(super) fn tail_call(&mut self) -> Option<Node> {
        if !self.case.has_tail_calls || self.frame.shape.purpose != Purpose::Any {
            return None;
        }
        let results = self.frame.shape.results.clone();
        let shape = Shape {
            results: results.clone(),
            ..self.any_shape()
        };
        let callee = self.callee(shape, |shape| shape.results == results)?;
        let condition = self.condition();
        let (function, args) = self.arguments(callee, vec![], true);
        Some(Op::TailCall(function).statement([vec![condition], args].concat()))
    }

    /// `bpf_loop` or `bpf_for_each_map_elem`.
    pub(super) fn callback(&mut self) -> Option<Node> {
        let helper = self.pick(&[Helper::Loop, Helper::ForEachMapElem]);
        if !self.has_helper(helper) {
            return None;
        }
        let context = self.pick(&[Kind::Pointer, Kind::Pointer, Kind::Cell]);
        let (first, params) = if helper == Helper::Loop {
            let index = Kind::Number(self.pick(&[I32, I64]));
            (masked(self.number(I32), 3), vec![index, context])
        } else {
            let map = address(self.map(MapType::Array));
            (map, vec![Kind::Map, Kind::Key, Kind::Pointer, context])
        };
        let shape = Shape {
            params,
            results: vec![WORD],
            purpose: Purpose::Callback,
        };
        let callee = self.callee(shape.clone(), |found| *found == shape)?;
        let callback = Op::Function(self.callables[callee].function).of(I64, []);
        let args = [first, callback, self.pointer(context.brief()), word(0)];
        Some(self.mix(Op::Helper(helper).of(I64, args)))
    }
}
