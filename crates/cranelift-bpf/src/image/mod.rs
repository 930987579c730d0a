//! Flat images, for tools that call `bpf(2)` themselves.

mod bind;
pub(crate) mod core_patch;
mod externs;

use cranelift_bpf_btf::Code;

use crate::asm::{Inst, WideImm, encode};
use crate::object::Item;
use crate::symbols::Data;
use crate::{CompiledModule, Endianness, Error, Result, SourceLine, Warning};
pub use bind::Bindings;

/// One program with the subprograms that it reaches, ready for `BPF_PROG_LOAD`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Image {
    /// The instructions. The entry point is first.
    pub insts: Vec<Inst>,
    /// The licence, or nothing.
    pub license: String,
    /// The BTF that the two tables refer to, ready for `BPF_BTF_LOAD`.
    pub btf: Vec<u8>,
    /// A `struct bpf_func_info` for each function, of [`Image::FUNC_INFO_BYTES`].
    pub func_info: Vec<u8>,
    /// A `struct bpf_line_info` for each source line, of [`Image::LINE_INFO_BYTES`].
    pub line_info: Vec<u8>,
    /// The kernel's `fd_array`, if the bindings have any kernel modules.
    pub fd_array: Vec<i32>,
    /// The externs whose types are not the kernel's. The module's own warnings are not repeated.
    pub warnings: Vec<Warning>,
    endianness: Endianness,
    /// Where each run of instructions begins, in order.
    lines: Vec<(usize, Option<SourceLine>)>,
}

impl Image {
    /// The kernel's `func_info_rec_size`.
    pub const FUNC_INFO_BYTES: usize = 8;
    /// The kernel's `line_info_rec_size`.
    pub const LINE_INFO_BYTES: usize = 16;

    /// The encoded instructions.
    pub fn bytes(&self) -> Vec<u8> {
        encode(&self.insts, self.endianness)
    }

    /// The line that the instruction at `slot` came from. The verifier's log counts in slots.
    pub fn source_line(&self, slot: usize) -> Option<&SourceLine> {
        let runs = self.lines.partition_point(|&(start, _)| start <= slot);
        self.lines[runs.checked_sub(1)?].1.as_ref()
    }
}

impl CompiledModule {
    /// Links the function `entry` into a flat image.
    ///
    /// Create the [`maps`](Self::maps) first, and give their descriptors in `bindings`. An
    /// instruction that needs a field or a weak function that the kernel lacks becomes a call
    /// that the verifier refuses if it can be reached, as it does with libbpf.
    ///
    /// If the target names a kernel, the BTF is rewritten to hold only what that kernel knows.
    pub fn link(&self, entry: &str, bindings: &Bindings) -> Result<Image> {
        let root = self.entry_point(entry)?;
        let mut flat = self.flatten([root], |inst, item| {
            (bindings.patch(self, inst, item)).map_err(|e| Error::link(self.item_name(item), e))
        })?;
        self.bind_jump_tables(&mut flat, |name, _| {
            let cause = "no descriptor was given for this jump table, which `jump_tables` lists";
            let fd = (bindings.descriptor(&name)).map_err(|_| Error::link(&name, cause))?;
            Ok(WideImm::MapValueByFd { fd, offset: 0 })
        })?;

        let (mut code, mut lines) = (Code::default(), Vec::new());
        for &(index, start) in &flat.starts {
            let function = self.code(index);
            let symbol = (self.layout.symbol(Item::Code(index)))
                .ok_or_else(|| Error::link(&function.name, "it was inlined, and left out"))?;
            self.add_info(&mut code, index, start as u32, symbol.ty);
            lines.push((start, None));
            let changes = self.lines.changes(function);
            lines.extend(changes.map(|(slot, line)| (start + slot as usize, Some(line.into()))));
        }
        code.relocations.clear();
        let info = (self
            .loadable_types()?
            .write_for_load(self.target.endianness(), &code))
        .map_err(|error| Error::invalid(".BTF", error))?;
        let warnings = self.extern_warnings(bindings, &flat);
        Ok(Image {
            insts: flat.insts,
            license: self.license_text(),
            btf: info.btf,
            func_info: info.func_info,
            line_info: info.line_info,
            fd_array: bindings.descriptors(),
            warnings,
            endianness: self.target.endianness(),
            lines,
        })
    }

    /// The licence that was set, or else the text of data in the section `license`.
    pub(crate) fn license_text(&self) -> String {
        let from_data = || {
            self.symbols.data.values().find_map(|data| match data {
                Data::Variable(variable) if variable.section() == "license" => {
                    let text = variable.bytes.split(|&byte| byte == 0).next()?;
                    Some(String::from_utf8_lossy(text).into_owned())
                }
                _ => None,
            })
        };
        self.license.clone().or_else(from_data).unwrap_or_default()
    }
}
