//! The system calls by which a program would get round the Landlock of an older kernel.

use std::collections::BTreeMap;

use anyhow::Result;
use nix::libc;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{Rules, Support};

const F_SETSIG: i32 = 10;
/// x86-64 takes most calls under a second number too, and a few under one of their own.
#[cfg(target_arch = "x86_64")]
const X32: i64 = 0x4000_0000;

/// By number. A call with no rule is refused whatever its arguments.
type Calls = BTreeMap<i64, Vec<SeccompRule>>;

/// The argument at `place`, under `mask`, is `value`.
fn argument(place: u8, mask: i32, value: i32) -> Result<SeccompCondition> {
    let mask = SeccompCmpOp::MaskedEq(u64::from(mask.cast_unsigned()));
    Ok(SeccompCondition::new(place, SeccompCmpArgLen::Dword, mask, u64::from(value.cast_unsigned()))?)
}

/// A file can be emptied by its path, or by opening it without asking to write.
fn truncations(calls: &mut Calls) -> Result<()> {
    let opening = |place| -> Result<Vec<SeccompRule>> {
        let mut rules = Vec::new();
        for access in [libc::O_RDONLY, libc::O_ACCMODE] {
            rules.push(SeccompRule::new(vec![argument(
                place,
                libc::O_ACCMODE | libc::O_TRUNC,
                access | libc::O_TRUNC,
            )?])?);
        }
        Ok(rules)
    };
    calls.insert(libc::SYS_truncate, Vec::new());
    calls.insert(libc::SYS_openat, opening(2)?);
    #[cfg(target_arch = "x86_64")]
    calls.insert(libc::SYS_open, opening(1)?);
    Ok(())
}

/// At SIGUSR1, Node opens a debugger through which anyone on the machine can read that process's secrets.
fn debug_signals(calls: &mut Calls) -> Result<()> {
    let places = [
        (libc::SYS_kill, 1),
        (libc::SYS_tkill, 1),
        (libc::SYS_tgkill, 2),
        (libc::SYS_rt_sigqueueinfo, 1),
        (libc::SYS_rt_tgsigqueueinfo, 2),
        (libc::SYS_pidfd_send_signal, 1),
        #[cfg(target_arch = "x86_64")]
        (X32 + 524, 1),
        #[cfg(target_arch = "x86_64")]
        (X32 + 536, 2),
    ];
    for (call, place) in places {
        calls.insert(call, vec![SeccompRule::new(vec![argument(place, !0, libc::SIGUSR1)?])?]);
    }
    let on_input = SeccompRule::new(vec![argument(1, !0, F_SETSIG)?, argument(2, !0, libc::SIGUSR1)?])?;
    calls.insert(libc::SYS_fcntl, vec![on_input]);
    Ok(())
}

fn compile(calls: Calls, error: i32) -> Result<BpfProgram> {
    #[cfg(target_arch = "x86_64")]
    let calls = calls.into_iter().flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]).collect();
    let refusal = SeccompAction::Errno(error.cast_unsigned());
    Ok(SeccompFilter::new(calls, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?.try_into()?)
}

/// Empty where Landlock needs no help.
pub(super) fn filters(rules: &Rules) -> Result<Vec<BpfProgram>> {
    let mut refused = Calls::new();
    // A filter cannot see the arguments of these. Programs that find them missing use the older calls.
    let mut missing = Calls::from([(libc::SYS_io_uring_setup, Vec::new())]);
    if rules.support < Support::Truncation {
        truncations(&mut refused)?;
        missing.insert(libc::SYS_openat2, Vec::new());
    }
    if rules.support < Support::Signals && rules.has_workers_user {
        debug_signals(&mut refused)?;
    }
    if rules.closes_sockets {
        refused.insert(libc::SYS_socket, vec![SeccompRule::new(vec![argument(0, !0, libc::AF_UNIX)?])?]);
    }
    if refused.is_empty() {
        return Ok(Vec::new());
    }
    Ok(vec![compile(refused, libc::EPERM)?, compile(missing, libc::ENOSYS)?])
}
