//! Enters a pod's network namespace.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use anyhow::Context;
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use tokio::sync::oneshot;
use tracing::Span;

use super::api::PodNetns;

/// Moves the calling thread, and the threads that it starts from then on, into the namespace.
pub fn enter(netns: PodNetns) -> io::Result<()> {
    let gone = || {
        let cause = "the pod's process is gone, or this is not the node's PID namespace; run this in the node agent";
        io::Error::new(io::ErrorKind::NotFound, cause)
    };
    let lacks = |capability| {
        let cause = format!("entering a pod's network namespace takes {capability}, which this process lacks");
        io::Error::new(io::ErrorKind::PermissionDenied, cause)
    };
    let file = File::open(format!("/proc/{}/ns/net", netns.pid)).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => gone(),
        io::ErrorKind::PermissionDenied => lacks("CAP_SYS_PTRACE"),
        _ => error,
    })?;
    if file.metadata()?.ino() != netns.inode {
        return Err(gone());
    }
    setns(file, CloneFlags::CLONE_NEWNET).map_err(|errno| match errno {
        Errno::EPERM => lacks("CAP_SYS_ADMIN"),
        errno => errno.into(),
    })
}

/// Runs `work` in the namespace on a new thread. A pooled thread would stay in the namespace for its later jobs.
pub(super) async fn run_inside<T: Send + 'static>(
    netns: PodNetns,
    work: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<T> {
    let (sender, receiver) = oneshot::channel();
    let span = Span::current();
    let enter_and_work = move || {
        let result = enter(netns).map(|()| span.in_scope(work));
        _ = sender.send(result);
    };
    std::thread::Builder::new().name("enter".into()).spawn(enter_and_work).context("cannot start a thread")?;
    Ok(receiver.await.context("the thread in the pod's namespace ended")??)
}
