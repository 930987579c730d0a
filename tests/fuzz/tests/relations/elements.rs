//! An element of a local array is compared with a limit that only some of the writes can reach.

use cranelift_bpf::build::Body;
use cranelift_bpf::interpreter::Packet;
use cranelift_bpf::prelude::*;
use cranelift_bpf::{CompiledModule, Error};
use fastrand::Rng;

use crate::table;

const SEEDS: std::ops::Range<u64> = 0..4_000;
const PACKETS: usize = 64;
const LENGTH: usize = 16;
const ARRAY: usize = 32;
const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

/// An element that is chosen by the low bits of a byte of the packet.
#[derive(Clone, Copy, Debug)]
struct Place {
    byte: usize,
    mask: u8,
    stride: u8,
    offset: u8,
    size: u8,
}

#[derive(Clone, Copy, Debug)]
enum Write {
    /// Of the low bits of a byte of the packet.
    Number(Place, usize, u8),
    /// Of another element, plus this.
    Moved(Place, Place, u8),
    /// The others write all ones. This through a pointer that may lead elsewhere.
    Chosen(Place),
    /// Through a pointer that has been in memory.
    Reloaded(Place),
    Callee(Place),
    Filled(Place),
}

impl Place {
    fn new(random: &mut Rng, usual: u8) -> Self {
        let size = if random.u8(..4) == 0 {
            1 << random.u8(..3)
        } else {
            usual
        };
        Self {
            byte: random.usize(..LENGTH),
            mask: [0, 1, 3, 3][random.usize(..4)],
            stride: size * random.u8(1..3).min(4 / size),
            offset: size * random.u8(..4),
            size,
        }
    }

    fn bytes(self, packet: &[u8]) -> std::ops::Range<usize> {
        let start = usize::from((packet[self.byte] & self.mask) * self.stride + self.offset);
        start..start + usize::from(self.size)
    }

    fn read(self, packet: &[u8], array: &[u8]) -> u64 {
        let bytes = array[self.bytes(packet)].iter();
        bytes.rfold(0, |high, &low| high << 8 | u64::from(low))
    }

    fn ty(self) -> Type {
        Type::int_with_byte_size(self.size.into()).unwrap()
    }
}

impl Write {
    fn new(random: &mut Rng, usual: u8) -> Self {
        let to = Place::new(random, usual);
        match random.u8(..20) {
            0 => Self::Chosen(to),
            1 => Self::Reloaded(to),
            2 => Self::Callee(to),
            3 => Self::Filled(to),
            4..9 => Self::Moved(to, Place::new(random, usual), random.u8(..3) / 2),
            _ => Self::Number(to, random.usize(..LENGTH), [1, 3, 7][random.usize(..3)]),
        }
    }

    fn run(self, packet: &[u8], array: &mut [u8]) {
        let (to, number) = match self {
            Self::Number(to, byte, mask) => (to, u64::from(packet[byte] & mask)),
            Self::Moved(to, from, addend) => (to, from.read(packet, array) + u64::from(addend)),
            Self::Chosen(_) if packet[0] & 16 == 0 => return,
            Self::Chosen(to) | Self::Reloaded(to) | Self::Callee(to) | Self::Filled(to) => {
                (to, u64::MAX)
            }
        };
        array[to.bytes(packet)].copy_from_slice(&number.to_le_bytes()[..to.size.into()]);
    }
}

struct Writer {
    start: Value,
    array: Value,
    data: DataId,
    callee: FuncId,
}

impl Writer {
    fn bits(&self, b: &mut Body, byte: usize, mask: u8) -> Value {
        let whole = b.ins().uload8(I64, FLAGS, self.start, byte as i32);
        b.ins().band_imm_u(whole, i64::from(mask))
    }

    fn address(&self, b: &mut Body, place: Place) -> Value {
        let index = self.bits(b, place.byte, place.mask);
        let distance = b.ins().imul_imm_u(index, i64::from(place.stride));
        let element = b.ins().iadd(self.array, distance);
        b.ins().iadd_imm_u(element, i64::from(place.offset))
    }

    fn load(&self, b: &mut Body, place: Place) -> Value {
        let address = self.address(b, place);
        let narrow = b.ins().load(place.ty(), FLAGS, address, 0);
        b.ins().uextend(I64, narrow)
    }

