//! Turns a function's body into CLIF.
//!
//! A value becomes a list of [`Word`]s, one for each scalar in it, and a phi becomes block
//! parameters. The bitcode is not trusted: the type of each operand is checked where it is fetched,
//! that of each result where it is defined, and dominance at the end.

mod arena;
mod assembly;
mod bits;
mod call;
mod callee;
mod control;
mod float;
mod instruction;
mod integer;
mod intrinsic;
mod memory;
mod operand;
mod overflow;
mod plan;
mod word;

use cranelift_bpf::codegen::dominator_tree::DominatorTree;
use cranelift_bpf::codegen::flowgraph::ControlFlowGraph;
use cranelift_bpf::codegen::ir::{self, InstBuilder, SourceLoc, TrapCode};
use cranelift_bpf::frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_bpf::{BpfModule, DataId, FuncId};
use rustc_hash::FxHashMap;

pub(crate) use self::arena::ARENA;
use self::call::Import;
use self::operand::Binding;
use self::plan::Plan;
pub(crate) use self::word::signature;
use self::word::{Word, Words, parts};
use crate::error::{Cause, Outcome, malformed, unsupported};
use crate::ir::{BlockId, Body, GlobalId, GlobalKind, Location, Op, Types, ValueId};

/// The code of `unreachable`, and of a loop that does nothing for ever.
const UNREACHABLE: TrapCode = TrapCode::unwrap_user(1);
/// The code of `llvm.trap`.
const ABORT: TrapCode = TrapCode::unwrap_user(2);
/// The code of a panic in Rust.
const PANIC: TrapCode = TrapCode::unwrap_user(3);

/// The most words that a body may define and use. A few bits of bitcode can name a large value.
const MOST_WORK: usize = 1 << 23;

/// What a global is in the module.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Symbol {
    Function(FuncId),
    Data(DataId),
    /// LLVM loads a CO-RE value from its global. In CLIF it is the symbol's own address.
    CoreValue(DataId),
}

/// What a body needs from outside itself.
pub(crate) trait Environment {
    fn module(&mut self) -> &mut BpfModule;

    /// Asking for a global is what brings it, and all that it uses, into the module.
    fn symbol(&mut self, global: GlobalId) -> Outcome<Symbol>;

    fn source_location(&mut self, location: Location) -> SourceLoc;
}

pub(crate) fn translate(
    body: &Body,
    environment: &mut dyn Environment,
) -> Result<ir::Function, (Cause, Option<Location>)> {
    let (module, global) = (body.module, body.module.global(body.function));
    let GlobalKind::Function { attributes, .. } = global.kind else {
        return Err((malformed("a variable with a body"), None));
    };
    let signature = signature(&module.types, global.ty, module.attributes(attributes));
    let signature = signature.map_err(|cause| (cause, None))?;
    let mut function = ir::Function::with_name_signature(Default::default(), signature);
    let mut context = FunctionBuilderContext::new();
    let config = environment.module().bpf_isa().frontend_config();
    let mut translator = Translator {
        body,
        types: &module.types,
        plan: &Plan::new(body),
        environment,
        builder: FunctionBuilder::new(&mut function, &mut context),
        location: None,
        blocks: vec![None; body.blocks.len()],
        phis: vec![Vec::new(); body.blocks.len()],
        incoming: FxHashMap::default(),
        bindings: vec![Binding::None; body.values.len()],
        imports: FxHashMap::default(),
        symbols: FxHashMap::default(),
        arena_addresses: FxHashMap::default(),
        registers: Vec::new(),
        constant_depth: 0,
        constant_parts: 0,
        work: 0,
    };
    translator
        .run()
        .map_err(|cause| (cause, translator.location))?;
    translator.builder.seal_all_blocks();
    translator.builder.finalize(config);
    function.dfg.resolve_all_aliases();
    match definitions_dominate(&function) {
        true => Ok(function),
        false => Err((undefined_value(), None)),
    }
}

