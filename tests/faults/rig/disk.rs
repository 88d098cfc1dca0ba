//! An ext4 file system on a loop device, which can lose power, fill up or stall.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Context;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::tool;

/// The image is sparse, so this costs only what is written.
const BYTES: u64 = 1 << 30;

const BLOCK_BYTES: u64 = 4096;

pub struct Disk {
    image: PathBuf,
    root: PathBuf,
}

impl Disk {
    pub async fn format(image: PathBuf) -> anyhow::Result<Self> {
        File::create_new(&image)?.set_len(BYTES)?;
        let mkfs = format!("mkfs.ext4 -q -m 0 -b {BLOCK_BYTES}");
        tool::run(&mkfs, &[image.as_ref()]).await?;
        let root = Path::new("/run").join(image.file_stem().context("the image has no name")?);
        fs::create_dir(&root)?;
        let disk = Self { image, root };
        disk.mount().await.map(|()| disk)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    async fn mount(&self) -> anyhow::Result<()> {
        tool::run("mount -o loop", &[self.image.as_ref(), self.root.as_ref()]).await.map(drop)
    }

    /// Fails all further I/O, and discards the data and the journal that are only in memory.
    pub async fn cut_power(&self) -> anyhow::Result<()> {
        // Without `-f`, this is the shutdown ioctl with the flag "no log flush".
        tool::run("xfs_io -x -c shutdown", &[self.root.as_ref()]).await?;
        let probe = File::create(self.root.join("probe"));
        anyhow::ensure!(probe.is_err(), "{} still takes writes", self.root.display());
        Ok(())
    }

    /// Nothing may have a file open on it.
    pub async fn restore_power(&self) -> anyhow::Result<()> {
        tool::run("umount", &[self.root.as_ref()]).await?;
        self.mount().await
    }

    /// Takes all the free space but `spare_blocks`.
    pub fn fill(&self, spare_blocks: u64) -> anyhow::Result<()> {
        let ballast = File::options().create(true).append(true).open(self.ballast())?;
        let before = ballast.metadata()?.len();
        let (mut length, mut step) = (before, BYTES);
        while step >= BLOCK_BYTES {
            match fallocate(&ballast, FallocateFlags::empty(), length, step) {
                Ok(()) => length += step,
                Err(Errno::NOSPC) => step /= 2,
                Err(other) => return Err(other.into()),
            }
        }
        Ok(ballast.set_len(length.saturating_sub(spare_blocks * BLOCK_BYTES).max(before))?)
    }

    /// Undoes [`Disk::fill`].
    pub fn free(&self) -> anyhow::Result<()> {
        fs::remove_file(self.ballast())?;
        // Freed blocks are not reused until the journal has recorded that.
        Ok(File::open(&self.root)?.sync_all()?)
    }

    fn ballast(&self) -> PathBuf {
        self.root.join("ballast")
    }

    /// Makes every write wait, until the result is dropped.
    pub async fn stall(&self) -> anyhow::Result<Stall<'_>> {
        tool::run("fsfreeze --freeze", &[self.root.as_ref()]).await?;
        Ok(Stall(self))
    }
}

/// A process that waits on a frozen file system cannot be killed, so every way out must thaw it.
pub struct Stall<'a>(&'a Disk);

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        _ = std::process::Command::new("fsfreeze").arg("--unfreeze").arg(&self.0.root).status();
    }
}
