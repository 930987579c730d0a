//! Turns the search of a `br_table` into a jump table.
//!
//! The other passes see ordinary branches. Those that are still bare tests of one register are
//! replaced here, and each entry is found by following them, so the table does what they did.

use cranelift_bpf_asm::{self as asm, AluOp, JumpCond, Operand, Reg, Size, Width};
use cranelift_codegen::entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::relax::{Item, Label};
use super::{Emitter, label};
use crate::analysis::Liveness;
use crate::mir::{Allocated, Block, BlockId, Compare, Exit, Op, Src, Test, bit};

/// The instructions that a table executes, if it may overwrite the index.
const EXECUTED: usize = 6;

/// Each table is one of the 64 maps that a program may use.
const MOST_TABLES: usize = 4;

/// The verifier keeps every target of a `gotox` pending at once, and at most 8,192 in all.
const MOST_TESTS: usize = 1024;

/// A sparser table would take more memory than the tests did.
const MOST_ENTRIES_FOR_A_TEST: usize = 8;

pub(super) struct Table {
    index: Reg,
    width: Width,
    /// Two registers that no entry's block reads. The first may be the index.
    offset: Reg,
    address: Reg,
    entries: Vec<BlockId>,
    /// Where every greater index goes.
    default: BlockId,
}

#[derive(Default)]
pub(super) struct Tables {
    /// By the block whose exit each replaces.
    pub at: FxHashMap<BlockId, Table>,
    /// The blocks that are not emitted.
    pub replaced: FxHashSet<BlockId>,
    /// The entries' blocks that must begin by clearing this register.
    pub padded: FxHashMap<BlockId, Reg>,
}

/// The test of a search that ends a block, and the least index from which its outcome is fixed.
fn search_test(block: &Block) -> Option<(Compare<Reg>, usize)> {
    let test = block.exit.compare().filter(|test| test.is_in_table)?;
    let Src::Imm(bound) = test.rhs else {
        return None;
    };
    let bound = usize::try_from(bound).ok()?;
    match test.cond {
        JumpCond::Ge | JumpCond::Lt => Some((test, bound)),
        JumpCond::Eq | JumpCond::Ne | JumpCond::Gt | JumpCond::Le => Some((test, bound + 1)),
        _ => None,
    }
}

/// The verifier may find that a jump or a fast call's spill does nothing, and then removes it.
/// Not every kernel is known to keep an entry that points to one.
fn may_lose_its_start(block: &Block) -> bool {
    match block.insts.first() {
        Some(inst) => {
            matches!(inst.op, Op::Store { size: Size::DW, .. }) && inst.op.slot().is_some()
        }
        None => !matches!(block.exit, Exit::Return(_)),
    }
}

pub(super) fn find(code: &Allocated) -> Tables {
    let mut tables = Tables::default();
    let mut roots = code.order.clone();
    roots.retain(|&block| search_test(&code.blocks[block]).is_some());
    if roots.is_empty() {
        return tables;
    }
    roots.sort_by_key(|&block| code.blocks[block].place);
    let mut entrances = SecondaryMap::<BlockId, u32>::new();
    for &block in &code.order {
        (code.blocks[block].exit.successors().iter()).for_each(|&next| entrances[next] += 1);
    }
    let liveness = Liveness::of(code);
    let mut seen = FxHashSet::<BlockId>::default();
    for root in roots {
        if tables.at.len() == MOST_TABLES || seen.contains(&root) {
            continue;
        }
        let search = Search::from(code, root, |block| {
            entrances[block] == 1 && !seen.contains(&block)
        });
        seen.extend(&search.tests);
        if let Some(table) = search.table(code, &liveness) {
            let fragile = table
                .entries
                .iter()
                .filter(|&&it| may_lose_its_start(&code.blocks[it]));
            tables
                .padded
                .extend(fragile.map(|&block| (block, table.address)));
            tables
                .replaced
                .extend(search.tests.iter().filter(|&&it| it != root));
            tables.at.insert(root, table);
        }
    }
    tables
}

/// A tree of tests of one register.
struct Search {
    root: BlockId,
    tests: FxHashSet<BlockId>,
    leaves: FxHashSet<BlockId>,
    depth: usize,
    /// All indices from this one on go the same way.
    end: usize,
}

