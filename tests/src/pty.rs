//! A process on a real pseudo-terminal.

use std::{
    fs::File,
    io::{Read, Write},
    process::{Child, Command},
    sync::{Arc, Mutex},
};

use nix::pty::{Winsize, openpty};

use crate::{binary, eventually, sandbox::Sandbox};

pub struct Terminal {
    child: Child,
    keyboard: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen `expect` has passed.
    read: usize,
}

impl Terminal {
    pub fn stackturn(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        // `setsid --ctty` makes the terminal the controlling one, so that Ctrl-C is a signal.
        let mut command = sandbox.command("setsid", &["--ctty", binary().to_str().unwrap()]);
        Self::start(command.args(arguments).env("TERM", "xterm-256color"))
    }

    fn start(command: &mut Command) -> Self {
        let pty = openpty(&Winsize { ws_row: 50, ws_col: 160, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let side = || pty.slave.try_clone().unwrap();
        let child = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let keyboard = File::from(pty.master);
        let screen = Arc::<Mutex<Vec<u8>>>::default();
        let mut output = keyboard.try_clone().unwrap();
        let mut replies = keyboard.try_clone().unwrap();
        let seen = screen.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                // Prompts ask where the cursor is, and wait for the answer.
                for _ in buffer[..length].windows(4).filter(|window| window == b"\x1b[6n") {
                    let _ = replies.write_all(b"\x1b[10;1R");
                }
                seen.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { child, keyboard, screen, read: 0 }
    }

    /// Everything so far, escape sequences included.
    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    /// Waits for `text` to appear after what was last expected.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        self.read = eventually(text, || {
            let screen = self.screen();
            screen.get(self.read..).and_then(|new| new.find(text)).map(|at| self.read + at + text.len()).ok_or(screen)
        });
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        eventually("the process to end", || self.child.try_wait().unwrap().ok_or_else(|| self.screen()))
            .code()
            .unwrap_or(-1)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
