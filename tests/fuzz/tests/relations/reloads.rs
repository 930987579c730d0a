//! A byte of the packet is checked and then loaded again as an index, after things that may have written it.

use cranelift_bpf::build::{Body, Shape};
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use cranelift_bpf::{CompiledModule, Error};
use fastrand::Rng;

use crate::{byte_at, table};

const SEEDS: std::ops::Range<u64> = 0..2_000;
const LENGTH: usize = 16;
const LIMIT: u8 = 8;
const PACKETS: usize = 12;

/// What comes between the check and the use. A number is the offset in the packet that gets `STORED`.
#[derive(Debug)]
enum Step {
    Data,
    MapValue,
    Slot,
    Clock,
    Packet(u8),
    /// Its offset is the last byte's lowest bits.
    Indexed,
    /// Through a pointer to the packet or to the data, as the last byte says.
    Chosen(u8),
    /// Through a pointer that has been in a slot which a helper has read.
    Reloaded(u8),
    /// By `bpf_xdp_store_bytes`.
    Helper(u8),
    /// By `bpf_map_peek_elem`.
    Peeked(u8),
    /// By a static function.
    Callee(u8),
    Repeated(Vec<Step>),
}

const STORED: u8 = 5;

impl Step {
    fn new(random: &mut Rng, depth: u32) -> Self {
        let at = random.u8(..4);
        match random.u8(..20) {
            0..3 => Self::Data,
            3..6 => Self::MapValue,
            6 => Self::Slot,
            7 => Self::Packet(at),
            8 => Self::Indexed,
            9 => Self::Chosen(at),
            10 => Self::Reloaded(at),
            11 => Self::Helper(at),
            12 => Self::Peeked(at),
            13 => Self::Callee(at),
            14..18 if depth < 2 => Self::Repeated(Self::some(random, depth + 1)),
            _ => Self::Clock,
        }
    }

    fn some(random: &mut Rng, depth: u32) -> Vec<Self> {
        Vec::from_iter((0..random.u8(1..3)).map(|_| Self::new(random, depth)))
    }

    fn run(&self, packet: &mut [u8]) {
        let last = packet[LENGTH - 1];
        let at = match *self {
            Self::Data | Self::MapValue | Self::Slot | Self::Clock => return,
            Self::Chosen(_) if last & 4 == 0 => return,
            Self::Repeated(ref steps) => return steps.iter().for_each(|it| it.run(packet)),
            Self::Indexed => last & 3,
            Self::Packet(at)
            | Self::Chosen(at)
            | Self::Reloaded(at)
            | Self::Helper(at)
            | Self::Peeked(at)
            | Self::Callee(at) => at,
        };
        packet[usize::from(at)] = STORED;
    }
}

struct Writer {
    start: Value,
    /// The packet's last byte, which nothing writes.
    last: Value,
    data: DataId,
    array: DataId,
    queue: DataId,
    callee: FuncId,
}

const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

fn store(b: &mut Body, pointer: Value) {
    let byte = b.ins().iconst(I8, i64::from(STORED));
    b.ins().store(FLAGS, byte, pointer, 0);
}

impl Writer {
    fn write(&self, b: &mut Body, step: &Step) {
        let data = b.value(self.data);
        let at = |b: &mut Body, at| b.ins().iadd_imm_u(self.start, i64::from(at));
        let pointer = match *step {
            Step::Data => data,
            Step::MapValue => {
                let value = b.lookup(self.array, 0u64).address();
                return b.if_(value, |b| store(b, value));
            }
            Step::Slot => b.temporary(Shape::U64).address(),
            Step::Clock => {
                b.helper(Helper::KtimeGetNs, ());
                return;
            }
            Step::Packet(offset) => at(b, offset),
            Step::Indexed => {
                let offset = b.ins().band_imm_u(self.last, 3);
                b.ins().iadd(self.start, offset)
            }
            Step::Chosen(offset) => {
                let is_packet = b.ins().band_imm_u(self.last, 4);
                b.choose(is_packet, |b| at(b, offset), |_| data)
            }
            Step::Reloaded(offset) => {
                let (slot, pointer) = (b.temporary(Shape::U64).address(), at(b, offset));
                b.ins().store(FLAGS, pointer, slot, 0);
                b.helper(Helper::MapLookupElem, (self.array, slot));
                b.ins().load(I64, FLAGS, slot, 0)
            }
            Step::Helper(offset) => {
                let (slot, context) = (b.temporary(Shape::U64).address(), b.context());
                store(b, slot);
                let args = (context, u64::from(offset), slot, 1u64);
                b.helper(Helper::XdpStoreBytes, args);
                return;
            }
            Step::Peeked(offset) => {
                let pointer = at(b, offset);
                b.helper(Helper::MapPeekElem, (self.queue, pointer));
                return;
            }
            Step::Callee(offset) => {
                let pointer = at(b, offset);
                b.call(self.callee, (pointer,));
                return;
            }
            Step::Repeated(ref steps) => {
                let turns = b.ins().bor_imm_u(self.last, 1);
                return b.repeat(turns, |b, _| steps.iter().for_each(|it| self.write(b, it)));
            }
        };
        store(b, pointer);
    }
}