impl Search {
    fn from(code: &Allocated, root: BlockId, is_private: impl Fn(BlockId) -> bool) -> Self {
        let operand =
            |block: BlockId| (code.blocks[block].exit.compare()).map(|test| (test.lhs, test.width));
        let mut this = Self {
            root,
            tests: FxHashSet::default(),
            leaves: FxHashSet::default(),
            depth: 0,
            end: 0,
        };
        let mut work = vec![(root, 1)];
        while let Some((id, depth)) = work.pop() {
            let block = &code.blocks[id];
            let is_inner = id != root
                && is_private(id)
                && block.insts.is_empty()
                && operand(id) == operand(root);
            match search_test(block).filter(|_| depth == 1 || is_inner) {
                Some((_, end)) => {
                    this.tests.insert(id);
                    (this.depth, this.end) = (this.depth.max(depth), this.end.max(end));
                    work.extend(
                        block
                            .exit
                            .successors()
                            .iter()
                            .map(|&next| (next, depth + 1)),
                    );
                }
                None => _ = this.leaves.insert(id),
            }
        }
        this
    }

    fn leaf(&self, code: &Allocated, index: usize) -> BlockId {
        let mut block = self.root;
        while let Exit::Branch(Test::Compare(test), ways) = code.blocks[block].exit
            && let Src::Imm(bound) = test.rhs
        {
            block = ways[usize::from(!test.cond.holds(test.width, index as u64, bound as u64))];
            if self.leaves.contains(&block) {
                break;
            }
        }
        block
    }

    /// The table, if it is shorter, and its longest way is no longer.
    fn table(&self, code: &Allocated, liveness: &Liveness) -> Option<Table> {
        let Compare {
            lhs: index, width, ..
        } = code.blocks[self.root].exit.compare()?;
        let tests = self.tests.len();
        let is_dense = (1..=MOST_ENTRIES_FOR_A_TEST * tests).contains(&self.end);
        if !is_dense || !(2 * EXECUTED..=MOST_TESTS).contains(&tests) {
            return None;
        }
        let entries: Vec<BlockId> = (0..self.end).map(|it| self.leaf(code, it)).collect();
        let default = self.leaf(code, self.end);
        // The verifier refuses code that nothing leads to.
        let reached: FxHashSet<BlockId> = entries.iter().copied().chain([default]).collect();
        // What is left of the search may read the index. A case that does would lose its bounds.
        let reads_index = |&block: &BlockId| {
            liveness.at_start[block] & bit(index) != 0 && search_test(&code.blocks[block]).is_none()
        };
        if reached.len() != self.leaves.len() || entries.iter().any(reads_index) {
            return None;
        }
        let live = (entries.iter()).fold(0, |live, &block| live | liveness.at_start[block]);
        let others = Reg::ALL[1..10].iter().copied().filter(|&reg| reg != index);
        let mut free = std::iter::once(index)
            .chain(others)
            .filter(|&reg| live & bit(reg) == 0);
        let (offset, address) = (free.next()?, free.next()?);
        (EXECUTED + usize::from(offset != index) <= self.depth).then_some(Table {
            index,
            width,
            offset,
            address,
            entries,
            default,
        })
    }
}

impl Emitter<'_> {
    /// Gives the labels of the entries.
    pub(super) fn jump_by_table(&mut self, table: &Table) -> Vec<Label> {
        let &Table {
            index,
            width,
            offset,
            address,
            ..
        } = table;
        let last = Src::Imm(table.entries.len() as i32 - 1);
        self.jump_if(
            Test::compare(JumpCond::Gt, width, index, last),
            label(table.default),
        );
        if offset != index {
            self.mov(width, offset, Operand::Reg(index));
        }
        self.alu(AluOp::Lsh, width, offset, 3);
        self.items.push(Item::Table);
        self.wide(address, 0);
        self.push(asm::Inst::Alu {
            op: AluOp::Add,
            width: Width::W64,
            dst: address,
            src: Operand::Reg(offset),
        });
        self.push(asm::Inst::Load {
            size: Size::DW,
            dst: address,
            base: address,
            offset: 0,
        });
        self.push(asm::Inst::JumpIndirect { target: address });
        table.entries.iter().copied().map(label).collect()
    }
}
