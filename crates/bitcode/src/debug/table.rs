//! Blocks of metadata, whose nodes are read when they are asked for.

use std::borrow::Cow;
use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::schema::code;
use crate::bitstream::{Bits, Block, Cursor, Entry, Record, text};
use crate::error::{Outcome, malformed};
use crate::ir::{GlobalId, Module};

/// More fields than any node has, but for a list.
const FREE_FIELDS: u64 = 32;

/// The metadata of a module, or that of a function, which continues its module's numbers.
pub(super) struct Table<'r> {
    module: &'r Module<'r>,
    parent: Option<Rc<Table<'r>>>,
    /// The number of the first string. The nodes follow the strings.
    first: u64,
    characters: &'r [u8],
    string_ends: Vec<u32>,
    /// Where each node's record starts.
    positions: Vec<u64>,
    cursor: RefCell<Option<Cursor<'r, 'r>>>,
    records: RefCell<FxHashMap<usize, Rc<Record<'r>>>>,
    /// The node of each kind that is attached to a variable, or to a function with no body.
    attachments: FxHashMap<(u64, u64), u64>,
    /// The first compile unit.
    unit: Option<u64>,
    /// The local variables, if the block has no index.
    variables: Vec<u64>,
}

impl<'r> Table<'r> {
    pub(super) fn read(
        module: &'r Module<'r>,
        block: Option<Block<'r>>,
        parent: Option<Rc<Self>>,
    ) -> Outcome<Rc<Self>> {
        let mut table = Self {
            module,
            first: parent.as_ref().map_or(0, |parent| parent.end()),
            parent,
            characters: &[],
            string_ends: Vec::new(),
            positions: Vec::new(),
            cursor: RefCell::new(None),
            records: RefCell::default(),
            attachments: FxHashMap::default(),
            unit: None,
            variables: Vec::new(),
        };
        if let Some(block) = block {
            let mut cursor = block.open(&module.abbreviations);
            table.scan(&mut cursor)?;
            table.cursor = Some(cursor).into();
        }
        Ok(table.into())
    }

    fn end(&self) -> u64 {
        self.first + (self.string_ends.len() + self.positions.len()) as u64
    }

    fn scan(&mut self, cursor: &mut Cursor<'r, 'r>) -> Outcome<()> {
        let (mut record, mut names_units) = (Record::default(), false);
        loop {
            let position = cursor.position();
            match cursor.next(&mut record)? {
                None => return Ok(()),
                Some(Entry::Block(_)) => continue,
                Some(Entry::Record) => {}
            }
            match record.code {
                code::STRINGS if self.end() == self.first => self.read_strings(&record)?,
                code::INDEX_OFFSET if self.positions.is_empty() => {
                    self.read_index(cursor, &mut record)?
                }
                code::STRINGS | code::INDEX_OFFSET | code::INDEX => {
                    return Err(malformed("metadata that is out of order"));
                }
                code::NAME => names_units = text(&record.fields) == "llvm.dbg.cu",
                code::NAMED_NODE if names_units => self.unit = record.fields.first().copied(),
                code::NAMED_NODE | code::KIND => {}
                code::GLOBAL_ATTACHMENT => {
                    let global = record.field(0)?;
                    for &[kind, node] in record.fields_from(1).as_chunks().0 {
                        self.attachments.entry((global, kind)).or_insert(node);
                    }
                }
                other => {
                    if other == code::LOCAL_VARIABLE {
                        self.variables.push(self.end());
                    }
                    self.positions.push(position);
                }
            }
        }
    }

    fn read_strings(&mut self, record: &Record<'r>) -> Outcome<()> {
        let damaged = || malformed("the strings of the metadata");
        let parts = record.blob.split_at_checked(record.field(1)? as usize);
        let (lengths, characters) = parts.ok_or_else(damaged)?;
        let (mut lengths, mut end) = (Bits::new(lengths), 0u32);
        for _ in 0..record.field(0)? {
            let len = u32::try_from(lengths.variable(6)?).ok();
            end = (len.and_then(|len| end.checked_add(len))).ok_or_else(damaged)?;
            self.string_ends.push(end);
        }
        self.characters = characters.get(..end as usize).ok_or_else(damaged)?;
        Ok(())
    }

    /// Goes past all the nodes, to the record that says how far each is from the one before.
    fn read_index(&mut self, cursor: &mut Cursor<'r, 'r>, record: &mut Record<'r>) -> Outcome<()> {
        let mut position = cursor.position();
        let index = position.saturating_add(record.field(0)? | record.field(1)? << 32);
        cursor.seek(index);
        cursor.next(record)?;
        self.positions = std::mem::take(&mut record.fields);
        for distance in &mut self.positions {
            position = position.saturating_add(*distance);
            *distance = position;
        }
        match record.code == code::INDEX && position <= index {
            true => Ok(()),
            false => Err(malformed("the index of the metadata")),
        }
    }

    /// The table that has this number, and the number's place in it.
    fn owner(self: &Rc<Self>, number: u64) -> (&Rc<Self>, usize) {
        match &self.parent {
            Some(parent) if number < self.first => (parent, number as usize),
            _ => (self, (number - self.first) as usize),
        }
    }

