//! The inlining that a front end leaves to its linker.
//!
//! rustc compiles each crate alone, and its users count on the link to inline across them. The
//! backend's own choice weighs only slots, but here the program's meaning or its loading is at stake.

use cranelift_bpf::codegen::ir::{ExternalName, Function, InstructionData, UserExternalName};
use cranelift_bpf::{FuncId, Helper, import_helper_number, signature};
use rustc_hash::FxHashMap;

use crate::ir::{Body, Op, Type};

/// In LLVM's instructions, with what is inlined into the function. Constant arguments often leave
/// little of one this small, and before 6.12 the verifier loses some facts at each call.
const SMALL: usize = 100;

/// The same for one that gives out a pointer. A subprogram may neither return a pointer into the
/// stack nor store one in its caller's frame.
const LARGEST_THAT_GIVES_POINTERS: usize = 2000;

#[derive(Default)]
pub(super) struct Inlining {
    /// The static functions that are not marked `noinline`.
    candidates: FxHashMap<FuncId, Candidate>,
}

struct Candidate {
    size: usize,
    gives_pointer: bool,
    /// The program that it starts would return to the function's caller.
    makes_tail_call: bool,
    /// One for each call that has not been weighed.
    calls: Vec<FuncId>,
}

impl Inlining {
    pub(super) fn add(&mut self, id: FuncId, body: &Body, function: &Function) {
        let may_point = |value| {
            !matches!(
                body.module.types[body.value(value).ty],
                Type::Int(_) | Type::Float(_)
            )
        };
        let gives_pointer = body.insts.iter().any(|inst| match inst.op {
            Op::Return(Some(value)) | Op::Store { value, .. } => may_point(value),
            _ => false,
        });
        let (names, tail_call) = (function.params.user_named_funcs(), tail_call());
        let candidate = Candidate {
            size: body.insts.len(),
            gives_pointer,
            makes_tail_call: names.values().any(|name| Some(name) == tail_call.as_ref()),
            calls: calls(function).collect(),
        };
        self.candidates.insert(id, candidate);
    }

    /// The functions to inline. Each is weighed after its callees.
    pub(super) fn chosen(mut self) -> Vec<FuncId> {
        let mut roots = Vec::from_iter(self.candidates.keys().copied());
        roots.sort_unstable();
        let mut chosen = FxHashMap::<FuncId, Candidate>::default();
        for root in roots {
            let mut path = Vec::from_iter(self.candidates.remove_entry(&root));
            while let Some((id, mut top)) = path.pop() {
                let Some(&callee) = top.calls.last() else {
                    let most = if top.gives_pointer {
                        LARGEST_THAT_GIVES_POINTERS
                    } else {
                        SMALL
                    };
                    if top.makes_tail_call || top.size <= most {
                        chosen.insert(id, top);
                    }
                    continue;
                };
                let unweighed = self.candidates.remove_entry(&callee);
                if unweighed.is_none() {
                    top.calls.pop();
                    if let Some(inlined) = chosen.get(&callee) {
                        top.size = top.size.saturating_add(inlined.size);
                        top.gives_pointer |= inlined.gives_pointer;
                        top.makes_tail_call |= inlined.makes_tail_call;
                    }
                }
                path.push((id, top));
                path.extend(unweighed);
            }
        }
        chosen.into_keys().collect()
    }
}

fn calls(function: &Function) -> impl Iterator<Item = FuncId> {
    /// As in every `cranelift_module::Module`.
    const FUNCTIONS: u32 = 0;

    let insts = (function.layout.blocks()).flat_map(|block| function.layout.block_insts(block));
    insts.filter_map(|inst| {
        let InstructionData::Call { func_ref, .. } = function.dfg.insts[inst] else {
            return None;
        };
        let ExternalName::User(name) = function.dfg.ext_funcs[func_ref].name else {
            return None;
        };
        let name = &function.params.user_named_funcs()[name];
        (name.namespace == FUNCTIONS).then(|| FuncId::from_u32(name.index))
    })
}

/// The name under which a function imports `bpf_tail_call`.
fn tail_call() -> Option<UserExternalName> {
    let mut function = Function::new();
    import_helper_number(
        &mut function,
        Helper::TailCall.number(),
        signature(&[], &[]),
    );
    function.params.user_named_funcs().values().next().cloned()
}
