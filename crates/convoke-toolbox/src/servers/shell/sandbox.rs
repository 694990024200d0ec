//! The Linux sandbox for commands. Landlock restricts files and signals. A seccomp filter restricts sockets, and
//! stops a command from leaving its process group.
//!
//! Both apply to the calling thread and whatever it starts, and cannot be undone. So a short-lived thread applies them
//! to itself and then starts the command.

use super::launch::Network;
use crate::error::ToolError;
use crate::paths::resolve_links;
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
const SYSTEM_READABLE: &str = "/usr /bin /sbin /lib /lib32 /lib64 /etc /nix/store /run/systemd/resolve \
    /sys/devices/system/cpu /proc/cpuinfo /proc/meminfo";
/// Hidden from commands, which could otherwise read them when Convoke runs as root.
const SYSTEM_SECRETS: &str = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private";
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];
/// On x86-64, each system call has a second number with this bit set.
const X32_SYSCALL_BIT: i64 = 0x4000_0000;

/// Requires Landlock ABI 3 (Linux 6.2), the first version that can stop a file from being truncated.
fn ruleset() -> Result<RulesetCreated, RulesetError> {
    let required = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V3))?;
    required.set_compatibility(CompatLevel::BestEffort).scope(Scope::from_all(ABI::V6))?.create()
}

/// Why this kernel cannot sandbox a command, or `None` if it can.
pub(super) fn unavailable_reason() -> Option<&'static str> {
    if ruleset().is_ok() {
        return None;
    }
    Some("it needs Landlock as of Linux 6.2, and this kernel has none, an older one, or has it turned off")
}

/// What one command may touch.
pub(super) struct Limits<'a> {
    /// Its root and its home folder.
    pub(super) writable: [&'a Path; 2],
    /// The folders that it may read besides the system's, except for the `private` paths in them.
    pub(super) readable: &'a [PathBuf],
    pub(super) private: &'a [PathBuf],
    /// The run's copies of its skills, which it may read wherever they lie.
    pub(super) skills: &'a [PathBuf],
    pub(super) network: Network<'a>,
    pub(super) group: Pid,
}

/// Starts the command in the sandbox.
pub(super) fn spawn(mut command: Command, limits: &Limits) -> Result<Child, ToolError> {
    let hidden: Vec<_> =
        limits.private.iter().cloned().chain(SYSTEM_SECRETS.split(' ').map(PathBuf::from)).collect();
    let readable = SYSTEM_READABLE
        .split(' ')
        .map(PathBuf::from)
        .chain(limits.readable.iter().cloned())
        .flat_map(|path| readable_parts(resolve_links(&path), &hidden))
        .chain(limits.skills.iter().cloned());
    let executor = tokio::runtime::Handle::current();
    let confine_and_spawn = || -> Result<Child, Box<dyn Error>> {
        // It may not create device files, even in its workspace. As root, it could read the whole disk through one.
        let writing = AccessFs::from_all(ABI::V3) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
        ruleset()?
            .add_rules(path_beneath_rules(readable, AccessFs::from_read(ABI::V3)))?
            .add_rules(path_beneath_rules(
                DEVICES,
                AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate,
            ))?
            .add_rules(path_beneath_rules(limits.writable, writing))?
            .restrict_self()?;
        seccompiler::apply_filter(&seccomp_filter(limits.network, limits.group)?)?;
        let _executor = executor.enter();
        Ok(command.spawn()?)
    };
    let start_error = |reason: String| ToolError::new(format!("the command could not be started: {reason}"));
    let joined = std::thread::scope(|scope| {
        scope.spawn(|| confine_and_spawn().map_err(|error| start_error(error.to_string()))).join()
    });
    joined.unwrap_or_else(|_| Err(start_error("its thread crashed".into())))
}

/// Returns paths that together cover everything under `path` except the `hidden` paths. Landlock can only grant a
/// whole folder, so a folder that contains a hidden path is replaced by its other entries.
fn readable_parts(path: PathBuf, hidden: &[PathBuf]) -> Vec<PathBuf> {
    if hidden.iter().any(|hidden| path.starts_with(hidden)) {
        return Vec::new();
    }
    if !hidden.iter().any(|hidden| hidden.starts_with(&path)) {
        return vec![path];
    }
    let entries = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|entry| !entry.is_symlink()).flat_map(|entry| readable_parts(entry, hidden)).collect()
}

/// Builds the list of refused system calls. Sockets are handled here because Landlock covers neither UDP nor Unix
/// sockets such as Docker's. With a network, IP sockets are allowed.
fn seccomp_filter(network: Network, group: Pid) -> Result<BpfProgram, Box<dyn Error>> {
    let is_not = |argument, value: i32| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, value as u64)
    };
    // A call is refused if any of its rules matches, and always if it has no rules.
    let is_not_ip = vec![is_not(0, libc::AF_INET)?, is_not(0, libc::AF_INET6)?];
    let sockets = match network {
        Network::None => Vec::new(),
        // Development servers list their addresses through netlink. With root's own rights, that could also connect
        // the private network to the machine's.
        Network::Private(private) if private.is_unprivileged() => vec![
            SeccompRule::new([is_not_ip.clone(), vec![is_not(0, libc::AF_NETLINK)?]].concat())?,
            SeccompRule::new([is_not_ip, vec![is_not(2, libc::NETLINK_ROUTE)?]].concat())?,
        ],
        Network::Private(_) | Network::Machine => vec![SeccompRule::new(is_not_ip)?],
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
    // `setsid` would leave the process group, and io_uring can open sockets. The rest would let root bypass
    // the sandbox.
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
        refused.flat_map(|(call, rules)| [(call | X32_SYSCALL_BIT, rules.clone()), (call, rules)]).collect();
    Ok(SeccompFilter::new(
        refused,
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()?)
}
