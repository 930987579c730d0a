//! Which line of which file a location stands for, and the line's text.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::schema::{code, field};
use super::table::{Node, Table};
use crate::error::{Outcome, malformed};
use crate::ir::Location;

/// The frames that are searched for one of the user's. A cycle must end.
const MOST_FRAMES: usize = 256;
const LONGEST_LINE: usize = 1024;
/// The bytes of one source file, and of all together. Past either, lines have no text.
const LARGEST_FILE: u64 = 1 << 24;
const MOST_BYTES: u64 = 1 << 26;

pub(super) struct Place<'r> {
    file: Node<'r>,
    pub(super) path: Rc<str>,
    pub(super) line: u32,
    pub(super) column: u32,
}

#[derive(Default)]
pub(super) struct Sources<'r> {
    /// Where rustc ran for the first function, which for Cargo is the root of the user's workspace.
    workspace: Option<PathBuf>,
    /// The path of each file, and whether it is in the workspace.
    paths: FxHashMap<Node<'r>, (Rc<str>, bool)>,
    texts: FxHashMap<Rc<str>, Text>,
    bytes: u64,
}

impl<'r> Sources<'r> {
    pub(super) fn enter_rust_unit(&mut self, unit: &Node<'r>) -> Outcome<()> {
        if self.workspace.is_none() {
            let file = unit.child_of_kind(field::UNIT_FILE, code::FILE)?;
            self.workspace = Some((*file.text(field::FILE_DIRECTORY)?).into());
        }
        Ok(())
    }

    /// The innermost frame. In Rust, where that is mostly in a library, it is the innermost of the
    /// user's own, or else the outermost.
    pub(super) fn place(
        &mut self,
        table: &Rc<Table<'r>>,
        location: Location,
        is_rust: bool,
    ) -> Outcome<Option<Place<'r>>> {
        let (mut line, mut column) = (location.line, location.column);
        let (mut scope, mut caller) = (location.scope.into(), location.inlined_at.into());
        let mut found = None;
        for _ in 0..MOST_FRAMES {
            if line != 0
                && let Some(file) = file_of(table.operand(scope)?)?
            {
                let (path, is_own) = self.path(&file)?;
                found = Some(Place {
                    file,
                    path,
                    line,
                    column,
                });
                if is_own {
                    break;
                }
            }
            let frame = table.operand(caller)?;
            let Some(frame) = frame.filter(|it| is_rust && it.code() == code::LOCATION) else {
                break;
            };
            (line, column) = (frame.number(1) as u32, frame.number(2) as u32);
            // This scope cannot be null, and so is a plain number.
            (scope, caller) = (frame.number(3).saturating_add(1), frame.number(4));
        }
        Ok(found)
    }

    fn path(&mut self, file: &Node<'r>) -> Outcome<(Rc<str>, bool)> {
        if let Some(known) = self.paths.get(file) {
            return Ok(known.clone());
        }
        let directory = file.text(field::FILE_DIRECTORY)?;
        let path = Path::new(&*directory).join(&*file.text(field::FILE_NAME)?);
        // A workspace such as `/` or a home directory holds the toolchain and the registry too.
        let within = (self.workspace.as_ref()).and_then(|root| path.strip_prefix(root).ok());
        let is_library = |part| ["registry", "checkouts", "rustlib", "rustc"].contains(&part);
        let is_own = within
            .is_some_and(|rest| !rest.iter().filter_map(|part| part.to_str()).any(is_library));
        let entry = (Rc::from(path.to_string_lossy()), is_own);
        self.paths.insert(file.clone(), entry.clone());
        Ok(entry)
    }

    /// The line's text, which is empty if the bitcode lacks it and the file cannot be read.
    pub(super) fn text(&mut self, place: &Place) -> &str {
        let text = self.texts.entry(place.path.clone()).or_insert_with(|| {
            let room = LARGEST_FILE.min(MOST_BYTES - self.bytes);
            let bytes = match place.file.bytes(field::FILE_SOURCE) {
                Ok(source) if (1..=room).contains(&(source.len() as u64)) => source.to_vec(),
                _ => read(&place.path, room).unwrap_or_default(),
            };
            self.bytes += bytes.len() as u64;
            Text::new(&bytes)
        });
        text.line(place.line)
    }
}

fn file_of(scope: Option<Node>) -> Outcome<Option<Node>> {
    let Some(scope) = scope else {
        return Ok(None);
    };
    let file = match scope.code() {
        code::SUBPROGRAM => scope.child(field::SUBPROGRAM_FILE)?,
        code::BLOCK | code::BLOCK_FILE => scope.child(field::BLOCK_FILE)?,
        _ => return Err(malformed("a location outside any function")),
    };
    Ok(file.filter(|file| file.code() == code::FILE))
}

/// Opening a pipe or reading a device might never end.
fn read(path: &str, room: u64) -> Option<Vec<u8>> {
    let metadata = std::fs::metadata(path).ok()?;
    if !metadata.is_file() || metadata.len() > room {
        return None;
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    let mut file = File::open(path).ok()?.take(metadata.len());
    file.read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

struct Text {
    text: String,
    /// Where each line starts, and then where the last ends.
    starts: Vec<u32>,
}

impl Text {
    fn new(bytes: &[u8]) -> Self {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let text = String::from_utf8_lossy(bytes).into_owned();
        let breaks = text.match_indices('\n').map(|(at, _)| at + 1);
        let starts = [0].into_iter().chain(breaks).chain([text.len()]);
        let starts = starts.map(|start| start as u32).collect();
        Self { text, starts }
    }

    /// `number` is from 1.
    fn line(&self, number: u32) -> &str {
        let Some(&[start, end, ..]) = self.starts.get(number as usize - 1..) else {
            return "";
        };
        let line = &self.text[start as usize..end as usize];
        line[..line.floor_char_boundary(LONGEST_LINE)].trim_end_matches(['\n', '\r'])
    }
}
