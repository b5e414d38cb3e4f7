//! The machines on which a server can find itself: with an older kernel, and started by root or by someone else.

use std::{os::unix::process::CommandExt, process::Command};

use nix::unistd::{User, geteuid};

use crate::{binary, process::Run, project_root, sandbox::node_modules, scene::Scene};

/// Neither root, nor a user that the product makes.
pub const USER: &str = "stackturn-tests";

/// By the version of Landlock that it has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kernel {
    WithoutLandlock = 0,
    Linux5_15 = 1,
    Linux6_1 = 2,
    Present,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Starter {
    /// Whoever runs the tests.
    Anyone,
    Root,
    NotRoot,
}

#[derive(Debug, Clone, Copy)]
pub struct Host {
    pub kernel: Kernel,
    pub starter: Starter,
}

/// Creates [`USER`], and puts Pulumi, Node and the packages where other users reach them. Root's home is closed.
pub fn stage_tools(scene: &mut Scene) {
    let stage = format!(
        "id {USER} || /usr/sbin/useradd --system --no-create-home {USER} || id {USER}
         copy() {{ cp -al \"$1\" \"$2\" || {{ rm -rf \"$2\"; cp -a \"$1\" \"$2\"; }}; }}
         mkdir ../tools; copy $(dirname $(command -v pulumi)) ../tools/bin
         copy $(readlink -f $(command -v node)) ../tools/bin/node; copy {binary} ../tools/stackturn
         copy $(dirname $(dirname $(readlink -f $(command -v npm)))) ../tools/npm; ln -s ../npm/bin/npm-cli.js ../tools/bin/npm
         if [ -L ../node_modules ]; then rm ../node_modules; copy {packages} ../node_modules; fi",
        binary = binary().display(),
        packages = node_modules().display()
    );
    scene.sh(&stage);
    let path = format!("{}:/usr/bin:/bin", scene.path("tools/bin").display());
    scene.set("PATH", path);
}

pub fn assert_root() {
    assert!(geteuid().is_root(), "this test needs root; scripts/test leaves it out otherwise, and says so");
}

impl Host {
    pub const PRESENT: Self = Self { kernel: Kernel::Present, starter: Starter::Anyone };

    /// Makes one of Stackturn's commands run on this host. Call it once, when the scene's files are in place.
    pub fn adapt(self, scene: &mut Scene, mut command: Command) -> Command {
        match self.starter {
            Starter::Root => assert_root(),
            Starter::NotRoot if geteuid().is_root() => command = as_another_user(scene, &command),
            Starter::NotRoot | Starter::Anyone => {}
        }
        if self.kernel != Kernel::Present {
            let library = scene.path("old_landlock.so");
            let mut compile = Command::new("rustc");
            compile.current_dir(project_root()).args(["--edition=2024", "--crate-type=cdylib", "-o"]).arg(&library);
            compile.arg("tests/fixtures/old_landlock.rs").ok();
            command.env("LD_PRELOAD", library).env("LANDLOCK_ABI", (self.kernel as u8).to_string());
        }
        command
    }

    pub fn serve(self, scene: &mut Scene) {
        let command = self.adapt(scene, scene.serve_command(&scene.url));
        scene.serve_with(command);
    }
}

fn as_another_user(scene: &mut Scene, usual: &Command) -> Command {
    stage_tools(scene);
    scene.sh(&format!(
        "cd ..; for own in data state home tmp secrets app.pem; do [ ! -e $own ] || chown -R {USER}: $own; done"
    ));
    let user = User::from_name(USER).unwrap().unwrap();
    let mut command = Command::new(scene.path("tools/stackturn"));
    command.args(usual.get_args()).current_dir(scene.dir.path()).uid(user.uid.as_raw()).gid(user.gid.as_raw());
    command.env_clear().envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("PATH", &scene.env["PATH"]).env("npm_config_cache", scene.path("world/npm-cache"));
    command
}
