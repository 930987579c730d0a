//! The rules that Linux has for a function's instructions, whatever values they see.

use cranelift_bpf::asm::{
    AluOp, AtomicAluOp, AtomicOp, Inst, JumpCond, Operand, Reg, SwapKind, Width,
};
use cranelift_bpf::{CompiledFunction, Feature, Target};

/// The first rule that `function` breaks, and the instruction that breaks it.
pub fn violation(function: &CompiledFunction, target: Target) -> Option<(String, Inst)> {
    let by_instruction = |&inst: &Inst| Some((fault(inst, target, function.frame_size)?, inst));
    function
        .insts
        .iter()
        .find_map(by_instruction)
        .or_else(|| flow_violation(&function.insts))
}

fn fault(inst: Inst, target: Target, frame_size: u32) -> Option<String> {
    if let Some(feature) = features(inst)
        .into_iter()
        .flatten()
        .find(|&feature| !target.has(feature))
    {
        return Some(format!("the target lacks {feature:?}"));
    }
    match inst {
        Inst::Alu {
            op: AluOp::Div | AluOp::SDiv | AluOp::Mod | AluOp::SMod,
            src: Operand::Imm(0),
            ..
        } => Some("division by an immediate zero".into()),
        Inst::Alu {
            op: AluOp::Lsh | AluOp::Rsh | AluOp::Arsh,
            width,
            src: Operand::Imm(count),
            ..
        } if count as u32 >= width.bits() => Some("an immediate shift beyond the width".into()),
        Inst::Load {
            base: Reg::R10,
            offset,
            ..
        }
        | Inst::LoadSx {
            base: Reg::R10,
            offset,
            ..
        }
        | Inst::Store {
            base: Reg::R10,
            offset,
            ..
        } if -i64::from(offset) > frame_size.into() => Some("an access below the frame".into()),
        _ => None,
    }
}

fn features(inst: Inst) -> [Option<Feature>; 2] {
    use JumpCond::{Le, Lt, SLe, SLt};
    let feature = match inst {
        Inst::JumpIf { cond, width, .. } => {
            let less_than = matches!(cond, Lt | Le | SLt | SLe).then_some(Feature::LessThanJumps);
            return [less_than, (width == Width::W32).then_some(Feature::Jump32)];
        }
        Inst::Atomic { op, .. } if op != AtomicOp::Modify(AtomicAluOp::Add) => {
            Feature::FetchAtomics
        }
        Inst::MovSx { .. } | Inst::LoadSx { .. } => Feature::SignExtension,
        Inst::Alu {
            op: AluOp::SDiv | AluOp::SMod,
            ..
        } => Feature::SignedDivision,
        Inst::Swap {
            kind: SwapKind::Always,
            ..
        } => Feature::ByteSwap,
        Inst::JumpLong { .. } => Feature::LongJump,
        Inst::MayGoto { .. } => Feature::MayGoto,
        _ => return [None; 2],
    };
    [Some(feature), None]
}

fn flow_violation(insts: &[Inst]) -> Option<(String, Inst)> {
    let slots = |&inst: &Inst| [Some(inst), None].into_iter().take(inst.slots());
    let code: Vec<Option<Inst>> = insts.iter().flat_map(slots).collect();
    let mut unvisited = code.clone();
    let mut pending = vec![0];
    while let Some(slot) = pending.pop() {
        let Some(inst) = unvisited.get_mut(slot).and_then(Option::take) else {
            continue;
        };
        let distances = match inst {
            Inst::Exit => [None, None],
            Inst::Jump { offset } => [Some(offset.into()), None],
            Inst::JumpLong { offset } => [Some(offset as isize), None],
            Inst::JumpIf { offset, .. } | Inst::MayGoto { offset } => {
                [Some(offset.into()), Some(0)]
            }
            _ => [Some(0), None],
        };
        for distance in distances.into_iter().flatten() {
            let next = (slot + inst.slots()).wrapping_add_signed(distance);
            if !matches!(code.get(next), Some(Some(_))) {
                return Some(("control leaves the function".into(), inst));
            }
            pending.push(next);
        }
    }
    unvisited
        .into_iter()
        .flatten()
        .next()
        .map(|inst| ("an unreachable instruction".into(), inst))
}
