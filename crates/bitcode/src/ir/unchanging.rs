//! What a variable holds for ever.

use super::{Body, GlobalId, GlobalKind, Linkage, Module, Op, Type, Value, ValueId, ValueKind};

impl Module<'_> {
    /// The pointer at `offset` in a variable, if nothing can change it.
    pub(crate) fn unchanging_pointer(&self, id: GlobalId, offset: i64) -> Option<ValueId> {
        let global = self.global(id);
        let GlobalKind::Variable {
            value: Some(value),
            is_constant,
            ..
        } = global.kind
        else {
            return None;
        };
        let pointer = self.pointer_within(value, offset.try_into().ok()?)?;
        let is_unchanging = match is_constant {
            true => global.linkage != Linkage::Weak,
            false => self.is_never_written(id),
        };
        is_unchanging.then_some(pointer)
    }

    /// Whether a variable is static, and nothing is done with it but plain loads.
    pub(crate) fn is_never_written(&self, id: GlobalId) -> bool {
        // A loader can find and write what has a section of its own, or lies in an arena.
        let global = self.global(id);
        global.is_local()
            && global.section.is_none()
            && global.address_space == 0
            && self.is_only_loaded.get_or_init(|| self.find_only_loaded())[id.0 as usize]
    }

    fn pointer_within(&self, mut id: ValueId, mut offset: u64) -> Option<ValueId> {
        // The walk follows the type, which unlike the value has no cycle.
        let mut ty = self.value(id).ty;
        loop {
            let (parts, index) = match (&self.types[ty], &self.value(id).kind) {
                (Type::Pointer { .. }, _) => return (offset == 0).then_some(id),
                (Type::Struct(fields), ValueKind::Aggregate(parts)) => {
                    let after = fields.partition_point(|field| field.0 <= offset);
                    (parts, after.checked_sub(1)? as u64)
                }
                (&Type::Array { element, .. }, ValueKind::Aggregate(parts)) => {
                    (parts, offset.checked_div(self.types.size(element))?)
                }
                _ => return None,
            };
            id = *parts.get(index as usize)?;
            let start;
            (start, ty) = self.types.part(ty, index as i64).ok()?;
            offset -= start as u64;
        }
    }

    /// This reads every body in the file. It has a flag for each value, and the globals come first.
    fn find_only_loaded(&self) -> Vec<bool> {
        let mut flags = vec![true; self.values.len()];
        let mut mentioned = Vec::from_iter(self.values.iter().flat_map(parts));
        for id in self.global_ids() {
            match self.global(id).kind {
                GlobalKind::Variable { value, .. } => mentioned.extend(value),
                GlobalKind::Alias(target) => mentioned.push(target),
                GlobalKind::Function { body: None, .. } => {}
                GlobalKind::Function { .. } => {
                    let Ok(body) = Body::read(self, id) else {
                        return vec![false; self.globals.len()];
                    };
                    let in_constants = body.values.iter().flat_map(parts);
                    let in_code = body.insts.iter().flat_map(|it| exposed_by(&it.op));
                    flags.resize(body.value_count(), true);
                    clear(&mut flags, in_constants.chain(in_code), |it| {
                        match &body.value(it).kind {
                            ValueKind::Expression(op) => Some(op),
                            &ValueKind::Inst(index) => Some(&body.insts[index as usize].op),
                            _ => None,
                        }
                    });
                    flags.truncate(self.values.len());
                }
            }
        }
        clear(&mut flags, mentioned.into_iter(), |it| {
            match &self.value(it).kind {
                ValueKind::Expression(op) => Some(op),
                _ => None,
            }
        });
        flags
    }
}

/// Clears the flag of each value, and of any array whose element it points to.
fn clear<'a>(
    flags: &mut [bool],
    values: impl Iterator<Item = ValueId>,
    op_of: impl Fn(ValueId) -> Option<&'a Op>,
) {
    for mut id in values {
        while let Some(flag @ true) = flags.get_mut(id.0 as usize) {
            *flag = false;
            if let Some(&Op::Element { base, .. }) = op_of(id) {
                id = base;
            }
        }
    }
}

/// The operands with which more is done than to load from them, compare them or find an element.
fn exposed_by(op: &Op) -> Vec<ValueId> {
    let mut operands = Vec::new();
    match op {
        Op::Load { access, .. } if !access.is_volatile => {}
        Op::Compare { .. } => {}
        Op::Element { indices, .. } => operands.extend(indices),
        _ => op.for_each_operand(|it| operands.push(it)),
    }
    operands
}

fn parts(value: &Value) -> Vec<ValueId> {
    match &value.kind {
        ValueKind::Aggregate(parts) => parts.to_vec(),
        ValueKind::Expression(op) => exposed_by(op),
        _ => Vec::new(),
    }
}
