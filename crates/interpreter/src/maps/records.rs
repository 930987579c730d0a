//! Maps that carry records to the host: ring buffers and perf event arrays.

use super::Map;
use crate::memory::Kind;

const HEADER_BYTES: u64 = 8;

#[derive(Default)]
pub(super) struct Records {
    /// In order of reservation.
    records: Vec<Record>,
    produced: u64,
    consumed: u64,
}

enum Record {
    Reserved(u64),
    Submitted(Vec<u8>),
}

impl Map<'_> {
    /// Takes the records of a ring buffer or perf event array, oldest first, and frees their room.
    pub fn take_records(&mut self) -> Vec<Vec<u8>> {
        let state = &mut self.state.records;
        state.consumed = state.produced;
        let mut submitted = Vec::new();
        // A host function may ask while a program still holds a record.
        for record in state
            .records
            .extract_if(.., |record| matches!(record, Record::Submitted(_)))
        {
            if let Record::Submitted(bytes) = record {
                self.memory.release(bytes.len());
                submitted.push(bytes);
            }
        }
        submitted
    }

    /// The address of a new record, if the ring has room.
    pub(crate) fn reserve_record(&mut self, len: u64) -> Option<u64> {
        let state = &mut self.state.records;
        let room = u64::from(u32::try_from(len).ok()?).next_multiple_of(8) + HEADER_BYTES;
        // Linux never lets the ring fill to its last byte.
        if state.produced - state.consumed + room >= self.state.spec.max_entries.into() {
            return None;
        }
        let address = self.memory.add(Kind::Record, vec![0; len as usize], true);
        self.memory.charge(len as usize);
        state.produced += room;
        state.records.push(Record::Reserved(address));
        Some(address)
    }

    pub(crate) fn finish_record(&mut self, address: u64, submit: bool) {
        let bytes = self.memory.remove(address);
        let records = &mut self.state.records.records;
        let is_it = |record: &Record| matches!(record, Record::Reserved(at) if *at == address);
        match records.iter().rposition(is_it) {
            Some(position) if submit => records[position] = Record::Submitted(bytes),
            position => {
                position.map(|position| records.remove(position));
                self.memory.release(bytes.len());
            }
        }
    }

    pub(crate) fn add_event(&mut self, bytes: Vec<u8>) {
        self.memory.charge(bytes.len());
        self.state.records.records.push(Record::Submitted(bytes));
    }

    /// The answer to `bpf_ringbuf_query`.
    pub(crate) fn query_ring(&self, question: u64) -> u64 {
        let Records {
            produced, consumed, ..
        } = self.state.records;
        match question {
            0 => produced - consumed,
            1 => self.spec().max_entries.into(),
            2 => consumed,
            3 => produced,
            _ => 0,
        }
    }
}
