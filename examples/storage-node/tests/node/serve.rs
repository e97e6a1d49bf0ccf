//! One `turnwheel-node serve` process, on a directory that the test chooses.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};

use crate::support::{PROGRAM, WATCHDOG};

/// Dropping it kills the process.
pub struct Process {
    pub child: Child,
    log: Receiver<String>,
}

impl Process {
    /// It ignores SIGXFSZ, so that a limit on the size of files acts like a full disk.
    pub fn spawn(directory: &Path, options: &[&str]) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", r#"trap "" XFSZ; exec "$@""#, "sh", PROGRAM]);
        command.args(["serve", "--http", "127.0.0.1:0", "--dir"]);
        command.arg(directory).args(options).env_remove("RUST_LOG");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let (sender, log) = channel();
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|it| sender.send(it))
        });
        Self { child, log }
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        let mut lines = std::iter::from_fn(|| self.log.recv_timeout(WATCHDOG).ok());
        assert!(lines.any(|line| line.contains(text)), "{text}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The node and its address, or what it said when it refused to start.
pub fn serve(directory: &Path, options: &[&str]) -> Result<(Process, SocketAddr), String> {
    let mut process = Process::spawn(directory, options);
    let mut output = BufReader::new(process.child.stdout.take().unwrap()).lines();
    if let Some(greeting) = output.next() {
        let greeting = greeting.unwrap();
        let address = greeting
            .split(' ')
            .find_map(|it| it.strip_prefix("http://"));
        return Ok((process, address.unwrap().parse().unwrap()));
    }
    assert!(matches!(process.child.wait().unwrap().code(), Some(1 | 2)));
    Err(process.log.iter().collect())
}

#[track_caller]
pub fn assert_refused(directory: &Path, options: &[&str], cause: &str) {
    let message = serve(directory, options).err().expect("it started");
    assert!(message.contains(cause), "{message}");
}

/// Doing it again undoes it.
pub fn change_byte(file: &Path, offset: u64) {
    let file = File::options().read(true).write(true).open(file);
    let (file, mut byte) = (file.unwrap(), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[!byte[0]], offset).unwrap();
}
