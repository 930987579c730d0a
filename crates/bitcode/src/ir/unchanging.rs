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
            // A loader can find and write what has a section of its own.
            false => {
                global.is_local()
                    && global.section.is_none()
                    && self.is_only_loaded.get_or_init(|| self.find_only_loaded())[id.0 as usize]
            }
        };
        is_unchanging.then_some(pointer)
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

    /// This reads every body in the file.
    fn find_only_loaded(&self) -> Vec<bool> {
        let mut is_only_loaded = vec![true; self.globals.len()];
        let mut mention = |id: ValueId| {
            if let Some(flag) = is_only_loaded.get_mut(id.0 as usize) {
                *flag = false;
            }
        };
        for_each_part(&self.values, &mut mention);
        for id in self.global_ids() {
            match self.global(id).kind {
                GlobalKind::Variable { value, .. } => value.into_iter().for_each(&mut mention),
                GlobalKind::Alias(target) => mention(target),
                GlobalKind::Function { body: None, .. } => {}
                GlobalKind::Function { .. } => {
                    let Ok(body) = Body::read(self, id) else {
                        return vec![false; self.globals.len()];
                    };
                    for_each_part(&body.values, &mut mention);
                    (body.insts.iter())
                        .filter(|inst| !matches!(inst.op, Op::Load { .. }))
                        .for_each(|inst| inst.op.for_each_operand(&mut mention));
                }
            }
        }
        is_only_loaded
    }
}

fn for_each_part(values: &[Value], visit: &mut impl FnMut(ValueId)) {
    for value in values {
        match &value.kind {
            ValueKind::Aggregate(parts) => parts.iter().copied().for_each(&mut *visit),
            ValueKind::Expression(op) => op.for_each_operand(&mut *visit),
            _ => {}
        }
    }
}