/// The byte is the packet's first, or if `is_moved` the one that its last byte picks.
fn compile(steps: &[Step], is_moved: bool, is_extended: bool) -> Result<CompiledModule, Error> {
    let mut module = BpfModule::new(BpfIsa::for_target(Target::default()).with_pass_output());
    let entries = Vec::from_iter((0..LIMIT.into()).map(byte_at));
    let table = module.add_data("table", DataKind::Mutable, &entries)?;
    let data = module.add_data("data", DataKind::Mutable, &[STORED])?;
    let array = module.map("array", MapType::Array, Shape::U32, Shape::U64, 1)?;
    let queue = module.declare_map("queue", MapDefinition::new(MapType::Queue, 0, 1, 1))?;
    let callee = module.function("callee", &[I64], &[], |b, params| store(b, params[0]))?;
    module.set_inline(callee, false)?;
    module.program("main", "xdp", |b| {
        b.helper(Helper::MapPushElem, (queue, data, 0u64));
        let context = b.context();
        let start = table::packet(b, context, LENGTH);
        let last = b.ins().uload8(I64, FLAGS, start, LENGTH as i32 - 1);
        let load = |b: &mut Body| {
            let offset = b.ins().band_imm_u(last, i64::from(is_moved));
            let pointer = b.ins().iadd(start, offset);
            if is_extended {
                return b.ins().uload8(I64, FLAGS, pointer, 0);
            }
            let byte = b.ins().load(I8, FLAGS, pointer, 0);
            b.ins().uextend(I64, byte)
        };
        let checked = load(b);
        let is_small = b.test(checked, IntCC::UnsignedLessThan, u64::from(LIMIT));
        b.exit_unless(is_small, 0u64);
        let writer = Writer {
            start,
            last,
            data,
            array,
            queue,
            callee,
        };
        steps.iter().for_each(|it| writer.write(b, it));
        let (table, index) = (b.value(table), load(b));
        let entry = b.ins().iadd(table, index);
        b.ins().uload8(I32, FLAGS, entry, 0)
    })?;
    module.finish()
}

/// Gives how many runs left the byte and how many changed it, and 1 if it is loaded only once.
fn check(seed: u64) -> [usize; 3] {
    let random = &mut Rng::with_seed(seed);
    let (steps, is_moved) = (Step::some(random, 0), random.bool());
    let compiled = compile(&steps, is_moved, random.bool()).unwrap();
    let mut instance = compiled.interpreter().unwrap();

    let main = compiled.functions().iter().find(|it| it.name == "main");
    let clif = (main.unwrap().passes.iter()).rfind(|it| it.1.contains("function"));
    let loads = ["= load.i8", "= uload8.i64"].map(|it| clif.unwrap().1.matches(it).count());
    // The other is of the last byte.
    let mut counts = [0, 0, (loads[0] + loads[1] == 2).into()];
    for _ in 0..PACKETS {
        let packet = Vec::from_iter((0..LENGTH).map(|_| random.u8(..LIMIT)));
        let (at, mut after) = (
            usize::from(packet[LENGTH - 1] & u8::from(is_moved)),
            packet.clone(),
        );
        steps.iter().for_each(|it| it.run(&mut after));
        let found = instance.run_xdp("main", &mut Packet::new(packet.clone()));
        let expected = u32::from(byte_at(after[at].into()));
        assert_eq!(
            found.unwrap(),
            expected,
            "seed {seed}, {packet:?}\n{steps:?}"
        );
        counts[usize::from(after[at] != packet[at])] += 1;
    }
    counts
}

#[test]
fn a_byte_of_the_packet_is_kept_only_if_nothing_writes_it() {
    crate::check_all(SEEDS, check);
}
