//! Puts a CO-RE value into an instruction.

use cranelift_bpf_btf::{CoreValue, Resize};

use crate::asm::{Inst, Operand, Size, WideImm};
use crate::flatten::Patch;

/// The number that libbpf calls in the place of an instruction that it cannot relocate.
const UNRESOLVED: i32 = 0xbad_2310;

/// `resolved` is `None` if the kernel lacks the field, type or enumerator.
pub(crate) fn apply(mut inst: Inst, resolved: Option<CoreValue>) -> Result<Patch, String> {
    let Some(CoreValue { value, resize, .. }) = resolved else {
        return Ok(Patch::Poison(UNRESOLVED));
    };
    let too_large = |_| format!("its value {value} does not fit in `{inst}`");
    let (narrow, short) = (
        i32::try_from(value).map_err(too_large),
        i16::try_from(value).map_err(too_large),
    );
    match &mut inst {
        Inst::LoadImm64 { imm, .. } => *imm = WideImm::Value(value),
        Inst::Mov { src, .. } | Inst::Alu { src, .. } => *src = Operand::Imm(narrow?),
        Inst::Load { size, offset, .. } | Inst::Store { size, offset, .. } => {
            *offset = short?;
            match resized(*size, resize) {
                Some(new) => *size = new,
                None => return Ok(Patch::Poison(UNRESOLVED)),
            }
        }
        Inst::LoadSx { offset, .. } | Inst::Atomic { offset, .. } if resize == Resize::Same => {
            *offset = short?;
        }
        _ => return Ok(Patch::Poison(UNRESOLVED)),
    }
    Ok(Patch::Replace(inst))
}

/// The size of an access to a field whose own size may differ in the kernel.
fn resized(size: Size, resize: Resize) -> Option<Size> {
    match resize {
        Resize::Same => Some(size),
        Resize::To { from, to } if from == size.bytes() => [Size::B, Size::H, Size::W, Size::DW]
            .into_iter()
            .find(|size| size.bytes() == to),
        _ => None,
    }
}