    fn write(&self, b: &mut Body, write: Write) {
        let (Write::Number(to, ..)
        | Write::Moved(to, ..)
        | Write::Chosen(to)
        | Write::Reloaded(to)
        | Write::Callee(to)
        | Write::Filled(to)) = write;
        let (mut address, data) = (self.address(b, to), b.value(self.data));
        let mut number = b.ins().iconst(I64, -1);
        match write {
            Write::Number(_, byte, mask) => number = self.bits(b, byte, mask),
            Write::Moved(_, from, addend) => {
                let old = self.load(b, from);
                number = b.ins().iadd_imm_u(old, i64::from(addend));
            }
            Write::Chosen(_) => {
                let is_array = self.bits(b, 0, 16);
                address = b.ins().select(is_array, address, data);
            }
            Write::Reloaded(_) => {
                b.ins().store(FLAGS, address, data, 8);
                b.helper(Helper::KtimeGetNs, ());
                address = b.ins().load(I64, FLAGS, data, 8);
            }
            Write::Callee(_) => {
                b.call(self.callee, (address, u64::from(to.size)));
                return;
            }
            Write::Filled(_) => return fill(b, address, 0xff, to.size.into()),
        }
        let narrow = b.ins().ireduce(to.ty(), number);
        b.ins().store(FLAGS, narrow, address, 0);
    }
}

fn fill(b: &mut Body, address: Value, byte: i64, size: i64) {
    let (byte, size) = (b.ins().iconst(I8, byte), b.ins().iconst(I64, size));
    let config = BpfIsa::for_target(Target::default()).frontend_config();
    b.call_memset(config, address, byte, size);
}

/// The writes are made twice, so that an earlier one may read what a later one has left.
fn compile(writes: &[Write], read: Place, limit: u64) -> Result<CompiledModule, Error> {
    let mut module = BpfModule::new(BpfIsa::for_target(Target::default()).with_pass_output());
    let table = module.add_data("table", DataKind::Mutable, &[1, 2])?;
    let data = module.add_data("data", DataKind::Mutable, &[0; 16])?;
    let callee = module.function("callee", &[I64, I64], &[], |b, params| {
        b.repeat(params[1], |b, index| {
            let (at, ones) = (b.ins().iadd(params[0], index), b.ins().iconst(I8, 0xff));
            b.ins().store(FLAGS, ones, at, 0);
        })
    })?;
    module.set_inline(callee, false)?;
    module.program("main", "xdp", |b| {
        let (context, array) = (b.context(), b.stack_buffer(ARRAY as u32));
        let start = table::packet(b, context, LENGTH);
        let writer = Writer {
            start,
            array,
            data,
            callee,
        };
        fill(b, array, 0, ARRAY as i64);
        b.repeat(2u64, |b, _| {
            writes.iter().for_each(|&it| writer.write(b, it))
        });
        let (element, bit) = (writer.load(b, read), writer.bits(b, 2, 1));
        let sum = b.ins().iadd(element, bit);
        let is_large = b.test(sum, IntCC::UnsignedGreaterThan, limit);
        b.exit_unless(is_large, 0u64);
        let (table, index) = (b.value(table), writer.bits(b, 1, 1));
        let entry = b.ins().iadd(table, index);
        b.ins().sload8(I32, FLAGS, entry, 0)
    })?;
    module.finish()
}

/// Gives how many runs were within the limit and how many beyond it, and 1 if the test is gone.
fn check(seed: u64) -> [usize; 3] {
    let random = &mut Rng::with_seed(seed);
    let usual = 1 << random.u8(..3);
    let writes = Vec::from_iter((0..random.u8(1..5)).map(|_| Write::new(random, usual)));
    let (read, limit) = (
        Place::new(random, usual),
        [1, 2, 3, 4, 7, 8][random.usize(..6)],
    );
    let compiled = compile(&writes, read, limit).unwrap();
    let mut instance = compiled.interpreter().unwrap();

    let main = compiled.functions().iter().find(|it| it.name == "main");
    let passes = main.unwrap().passes.iter();
    let mut forms = passes.filter(|it| it.1.contains("function"));
    let is_gone = forms
        .next_back()
        .is_some_and(|it| it.0 == "accesses" && !it.1.contains("sload8"));
    let mut counts = [0, 0, is_gone.into()];
    for _ in 0..PACKETS {
        let (packet, mut array) = (
            Vec::from_iter((0..LENGTH).map(|_| random.u8(..))),
            [0; ARRAY],
        );
        (writes.iter().chain(&writes)).for_each(|it| it.run(&packet, &mut array));
        let is_large = read.read(&packet, &array) + u64::from(packet[2] & 1) > limit;
        let found = instance.run_xdp("main", &mut Packet::new(packet.clone()));
        assert_eq!(
            found.unwrap(),
            u32::from(is_large) * u32::from(1 + (packet[1] & 1)),
            "seed {seed}, {packet:?}\n{writes:?}, then {read:?} > {limit}"
        );
        counts[usize::from(is_large)] += 1;
    }
    counts
}

#[test]
fn an_element_is_bounded_only_by_all_that_may_write_it() {
    crate::check_all(SEEDS, check);
}
