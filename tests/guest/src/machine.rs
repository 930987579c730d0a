//! Starting and stopping QEMU, and the line to its agent.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

use crate::protocol::{self, Request};
use crate::{Kernel, initrd};

/// How long a guest may take over one thing. It is ample for emulation on a busy host.
pub(crate) const TIME_OUT: Duration = Duration::from_secs(300);

/// A running guest. Dropping it, or the end of this process, ends it.
pub struct Guest {
    kernel: Kernel,
    version: (u16, u16),
    line: Mutex<BufReader<UnixStream>>,
    console: File,
    pub(crate) cilium_loads: Mutex<u32>,
    _qemu: Qemu,
}

impl Guest {
    /// Boots a guest, and waits for its agent. The first boot fetches the kernel.
    pub fn boot(kernel: Kernel) -> Result<Guest> {
        Self::start(kernel).with_context(|| format!("cannot boot the {kernel} guest"))
    }

    fn start(kernel: Kernel) -> Result<Guest> {
        let directory = kernel.fetch()?;
        let release = fs::read_to_string(directory.join("release"))?;
        let mut numbers = release.split(|c: char| !c.is_ascii_digit());
        let mut number = || numbers.next().unwrap_or_default().parse();
        let version = (number()?, number()?);

        let mut initrd = tempfile::NamedTempFile::new()?;
        initrd.write_all(&initrd::build(kernel, &directory.join("modules"))?)?;
        let console = tempfile::tempfile()?;
        let (line, far_end) = UnixStream::pair()?;
        line.set_read_timeout(Some(TIME_OUT))?;
        line.set_write_timeout(Some(TIME_OUT))?;

        let mut command = qemu_command(kernel, &directory.join("vmlinuz"), initrd.path());
        command
            .stdin(OwnedFd::from(far_end))
            .stdout(console.try_clone()?)
            .stderr(console.try_clone()?);
        let guest = Guest {
            kernel,
            version,
            line: Mutex::new(BufReader::new(line)),
            console,
            cilium_loads: Mutex::new(0),
            _qemu: Qemu::spawn(command)?,
        };
        guest.talk(|line| guest.read_answer(line))?;
        Ok(guest)
    }

    /// The kernel that it runs.
    pub fn kernel(&self) -> Kernel {
        self.kernel
    }

    /// The kernel's major and minor version.
    pub fn version(&self) -> (u16, u16) {
        self.version
    }

    /// What the kernel and QEMU have printed.
    pub fn console(&self) -> String {
        let path = format!("/proc/self/fd/{}", self.console.as_raw_fd());
        String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
    }

    /// The kernel's own BTF.
    pub fn vmlinux_btf(&self) -> Result<Vec<u8>> {
        self.read_file("/sys/kernel/btf/vmlinux")
    }

    /// Converts bytes in the guest's order to little-endian, or back.
    pub(crate) fn reorder<const N: usize>(&self, mut bytes: [u8; N]) -> [u8; N] {
        if self.kernel.is_big_endian() {
            bytes.reverse();
        }
        bytes
    }

    pub(crate) fn word(&self, value: u64) -> [u8; 8] {
        self.reorder(value.to_le_bytes())
    }

    pub(crate) fn request<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        anyhow::ensure!(
            self.kernel != Kernel::S390x,
            "the s390x guest can only call bpf(2)"
        );
        let answer = self.ask(protocol::REQUEST, &postcard::to_stdvec(&request)?)?;
        postcard::from_bytes::<Result<T, String>>(&answer)?
            .map_err(|error| anyhow!("in the {} guest: {error}", self.kernel))
    }

    pub(crate) fn ask(&self, kind: u64, message: &[u8]) -> Result<Vec<u8>> {
        self.talk(|line| {
            self.write_message(line, kind, message)?;
            self.read_answer(line)
        })
    }

    pub(crate) fn tell(&self, kind: u64, message: &[u8]) -> Result<()> {
        self.talk(|line| self.write_message(line, kind, message))
    }

    fn talk<T>(&self, exchange: impl FnOnce(&mut Line) -> io::Result<T>) -> Result<T> {
        let mut line = self.line.lock().unwrap_or_else(PoisonError::into_inner);
        exchange(&mut line).map_err(|error| {
            // A late answer must not be taken for the answer to the next question.
            line.get_ref().shutdown(Shutdown::Both).ok();
            let (kernel, console) = (self.kernel, self.console());
            anyhow!("the {kernel} guest does not answer: {error}\n{console}")
        })
    }

    fn write_message(&self, line: &mut Line, kind: u64, message: &[u8]) -> io::Result<()> {
        let header = [self.word(kind), self.word(message.len() as u64)];
        let frame = [header.as_flattened(), message].concat();
        line.get_mut().write_all(&frame)
    }

    fn read_answer(&self, line: &mut Line) -> io::Result<Vec<u8>> {
        let mut length = [0; 8];
        line.read_exact(&mut length)?;
        let mut answer = vec![0; u64::from_le_bytes(self.reorder(length)) as usize];
        line.read_exact(&mut answer)?;
        Ok(answer)
    }
}

type Line = BufReader<UnixStream>;

fn qemu_command(kernel: Kernel, image: &Path, initrd: &Path) -> Command {
    let machine = match kernel {
        Kernel::S390x => "qemu-system-s390x -device virtio-serial-ccw",
        _ => "qemu-system-x86_64 -cpu qemu64 -device virtio-serial-pci",
    };
    let common = "-accel tcg -m 1024 -nodefaults -display none -nic none -no-reboot \
        -chardev socket,id=agent,fd=0 -device virtserialport,chardev=agent,nr=1 \
        -serial file:/dev/stdout";
    let mut command = Command::new("setpriv");
    command
        .args(["--pdeathsig", "KILL"])
        .args(machine.split(' ').chain(common.split(' ')))
        .arg("-kernel")
        .arg(image)
        .arg("-initrd")
        .arg(initrd)
        .arg("-append")
        // On a busy host the timer's test at boot can see too few ticks, and panic.
        .arg("console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests BPF_GUEST=1");
    command
}

/// A QEMU process, which the kernel kills when the thread that started it ends. That thread
/// therefore does nothing else, and lasts as long as this value.
struct Qemu {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Qemu {
    fn spawn(mut command: Command) -> Result<Qemu> {
        let (stop, stopped) = mpsc::channel();
        let (report, started) = mpsc::channel();
        let thread = thread::spawn(move || {
            let child = command.spawn();
            // With its end of the line closed here, the line closes when QEMU exits.
            drop(command);
            match child {
                Ok(mut child) => {
                    report.send(Ok(())).ok();
                    stopped.recv().ok();
                    child.kill().and_then(|()| child.wait()).ok();
                }
                Err(error) => drop(report.send(Err(error))),
            }
        });
        started.recv()?.context("cannot run setpriv")?;
        let thread = Some(thread);
        Ok(Qemu { stop, thread })
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        self.stop.send(()).ok();
        self.thread.take().map(JoinHandle::join);
    }
}
