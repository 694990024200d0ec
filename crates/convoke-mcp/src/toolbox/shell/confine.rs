//! Landlock for files and signals, and seccomp for sockets and for leaving the process group.
//!
//! Both bind a thread and whatever it starts. So a short-lived thread takes them on and starts the command.

use crate::toolbox::real;
use convoke_core::settings;
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};
use rustix::process::Pid;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};
use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use tokio::process::{Child, Command};

/// What programs need in order to start. `/proc` is left out, because it shows other processes.
const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /etc /nix/store /run/systemd/resolve \
    /sys/devices/system/cpu /proc/cpuinfo /proc/meminfo";
/// For a Convoke that runs as root.
const SYSTEM_SECRETS: &str = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private";
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];
/// On x86-64, each system call has a second number with this bit set.
const X32: i64 = 0x4000_0000;

/// Version 3, of Linux 6.2, is the first that stops a file from being truncated.
fn ruleset() -> Result<RulesetCreated, RulesetError> {
    let required = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V3))?;
    required.set_compatibility(CompatLevel::BestEffort).scope(Scope::from_all(ABI::V6))?.create()
}

pub(super) fn check() -> Result<(), &'static str> {
    ruleset().map(drop).map_err(
        |_| "it needs Landlock as of Linux 6.2, and this kernel has none, an older one, or has it turned off",
    )
}

pub(super) fn spawn(
    mut command: Command,
    settings: &settings::Shell,
    scratch: &Path,
    private: &[PathBuf],
    group: Pid,
) -> Result<Child, String> {
    let hidden: Vec<_> =
        private.iter().cloned().chain(SYSTEM_SECRETS.split(' ').map(PathBuf::from)).collect();
    let readable = SYSTEM
        .split(' ')
        .map(PathBuf::from)
        .chain(settings.read.iter().cloned())
        .flat_map(|path| around(real(&path), &hidden));
    let executor = tokio::runtime::Handle::current();
    let confined = || -> Result<Child, Box<dyn Error>> {
        // Not even in its own workspace may it make a device, which would open the disk to root.
        let writing = AccessFs::from_all(ABI::V3) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        ruleset()?
            .add_rules(path_beneath_rules(readable, AccessFs::from_read(ABI::V3)))?
            .add_rules(path_beneath_rules(
                DEVICES,
                AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
            ))?
            .add_rules(path_beneath_rules([&settings.root, scratch], writing))?
            .restrict_self()?;
        seccompiler::apply_filter(&filter(settings.network, group)?)?;
        let _executor = executor.enter();
        Ok(command.spawn()?)
    };
    let spawned =
        std::thread::scope(|scope| scope.spawn(|| confined().map_err(|error| error.to_string())).join());
    spawned
        .unwrap_or_else(|_| Err("its thread crashed".into()))
        .map_err(|why| format!("the command could not be started: {why}"))
}

/// `path` if it holds nothing hidden, and else everything in it that does not.
fn around(path: PathBuf, hidden: &[PathBuf]) -> Vec<PathBuf> {
    match () {
        _ if hidden.iter().any(|hidden| path.starts_with(hidden)) => Vec::new(),
        _ if hidden.iter().any(|hidden| hidden.starts_with(&path)) => {
            let entries = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            entries.filter(|entry| !entry.is_symlink()).flat_map(|entry| around(entry, hidden)).collect()
        }
        _ => vec![path],
    }
}

/// Landlock does not see UDP, or a Unix socket such as Docker's. With `network`, only IP sockets are let through.
fn filter(network: bool, group: Pid) -> Result<BpfProgram, Box<dyn Error>> {
    let is_not = |argument, value: i32| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, value as u64)
    };
    let sockets = if network {
        vec![SeccompRule::new(vec![is_not(0, libc::AF_INET)?, is_not(0, libc::AF_INET6)?])?]
    } else {
        Vec::new()
    };
    // A datagram pair could still send to any address.
    let datagrams = SeccompCondition::new(
        1,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::MaskedEq(0xe),
        libc::SOCK_DGRAM as u64,
    )?;
    let conditional = [
        (libc::SYS_socket, sockets),
        (libc::SYS_socketpair, vec![SeccompRule::new(vec![datagrams])?]),
        (libc::SYS_setpgid, vec![SeccompRule::new(vec![is_not(1, group.as_raw_pid())?])?]),
    ];
    // The last few are root's ways round everything else.
    let always = [
        libc::SYS_setsid,
        libc::SYS_io_uring_setup,
        libc::SYS_bpf,
        libc::SYS_init_module,
        libc::SYS_finit_module,
        libc::SYS_kexec_load,
        libc::SYS_reboot,
    ];
    let refused = conditional.into_iter().chain(always.map(|call| (call, Vec::new())));
    let refused: BTreeMap<_, _> =
        refused.flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]).collect();
    Ok(SeccompFilter::new(
        refused,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()?)
}
