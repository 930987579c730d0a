//! The tutorial's programs, loaded as it says.

use anyhow::Result;
use guest::{Kernel, built};

use crate::KERNELS;

#[test]
fn the_filter_drops_and_the_tracer_reports() -> Result<()> {
    for guest in KERNELS.map(Kernel::guest) {
        [built("filter")?, built("unlinks")?, "rm".into()]
            .iter()
            .try_for_each(|it| guest.install(it))?;
        let filter = guest.spawn(&["filter"])?;
        filter.wait_for_output("0 dropped")?;
        for (to, arrives) in [("127.0.0.1:53", false), ("127.0.0.1:54", true)] {
            assert_eq!(
                guest.send_udp("127.0.0.1:1000".parse()?, to.parse()?, b"hello")?,
                arrives
            );
        }
        filter.wait_for_output("1 dropped")?;

        let tracer = guest.spawn(&["unlinks"])?;
        tracer.wait_for_output("tracing")?;
        guest.write_file("/tmp/doomed", b"")?;
        let remover = guest.spawn(&["rm", "/tmp/doomed"])?;
        tracer.wait_for_output(&format!(
            r#"{{pid: {}, parent: 1, path: "/tmp/doomed"}}"#,
            remover.pid()
        ))?;
    }
    Ok(())
}
