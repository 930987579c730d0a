//! The system calls that the standard library lacks.

#![allow(unsafe_code, reason = "system calls")]

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use guest::protocol::LOG_SIZE;

const FILE_SYSTEMS: [(&CStr, &str); 7] = [
    (c"devtmpfs", "/dev"),
    (c"proc", "/proc"),
    (c"sysfs", "/sys"),
    (c"bpf", "/sys/fs/bpf"),
    (c"cgroup2", crate::ROOT_CGROUP),
    (c"debugfs", "/sys/kernel/debug"),
    (c"tracefs", "/sys/kernel/tracing"),
];

/// Makes the guest an ordinary system, and opens the port to the host.
pub fn start() -> Result<File> {
    fs::create_dir_all("/tmp")?;
    for (kind, path) in FILE_SYSTEMS {
        mount(kind, path).with_context(|| format!("cannot mount {path}"))?;
    }
    // Before 5.11, maps and programs count as locked memory.
    set_limit(libc::RLIMIT_MEMLOCK, libc::RLIM_INFINITY)?;
    set_limit(libc::RLIMIT_NOFILE, 1 << 16)?;
    bring_up_loopback()?;
    open_port()
}

fn check(result: i32) -> io::Result<()> {
    match result {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn mount(kind: &CStr, path: &str) -> io::Result<()> {
    fs::create_dir_all(path)?;
    let (kind, path) = (kind.as_ptr(), CString::new(path)?);
    // SAFETY: the strings end in NUL and outlive the call.
    check(unsafe { libc::mount(kind, path.as_ptr(), kind, 0, std::ptr::null()) })
}

fn set_limit(resource: libc::__rlimit_resource_t, limit: libc::rlim_t) -> io::Result<()> {
    let limits = libc::rlimit {
        rlim_cur: limit,
        rlim_max: limit,
    };
    // SAFETY: the call only reads `limits`.
    check(unsafe { libc::setrlimit(resource, &limits) })
}

fn bring_up_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru {
            ifru_flags: libc::IFF_UP as _,
        },
    };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as _));
    // SAFETY: this request reads an `ifreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) })
}

fn open_port() -> Result<File> {
    let mut modules = Vec::new();
    for entry in fs::read_dir("/modules")? {
        modules.push(File::open(entry?.path())?);
    }
    loop {
        // A driver fails to load before those that it needs, so each pass tries all that are left.
        // SAFETY: the parameters are an empty string.
        modules.retain(|module| unsafe {
            libc::syscall(libc::SYS_finit_module, module.as_raw_fd(), c"".as_ptr(), 0) != 0
        });
        if let Ok(port) = File::options().read(true).write(true).open("/dev/vport0p1") {
            return Ok(port);
        }
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn close(fd: i32) {
    // SAFETY: the host closes only what its own calls of bpf(2) opened, once.
    unsafe { libc::close(fd) };
}

pub fn signal(pid: u32, signal: i32) -> io::Result<()> {
    // SAFETY: the call touches no memory.
    check(unsafe { libc::kill(pid as i32, signal) })
}

/// Makes the calls of bpf(2) that the host describes.
pub struct Bpf {
    /// The block and then the log.
    memory: Vec<u8>,
}

impl Bpf {
    const MOST_IN_BLOCK: usize = 16 << 20;

    pub fn new() -> Self {
        let memory = vec![0; Self::MOST_IN_BLOCK + LOG_SIZE];
        Bpf { memory }
    }

    pub fn call(&mut self, message: &[u8]) -> Vec<u8> {
        let word = |bytes: &[u8], at| usize::from_ne_bytes(std::array::from_fn(|n| bytes[at + n]));
        let [command, attributes_size, returned, pointers] =
            [0, 8, 16, 24].map(|at| word(message, at));
        let block = &message[32 + 8 * pointers..];
        self.memory[..Self::MOST_IN_BLOCK][..block.len()].copy_from_slice(block);
        self.memory[block.len()] = 0;
        let base = self.memory.as_mut_ptr().expose_provenance();
        for pointer in (0..pointers).map(|index| word(message, 32 + 8 * index)) {
            let address = base + word(block, pointer);
            self.memory[pointer..][..8].copy_from_slice(&address.to_ne_bytes());
        }

        let attributes = self.memory.as_mut_ptr();
        // SAFETY: the host gives each pointer as much room in the block as the command uses.
        let mut result =
            unsafe { libc::syscall(libc::SYS_bpf, command, attributes, attributes_size) };
        if result < 0 {
            result = -i64::from(
                io::Error::last_os_error()
                    .raw_os_error()
                    .unwrap_or(libc::EIO),
            );
        }
        let log = CStr::from_bytes_until_nul(&self.memory[block.len()..]).unwrap_or_default();
        [
            &result.to_ne_bytes(),
            &self.memory[..returned],
            log.to_bytes(),
        ]
        .concat()
    }
}

/// Maps an arena, which gives it its address, and copies `bytes` to its start.
pub fn fill_arena(fd: i32, pages: u32, bytes: &[u8]) -> Result<()> {
    let (size, access) = (pages as usize * 4096, libc::PROT_READ | libc::PROT_WRITE);
    anyhow::ensure!(bytes.len() <= size, "the arena is too small");
    // SAFETY: the kernel chooses a place that nothing else has.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), size, access, libc::MAP_SHARED, fd, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error()).context("mmap");
    }
    // SAFETY: the mapping is new, writable and large enough.
    unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), start.cast(), bytes.len()) };
    Ok(())
}