    pub(super) fn node(self: &Rc<Self>, number: u64) -> Outcome<Node<'r>> {
        let (table, place) = self.owner(number);
        let index = (place.checked_sub(table.string_ends.len()))
            .filter(|&index| index < table.positions.len())
            .ok_or_else(|| malformed("an undefined node of metadata"))?;
        let known = table.records.borrow().get(&index).cloned();
        Ok(Node {
            record: known.map_or_else(|| table.read_record(index), Ok)?,
            table: table.clone(),
        })
    }

    /// The node that an operand names, which is one more than its number, or 0 for none.
    pub(super) fn operand(self: &Rc<Self>, operand: u64) -> Outcome<Option<Node<'r>>> {
        (operand.checked_sub(1).map(|number| self.node(number))).transpose()
    }

    fn read_record(&self, index: usize) -> Outcome<Rc<Record<'r>>> {
        let mut record = Record::default();
        if let Some(cursor) = &mut *self.cursor.borrow_mut() {
            cursor.seek(self.positions[index]);
            let entry = cursor.next(&mut record);
            // Records that overlap, or whose fields take no bits, could be far larger than the file.
            let room = FREE_FIELDS + (cursor.position() - self.positions[index]);
            let next = self.positions.get(index + 1);
            if !matches!(entry, Ok(Some(Entry::Record)))
                || next.is_some_and(|&next| cursor.position() > next)
                || record.fields.len() as u64 > room
            {
                self.records.borrow_mut().insert(index, Rc::default());
                return Err(malformed("a record of metadata"));
            }
        }
        let record = Rc::new(record);
        self.records.borrow_mut().insert(index, record.clone());
        Ok(record)
    }

    pub(super) fn attached(
        self: &Rc<Self>,
        global: GlobalId,
        kind: u64,
    ) -> Outcome<Option<Node<'r>>> {
        let number = self.attachments.get(&(global.0.into(), kind));
        number.map(|&number| self.node(number)).transpose()
    }

    pub(super) fn unit(self: &Rc<Self>) -> Outcome<Option<Node<'r>>> {
        self.unit.map(|number| self.node(number)).transpose()
    }

    pub(super) fn variables(self: &Rc<Self>) -> Outcome<Vec<Node<'r>>> {
        (self.variables.iter().map(|&number| self.node(number))).collect()
    }
}

/// A record of metadata. A node is equal only to itself.
#[derive(Clone)]
pub(super) struct Node<'r> {
    table: Rc<Table<'r>>,
    record: Rc<Record<'r>>,
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.record, &other.record)
    }
}

impl Eq for Node<'_> {}

impl Hash for Node<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Rc::as_ptr(&self.record).hash(state);
    }
}

impl<'r> Node<'r> {
    pub(super) fn code(&self) -> u32 {
        self.record.code
    }

    fn len(&self) -> usize {
        self.record.fields.len()
    }

    pub(super) fn number(&self, field: usize) -> u64 {
        self.record.field_or_zero(field)
    }

    pub(super) fn is_in_file_of(&self, other: &Self) -> bool {
        std::ptr::eq(self.table.module, other.table.module)
    }

    pub(super) fn child(&self, field: usize) -> Outcome<Option<Self>> {
        self.table.operand(self.number(field))
    }

    /// A child that must be there, and be of this kind.
    pub(super) fn child_of_kind(&self, field: usize, code: u32) -> Outcome<Self> {
        (self.child(field)?.filter(|child| child.code() == code))
            .ok_or_else(|| malformed("metadata of the wrong kind"))
    }

    /// The items of the tuple in a field. There are none if the field is null.
    pub(super) fn list(&self, field: usize) -> Outcome<Vec<Option<Self>>> {
        match self.child(field)? {
            None => Ok(Vec::new()),
            Some(tuple) if matches!(tuple.code(), code::TUPLE | code::DISTINCT_TUPLE) => {
                (0..tuple.len()).map(|index| tuple.child(index)).collect()
            }
            Some(_) => Err(malformed("metadata of the wrong kind")),
        }
    }

    /// The string in a field. It is empty if the field is null.
    pub(super) fn bytes(&self, field: usize) -> Outcome<&'r [u8]> {
        let Some(number) = self.number(field).checked_sub(1) else {
            return Ok(&[]);
        };
        let (table, place) = self.table.owner(number);
        let end = table.string_ends.get(place);
        let end = *end.ok_or_else(|| malformed("an undefined string of metadata"))?;
        let start = (place.checked_sub(1)).map_or(0, |before| table.string_ends[before]);
        Ok(&table.characters[start as usize..end as usize])
    }

    /// The start of a string. Generics give names of any length, and BTF has no room for them.
    pub(super) fn text(&self, field: usize) -> Outcome<Cow<'r, str>> {
        const LONGEST: usize = 1024;
        let bytes = self.bytes(field)?;
        Ok(String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]))
    }

    /// The integer that a field refers to, unless it is null or is known only at run time.
    pub(super) fn constant(&self, field: usize) -> Outcome<Option<u64>> {
        let node = self.child(field)?.filter(|node| node.code() == code::VALUE);
        let value = node.and_then(|node| self.table.module.values.get(node.number(1) as usize));
        Ok(value.and_then(|value| value.as_number()?.try_into().ok()))
    }
}
