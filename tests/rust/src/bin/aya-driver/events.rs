//! What attached programs are there to see. It all happens within the guest.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

/// The function that user probes go on.
pub const TRACED: &str = "traced_function";

#[allow(
    unsafe_code,
    reason = "a probe finds it by its name, as a foreign caller would"
)]
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn traced_function(text: *const u8, len: usize) -> usize {
    black_box(text);
    black_box(len) * 3
}

/// Causes an event in a thread whose name the programs look for, and says how it went.
pub fn cause(command: &[&str]) -> Result<String> {
    thread::scope(|scope| {
        let subject = thread::Builder::new().name("subject".into());
        let outcome = subject.spawn_scoped(scope, || attempt(command))?.join();
        outcome.map_err(|_| anyhow!("a panic"))?
    })
}

fn attempt(command: &[&str]) -> Result<String> {
    let outcome = match *command {
        ["open", path] => File::open(path).map(|_| "opened".into()),
        ["read", path] => fs::read_to_string(path).map(|text| text.trim().into()),
        ["mkdir", path] => {
            (fs::create_dir(path).and_then(|()| fs::remove_dir(path))).map(|()| "made".into())
        }
        ["udp", port, text] => udp(port.parse()?, text),
        ["tcp", port, text] => tcp(port.parse()?, text, port.parse()?),
        ["tcp", port, text, listening] => tcp(port.parse()?, text, listening.parse()?),
        ["call", text] => {
            let function = black_box(traced_function as extern "C" fn(_, _) -> usize);
            Ok(function(text.as_ptr(), text.len()).to_string())
        }
        ["spin"] => {
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(500) {}
            Ok("done".into())
        }
        _ => bail!("no such command"),
    };
    Ok(outcome.unwrap_or_else(|error| error.to_string()))
}

const PATIENCE: Option<Duration> = Some(Duration::from_secs(20));

fn udp(port: u16, text: &str) -> io::Result<String> {
    let receiver = UdpSocket::bind((Ipv4Addr::LOCALHOST, port))?;
    receiver.set_read_timeout(PATIENCE)?;
    let sender = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    sender.send_to(text.as_bytes(), receiver.local_addr()?)?;
    received(|buffer| receiver.recv(buffer))
}

fn tcp(port: u16, text: &str, listening: u16) -> io::Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, listening))?;
    let mut sender = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    let (mut receiver, _) = listener.accept()?;
    receiver.set_read_timeout(PATIENCE)?;
    sender.write_all(text.as_bytes())?;
    received(|buffer| receiver.read(buffer))
}

fn received(read: impl FnOnce(&mut [u8]) -> io::Result<usize>) -> io::Result<String> {
    let mut buffer = [0; 64];
    let len = read(&mut buffer)?;
    Ok(format!("received {}", buffer[..len].escape_ascii()))
}

/// Takes what `bpf_printk!` has printed.
pub fn read_trace(out: &mut String) -> Result<()> {
    const TRACE: &str = "/sys/kernel/tracing/trace";
    for line in fs::read_to_string(TRACE)?.lines() {
        if let Some((_, message)) = line.split_once("bpf_trace_printk: ") {
            writeln!(out, "{message}")?;
        }
    }
    Ok(fs::write(TRACE, "")?)
}
