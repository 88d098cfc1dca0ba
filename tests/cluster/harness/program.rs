//! Running the program as a user would.

use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Once};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::flag::register_conditional_default;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStderr, ChildStdout, Command};

use super::soon;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_quorlock");

pub fn program(arguments: &[&str]) -> Command {
    // Children inherit an ignored signal, as under `nohup`, but not a handled one.
    static HANDLE_SIGNALS: Once = Once::new();
    HANDLE_SIGNALS.call_once(|| {
        for signal in [Signal::HUP, Signal::INT, Signal::QUIT] {
            register_conditional_default(signal.as_raw(), Arc::new(true.into())).unwrap();
        }
    });
    let mut command = Command::new(PROGRAM);
    command.args(arguments).stdin(Stdio::null());
    command
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.out
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.succeeded()).unwrap()
    }

    #[track_caller]
    pub fn failed(self, status: i32, words: &str) {
        assert!(self.status.code() == Some(status) && self.err.contains(words), "{self:#?}");
    }
}

pub async fn run(command: &mut Command) -> Ran {
    Running::start(command).wait().await
}

/// Dropping it kills the process.
pub struct Running {
    pub child: Child,
    out: Lines<BufReader<ChildStdout>>,
    err: Lines<BufReader<ChildStderr>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let out = BufReader::new(child.stdout.take().unwrap()).lines();
        let err = BufReader::new(child.stderr.take().unwrap()).lines();
        Self { child, out, err }
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub async fn line(&mut self) -> String {
        match soon(self.out.next_line()).await.unwrap() {
            Some(line) => line,
            None => panic!("the output ended: {:?}", self.note().await),
        }
    }

    /// A line of standard error.
    pub async fn note(&mut self) -> Option<String> {
        soon(self.err.next_line()).await.unwrap()
    }

    /// Also waits for any descendant that still has the output open.
    pub async fn wait(mut self) -> Ran {
        let (mut out, mut err) = (String::new(), String::new());
        let (stdout, stderr) = (self.out.get_mut(), self.err.get_mut());
        let all = async {
            tokio::try_join!(
                self.child.wait(),
                stdout.read_to_string(&mut out),
                stderr.read_to_string(&mut err)
            )
        };
        let (status, ..) = soon(all).await.unwrap();
        Ran { status, out, err }
    }

    pub async fn stop(self, with: Signal) -> Ran {
        signal(self.pid(), with);
        self.wait().await
    }
}
