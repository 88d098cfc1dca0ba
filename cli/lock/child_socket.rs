//! A socket between a process and its child that needs no file, so a read-only root will do.
//!
//! The child starts with the socket as its standard input, and receives the real input through it.

use std::io::{self, IoSlice, IoSliceMut, stdin};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustix::cmsg_space;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

/// The parent's end, which does not block. It sees the child go only once `child` is dropped.
pub fn attach(child: &mut Command) -> io::Result<UnixStream> {
    let ((ours, theirs), input) = (UnixStream::pair()?, stdin());
    let (files, mut space) = ([input.as_fd()], [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))]);
    let mut parcel = SendAncillaryBuffer::new(&mut space);
    parcel.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(&ours, &[IoSlice::new(&[0])], &mut parcel, SendFlags::empty())?;
    child.stdin(OwnedFd::from(theirs));
    ours.set_nonblocking(true)?;
    Ok(ours)
}

/// The child's end, which does not block, and which `exec` closes.
pub fn accept() -> io::Result<UnixStream> {
    let socket = UnixStream::from(stdin().as_fd().try_clone_to_owned()?);
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(1))];
    let mut parcel = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&socket, &mut [IoSliceMut::new(&mut [0])], &mut parcel, RecvFlags::empty())?;
    let input = parcel.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    rustix::stdio::dup2_stdin(input.ok_or(io::ErrorKind::UnexpectedEof)?)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}
