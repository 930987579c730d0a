//! What `.BTF.ext` and `BPF_PROG_LOAD` say about code: functions, lines and CO-RE relocations.

use cranelift_bpf_btf::{self as btf, Btf, Code, CoreInfo, FuncInfo, LineInfo, Type, TypeId};
use cranelift_module::Linkage;

use super::Item;
use super::sanitize::sanitize;
use super::types::remove_declarations;
use crate::symbols::Data;
use crate::{CompiledModule, Error, Result};

impl CompiledModule {
    /// Adds the records of the function at `index`, which begins at slot `start`.
    pub(crate) fn add_info<'a>(
        &'a self,
        code: &mut Code<'a>,
        index: usize,
        start: u32,
        func: TypeId,
    ) {
        let function = self.code(index);
        code.funcs.push(FuncInfo { slot: start, func });

        let before = code.lines.len();
        code.lines.reserve(function.source_locations.len());
        let lines = self.lines.changes(function);
        code.lines.extend(lines.map(|(slot, line)| LineInfo {
            slot: start + slot,
            file: line.file,
            text: line.text,
            line: line.line,
            column: line.column,
        }));
        // Once any function has lines, all must, and a static linker may add functions that do.
        if code.lines.len() == before {
            code.lines.push(LineInfo {
                slot: start,
                file: "<unknown>",
                text: &function.name,
                line: 0,
                column: 0,
            });
        }

        for relocation in &function.relocations {
            let slot = start + relocation.slot;
            if let Some(Item::Data(id)) = self.item_for(&relocation.target)
                && let Data::Core { relocation, .. } = &self.symbols.data[id]
            {
                code.relocations.push(CoreInfo { slot, relocation });
            }
        }
    }

    /// The types as a loader would hand them to the kernel: without externs, with hidden
    /// functions made static, and with no kind of type that the target's kernel lacks.
    pub(crate) fn loadable_types(&self) -> Result<Btf> {
        let mut types = self.types.clone();
        remove_declarations(&mut types, |_, ty| match *ty {
            Type::Func { linkage, .. } | Type::Var { linkage, .. } => {
                linkage == btf::Linkage::Extern
            }
            Type::Section { size, .. } => size == 0,
            _ => false,
        });
        for symbol in &self.layout.symbols {
            if symbol.linkage == Linkage::Hidden
                && let Ok(&Type::Func { prototype, .. }) = types.get(symbol.ty)
            {
                let func = Type::Func {
                    name: symbol.name.clone(),
                    prototype,
                    linkage: btf::Linkage::Static,
                };
                (types.replace(symbol.ty, func)).map_err(|e| Error::invalid(&symbol.name, e))?;
            }
        }
        if let Some(kernel) = self.target.kernel() {
            sanitize(&mut types, kernel);
        }
        Ok(types)
    }
}
