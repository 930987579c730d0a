//! The first process of an x86 guest. It does what the host asks, as `guest::protocol` describes.

mod aya_loader;
mod libbpf_loader;
mod processes;
mod system;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use guest::protocol::{self, Loaded, Request};
use guest::{LoadOptions, Loader, Refusal};
use serde::Serialize;

/// The index of the loopback interface.
const LOOPBACK: i32 = 1;
const ROOT_CGROUP: &str = "/sys/fs/cgroup";

fn main() -> Result<()> {
    // It must never load a program into the kernel of the machine that runs the tests.
    let is_guest = std::process::id() == 1 && std::env::var_os("BPF_GUEST").is_some();
    ensure!(is_guest, "this runs only as the first process of a guest");

    let port = system::start()?;
    let mut input = BufReader::new(&port);
    let mut agent = Agent::default();
    let mut bpf = system::Bpf::new();
    send(&port, &[])?;
    loop {
        let kind = read_word(&mut input)?;
        let mut message = vec![0; read_word(&mut input)? as usize];
        input.read_exact(&mut message)?;
        match kind {
            protocol::BPF => send(&port, &bpf.call(&message))?,
            protocol::CLOSE => system::close(read_word(&mut &message[..])? as i32),
            protocol::REQUEST => send(&port, &agent.answer(postcard::from_bytes(&message)?)?)?,
            _ => bail!("a message of the unknown kind {kind}"),
        }
    }
}

fn read_word(input: &mut impl Read) -> Result<u64> {
    let mut word = [0; 8];
    input.read_exact(&mut word)?;
    Ok(u64::from_ne_bytes(word))
}

fn send(mut port: &File, answer: &[u8]) -> Result<()> {
    let length = (answer.len() as u64).to_ne_bytes();
    Ok(port.write_all(&[&length, answer].concat())?)
}

/// An object as one of the loaders holds it.
trait Object {
    /// The name, descriptor and log of each program.
    fn programs(&self) -> Vec<(String, i32, String)>;
    /// The name and descriptor of each map.
    fn maps(&self) -> Vec<(String, i32)>;
    fn attach(&mut self, program: &str) -> Result<()>;
}

#[derive(Default)]
struct Agent {
    objects: HashMap<u64, Box<dyn Object>>,
    last_id: u64,
    processes: processes::Processes,
}

impl Agent {
    fn answer(&mut self, request: Request) -> Result<Vec<u8>> {
        match request {
            Request::Load { elf, options } => encode(Ok(self.load(elf, &options))),
            Request::Attach { object, program } => {
                let object = self.objects.get_mut(&object).context("no such object")?;
                encode(object.attach(program))
            }
            Request::Unload { object } => {
                self.objects.remove(&object);
                encode(Ok(()))
            }
            Request::Records { map_id } => encode(libbpf_loader::records(map_id)),
            Request::FillArena { fd, pages, bytes } => encode(system::fill_arena(fd, pages, bytes)),
            Request::Write { path, bytes } => encode(write_file(path.as_ref(), bytes)),
            Request::Read { path } => encode(fs::read(path).context(path.to_owned())),
            Request::Spawn { command } => encode(self.processes.spawn(&command)),
            Request::Poll { pid } => encode(self.processes.poll(pid)),
            Request::Signal { pid, signal } => encode(self.processes.signal(pid, signal)),
            Request::SendUdp { from, to, payload } => encode(send_udp(from, to, payload)),
        }
    }

    fn load(&mut self, elf: &[u8], options: &LoadOptions) -> Result<Loaded, Refusal> {
        let object: Box<dyn Object> = match options.loader {
            Loader::Libbpf => Box::new(libbpf_loader::load(elf, options)?),
            Loader::Aya => Box::new(aya_loader::load(elf, options)?),
        };
        self.last_id += 1;
        let loaded = Loaded {
            id: self.last_id,
            programs: object.programs(),
            maps: object.maps(),
        };
        self.objects.insert(loaded.id, object);
        Ok(loaded)
    }
}

fn encode(result: Result<impl Serialize>) -> Result<Vec<u8>> {
    let result = result.map_err(|error| format!("{error:#}"));
    Ok(postcard::to_stdvec(&result)?)
}

/// Replaces the file by renaming, since it may be a library that is in use.
fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    if path.starts_with("/proc") || path.starts_with("/sys") {
        return Ok(fs::write(path, bytes)?);
    }
    let temporary = path.with_added_extension("new");
    fs::create_dir_all(path.parent().context("not a file's path")?)?;
    fs::write(&temporary, bytes)?;
    fs::set_permissions(&temporary, PermissionsExt::from_mode(0o755))?;
    Ok(fs::rename(temporary, path)?)
}

fn send_udp(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Result<bool> {
    let receiver = UdpSocket::bind(to)?;
    receiver.set_read_timeout(Some(Duration::from_millis(200)))?;
    UdpSocket::bind(from)?.send_to(payload, to)?;
    Ok(receiver.recv(&mut [0]).is_ok())
}
