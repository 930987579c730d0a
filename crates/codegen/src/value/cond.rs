//! Relations among the conditions of jumps.

use cranelift_bpf_asm::JumpCond;

/// The same test with its operands exchanged.
pub fn mirrored(cond: JumpCond) -> JumpCond {
    use JumpCond::*;
    match cond {
        Eq | Ne | Set => cond,
        Gt => Lt,
        Ge => Le,
        Lt => Gt,
        Le => Ge,
        SGt => SLt,
        SGe => SLe,
        SLt => SGt,
        SLe => SGe,
    }
}

/// The opposite test, if BPF has it.
pub(crate) fn inverse(cond: JumpCond) -> Option<JumpCond> {
    use JumpCond::*;
    Some(match cond {
        Set => return None,
        Eq => Ne,
        Ne => Eq,
        Gt => Le,
        Ge => Lt,
        Lt => Ge,
        Le => Gt,
        SGt => SLe,
        SGe => SLt,
        SLt => SGe,
        SLe => SGt,
    })
}

/// The signed test that goes with an unsigned one.
pub(crate) fn signed(cond: JumpCond) -> Option<JumpCond> {
    match cond {
        JumpCond::Gt => Some(JumpCond::SGt),
        JumpCond::Ge => Some(JumpCond::SGe),
        JumpCond::Lt => Some(JumpCond::SLt),
        JumpCond::Le => Some(JumpCond::SLe),
        _ => None,
    }
}

/// The unsigned test that goes with a signed one. Any other stays as it is.
pub fn as_unsigned(cond: JumpCond) -> JumpCond {
    match cond {
        JumpCond::SGt => JumpCond::Gt,
        JumpCond::SGe => JumpCond::Ge,
        JumpCond::SLt => JumpCond::Lt,
        JumpCond::SLe => JumpCond::Le,
        _ => cond,
    }
}

pub(crate) fn is_signed(cond: JumpCond) -> bool {
    cond != as_unsigned(cond)
}
