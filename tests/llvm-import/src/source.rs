//! Source lines, which llc too reads from the files that the IR names.

use std::collections::HashMap;
use std::path::Path;

use cranelift_bpf::BpfModule;
use cranelift_bpf::codegen::ir::SourceLoc;

use crate::llvm::Value;

#[derive(Default)]
pub(crate) struct Sources<'m> {
    /// The path and lines of each file. One that cannot be read has no lines.
    files: HashMap<(&'m str, &'m str), (String, Vec<String>)>,
    locations: HashMap<(&'m str, &'m str, u32, u32), SourceLoc>,
}

impl<'m> Sources<'m> {
    pub(crate) fn locate(&mut self, module: &mut BpfModule, instruction: Value<'m>) -> SourceLoc {
        let Some(location @ (directory, file, line, column)) = instruction.location() else {
            return SourceLoc::default();
        };
        *self.locations.entry(location).or_insert_with(|| {
            let (path, lines) = self.files.entry((directory, file)).or_insert_with(|| {
                let path = Path::new(directory).join(file);
                let text = std::fs::read_to_string(&path).unwrap_or_default();
                (
                    path.display().to_string(),
                    text.lines().map(String::from).collect(),
                )
            });
            let text = lines.get(line as usize - 1).map_or("", String::as_str);
            module.source_location(path, line, column, text)
        })
    }
}