struct Translator<'a> {
    body: &'a Body<'a>,
    types: &'a Types,
    plan: &'a Plan,
    environment: &'a mut dyn Environment,
    builder: FunctionBuilder<'a>,
    /// That of the instruction at hand.
    location: Option<Location>,
    /// Where each block that is reached starts.
    blocks: Vec<Option<ir::Block>>,
    /// The live phis of each block.
    phis: Vec<Vec<ValueId>>,
    /// What a phi gets from a predecessor.
    incoming: FxHashMap<(ValueId, BlockId), ValueId>,
    /// One for each of the body's own values.
    bindings: Vec<Binding>,
    imports: FxHashMap<(Import, ir::Signature), ir::FuncRef>,
    symbols: FxHashMap<DataId, ir::GlobalValue>,
    /// The address in the arena that each pointer was cast from.
    arena_addresses: FxHashMap<ir::Value, ir::Value>,
    /// The registers of inline assembly. Each piece of it uses them afresh.
    registers: Vec<Variable>,
    /// How many constants enclose the one at hand, and how many the outermost has had so far.
    constant_depth: u32,
    constant_parts: u32,
    work: usize,
}

impl Translator<'_> {
    fn run(&mut self) -> Outcome<()> {
        let plan = self.plan;
        // The layout is LLVM's, though blocks are filled in an order that puts definitions first.
        let mut layout = plan.order.clone();
        layout.sort_unstable();
        for block in layout {
            self.declare_block(block)?;
        }
        for &block in &plan.order {
            let start = self.block(block)?;
            self.builder.switch_to_block(start);
            if block.0 == 0 {
                self.receive_params(start)?;
            }
            for inst in plan.live_insts(self.body, block) {
                if !matches!(inst.op, Op::Phi(_)) {
                    self.locate(inst.location);
                    self.instruction(block, inst)?;
                }
            }
            if let Some(trap) = plan.trap(block) {
                self.locate(self.body.insts[trap.inst].location);
                self.builder.ins().trap(trap.code);
            }
        }
        Ok(())
    }

    fn declare_block(&mut self, block: BlockId) -> Outcome<()> {
        let start = self.builder.create_block();
        self.builder.func.layout.append_block(start);
        self.blocks[block.0 as usize] = Some(start);
        for inst in self.plan.live_insts(self.body, block) {
            let (Op::Phi(incoming), Some(phi)) = (&inst.op, inst.result) else {
                continue;
            };
            if block.0 == 0 {
                return Err(malformed("a phi in the entry block"));
            }
            let parts = parts(self.types, self.body.value(phi).ty)?;
            let params = parts.iter().map(|part| Word {
                value: self.builder.append_block_param(start, part.ty.clif()),
                ty: part.ty,
            });
            let params: Words = params.collect();
            self.define(phi, params)?;
            self.phis[block.0 as usize].push(phi);
            (self.incoming).extend(incoming.iter().map(|&(from, value)| ((phi, from), value)));
        }
        Ok(())
    }

    fn block(&self, block: BlockId) -> Outcome<ir::Block> {
        self.blocks[block.0 as usize].ok_or_else(|| malformed("a jump to an undefined block"))
    }

    fn spend(&mut self, work: usize) -> Outcome<()> {
        self.work = self.work.saturating_add(work);
        let is_left = self.work <= MOST_WORK;
        is_left
            .then_some(())
            .ok_or_else(|| unsupported("so large a function"))
    }

    fn locate(&mut self, location: Option<Location>) {
        if location != self.location {
            self.location = location;
            let place = location.map(|location| self.environment.source_location(location));
            self.builder.set_srcloc(place.unwrap_or_default());
        }
    }
}

fn undefined_value() -> Cause {
    malformed("a value that is used where it is not defined")
}

fn wrong_type() -> Cause {
    malformed("an operand or a result of the wrong type")
}

/// Within a block, the order of translation has seen to it.
fn definitions_dominate(function: &ir::Function) -> bool {
    let (dfg, layout) = (&function.dfg, &function.layout);
    let tree = DominatorTree::with_function(function, &ControlFlowGraph::with_function(function));
    tree.cfg_postorder().iter().all(|&block| {
        let mut uses = (layout.block_insts(block)).flat_map(|inst| dfg.inst_values(inst));
        uses.all(|value| {
            let home = match dfg.value_def(value) {
                ir::ValueDef::Param(home, _) => Some(home),
                definition => definition.inst().and_then(|inst| layout.inst_block(inst)),
            };
            home.is_some_and(|home| tree.is_reachable(home) && tree.block_dominates(home, block))
        })
    })
}
